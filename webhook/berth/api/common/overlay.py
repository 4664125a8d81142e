"""A read-only view of the cluster in which some objects can be added or replaced, for what-if checks."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, TypeVar, cast

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import MISSING, ApiError, ignoring, unless_forbidden
from berth.cluster.gating import says_autoscaler
from berth.cluster.kinds import Kind
from berth.cluster.listing import Listing
from berth.model.base import Key, Metadata, Object
from berth.model.bounds import Bounds, quota_bounds, tightest
from berth.model.core import Namespace, VolumeClaim
from berth.model.names import ACCOUNT_LABEL, SETTINGS_CONFIG_MAP, SYSTEM_NAMESPACE
from berth.model.pod import Pod
from berth.model.resource_limit import TEMPLATE_SELECTOR, Form
from berth.model.resource_names import DeviceClasses, extended_names

T = TypeVar("T", bound=Object)

# The label selectors that find every object of a kind that could govern a pod.
_IN_BULK: dict[Kind[Any], list[str]] = {
    kinds.NAMESPACES: [""],
    kinds.ACCOUNTS: [""],
    kinds.VOLUME_CLAIMS: [""],
    kinds.LIMITS: [form.selector for form in Form],
    kinds.TEMPLATES: [TEMPLATE_SELECTOR],
}


class Overlay:
    """A read-only view of the cluster, in which objects added with `put` hide the stored ones.

    Each cluster object is read only once. With `in_bulk`, for work that spans accounts, the first read of a
    kind lists all objects of that kind.
    """

    def __init__(self, client: Client | None, *, in_bulk: bool = False) -> None:
        self.client = client
        self.system_namespace = client.system_namespace if client else SYSTEM_NAMESPACE
        self.listing = Listing(client) if client else None
        """Lists the cluster's objects, and records those skipped because Berth cannot parse them."""
        self.hidden: set[str] = set()
        """The namespaces in which the caller was forbidden to read a ResourceLimit."""
        self.unlisted: set[str] = set()
        """The kinds that the caller was forbidden to list, in `within` or `visible`."""
        self._given: defaultdict[Kind[Any], dict[Key, Object]] = defaultdict(dict)
        self._read: dict[tuple[Kind[Any], Key], Object | None] = {}
        self._to_list = set(_IN_BULK) if in_bulk else set()
        self._listed: dict[Kind[Any], dict[Key, Object]] = {}
        self._visible: dict[Kind[Any], list[Any] | None] = {}
        self._members: dict[str, dict[str | None, list[str]]] = {}
        self.in_bulk = in_bulk
        self._by_namespace: dict[tuple[Kind[Any], str], dict[str, list[Any]]] = {}

    def put(self, kind: Kind[T], item: T) -> None:
        self._given[kind][item.key] = item

    def assign(self, namespace: str, account: str) -> None:
        """Treats the namespace as belonging to the account, whatever its real label says."""
        metadata = Metadata(name=namespace, labels={ACCOUNT_LABEL: account})
        self.put(kinds.NAMESPACES, Namespace(metadata=metadata))

    def given(self, kind: Kind[T]) -> list[T]:
        return cast(list[T], list(self._given[kind].values()))

    async def get(self, kind: Kind[T], name: str, namespace: str = "") -> T | None:
        given = self._given[kind].get(Key(namespace, name))
        return cast(T, given) if given else await self.stored(kind, name, namespace)

    async def _list_whole(self, client: Client, kind: Kind[Any]) -> None:
        listed: dict[Key, Object] = {}
        with ignoring(MISSING):  # Before an install, the cluster has no Accounts.
            listed = {
                item.key: item
                for selector in _IN_BULK[kind]
                async for page in client.pages(kind, labelSelector=selector)
                for item in page.items
            }
        self._listed[kind] = listed

    async def stored(self, kind: Kind[T], name: str, namespace: str = "") -> T | None:
        """Reads an object from the cluster, ignoring any of that name that was added with `put`."""
        key = Key(namespace, name)
        if self.client is None:
            return None
        if kind in self._to_list:
            self._to_list.remove(kind)
            await unless_forbidden(self._list_whole(self.client, kind))
        if kind in self._listed:
            found = self._listed[kind].get(key)
            if found is None or isinstance(found, kind.model):
                return found  # An unreadable one is read by itself, for the error that says why.
        if (kind, key) not in self._read:
            try:
                self._read[kind, key] = await self.client.get(kind, name, namespace)
            except ApiError as error:
                # A tenant that may not read the enforcement setting hears the strict answer.
                if not (error.is_forbidden and kind in (kinds.CONFIG_MAPS, kinds.LIMITS)):
                    raise
                self._read[kind, key] = None
                if kind == kinds.LIMITS:
                    self.hidden.add(namespace)
        return cast(T | None, self._read[kind, key])

    async def every(self, kind: Kind[T], namespace: str = "", **query: str) -> list[T]:
        stored = await self.listing.all(kind, namespace, **query) if self.listing else []
        given = (item for item in self.given(kind) if namespace in ("", item.metadata.namespace))
        return list({item.key: item for item in (*stored, *given)}.values())

    async def visible(self, kind: Kind[T]) -> list[T] | None:
        """Lists a kind's objects, both stored in the cluster and added with `put`, or None if unknown.

        The objects are unknown if the caller may not list them, or if there is no cluster and none was added.
        """
        if kind not in self._visible:
            found = await unless_forbidden(self.every(kind))
            if found is None:
                self.unlisted.add(kind.kind)
            self._visible[kind] = found if found or self.client else None
        return self._visible[kind]

    async def _grouped(self, kind: Kind[T], namespace: str) -> dict[str, list[T]]:
        """Lists and caches the cluster's objects of a kind in `namespace`, grouped by namespace.

        An Overlay that was made with `in_bulk` lists all namespaces at once instead.
        """
        scope = "" if self.in_bulk else namespace
        if (kind, scope) not in self._by_namespace:
            grouped: dict[str, list[T]] = {}
            for item in await self.listing.all(kind, scope) if self.listing else ():
                grouped.setdefault(item.metadata.namespace, []).append(item)
            self._by_namespace[kind, scope] = grouped
        return self._by_namespace[kind, scope]

    async def pods(self, namespace: str) -> list[Pod]:
        """Lists the cluster's pods in one namespace, or in all if `namespace` is empty."""
        grouped = await self._grouped(kinds.PODS, namespace)
        return grouped.get(namespace, []) if namespace else [pod for pods in grouped.values() for pod in pods]

    async def claims(self, namespace: str) -> list[VolumeClaim]:
        """Lists the cluster's volume claims in a namespace. Claims added with `put` are not included."""
        return (await self._grouped(kinds.VOLUME_CLAIMS, namespace)).get(namespace, [])

    async def members(self, account: str) -> list[str]:
        """Returns the sorted names of the namespaces that belong to an account."""
        selector = ACCOUNT_LABEL if self.in_bulk else f"{ACCOUNT_LABEL}={account}"
        if selector not in self._members:
            by_account: dict[str | None, list[str]] = {}
            for namespace in await self.every(kinds.NAMESPACES, labelSelector=selector):
                by_account.setdefault(namespace.account, []).append(namespace.name)
            self._members[selector] = by_account
        return sorted(self._members[selector].get(account, ()))

    async def within(self, kind: Kind[T], namespace: str) -> list[T]:
        """Lists a namespace's objects of a kind: those added with `put`, and the cluster's if permitted."""
        grouped = await unless_forbidden(self._grouped(kind, namespace))
        if grouped is None:
            self.unlisted.add(kind.kind)
            grouped = self._by_namespace[kind, "" if self.in_bulk else namespace] = {}
        given = (item for item in self.given(kind) if item.metadata.namespace == namespace)
        return list({item.name: item for item in (*grouped.get(namespace, ()), *given)}.values())

    async def bounds(self, namespace: str) -> Bounds:
        ranges = await self.within(kinds.LIMIT_RANGES, namespace)
        quotas = await self.within(kinds.RESOURCE_QUOTAS, namespace)
        return tightest([*(limit_range.bounds for limit_range in ranges), *map(quota_bounds, quotas)])

    async def floating(self, names: Collection[str]) -> frozenset[str]:
        """Returns the resource names in `names` that are floating: pooled for the cluster, not for a node.

        If the ResourceSets cannot be read, all of `names` are returned.
        """
        if (sets := await self.visible(kinds.RESOURCE_SETS)) is None:
            return frozenset(names)
        return frozenset(name for found in sets if found.is_floating for name in found.entries.keys() & names)

    async def has_autoscaler(self) -> bool:
        return says_autoscaler(await self.get(kinds.CONFIG_MAPS, SETTINGS_CONFIG_MAP, self.system_namespace))

    async def device_classes(self) -> DeviceClasses | None:
        if kinds.DEVICE_CLASSES not in self._visible:
            found: list[Any] | None = []
            with ignoring(MISSING):  # Before Kubernetes 1.34.
                found = await unless_forbidden(self.every(kinds.DEVICE_CLASSES))
            self._visible[kinds.DEVICE_CLASSES] = found
        classes = self._visible[kinds.DEVICE_CLASSES]
        return None if classes is None else extended_names(classes)
