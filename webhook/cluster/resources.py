"""The pods that ask for host and floating resources, and what they hold."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from webhook.model.base import Key
from webhook.model.pod import Pod
from webhook.model.quantity import Amounts
from webhook.model.resource_set import ResourceSet
from webhook.model.totals import Totals
from webhook.policy.charge import demand
from webhook.policy.scheduling.fit import Pool, Snapshot, advance, pools

_ANYWHERE = ""


class PoolPod(NamedTuple):
    """A pod that asks for host or floating resources."""

    uid: str
    version: int
    demand: Amounts
    node: str
    is_waiting: bool
    rank: tuple[int, float]
    """Its place in the scheduler's order: by priority, then by age."""
    nominated: str = ""
    """The node on which others were evicted for it, while it waits for them to go."""

    @property
    def priority(self) -> int:
        return -self.rank[0]

    @property
    def held(self) -> Amounts:
        return self.demand if self.node else {}


def pool_pod(pod: Pod) -> PoolPod | None:
    if not (asked := demand(pod)):
        return None
    created = pod.metadata.creation_timestamp
    is_pending = not (pod.spec.node_name or pod.metadata.deletion_timestamp or pod.is_finished)
    return PoolPod(
        uid=pod.metadata.uid,
        version=pod.version,
        demand={} if pod.is_finished else asked,
        node=pod.spec.node_name,
        is_waiting=pod.is_waiting,
        rank=(-pod.spec.priority, created.timestamp() if created else 0),
        nominated=pod.status.nominated_node_name if is_pending else "",
    )


class Holdings:
    """What bound pods hold, on each host and in all."""

    def __init__(self, pods: Iterable[PoolPod] = ()) -> None:
        self._totals = Totals()
        for pod in pods:
            self.count(pod)

    def count(self, pod: PoolPod, sign: int = 1) -> None:
        if pod.held:
            self._totals.add(pod.node, pod.held, sign)
            self._totals.add(_ANYWHERE, pod.held, sign)

    def of(self, resource_set: ResourceSet) -> Amounts:
        return self._totals[_ANYWHERE if resource_set.is_floating else resource_set.name]


def recorded_pools(resource_set: ResourceSet) -> dict[str, Pool]:
    """By the set's status, which follows the pods within seconds while the controller runs."""
    return pools(resource_set, resource_set.status.used)


def snapshot_of(sets: Sequence[ResourceSet], pods: Mapping[Key, PoolPod] | None, version: int) -> Snapshot:
    """For a reader that has listed both at `version`. One that may not list pods takes the statuses' word."""
    if pods is None:
        found = {each.name: recorded_pools(each) for each in sets}
    else:
        holdings = Holdings(pods.values())
        found = {each.name: pools(each, holdings.of(each)) for each in sets}
    floating = {each.name for each in sets if each.is_floating}
    return advance(Snapshot(0, {}, {}), version, found, floating, 0)[0]
