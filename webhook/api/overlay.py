"""The cluster as it would be with some objects added or replaced. Nothing is written."""

from collections import defaultdict
from typing import Any, TypeVar, cast

from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.cluster.errors import ApiError, unless_forbidden
from webhook.cluster.kinds import Kind
from webhook.model.base import Key, Metadata, Object
from webhook.model.bounds import Bounds, quota_bounds, tightest
from webhook.model.core import Namespace, VolumeClaim
from webhook.model.names import ACCOUNT_LABEL, SYSTEM_NAMESPACE
from webhook.model.pod import Pod
from webhook.model.resource_limit import TEMPLATE_SELECTOR, Form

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
    """A `Source` of given objects, over the cluster if there is one. It reads each object once.

    With `in_bulk`, for work that spans accounts, the first read of a kind lists all of it.
    """

    def __init__(self, client: Client | None, *, in_bulk: bool = False) -> None:
        self.client = client
        self.system_namespace = client.system_namespace if client else SYSTEM_NAMESPACE
        self.hidden: set[str] = set()
        """Namespaces in which the caller may not look for a ResourceLimit."""
        self.unlisted: set[str] = set()
        """The kinds that `within` was asked for, and that the caller may not list."""
        self._given: defaultdict[Kind[Any], dict[Key, Object]] = defaultdict(dict)
        self._read: dict[tuple[Kind[Any], Key], Object | None] = {}
        self._to_list = set(_IN_BULK) if in_bulk else set()
        self._listed: dict[Kind[Any], dict[Key, Object]] = {}
        self._pods: dict[str, list[Pod]] = {}
        self._claims: dict[str, list[VolumeClaim]] = {}
        self._in_bulk = in_bulk
        self._by_namespace: dict[tuple[Kind[Any], str], dict[str, list[Object]]] = {}

    def put(self, kind: Kind[T], item: T) -> None:
        self._given[kind][item.key] = item

    def assign(self, namespace: str, account: str) -> None:
        """Take a namespace to belong to an account."""
        metadata = Metadata(name=namespace, labels={ACCOUNT_LABEL: account})
        self.put(kinds.NAMESPACES, Namespace(metadata=metadata))

    def given(self, kind: Kind[T]) -> list[T]:
        return cast(list[T], list(self._given[kind].values()))

    async def get(self, kind: Kind[T], name: str, namespace: str = "") -> T | None:
        given = self._given[kind].get(Key(namespace, name))
        return cast(T, given) if given else await self.stored(kind, name, namespace)

    async def _list_whole(self, client: Client, kind: Kind[Any]) -> None:
        try:
            self._listed[kind] = {
                item.key: item
                for selector in _IN_BULK[kind]
                async for page in client.pages(kind, labelSelector=selector)
                for item in page.items
            }
        except ApiError as error:
            if not error.is_missing:
                raise
            self._listed[kind] = {}  # Before an install, the cluster has no Accounts.

    async def stored(self, kind: Kind[T], name: str, namespace: str = "") -> T | None:
        """The cluster's own object, whatever is given."""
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
        stored = await self.client.list(kind, namespace, **query) if self.client else []
        given = (item for item in self.given(kind) if namespace in ("", item.metadata.namespace))
        return list({item.key: item for item in (*stored, *given)}.values())

    async def visible(self, kind: Kind[T]) -> list[T] | None:
        """All objects of a kind, or None if that cannot be known."""
        found = await unless_forbidden(self.every(kind))
        return found if found or self.client else None

    async def pods(self, namespace: str) -> list[Pod]:
        if namespace not in self._pods:
            self._pods[namespace] = await self.every(kinds.PODS, namespace)
        return self._pods[namespace]

    async def claims(self, namespace: str) -> list[VolumeClaim]:
        """The cluster's own, whatever is given."""
        if namespace not in self._claims:
            self._claims[namespace] = (
                await self.client.list(kinds.VOLUME_CLAIMS, namespace) if self.client else []
            )
        return self._claims[namespace]

    async def within(self, kind: Kind[T], namespace: str) -> list[T]:
        """A namespace's objects of one kind, as far as the caller may list them."""
        scope = "" if self._in_bulk else namespace
        if self.client and (kind, scope) not in self._by_namespace:
            found = await unless_forbidden(self.client.list(kind, scope))
            if found is None:
                self.unlisted.add(kind.kind)
            grouped = self._by_namespace[kind, scope] = {}
            for item in found or ():
                grouped.setdefault(item.metadata.namespace, []).append(item)
        stored = cast(list[T], self._by_namespace.get((kind, scope), {}).get(namespace, []))
        given = (item for item in self.given(kind) if item.metadata.namespace == namespace)
        return list({item.name: item for item in (*stored, *given)}.values())

    async def bounds(self, namespace: str) -> Bounds:
        ranges = await self.within(kinds.LIMIT_RANGES, namespace)
        quotas = await self.within(kinds.RESOURCE_QUOTAS, namespace)
        return tightest([*(limit_range.bounds for limit_range in ranges), *map(quota_bounds, quotas)])
