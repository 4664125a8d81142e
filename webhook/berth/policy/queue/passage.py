"""Where the queue lets one waiter go, in the words that the scheduler is given."""

from collections.abc import Collection, Iterable

from berth.policy.queue.contenders import Waiter
from berth.policy.queue.fit import Index, Snapshot, shortage
from berth.policy.queue.queue import Entry, Queue, Why


def less_starting(snapshot: Snapshot, starting: Collection[Waiter]) -> Snapshot:
    """The snapshot once the pods that have passed the filter are bound, wherever each may be going."""

    def less(index: Index, is_floating: bool) -> Index:
        result = dict(index)
        for waiter in starting:
            for resource in waiter.demand.keys() & index.keys():
                pools, need = result[resource], waiter.demand[resource]
                owners = pools.keys() if is_floating else pools.keys() & (waiter.nodes or ())
                taken = {owner: pools[owner].less(need) for owner in owners}
                result[resource] = {**pools, **taken}
        return result

    return Snapshot(snapshot.version, less(snapshot.hosts, False), less(snapshot.floating, True))


def has_turn_on(queue: Queue, entry: Entry, nodes: Collection[str]) -> bool:
    """Whether all that the waiter needs is set aside where one of `nodes` can use it."""
    hosts = queue.contest.snapshot.hosts
    return entry.why is Why.TURN and all(
        portion.owner in nodes for portion in entry.set_aside if portion.resource in hosts
    )


def kept_for_others(queue: Queue, entry: Entry, nodes: Iterable[str]) -> dict[str, str]:
    """Those of `nodes` that have what the waiter needs, but not for it, each with a reason.

    The reason is that of a full pool. Any other would cost a write of the pod whenever a unit came free.
    """
    waiter, hosts = entry.waiter, queue.contest.snapshot.hosts
    if entry.why is Why.TURN:
        closed = queue.hosts_closed_to(waiter.key)
        return {node: shortage(closed[node]) for node in closed.keys() & nodes} if closed else {}
    resource = min(waiter.demand, key=lambda name: (name not in queue.awaited, name in hosts, name))
    own = waiter.nodes if entry.why is Why.VOLUME else None
    return dict.fromkeys([node for node in nodes if node not in (own or ())], shortage(resource))
