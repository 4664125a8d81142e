"""The cached objects that say how pods are governed: namespaces, Accounts, Plans, limits and the like."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar, cast

from berth.cluster import kinds
from berth.cluster.budgeted import TENANT_BYTES, BudgetedCache
from berth.cluster.cache import Cache, RefreshableCache, config_map_cache, whole
from berth.cluster.client import Client
from berth.cluster.errors import MISSING, ignoring
from berth.cluster.gating import Gating
from berth.cluster.kinds import Kind
from berth.cluster.resolve import Source
from berth.cluster.trimming import (
    trimmed,
    trimmed_limit,
    trimmed_namespace,
    trimmed_template,
    without_last_applied,
)
from berth.model.account import Account, AccountSpec
from berth.model.base import Key, Object
from berth.model.bounds import NO_BOUNDS, Bounds, ResourceQuota, quota_bounds, tightest
from berth.model.core import Namespace
from berth.model.names import ENFORCEMENT_CONFIG_MAP, SHARED_NAMESPACES
from berth.model.pod import Pod
from berth.model.resource_limit import TEMPLATE_SELECTOR, Form, ResourceLimit
from berth.model.resource_names import DeviceClass, DeviceClasses, extended_names
from berth.policy.injection import reference as references
from berth.policy.pod_policy import Reference
from berth.runtime.recent import Recent
from berth.runtime.waiting import SharedCalls

T = TypeVar("T", bound=Object)

# How often to ask a cluster that lacks the API, in case it has been upgraded.
RETRY_SECONDS = 60
# Well above the time that a change takes to reach the caches of the API server and of every replica.
SETTLING_SECONDS = 2.0
# Every tenant's pods look in the shared namespaces, so these have room for thousands of objects.
SHARED_BYTES = 16 << 20

_TRIM: dict[Kind[Any], Callable[[Any], Any]] = {
    kinds.LIMITS: trimmed_limit,
    kinds.TEMPLATES: trimmed_template,
}


class DeviceClassCache(Cache[DeviceClass, DeviceClass]):
    """The cluster's DeviceClasses. It is empty, and counts as synced, where the cluster lacks that API."""

    def __init__(self, client: Client) -> None:
        super().__init__(client, kinds.DEVICE_CLASSES, trimmed)

    @property
    def names(self) -> DeviceClasses:
        return extended_names(self.items.values())

    async def fill(self) -> None:
        while True:
            with ignoring(MISSING):
                return await super().fill()
            self._heard_at = time.monotonic()
            self.synced.set()
            await asyncio.sleep(RETRY_SECONDS)


class NamespaceRules:
    """Caches each namespace's ResourceQuotas and LimitRanges, as far as they fit its memory budget.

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


class PolicyCache:
    """Looks up the objects that govern pods, such as Accounts, Plans and ResourceLimits, in watch caches.

    It asks the API server for what the caches lack.
    """

    def __init__(self, client: Client, shared_namespaces: Collection[str] = SHARED_NAMESPACES) -> None:
        def budgeted(kind: Kind[T], name: str, selector: str) -> BudgetedCache[T, T]:
            def budget(namespace: str) -> int:
                return SHARED_BYTES if self.is_shared(namespace) else TENANT_BYTES

            return BudgetedCache(client, kind, _TRIM[kind], budget, name=name, labelSelector=selector)

        self._shared_namespaces = shared_namespaces
        self.namespaces = RefreshableCache(client, kinds.NAMESPACES, trimmed_namespace)
        self.accounts = RefreshableCache(client, kinds.ACCOUNTS, without_last_applied)
        self.plans = RefreshableCache(client, kinds.PLANS, without_last_applied)
        self.limits = [budgeted(kinds.LIMITS, f"{form.name.lower()}-limits", form.selector) for form in Form]
        self.templates = budgeted(kinds.TEMPLATES, "templates", TEMPLATE_SELECTOR)
        self.enforcement = config_map_cache(client, ENFORCEMENT_CONFIG_MAP, whole, "enforcement")
        self.classes = DeviceClassCache(client)
        self.gating = Gating(client)
        self.system_namespace = client.system_namespace
        self.quotas = NamespaceRules(client)
        self.live: Source = _Live(self)
        """A Source that reads each object from the API server, and so is never out of date."""
        self._client = client
        self._caches: dict[Kind[Any], Sequence[Cache[Any, Any]]] = {
            kinds.NAMESPACES: [self.namespaces],
            kinds.ACCOUNTS: [self.accounts],
            kinds.PLANS: [self.plans],
            kinds.LIMITS: self.limits,
            kinds.TEMPLATES: [self.templates],
            kinds.CONFIG_MAPS: [self.enforcement],
        }
        self._read_shared = SharedCalls(self._read_one)
        self._members: dict[str, set[str]] = {}
        self._changed = Recent(SETTLING_SECONDS)
        self.namespaces.listen(self._on_namespace)
        self.accounts.listen(self._on_account)
        self.enforcement.listen(lambda key, *_: self._changed.add(key))
        written_by_tenants: list[BudgetedCache[Any, Any]] = [*self.limits, self.templates]
        for cache in written_by_tenants:
            cache.listen(lambda key, *_: self._changed.add(key))
            cache.listen_to_overflow(lambda key, _: self._changed.add(key))

    @property
    def caches(self) -> list[Cache[Any, Any]]:
        return [
            self.namespaces,
            self.accounts,
            self.plans,
            self.classes,
            *self.gating.caches,
            *self.namespaced_caches,
        ]

    @property
    def namespaced_caches(self) -> list[Cache[Any, Any]]:
        return [*self.limits, self.templates, self.enforcement, self.quotas.cache, self.quotas.ranges]

    async def bounds(self, namespace: str) -> Bounds:
        return await self.quotas.bounds(namespace)

    async def device_classes(self) -> DeviceClasses:
        return self.classes.names

    async def floating(self, names: Collection[str]) -> frozenset[str] | None:
        return self.gating.floating(names)

    async def has_autoscaler(self) -> bool:
        return bool(self.gating.autoscaler.items)

    def cached(self, kind: Kind[T], name: str, namespace: str = "") -> T | None:
        for cache in self._caches.get(kind, ()):
            if found := cache.items.get((namespace, name)):  # type: ignore[call-overload]
                return cast(T, found)
        return None

    def _absence_is_known(self, kind: Kind[T], namespace: str) -> bool:
        """Whether an uncached object of this kind can be taken as absent, without asking the API server.

        True for ConfigMaps, and for ResourceLimits if all of the namespace's fit in the cache. A missing
        ResourceLimit is then read from the API server only before a pod is refused.
        """
        if kind is kinds.LIMITS:
            return all(cache.is_complete(namespace) for cache in self.limits)
        return kind is kinds.CONFIG_MAPS

    async def get(self, kind: Kind[T], name: str, namespace: str = "") -> T | None:
        found = self.cached(kind, name, namespace)
        if found or self._absence_is_known(kind, namespace):
            return found
        return await self.read(kind, name, namespace)

    async def read(self, kind: Kind[T], name: str, namespace: str = "") -> T | None:
        match self._caches.get(kind):
            case [RefreshableCache() as cache]:
                await cache.refresh(name)
                return self.cached(kind, name)
        return cast("T | None", await self._read_shared((kind, name, namespace)))

    async def _read_one(self, wanted: tuple[Kind[Any], str, str]) -> Any:
        found, cached = await self._client.get(*wanted), self.cached(*wanted)
        if found and cached and found.version == cached.version:
            return cached  # It has been parsed already.
        return found and _TRIM.get(wanted[0], trimmed)(found)

    def source_for(self, namespace: str, in_account: bool) -> Source:
        """Return where to read a namespace's policy: this cache, or the API server if the cache is behind.

        The cache is behind if the API server saw an account label on the namespace (`in_account`) and the
        cache has none.
        """
        return self.live if in_account and self.account_of(namespace) is None else self

    def account_of(self, namespace: str) -> str | None:
        found = self.namespaces.get(namespace)
        return found.account if found else None

    def is_shared(self, namespace: str) -> bool:
        return references.shares_limits(namespace, self.namespaces.get(namespace), self._shared_namespaces)

    def cached_limit(self, pod: Pod, namespace: str, account: AccountSpec) -> ResourceLimit | None:
        """The ResourceLimit that a new pod would get, as far as the caches know, or None."""
        template = self.templates.get(references.template_name(pod) or "", namespace)
        if not isinstance(chosen := references.choose_reference(pod, account, template), Reference):
            return None
        path = references.search_path(namespace, [*filter(self.is_shared, self._shared_namespaces)], account)
        maps = (self.cached(kinds.LIMITS, form.prefix + chosen.name, at) for at in path for form in Form)
        limit = references.choose_limit(chosen, account, path, [it.limit for it in maps if it and it.limit])
        return limit if isinstance(limit, ResourceLimit) else None

    def namespaces_of(self, account: str) -> frozenset[str]:
        return frozenset(self._members.get(account, ()))

    def changed_just_now(self, namespace: str, account: str, *config_maps: Key) -> bool:
        """Whether the namespace, Account, `config_maps` or enforcement mode changed in the last few seconds.

        If so, a pod's mutating and validating webhook calls may have seen different policies.
        """
        keys = [(kinds.NAMESPACES, namespace), (kinds.ACCOUNTS, account), *config_maps]
        return any(
            key in self._changed for key in [*keys, Key(self.system_namespace, ENFORCEMENT_CONFIG_MAP)]
        )

    def was_just_deleted(self, account: str) -> bool:
        return self.accounts.get(account) is None and (kinds.ACCOUNTS, account) in self._changed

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
            self._members.setdefault(after, set()).add(key.name)

    def _on_account(self, key: Key, old: Account | None, new: Account | None) -> None:
        if not (old and new and old.spec == new.spec):
            self._changed.add((kinds.ACCOUNTS, key.name))


class _Live:
    """Looks up the objects that govern pods. `get` and `floating` read the API server, not the caches."""

    def __init__(self, policies: PolicyCache) -> None:
        self.system_namespace = policies.system_namespace
        self.get = policies.read
        self.bounds = policies.bounds  # Berth refuses nothing on these, so they need no live read.
        self.device_classes = policies.device_classes
        self.floating = policies.gating.live_floating
        self.has_autoscaler = policies.has_autoscaler
