"""The caches of each namespace's own ResourceQuotas and LimitRanges."""

from berth.cluster import kinds
from berth.cluster.budgeted import BudgetedCache
from berth.cluster.client import Client
from berth.cluster.trimming import trimmed
from berth.model.bounds import NO_BOUNDS, Bounds, ResourceQuota, quota_bounds, tightest
from berth.runtime.waiting import SharedCalls


class NamespaceRules:
    """Each namespace's ResourceQuotas and LimitRanges, as far as they fit its memory budget.

    Quotas beyond the budget are left to the API server, which checks them all anyway.
    """

    def __init__(self, client: Client) -> None:
        self.cache = BudgetedCache(client, kinds.RESOURCE_QUOTAS, trimmed)
        self.live = SharedCalls(self._read)
        self.ranges = BudgetedCache(client, kinds.LIMIT_RANGES, lambda limit_range: limit_range.bounds)
        self._live_bounds = SharedCalls(self._read_bounds)
        self._client = client

    def cached(self, namespace: str) -> list[ResourceQuota]:
        return list(self.cache.in_namespace(namespace).values())

    async def _read(self, namespace: str) -> list[ResourceQuota]:
        if not (names := set(self.cache.in_namespace(namespace))):
            return []
        return [
            trimmed(quota)
            async for quota in self._client.each(kinds.RESOURCE_QUOTAS, namespace)
            if quota.name in names
        ]

    async def bounds(self, namespace: str) -> Bounds:
        """What the namespace's LimitRanges and ResourceQuotas allow. Read live if the caches lack some."""
        if not (self.ranges.is_complete(namespace) and self.cache.is_complete(namespace)):
            return await self._live_bounds(namespace)
        quotas = self.cached(namespace)
        return tightest([*self.ranges.in_namespace(namespace).values(), *map(quota_bounds, quotas)])

    async def _read_bounds(self, namespace: str) -> Bounds:
        found = NO_BOUNDS
        async for limit_range in self._client.each(kinds.LIMIT_RANGES, namespace):
            found = tightest([found, limit_range.bounds])
        async for quota in self._client.each(kinds.RESOURCE_QUOTAS, namespace):
            found = tightest([found, quota_bounds(quota)])
        return found
