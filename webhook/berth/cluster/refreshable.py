"""A cache of which one part can be read afresh, ahead of its watch."""

from collections.abc import Callable, Collection, Mapping
from typing import Protocol, TypeVar

from berth.cluster.cache import Cache
from berth.cluster.client import Client, Event
from berth.cluster.kinds import Kind
from berth.model.base import Key, Object
from berth.runtime.telemetry import REFRESHES
from berth.runtime.waiting import SharedCalls

T = TypeVar("T", bound=Object)
V = TypeVar("V")


def part_of(key: Key) -> str:
    return key.namespace or key.name


class RefreshableCache(Cache[T, V]):
    """Its parts are the objects of a cluster-scoped kind, by name. No part ever goes back in time."""

    def __init__(self, client: Client, kind: Kind[T], keep: Callable[[T], V | None]) -> None:
        super().__init__(client, kind, keep)
        self.refresh = SharedCalls(self._refresh)
        """Returns once the part is at least as new as it was in the cluster when this was called."""
        self._ahead: dict[str, int] = {}
        """The positions of the parts that were refreshed, until the watch has passed them."""
        self._ahead_of_list: set[str] = set()

    def position_of(self, part: str) -> int:
        return max(self.position, self._ahead.get(part, 0))

    def keys_of(self, part: str) -> Collection[Key]:
        return [Key("", part)]

    def _query(self, part: str) -> dict[str, str]:
        return {"fieldSelector": f"metadata.name={part}"}

    async def _refresh(self, part: str) -> None:
        REFRESHES.labels(self.name).inc()
        before = self.position
        listed: dict[Key, V] = {}
        async for page in self._client.pages(self._kind, **self._query(part)):  # type: ignore[arg-type]
            for item in filter(None, map(self.readable, page.items)):
                self.add_listed(listed, item.key, item)
            position = page.metadata.resource_version
        if position < before:
            self.relist()  # Time ran backwards: etcd was restored.
        elif position > self.position_of(part):
            self._ahead[part] = position
            self._ahead_of_list.add(part)
            for key in {*self.keys_of(part), *listed}:
                self.put(key, listed.get(key))

    def begin_list(self) -> dict[Key, V]:
        self._ahead_of_list.clear()
        return {}

    def end_list(self, listed: dict[Key, V]) -> None:
        """A part that was refreshed while the list was being read may be newer than it."""
        self._ahead = {
            part: self._ahead[part] for part in self._ahead_of_list if self._ahead[part] > self.position
        }
        for key in [key for key in listed if part_of(key) in self._ahead]:
            del listed[key]
        newer = {
            key: self.items[key] for part in self._ahead for key in self.keys_of(part) if key in self.items
        }
        listed |= newer
        super().end_list(listed)

    def on_event(self, key: Key, item: T | None) -> None:
        if self.position > self._ahead.get(part_of(key), 0):
            super().on_event(key, item)

    def _receive(self, event: Event[T]) -> None:
        super()._receive(event)
        if event.type == "BOOKMARK":
            self._ahead = {
                part: position for part, position in self._ahead.items() if position > self.position
            }


class Versioned(Protocol):
    @property
    def version(self) -> int: ...


N = TypeVar("N", bound=Versioned)


class NamespacedCache(RefreshableCache[T, N]):
    """Its parts are namespaces. `kept` are the selectors that match just the objects that `keep` keeps."""

    def __init__(
        self, client: Client, kind: Kind[T], keep: Callable[[T], N | None], kept: Mapping[str, str] = {}
    ) -> None:
        super().__init__(client, kind, keep)
        self._kept = kept
        self._keys: dict[str, set[Key]] = {}
        self.listen(self._index)

    def _index(self, key: Key, old: N | None, new: N | None) -> None:
        if old is None:
            self._keys.setdefault(key.namespace, set()).add(key)
        elif new is None:
            self._keys[key.namespace].remove(key)
            if not self._keys[key.namespace]:
                del self._keys[key.namespace]

    def keys_of(self, part: str) -> Collection[Key]:
        return self._keys.get(part, ())

    def _query(self, part: str) -> dict[str, str]:
        return {"namespace": part, **self._kept}

    async def _refresh(self, part: str) -> None:
        """Metadata is enough to show that the cache is right, as it nearly always is."""
        versions: dict[Key, int] = {}
        before = self.position
        async for page in self._client.pages(self._kind.read_as(Object), part, 0, **self._kept):  # type: ignore[arg-type]
            versions |= {item.key: item.version for item in page.items}
            position = page.metadata.resource_version
        is_overtaken = before <= position <= self.position_of(part)
        if is_overtaken or versions == {key: self.items[key].version for key in self.keys_of(part)}:
            REFRESHES.labels(self.name).inc()
        else:
            await super()._refresh(part)
