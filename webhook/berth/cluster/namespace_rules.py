"""The caches of each namespace's own ResourceQuotas and LimitRanges."""

from berth.cluster import kinds
from berth.cluster.budgeted import BudgetedCache
from berth.cluster.client import Client
from berth.cluster.trimming import trimmed
from berth.model.bounds import NO_BOUNDS, Bounds, ResourceQuota, quota_bounds, tightest
from berth.runtime.waiting import SharedCalls


class NamespaceQuotas:
    """Those beyond a namespace's budget are left to the API server, which checks them all anyway."""

    def __init__(self, client: Client) -> None:
        self.cache = BudgetedCache(client, kinds.RESOURCE_QUOTAS, trimmed)
        self.live = SharedCalls(self._read)
        self._client = client

    def cached(self, namespace: str) -> list[ResourceQuota]:
        return list(self.cache.in_namespace(namespace).values())

    async def _read(self, namespace: str) -> list[ResourceQuota]:
        if not (names := set(self.cache.in_namespace(namespace))):
            return []
        return [
            trimmed(each)
            async for each in self._client.each(kinds.RESOURCE_QUOTAS, namespace)
            if each.name in names
        ]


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
