"""The ResourceQuotas of each namespace."""

from berth.cluster import kinds
from berth.cluster.budgeted import BudgetedCache
from berth.cluster.client import Client
from berth.cluster.trimming import trimmed
from berth.model.resource_quota import ResourceQuota
from berth.runtime.shared_calls import SharedCalls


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
