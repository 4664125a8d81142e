"""The ResourceQuotas of each namespace."""

from webhook.cluster import kinds
from webhook.cluster.budgeted import BudgetedCache
from webhook.cluster.client import Client
from webhook.cluster.trimming import trimmed
from webhook.model.base import Key
from webhook.model.resource_quota import ResourceQuota
from webhook.runtime.shared_calls import SharedCalls


class NamespaceQuotas:
    """Those beyond a namespace's budget are left to the API server, which checks them all anyway."""

    def __init__(self, client: Client) -> None:
        self.cache = BudgetedCache(client, kinds.RESOURCE_QUOTAS, trimmed)
        self.live = SharedCalls(self._read)
        self._client = client
        self._by_namespace: dict[str, dict[str, ResourceQuota]] = {}
        self.cache.listen(self._index)

    def cached(self, namespace: str) -> list[ResourceQuota]:
        return list(self._by_namespace.get(namespace, {}).values())

    async def _read(self, namespace: str) -> list[ResourceQuota]:
        if not (names := set(self._by_namespace.get(namespace, ()))):
            return []
        return [
            trimmed(each)
            async for each in self._client.each(kinds.RESOURCE_QUOTAS, namespace)
            if each.name in names
        ]

    def _index(self, key: Key, _: ResourceQuota | None, new: ResourceQuota | None) -> None:
        quotas = self._by_namespace.setdefault(key.namespace, {})
        if new:
            quotas[key.name] = new
        elif quotas.pop(key.name) and not quotas:
            del self._by_namespace[key.namespace]
