"""What each namespace's own LimitRanges and ResourceQuotas allow."""

from berth.cluster import kinds
from berth.cluster.budgeted import BudgetedCache
from berth.cluster.client import Client
from berth.model.bounds import NO_BOUNDS, Bounds, quota_bounds, tightest
from berth.model.resource_quota import ResourceQuota
from berth.runtime.shared_calls import SharedCalls


async def read_bounds(client: Client, namespace: str) -> Bounds:
    found = NO_BOUNDS
    async for limit_range in client.each(kinds.LIMIT_RANGES, namespace):
        found = tightest([found, limit_range.bounds])
    async for quota in client.each(kinds.RESOURCE_QUOTAS, namespace):
        found = tightest([found, quota_bounds(quota)])
    return found


class NamespaceBounds:
    """From the caches. A namespace that has more than they keep is read each time."""

    def __init__(self, client: Client, quotas: BudgetedCache[ResourceQuota, ResourceQuota]) -> None:
        self.ranges = BudgetedCache(client, kinds.LIMIT_RANGES, lambda limit_range: limit_range.bounds)
        self._quotas = quotas
        self._read: SharedCalls[str, Bounds] = SharedCalls(lambda namespace: read_bounds(client, namespace))

    async def of(self, namespace: str) -> Bounds:
        if not (self.ranges.is_complete(namespace) and self._quotas.is_complete(namespace)):
            return await self._read(namespace)
        quotas = self._quotas.in_namespace(namespace).values()
        return tightest([*self.ranges.in_namespace(namespace).values(), *map(quota_bounds, quotas)])
