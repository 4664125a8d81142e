"""A list-and-watch cache that keeps only what its user needs of each object."""

import asyncio
import logging
import random
import sys
import time
from collections.abc import Callable
from typing import Any, Generic, NoReturn, TypeVar

from berth.cluster.client import PAGE_SIZE, WATCH_SECONDS, Client, Event, Page
from berth.cluster.errors import ApiError
from berth.cluster.kinds import Kind
from berth.model.base import Key, Object
from berth.runtime.telemetry import CACHE_AGE, RELISTS
from berth.runtime.waiting import first, moment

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
    """What `keep` makes of each object. An object of which it makes None is left out."""

    def __init__(self, keep: Callable[[T], V | None]) -> None:
        self.items: dict[Key, V] = {}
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
            self.put(key, None)
        for key, value in listed.items():
            self.put(key, value)

    def on_event(self, key: Key, item: T | None) -> None:
        self.put(key, None if item is None else self._keep(item))


def _key_of(item: Object) -> Key:
    return Key(sys.intern(item.metadata.namespace), item.name)


class Cache(Store[T, V]):
    """At every `await`, `items` is the cluster's state at `position`."""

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
        self._relist = asyncio.Event()
        self._heard_at = time.monotonic()

    def also(self, keep: Callable[[T], W | None]) -> Store[T, W]:
        """Another view of the same objects, which needs no watch of its own. Ask before the cache runs."""
        self._stores.append(store := Store(keep))
        return store

    def relist(self) -> None:
        self._relist.set()

    def readable(self, item: T | Object) -> T | None:
        if isinstance(item, self._kind.model):
            return item
        log.error("unreadable object ignored", extra={"kind": self._kind.kind, "object": str(item.key)})
        return None

    async def fill(self) -> None:
        RELISTS.labels(self.name).inc()
        self._relist.clear()
        began, lists = moment(), [(store, store.begin_list()) for store in self._stores]
        size = RELIST_PAGE_SIZE if self.synced.is_set() else PAGE_SIZE
        async for page in self._client.pages(self._kind, self._namespace, 0, size, **self._selectors):
            self._add_page(page, lists)
            position = page.metadata.resource_version
            del page  # All caches wait side by side, so none may hold what it has parsed meanwhile.
        self.position, self.listed_at, self._heard_at = position, began, time.monotonic()
        for store, listed in lists:
            store.end_list(listed)
        self.synced.set()
        log.info("cache listed", extra={"cache": self.name, "objects": len(self.items)})

    def _add_page(self, page: Page[T], lists: list[tuple[Store[T, Any], dict[Key, Any]]]) -> None:
        for item in filter(None, map(self.readable, page.items)):
            key = _key_of(item)
            for store, listed in lists:
                store.add_listed(listed, key, item)

    def _receive(self, event: Event[T]) -> None:
        self.position, self._heard_at = event.object.version, time.monotonic()
        if event.type != "BOOKMARK":
            key, item = (
                _key_of(event.object),
                None if event.type == "DELETED" else self.readable(event.object),
            )
            for store in self._stores:
                store.on_event(key, item)

    async def _watch(self) -> NoReturn:
        """A connection that drops gets one quick retry, which finds any other API server that is up."""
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
        """Return once the cache has every change that was made before the call.

        A quiet watch and a stalled one look the same, so a second, short watch shows what there is to see.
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
