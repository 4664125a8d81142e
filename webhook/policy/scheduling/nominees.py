"""What is set aside for pods that have evicted others, and wait for them to go.

The scheduler keeps a preemptor's CPU and memory from pods of no higher priority. Without the same for
licences, one free seat would justify any number of evictions, or go to another pod once the victim was dead.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from webhook.model.base import Key
from webhook.model.quantity import Amounts
from webhook.policy.scheduling.fit import Index, Snapshot


@dataclass(frozen=True)
class Nominee:
    priority: int
    demand: Amounts
    nodes: Collection[str]
    """Where it may be going: every candidate, until the scheduler has chosen one."""


def ahead_of(pod: Key, priority: int, nominees: Mapping[Key, Nominee]) -> list[Nominee]:
    """Equals that are both nominated go by name, so that they cannot keep each other out."""
    return [
        other
        for key, other in nominees.items()
        if key != pod
        and (other.priority > priority or (other.priority == priority and (pod not in nominees or key < pod)))
    ]


def _less(index: Index, takings: Iterable[tuple[str, int, Collection[str]]]) -> Index:
    result = dict(index)
    for resource, need, owners in takings:
        if pools := result.get(resource):
            taken = {
                name: replace(pools[name], free=pools[name].free - need) for name in owners if name in pools
            }
            result[resource] = {**pools, **taken}
    return result


def set_aside(snapshot: Snapshot, nominees: Iterable[Nominee]) -> Snapshot:
    """The snapshot as it is for a pod that must leave room for `nominees`."""
    on_hosts = [(resource, need, each.nodes) for each in nominees for resource, need in each.demand.items()]
    floating = [(resource, need, snapshot.floating.get(resource, ())) for resource, need, _ in on_hosts]
    return Snapshot(snapshot.version, _less(snapshot.hosts, on_hosts), _less(snapshot.floating, floating))
