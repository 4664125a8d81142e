"""A cache of pods or volume claims that can tell when a write announced by an intent has happened."""

from collections.abc import Callable
from typing import Any, TypeVar

from berth.cluster import kinds
from berth.cluster.cache import Cache, NamespaceIndex, Refresher
from berth.cluster.client import Client, Event
from berth.cluster.errors import ApiError
from berth.cluster.kinds import Kind
from berth.ledger.journals import INTENT_SECONDS
from berth.model.base import Key, Object
from berth.model.journal import Intent
from berth.model.pod import UNFINISHED, Pod
from berth.policy import ledger as rules
from berth.runtime.recent import Recent
from berth.runtime.telemetry import REFRESHES
from berth.runtime.waiting import SharedCalls

T = TypeVar("T", bound=Object)
S = TypeVar("S", bound=rules.Seen)


def _is_finished(item: Object) -> bool:
    return isinstance(item, Pod) and item.is_finished


class TrackedCache(Cache[T, S]):
    """A cache of pods or volume claims, which remembers those that ended, and can read a namespace afresh.

    Every object is watched, with no selector: one that left a selector would look deleted while it ran.
    """

    def __init__(self, client: Client, kind: Kind[T], keep: Callable[[T], S | None]) -> None:
        # Finished pods hold nothing, and a tenant can leave any number of them, so they are not kept.
        super().__init__(client, kind, lambda item: None if _is_finished(item) else keep(item))
        self._kept: dict[str, Any] = {"fieldSelector": UNFINISHED} if kind is kinds.PODS else {}
        self.keys_of = NamespaceIndex(self).keys_of
        self._refresher = Refresher(self, self.keys_of)
        self.position_of = self._refresher.position_of
        self.refresh = SharedCalls(self._refresh)
        """Reads a namespace's objects into the cache, at least as new as they were when the call began."""
        self.gone = Recent(2 * INTENT_SECONDS)
        """The UIDs of the objects that have lately been deleted, or have finished."""
        self.review: Callable[[Key], None] = lambda _: None
        """Tells the ledger of a changed key. It runs last, so an object counts before its intent goes."""
        self.listen_to_events(self._note_end)

    def has_fulfilled(self, intent: Intent) -> bool:
        return rules.is_fulfilled(intent, self.items.get(intent.key), self.gone)

    def put(self, key: Key, value: S | None) -> None:
        if (old := self.items.get(key)) and (value is None or value.uid != old.uid):
            self.gone.add(old.uid)
        super().put(key, value)
        self.review(key)

    def _note_end(self, event: Event[T]) -> None:
        """Record the UID of an object that a watch event shows to be deleted or finished.

        `put` alone would miss an object that never entered the cache, because a newer direct read hid its
        events.
        """
        if event.type == "DELETED" or _is_finished(event.object):
            self.gone.add(event.object.metadata.uid)
            self.review(event.object.key)

    async def _refresh(self, namespace: str) -> None:
        """Bring one namespace's cached objects up to date from the API server.

        Only metadata is listed at first. Whole objects are listed if their versions differ from the cached
        ones.
        """
        versions: dict[Key, int] = {}
        before = self.position
        async for page in self._client.pages(self._kind.read_as(Object), namespace, **self._kept):
            versions |= {item.key: item.version for item in page.items}
            position = page.metadata.resource_version
        is_overtaken = before <= position <= self.position_of(namespace)
        if is_overtaken or versions == {key: self.items[key].version for key in self.keys_of(namespace)}:
            REFRESHES.labels(self.name).inc()
        else:
            await self._refresher.refresh(namespace, namespace=namespace, **self._kept)

    def readable(self, item: T | Object) -> T:
        if not isinstance(item, self._kind.model):
            raise ApiError(
                422, f"cannot read the {self._kind.kind} {item.key}, and unknown usage is not zero"
            )
        return item
