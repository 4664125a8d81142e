"""The cached objects that say how pods are governed: namespaces, Accounts, Plans, limits and templates."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeVar

from webhook.cluster import kinds
from webhook.cluster.cache import Cache, whole
from webhook.cluster.client import Client
from webhook.cluster.kinds import Kind
from webhook.cluster.source import LiveSource, Source
from webhook.model.account import Account
from webhook.model.base import Key, Object
from webhook.model.core import Namespace
from webhook.model.names import ENFORCEMENT_CONFIG_MAP, SYSTEM_NAMESPACE
from webhook.model.resource_limit import TEMPLATE_SELECTOR, Form
from webhook.runtime.recent import Recent

T = TypeVar("T", bound=Object)

# Well above the time that a change takes to reach the caches of the API server and of every replica.
SETTLING_SECONDS = 2.0


class PolicyCache:
    """A `Source` that answers from its caches, and asks the cluster about what they lack."""

    def __init__(self, client: Client) -> None:
        self.namespaces = Cache(client, kinds.NAMESPACES, whole)
        self.accounts = Cache(client, kinds.ACCOUNTS, whole)
        self.plans = Cache(client, kinds.PLANS, whole)
        self.limits = [
            Cache(
                client, kinds.LIMITS, whole, name=f"{form.name.lower()}-limits", labelSelector=form.selector
            )
            for form in Form
        ]
        self.templates = Cache(
            client, kinds.TEMPLATES, whole, name="templates", labelSelector=TEMPLATE_SELECTOR
        )
        enforcement = Cache(
            client,
            kinds.CONFIG_MAPS,
            whole,
            name="enforcement",
            namespace=SYSTEM_NAMESPACE,
            fieldSelector=f"metadata.name={ENFORCEMENT_CONFIG_MAP}",
        )
        self._caches: dict[Kind[Any], list[Cache[Any, Any]]] = {
            kinds.NAMESPACES: [self.namespaces],
            kinds.ACCOUNTS: [self.accounts],
            kinds.PLANS: [self.plans],
            kinds.LIMITS: list(self.limits),
            kinds.TEMPLATES: [self.templates],
            kinds.CONFIG_MAPS: [enforcement],
        }
        self._cluster = LiveSource(client)
        self.live: Source = _Fresh(self)
        self._members: defaultdict[str, set[str]] = defaultdict(set)
        self._changed = Recent(SETTLING_SECONDS)
        self.namespaces.listen(self._on_namespace)
        self.accounts.listen(self._on_account)
        for cache in (
            each for kind in (kinds.LIMITS, kinds.TEMPLATES, kinds.CONFIG_MAPS) for each in self._caches[kind]
        ):
            cache.listen(lambda key, *_: self._changed.add(key))

    @property
    def caches(self) -> list[Cache[Any, Any]]:
        return [cache for caches in self._caches.values() for cache in caches]

    def cached(self, kind: Kind[T], name: str, namespace: str = "") -> T | None:
        caches: Sequence[Cache[T, T]] = self._caches.get(kind, ())
        for cache in caches:
            if found := cache.items.get(Key(namespace, name)):
                return found
        return None

    async def get(self, kind: Kind[T], name: str, namespace: str = "") -> T | None:
        found = self.cached(kind, name, namespace)
        # Most places where a ConfigMap might be are empty. Those are read live only before a refusal.
        if found or kind in (kinds.LIMITS, kinds.CONFIG_MAPS):
            return found
        return await self.read(kind, name, namespace)

    async def read(self, kind: Kind[T], name: str, namespace: str = "") -> T | None:
        found, cached = await self._cluster.get(kind, name, namespace), self.cached(kind, name, namespace)
        # The cached twin has already been parsed.
        return cached if found and cached and found.version == cached.version else found

    def account_of(self, namespace: str) -> str | None:
        found = self.namespaces.get(namespace)
        return found.account if found else None

    def namespaces_of(self, account: str) -> frozenset[str]:
        return frozenset(self._members.get(account, ()))

    def changed_just_now(self, namespace: str, account: str, *config_maps: Key) -> bool:
        """Whether the two webhook calls for one pod may have seen different versions of these."""
        keys = [(kinds.NAMESPACES, namespace), (kinds.ACCOUNTS, account), *config_maps]
        return any(key in self._changed for key in [*keys, Key(SYSTEM_NAMESPACE, ENFORCEMENT_CONFIG_MAP)])

    def _on_namespace(self, key: Key, old: Namespace | None, new: Namespace | None) -> None:
        before, after = old.account if old else None, new.account if new else None
        if before == after:
            return
        self._changed.add((kinds.NAMESPACES, key.name))
        if before is not None:
            self._members[before].discard(key.name)
            if not self._members[before]:
                del self._members[before]
        if after is not None:
            self._members[after].add(key.name)

    def _on_account(self, key: Key, old: Account | None, new: Account | None) -> None:
        if not (old and new and old.spec == new.spec):
            self._changed.add((kinds.ACCOUNTS, key.name))


class _Fresh:
    def __init__(self, policies: PolicyCache) -> None:
        self._policies = policies

    async def get(self, kind: Kind[T], name: str, namespace: str = "") -> T | None:
        return await self._policies.read(kind, name, namespace)
