"""Writes usage samples and alert Events at a limited rate. Writes that start or end an alert go first."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import cycle
from typing import Literal

from berth.cluster import kinds
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.cluster.events import event_manifest, pod_reference, write_event
from berth.model.base import Key, Metadata, OwnerReference
from berth.model.core import ObjectReference
from berth.model.formats import format_age, format_usage
from berth.model.names import SIZES
from berth.model.usage import ContainerUsage, PodUsage
from berth.runtime.recent import Recent
from berth.runtime.work_queue import WorkQueue
from berth.usage.collection.sources import Watched
from berth.usage.rules import (
    Change,
    Containers,
    Forecast,
    alert_changes,
    combined_containers,
    due_warnings,
    with_gauge,
)
from berth.usage.samples import WRITES_PER_SECOND, usage_key, write_usage

log = logging.getLogger(__name__)

TOPIC = "alert"
# Longer than any that Berth writes.
MAX_PROBLEM_LENGTH = 400
MAX_ANNOUNCEMENTS = 10_000
ANNOUNCEMENT_ATTEMPTS = 5
# Each push by a site's daemon takes one of our turns, and at most this many of those wait.
MAX_PUSHES = 5 * WRITES_PER_SECOND
# The queue's priorities. Two turns a second go to the last two, so that no tenant can starve the others.
ANNOUNCEMENTS, ALERTS, PUSHES, SAMPLES, HISTORY = range(5)
TURNS = (*[ANNOUNCEMENTS] * (WRITES_PER_SECOND - 2), SAMPLES, HISTORY)

Write = Callable[[], Awaitable[object]]


def _trimmed_container(usage: ContainerUsage, *, is_rising: bool) -> ContainerUsage:
    """Returns a container's usage with only its newest hour of history, or 24 hours if `is_rising`."""
    newest = sorted(usage.history.items(), key=lambda item: item[1].time)[-24 if is_rising else -1 :]
    return ContainerUsage(
        latest={
            name: gauge.but(problem=gauge.problem[:MAX_PROBLEM_LENGTH])
            for name, gauge in usage.latest.items()
            if name in SIZES
        },
        history={
            hour[:2]: point.but(peaks={name: peak for name, peak in point.peaks.items() if name in SIZES})
            for hour, point in newest
        },
    )


def _trimmed(usage: PodUsage, key: Key, pod: Watched) -> PodUsage:
    metadata = Metadata(
        name=usage.name,
        namespace=key.namespace,
        resource_version=usage.version,
        owner_references=(OwnerReference(name=key.name),),
    )
    rising = {
        forecast.container
        for forecast in due_warnings(usage.containers, pod.running.limits, datetime.now(UTC))
    }
    containers = {
        name: _trimmed_container(container, is_rising=name in rising)
        for name, container in usage.containers.items()
        if name in pod.running.limits
    }
    return PodUsage(metadata=metadata, threshold=usage.threshold, containers=containers)


class UsageCache(Cache[PodUsage, PodUsage]):
    """A cache of PodUsage objects that keeps only a bounded record for each running container.

    The bound is needed because a tenant's daemon may write any number of PodUsages, of a megabyte each.
    """

    def __init__(self, client: Client, watched: Callable[[Key], Watched | None]) -> None:
        super().__init__(client, kinds.POD_USAGES, self._if_watched)
        self._watched = watched

    def _pod_of(self, usage: PodUsage) -> tuple[Key, Watched] | None:
        for owner in usage.metadata.owner_references:
            key = Key(usage.metadata.namespace, owner.name)
            if (pod := self._watched(key)) and usage_key(key, pod.uid) == usage.key:
                return key, pod
        return None

    def _if_watched(self, usage: PodUsage) -> PodUsage | None:
        found = self._pod_of(usage)
        return _trimmed(usage, *found) if found else None

    async def read_again(self, key: Key, pod: Watched) -> None:
        """Fetches a pod's PodUsage from the API server and puts it in the cache.

        The cache drops a PodUsage that arrives before its pod is known to be running, and so may lack it.
        """
        stored_at = usage_key(key, pod.uid)
        before = self.items.get(stored_at)
        usage = await self._client.get(kinds.POD_USAGES, stored_at.name, stored_at.namespace)
        if self.items.get(stored_at) is before:
            self.put(stored_at, usage and _trimmed(usage, key, pod))

    def drop_unwatched(self) -> None:
        """Removes from the cache the PodUsages whose pods are gone.

        A finalizer can keep such a PodUsage in the cluster for a long time.
        """
        for key in [key for key, usage in self.items.items() if not self._pod_of(usage)]:
            self.put(key, None)


@dataclass
class _Unsaved:
    pod: Watched
    containers: Containers


def _pushes(usage: PodUsage | None) -> list[datetime | None]:
    containers = usage.containers.values() if usage else ()
    return [gauge.time for container in containers for gauge in container.latest.values() if gauge.pushed]


class UsageWriter:
    def __init__(
        self,
        client: Client,
        watched: Callable[[Key], Watched | None],
        threshold: float,
        next_history: Callable[[], Write | None],
    ) -> None:
        self.cache = UsageCache(client, watched)
        self._client = client
        self._watched = watched
        self._threshold = threshold
        self._next_history = next_history
        self._unsaved: dict[Key, _Unsaved] = {}
        self._announcements: deque[tuple[Write, int]] = deque(maxlen=MAX_ANNOUNCEMENTS)
        self._push_slots = cycle(range(MAX_PUSHES))
        self._conflicted = Recent(1)
        self.queue = WorkQueue(
            "usage not stored", self._take_turn, per_second=WRITES_PER_SECOND, turns=TURNS, retry_seconds=None
        )
        self.cache.listen(self._on_stored)

    def current(self, key: Key, pod: Watched) -> Containers:
        """Returns a pod's usage by container: its stored PodUsage merged with the samples not yet written."""
        stored, unsaved = self.cache.items.get(usage_key(key, pod.uid)), self._unsaved.get(key)
        fresh = unsaved.containers if unsaved and unsaved.pod.uid == pod.uid else {}
        return combined_containers(stored.containers if stored else {}, fresh)

    def offer(self, key: Key, pod: Watched, containers: Containers) -> None:
        earlier = self._unsaved.get(key)
        had = earlier.containers if earlier and earlier.pod.uid == pod.uid else {}
        self._unsaved[key] = _Unsaved(pod, combined_containers(had, containers))
        current, limits, now = self.current(key, pod), pod.running.limits, datetime.now(UTC)
        if any(alert_changes(current, limits, self._threshold, now)) or any(
            due_warnings(current, limits, now)
        ):
            self.queue.add(key, priority=ALERTS)
        self.queue.add(key, priority=SAMPLES)

    def first(self, write: Write, attempts: int = ANNOUNCEMENT_ATTEMPTS) -> None:
        """Queues `write`, such as that of an Event, at a higher priority than usage samples."""
        self._announcements.append((write, attempts))
        self.queue.add("announcement")

    def write_history(self) -> None:
        """Queues the writes of workloads' usage history, which the `next_history` callback supplies.

        These writes get one slot a second of the rate limit, and any slots that nothing else needs.
        """
        self.queue.add("history", priority=HISTORY)

    def announce(self, about: ObjectReference, reason: str, message: str, *, is_warning: bool) -> None:
        identity = f"{message} {datetime.now(UTC)}"
        event = event_manifest(about, reason, message, topic=TOPIC, identity=identity, is_warning=is_warning)
        self.first(partial(write_event, self._client, event))

    def _on_stored(self, key: Key, old: PodUsage | None, new: PodUsage | None) -> None:
        if new is None or set(_pushes(new)) <= set(_pushes(old)):
            return
        self.queue.add(next(self._push_slots), priority=PUSHES)
        for owner in new.metadata.owner_references:
            if pod := self._watched(pod_key := Key(key.namespace, owner.name)):
                self.offer(pod_key, pod, {})

    async def _take_turn(self, subject: Key | Literal["announcement", "history"] | int) -> None:
        """Makes one write from the rate-limited queue, chosen by `subject`.

        A pod's Key stores that pod's samples. "announcement" sends the next queued notice of a usage alert,
        and "history" stores the next workload's usage history. An integer is a placeholder for a write that
        `berth usage record` made, and only counts against the rate.
        """
        if isinstance(subject, Key):
            await self._store(subject)
        elif isinstance(subject, int):
            self.queue.count_write()
        elif subject == "announcement" and self._announcements:
            write, attempts = self._announcements.popleft()
            if self._announcements:
                self.queue.add(subject)
            await self._attempt(write, attempts)
        elif subject == "history" and (history := self._next_history()):
            self.write_history()
            await self._attempt(history, 1)

    async def _store(self, key: Key) -> None:
        if (unsaved := self._unsaved.pop(key, None)) is None:
            return
        try:
            await self._save(key, unsaved)
        except ApiError as error:
            if not error.is_conflict or key in self._conflicted:
                raise
            self._conflicted.add(key)  # A push, which the cache is about to show.
            later = self._unsaved.pop(key, _Unsaved(unsaved.pod, {}))
            self.offer(key, unsaved.pod, unsaved.containers)
            self.offer(key, later.pod, later.containers)

    async def _attempt(self, write: Write, attempts: int) -> None:
        self.queue.count_write()
        try:
            await write()
        except ApiError as error:
            if attempts > 1 and not 400 <= error.status < 500:
                self.first(write, attempts - 1)
            elif not error.is_conflict:
                log.warning("alert or history not recorded", extra={"error": str(error)})

    async def _save(self, key: Key, unsaved: _Unsaved) -> None:
        pod = self._watched(key)
        if pod is None or pod.uid != unsaved.pod.uid:
            return
        stored = self.cache.items.get(usage_key(key, pod.uid))
        containers = combined_containers(stored.containers if stored else {}, unsaved.containers)
        now = datetime.now(UTC)
        changes = list(alert_changes(containers, pod.running.limits, self._threshold, now))
        forecasts = list(due_warnings(containers, pod.running.limits, now))
        for forecast in forecasts:
            containers = with_gauge(containers, forecast.container, forecast.resource, warned_at=now)
        for change in changes:
            containers = with_gauge(containers, change.container, change.resource, alerting=change.is_firing)
        if stored and (stored.containers, stored.threshold) == (containers, self._threshold):
            return
        self.queue.count_write()
        try:
            await write_usage(self._client, key, pod.uid, stored, containers, threshold=self._threshold)
        except ApiError as error:
            if error.is_missing or (error.is_conflict and stored is None):
                await self.cache.read_again(key, pod)
            raise
        # Only now: the write was conditional, so of two collectors one announces.
        about = pod_reference(key, pod.uid)
        for change in changes:
            reason = "UsageHigh" if change.is_firing else "UsageRecovered"
            self.announce(about, reason, _describe(change), is_warning=change.is_firing)
        for forecast in forecasts:
            self.announce(about, "UsageRising", _describe_forecast(forecast), is_warning=True)


def _describe(change: Change) -> str:
    used, limit = (format_usage(change.resource, value) for value in (change.used, change.limit))
    share = f"{100 * change.used / change.limit:.0f}%" if change.limit else "none"
    return f"Container {change.container} uses {share} of its {change.resource} limit ({used} of {limit})"


def _describe_forecast(forecast: Forecast) -> str:
    return (
        f"Container {forecast.container} is on course to reach its {forecast.resource} limit in about "
        f"{format_age(forecast.time_left.total_seconds())} ({forecast.figures})"
    )
