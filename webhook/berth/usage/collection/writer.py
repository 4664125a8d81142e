"""Storing samples and announcing alerts, within a budget of writes. What changes an alert goes first."""

import asyncio
import logging
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import count
from typing import NoReturn

from berth.cluster import kinds
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.cluster.events import event_manifest, write_event
from berth.model.base import Key, Metadata, OwnerReference
from berth.model.core import ObjectReference
from berth.model.formats import format_age, format_usage
from berth.model.names import SIZES
from berth.model.usage import ContainerUsage, PodUsage
from berth.runtime.recent import Recent
from berth.runtime.waiting import signalled
from berth.usage.collection.sources import Watched
from berth.usage.rules import (
    Change,
    Containers,
    Forecast,
    alert_changes,
    combined_containers,
    due_warnings,
    with_change,
    with_warning,
)
from berth.usage.samples import WRITES_PER_SECOND, usage_key, write_usage

# A tenant's own daemon may write any number of PodUsage objects, of a megabyte each. So this keeps a record
# of a fixed size for each running container, and nothing else.


# Longer than any that Berth writes.
MAX_PROBLEM_LENGTH = 400


def _trimmed_container(usage: ContainerUsage, *, is_rising: bool) -> ContainerUsage:
    """Only the newest hour can still change, so the other 23 are held only as grounds for a warning."""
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
        each.container for each in due_warnings(usage.containers, pod.running.limits, datetime.now(UTC))
    }
    containers = {
        name: _trimmed_container(each, is_rising=name in rising)
        for name, each in usage.containers.items()
        if name in pod.running.limits
    }
    return PodUsage(metadata=metadata, threshold=usage.threshold, containers=containers)


class UsageCache(Cache[PodUsage, PodUsage]):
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
        """For usage that was left out, because it was stored before its pod was watched."""
        stored_at = usage_key(key, pod.uid)
        before = self.items.get(stored_at)
        usage = await self._client.get(kinds.POD_USAGES, stored_at.name, stored_at.namespace)
        if self.items.get(stored_at) is before:
            self.put(stored_at, usage and _trimmed(usage, key, pod))

    def drop_unwatched(self) -> None:
        """A finalizer can keep a PodUsage long after its pod."""
        for key in [key for key, usage in self.items.items() if not self._pod_of(usage)]:
            self.put(key, None)


log = logging.getLogger(__name__)

TOPIC = "alert"
MAX_ERRANDS = 10_000
ERRAND_ATTEMPTS = 5
# Others' pushes delay our routine writes by at most this many turns.
MAX_DEBT = 5 * WRITES_PER_SECOND

Errand = Callable[[], Awaitable[object]]


@dataclass
class _Unsaved:
    pod: Watched
    containers: Containers


def _pushes(usage: PodUsage | None) -> list[datetime | None]:
    containers = usage.containers.values() if usage else ()
    return [gauge.time for each in containers for gauge in each.latest.values() if gauge.pushed]


class UsageWriter:
    def __init__(
        self,
        client: Client,
        watched: Callable[[Key], Watched | None],
        threshold: float,
        next_chore: Callable[[], Errand | None],
    ) -> None:
        self.cache = UsageCache(client, watched)
        self._client = client
        self._watched = watched
        self._threshold = threshold
        self._next_chore = next_chore
        """Writes that can wait. They get one turn a second, and all that are spare."""
        self._unsaved: OrderedDict[Key, _Unsaved] = OrderedDict()
        self._urgent: dict[Key, None] = {}
        self._errands: deque[tuple[Errand, int]] = deque(maxlen=MAX_ERRANDS)
        self._debt = 0
        self._turns = count(1)
        self._conflicted = Recent(1)
        self._has_work = asyncio.Event()
        self.cache.listen(self._on_stored)

    def current(self, key: Key, pod: Watched) -> Containers:
        """What is stored, with what is yet to be."""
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
            self._urgent[key] = None
        self._has_work.set()

    def first(self, errand: Errand) -> None:
        """One write that goes before any sample."""
        self._errands.append((errand, ERRAND_ATTEMPTS))
        self._has_work.set()

    def announce(self, about: ObjectReference, reason: str, message: str, *, is_warning: bool) -> None:
        identity = f"{message} {datetime.now(UTC)}"
        event = event_manifest(about, reason, message, topic=TOPIC, identity=identity, is_warning=is_warning)
        self.first(partial(write_event, self._client, event))

    def _on_stored(self, key: Key, old: PodUsage | None, new: PodUsage | None) -> None:
        if new is None or set(_pushes(new)) <= set(_pushes(old)):
            return
        self._debt = min(self._debt + 1, MAX_DEBT)
        for owner in new.metadata.owner_references:
            if pod := self._watched(pod_key := Key(key.namespace, owner.name)):
                self.offer(pod_key, pod, {})

    async def run(self) -> NoReturn:
        writes_since_chore = 0
        while True:
            has_other_work = bool(self._errands or self._unsaved)
            is_spare = not has_other_work or writes_since_chore >= WRITES_PER_SECOND - 1
            if is_spare and (chore := self._next_chore()):
                await self._do(chore, 1)
                wrote, writes_since_chore = True, 0
            elif has_other_work:
                wrote = await self._take_turn()
                writes_since_chore += wrote
            else:
                await signalled(self._has_work, 1)
                continue
            await asyncio.sleep(1 / WRITES_PER_SECOND if wrote else 0)

    async def _take_turn(self) -> bool:
        # One turn a second is routine whatever else waits, so that no tenant can starve the others.
        is_reserved = bool(self._unsaved) and next(self._turns) % WRITES_PER_SECOND == 0
        if self._errands and not is_reserved:
            await self._do(*self._errands.popleft())
            return True
        if self._debt and not (self._urgent or is_reserved):
            self._debt -= 1
            return True
        key = next(iter(self._unsaved if is_reserved else self._urgent or self._unsaved))
        self._urgent.pop(key, None)
        unsaved = self._unsaved.pop(key)
        try:
            return await self._save(key, unsaved)
        except ApiError as error:
            if error.is_conflict and key not in self._conflicted:  # A push, which the cache is about to show.
                self._conflicted.add(key)
                later = self._unsaved.pop(key, _Unsaved(unsaved.pod, {}))
                self.offer(key, unsaved.pod, unsaved.containers)
                self.offer(key, later.pod, later.containers)
            else:
                log.warning("usage not stored", extra={"pod": str(key), "error": str(error)})
            return True

    async def _do(self, errand: Errand, attempts: int) -> None:
        try:
            await errand()
        except ApiError as error:
            if attempts > 1 and not 400 <= error.status < 500:
                self._errands.append((errand, attempts - 1))
            elif not error.is_conflict:
                log.warning("alert or history not recorded", extra={"error": str(error)})

    async def _save(self, key: Key, unsaved: _Unsaved) -> bool:
        pod = self._watched(key)
        if pod is None or pod.uid != unsaved.pod.uid:
            return False
        stored = self.cache.items.get(usage_key(key, pod.uid))
        containers = combined_containers(stored.containers if stored else {}, unsaved.containers)
        now = datetime.now(UTC)
        changes = list(alert_changes(containers, pod.running.limits, self._threshold, now))
        forecasts = list(due_warnings(containers, pod.running.limits, now))
        for forecast in forecasts:
            containers = with_warning(containers, forecast, now)
        for change in changes:
            containers = with_change(containers, change)
        if stored and (stored.containers, stored.threshold) == (containers, self._threshold):
            return False
        try:
            await write_usage(self._client, key, pod.uid, stored, containers, threshold=self._threshold)
        except ApiError as error:
            if error.is_missing or (error.is_conflict and stored is None):
                await self.cache.read_again(key, pod)
            raise
        # Only now: the write was conditional, so of two collectors one announces.
        about = ObjectReference(
            api_version="v1", kind="Pod", name=key.name, namespace=key.namespace, uid=pod.uid
        )
        for change in changes:
            reason = "UsageHigh" if change.is_firing else "UsageRecovered"
            self.announce(about, reason, _describe(change), is_warning=change.is_firing)
        for forecast in forecasts:
            self.announce(about, "UsageRising", _describe_forecast(forecast), is_warning=True)
        return True


def _describe(change: Change) -> str:
    used, limit = (format_usage(change.resource, each) for each in (change.used, change.limit))
    share = f"{100 * change.used / change.limit:.0f}%" if change.limit else "none"
    return f"Container {change.container} uses {share} of its {change.resource} limit ({used} of {limit})"


def _describe_forecast(forecast: Forecast) -> str:
    return (
        f"Container {forecast.container} is on course to reach its {forecast.resource} limit in about "
        f"{format_age(forecast.time_left.total_seconds())} ({forecast.figures})"
    )
