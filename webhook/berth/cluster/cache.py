"""The list-and-watch cache, and what can be added to one: further stores, an index, and direct reads."""

import asyncio
import logging
import random
import sys
import time
from collections.abc import Callable, Collection
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

from berth.cluster import kinds
from berth.cluster.client import PAGE_SIZE, WATCH_SECONDS, Client, Event, Page
from berth.cluster.errors import ApiError
from berth.cluster.kinds import Kind
from berth.model.base import Key, Object
from berth.model.core import ConfigMap
from berth.runtime.telemetry import CACHE_AGE, REFRESHES, RELISTS
from berth.runtime.waiting import SharedCalls, first, moment

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)
V = TypeVar("V")
W = TypeVar("W")

# Requests wait while a page is parsed, so once there are any, pages are small.
RELIST_PAGE_SIZE = 100
MAX_PAUSE_SECONDS = 3.0
# A server that ends every watch at once must not be asked in a tight loop.
MIN_WATCH_SECONDS = 1.0


def whole(item: T) -> T:
    return item


class Store(Generic[T, V]):
    """A map from each object's key to `keep(object)`, which tells listeners of changes.

    The function `keep` reduces an object to the value to store, or returns None to leave the object out.
    """

    def __init__(self, keep: Callable[[T], V | None]) -> None:
        self.items: dict[Key, V] = {}
        self.is_ahead: Callable[[Key], bool] = lambda _: False
        """Whether a key's value is newer than the watch's position. Lists and events then skip that key."""
        self._keep = keep
        self._listeners: list[Callable[[Key, V | None, V | None], None]] = []

    def get(self, name: str, namespace: str = "") -> V | None:
        return self.items.get(Key(namespace, name))

    def listen(self, listener: Callable[[Key, V | None, V | None], None]) -> None:
        """Have `listener` called with the key, the old value and the new one, on each change."""
        self._listeners.append(listener)

    def put(self, key: Key, value: V | None) -> None:
        old = self.items.get(key)
        if value is old or value == old:
            return
        if value is None:
            del self.items[key]
        else:
            self.items[key] = value
        for listener in self._listeners:
            listener(key, old, value)

    def begin_list(self) -> dict[Key, V]:
        return {}

    def add_listed(self, listed: dict[Key, V], key: Key, item: T) -> None:
        if (value := self._keep(item)) is not None:
            old = self.items.get(key)
            listed[key] = old if old is not None and value == old else value  # So that it is not held twice.

    def end_list(self, listed: dict[Key, V]) -> None:
        for key in [key for key in self.items if key not in listed]:  # Subtracting would copy every key.
            if not self.is_ahead(key):
                self.put(key, None)
        for key, value in listed.items():
            if not self.is_ahead(key):
                self.put(key, value)

    def on_event(self, key: Key, item: T | None) -> None:
        if not self.is_ahead(key):
            self.put(key, None if item is None else self._keep(item))


class NamespaceIndex:
    """The keys of a store, by namespace, in the order in which they were added."""

    def __init__(self, store: Store[Any, Any]) -> None:
        self._keys: dict[str, dict[Key, None]] = {}
        store.listen(self._on_change)

    def keys_of(self, namespace: str) -> Collection[Key]:
        return self._keys.get(namespace, ())

    def _on_change(self, key: Key, old: object, new: object) -> None:
        if old is None:
            self._keys.setdefault(key.namespace, {})[key] = None
        elif new is None:
            del self._keys[key.namespace][key]
            if not self._keys[key.namespace]:
                del self._keys[key.namespace]


def _key_of(item: Object) -> Key:
    return Key(sys.intern(item.metadata.namespace), item.name)


class Cache(Store[T, V]):
    """A Store that keeps itself up to date by listing and then watching one Kubernetes kind.

    Whenever other tasks can run, `items` is the state at the resourceVersion `position`.
    """

    def __init__(
        self,
        client: Client,
        kind: Kind[T],
        keep: Callable[[T], V | None],
        *,
        name: str = "",
        namespace: str = "",
        **selectors: str,
    ) -> None:
        super().__init__(keep)
        self.name = name or kind.plural
        self.position = 0
        self.synced = asyncio.Event()
        self.listed_at = 0
        """The `moment` at which the last complete list began."""
        self.starts_after: asyncio.Event | None = None
        self._client = client
        self._kind = kind
        self._namespace = namespace
        self._selectors = selectors
        self._stores: list[Store[T, Any]] = [self]
        self._event_listeners: list[Callable[[Event[T]], None]] = []
        self._relist = asyncio.Event()
        self._heard_at = time.monotonic()

    def also(self, keep: Callable[[T], W | None]) -> Store[T, W]:
        """Return another store, of `keep(object)`, fed by the same watch. Call it before the cache runs."""
        self._stores.append(store := Store(keep))
        return store

    def listen_to_events(self, listener: Callable[[Event[T]], None]) -> None:
        """Have `listener` called with each watch event, after the event has been applied to the cache."""
        self._event_listeners.append(listener)

    def relist(self) -> None:
        self._relist.set()

    def readable(self, item: T | Object) -> T | None:
        if isinstance(item, self._kind.model):
            return item
        log.error("unreadable object ignored", extra={"kind": self._kind.kind, "object": str(item.key)})
        return None

    async def fill(self) -> None:
        """List all objects from the API server, and replace the contents of this cache and its stores."""
        RELISTS.labels(self.name).inc()
        self._relist.clear()
        began, lists = moment(), {store: store.begin_list() for store in self._stores}
        size = RELIST_PAGE_SIZE if self.synced.is_set() else PAGE_SIZE
        self.position = await self.list_into(lists, namespace=self._namespace, size=size, **self._selectors)
        self.listed_at, self._heard_at = began, time.monotonic()
        for store, listed in lists.items():
            store.end_list(listed)
        self.synced.set()
        log.info("cache listed", extra={"cache": self.name, "objects": len(self.items)})

    async def list_into(self, lists: dict[Store[T, Any], dict[Key, Any]], **query: Any) -> int:
        """List objects into the dicts in `lists`, and return the list's resourceVersion.

        Each dict gets the objects in the form that its store keeps. The stores themselves are not changed.
        """
        async for page in self._client.pages(self._kind, **query):
            self._add_page(page, lists)
            position = page.metadata.resource_version
            del page  # All caches wait side by side, so none may hold what it has parsed meanwhile.
        return position

    def _add_page(self, page: Page[T], lists: dict[Store[T, Any], dict[Key, Any]]) -> None:
        for item in filter(None, map(self.readable, page.items)):
            key = _key_of(item)
            for store, listed in lists.items():
                store.add_listed(listed, key, item)

    def _receive(self, event: Event[T]) -> None:
        self.position, self._heard_at = event.object.version, time.monotonic()
        if event.type != "BOOKMARK":
            key = _key_of(event.object)
            item = None if event.type == "DELETED" else self.readable(event.object)
            for store in self._stores:
                store.on_event(key, item)
        for listener in self._event_listeners:
            listener(event)

    async def _watch(self) -> NoReturn:
        """Apply watch events to the cache until the watch fails. A dropped connection is retried once.

        The retry may reach another API server.
        """
        has_dropped = False
        while True:
            started = time.monotonic()
            try:
                async for event in self._client.watch(
                    self._kind, self.position, self._namespace, **self._selectors
                ):
                    self._receive(event)
                    del event  # As with a page.
            except ApiError as error:
                if has_dropped or not error.is_unanswered or time.monotonic() - started > WATCH_SECONDS:
                    raise
                has_dropped = True
            else:
                has_dropped, self._heard_at = False, time.monotonic()
                await asyncio.sleep(started + MIN_WATCH_SECONDS - self._heard_at)

    async def catch_up(self) -> None:
        """Wait until the cache has every change that was made before the call.

        The cache's own watch may have stalled unnoticed, so a second, short watch finds the resourceVersion
        to wait for.
        """
        kind, target = self._kind.read_as(Object), self.position
        async for event in self._client.watch(kind, target, self._namespace, 1, **self._selectors):
            if event.type != "BOOKMARK":
                target = event.object.version
        while self.position < target:  # noqa: ASYNC110
            await asyncio.sleep(0.05)

    async def _break_on_request(self) -> NoReturn:
        await self._relist.wait()
        raise ApiError(410, "a new list was asked for")

    async def run(self) -> NoReturn:
        CACHE_AGE.labels(self.name).set_function(lambda: time.monotonic() - self._heard_at)
        try:
            await self._follow()
        finally:
            CACHE_AGE.remove(self.name)

    async def _follow(self) -> NoReturn:
        if self.starts_after:
            await self.starts_after.wait()
        pause = 0.0
        while True:
            started = time.monotonic()
            try:
                await self.fill()
                await first(self._watch(), self._break_on_request())
            except ApiError as error:
                # An outage leads to a list, as 410 does: the server may be back with a restored etcd.
                log.warning("cache interrupted", extra={"cache": self.name, "error": str(error)})
            # Grants wait while the journals are not watched, so only repeated failures back off.
            is_lone = self._relist.is_set() or time.monotonic() - started > 10
            pause = 0 if is_lone else min(max(0.1, 2 * pause), MAX_PAUSE_SECONDS)
            await asyncio.sleep(pause * random.uniform(0.5, 1))


class _Read(NamedTuple):
    position: int
    moment: int


class Refresher:
    """Updates one namespace or one object of a cache by a direct read, without waiting for the watch.

    Older watch events and lists cannot undo that read.

    A part is a namespace, or for a cluster-scoped kind, one object. `keys_of` gives a part's cached keys.
    """

    def __init__(self, cache: Cache[Any, Any], keys_of: Callable[[str], Collection[Key]]) -> None:
        self._cache = cache
        self._keys_of = keys_of
        self._reads: dict[str, _Read] = {}
        """The last direct read of each namespace or object, kept until the watch has passed that read."""
        cache.is_ahead = lambda key: self._read_at(key.namespace or key.name) >= cache.position
        cache.listen_to_events(self._forget_passed)

    def position_of(self, part: str) -> int:
        """The resourceVersion up to which the cache is current for `part`, a namespace or object name."""
        return max(self._cache.position, self._read_at(part))

    async def refresh(self, part: str, **query: str) -> None:
        """Read `part`, a namespace or one named object, into the cache, unless the cached copy is newer.

        `query` holds the list arguments that select the part.
        """
        cache = self._cache
        REFRESHES.labels(cache.name).inc()
        before = cache.position
        listed: dict[Key, Any] = {}
        position = await cache.list_into({cache: listed}, **query)
        if position < before:
            cache.relist()  # Time ran backwards: etcd was restored.
        elif position > self.position_of(part):
            self._reads[part] = _Read(position, moment())
            for key in {*self._keys_of(part), *listed}:
                cache.put(key, listed.get(key))

    def _read_at(self, part: str) -> int:
        """The resourceVersion at which the namespace or object `part` was last read directly.

        Return -1 if it was never read, or if a full list has begun since.
        """
        read = self._reads.get(part)
        return read.position if read and read.moment > self._cache.listed_at else -1

    def _forget_passed(self, event: Event[Any]) -> None:
        if event.type == "BOOKMARK":
            position = self._cache.position
            self._reads = {part: read for part, read in self._reads.items() if self._read_at(part) > position}


class RefreshableCache(Cache[T, T]):
    """A cache of a cluster-scoped kind, in which one object can be read afresh by its name."""

    def __init__(self, client: Client, kind: Kind[T], keep: Callable[[T], T]) -> None:
        super().__init__(client, kind, keep)
        refresher = Refresher(self, lambda name: [Key("", name)])
        self.position_of = refresher.position_of
        self.refresh: SharedCalls[str, None] = SharedCalls(
            lambda name: refresher.refresh(name, fieldSelector=f"metadata.name={name}")
        )
        """Reads the named object into the cache, at least as new as it was when the call began."""


def config_map_cache(
    client: Client, config_map: str, keep: Callable[[ConfigMap], V | None], name: str
) -> Cache[ConfigMap, V]:
    """A cache of the ConfigMap `config_map` in Berth's namespace. `name` labels its logs and metrics."""
    namespace, selector = client.system_namespace, f"metadata.name={config_map}"
    return Cache(client, kinds.CONFIG_MAPS, keep, name=name, namespace=namespace, fieldSelector=selector)
