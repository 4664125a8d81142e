"""What pods hold of host and floating resources."""

from collections.abc import Iterable, Mapping, Sequence

from berth.model.base import Key
from berth.model.quantity import Amounts
from berth.model.resource_set import ResourceSet
from berth.model.totals import Totals
from berth.policy.queue.fit import Pool, Snapshot, advance, pools
from berth.policy.queue.pods import PoolPod

_ANYWHERE = ""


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
    return advance(Snapshot(0, {}, {}), version, found, floating)
