"""A cache that can tell when an intent has been fulfilled."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from berth.cluster import kinds
from berth.cluster.client import Client, Event
from berth.cluster.errors import ApiError
from berth.cluster.kinds import Kind
from berth.cluster.refreshable import NamespacedCache
from berth.ledger.journals import INTENT_SECONDS
from berth.model.base import Key, Object
from berth.model.journal import Intent
from berth.model.pod import Pod
from berth.policy import ledger as rules
from berth.runtime.recent import Recent

T = TypeVar("T", bound=Object)
S = TypeVar("S", bound=rules.Seen)


class TrackedCache(NamespacedCache[T, S]):
    """Every object is watched, with no selector: one that left a selector would look deleted while it ran."""

    def __init__(
        self, client: Client, kind: Kind[T], keep: Callable[[T], S | None], kept: Mapping[str, str] = {}
    ) -> None:
        super().__init__(client, kind, keep, kept)
        self.gone = Recent(2 * INTENT_SECONDS)
        self._reviewers: list[Callable[[Key], None]] = []

    def has_fulfilled(self, intent: Intent) -> bool:
        return rules.is_fulfilled(intent, self.items.get(intent.key), self.gone)

    def review_with(self, reviewer: Callable[[Key], None]) -> None:
        """Have `reviewer` called after the listeners, so that an object counts before its intent goes."""
        self._reviewers.append(reviewer)

    def _review(self, key: Key) -> None:
        for reviewer in self._reviewers:
            reviewer(key)

    def put(self, key: Key, value: S | None) -> None:
        if (old := self.items.get(key)) and (value is None or value.uid != old.uid):
            self.gone.add(old.uid)
        super().put(key, value)
        self._review(key)

    def _has_ended(self, event: Event[T]) -> bool:
        return event.type == "DELETED"

    def _receive(self, event: Event[T]) -> None:
        """An object can come and go without being in the cache, if a refresh has overtaken its events."""
        super()._receive(event)
        if self._has_ended(event):
            self.gone.add(event.object.metadata.uid)
            self._review(event.object.key)

    def readable(self, item: T | Object) -> T:
        if not isinstance(item, self._kind.model):
            raise ApiError(
                422, f"cannot read the {self._kind.kind} {item.key}, and unknown usage is not zero"
            )
        return item


class PodCache(TrackedCache[Pod, S]):
    """Finished pods hold nothing, and a tenant can leave any number of them, so they are not kept."""

    def __init__(self, client: Client, keep: Callable[[Pod], S | None]) -> None:
        unfinished = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
        super().__init__(client, kinds.PODS, lambda pod: None if pod.is_finished else keep(pod), unfinished)

    def _has_ended(self, event: Event[Pod]) -> bool:
        return super()._has_ended(event) or (isinstance(event.object, Pod) and event.object.is_finished)
