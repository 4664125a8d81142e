"""Gathers each workload's usage samples in memory, and periodically adds them to its WorkloadUsage object."""

import logging
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from berth.cluster import kinds
from berth.cluster.cache import Cache, Store
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.model.base import Key, Object
from berth.model.names import LAST_DAY_LABEL
from berth.model.pod import Pod
from berth.model.usage import DAYS_KEPT, MAX_CONTAINERS, ContainerUsage, WorkloadUsage, trend_name
from berth.usage.collection.sources import Watched
from berth.usage.collection.writer import Write
from berth.usage.rightsizing.trends import Identity, Kill, Unsaved, identity, kills, with_samples
from berth.usage.rules import is_marked

log = logging.getLogger(__name__)

# Every pod with a name of its own is a workload, so a tenant can make any number.
MAX_PER_NAMESPACE = 200
ROUNDS_BETWEEN_WRITES = 15


class _Killed(NamedTuple):
    identity: Identity
    kills: tuple[Kill, ...]
    is_marked: bool


def _if_killed(pod: Pod) -> _Killed | None:
    found = tuple(kills(pod))
    return _Killed(identity(pod), found, is_marked(pod)) if found else None


class _Workload(NamedTuple):
    name: str
    containers: dict[str, Unsaved]


def _today() -> date:
    return datetime.now(UTC).date()


class Trends:
    def __init__(
        self, client: Client, pods: Cache[Pod, Any], account_of: Callable[[str], str | None], interval: float
    ) -> None:
        self._client = client
        self._account_of = account_of
        self._interval = interval
        self._unsaved: dict[Key, _Workload] = {}
        self._saved_at: dict[Key, float] = {}
        self._names: defaultdict[str, set[str]] = defaultdict(set)
        self._due: OrderedDict[Key, Write] = OrderedDict()
        self._surveyed_on: date | None = None
        self._killed: Store[Pod, _Killed] = pods.also(_if_killed)
        self._killed.listen(self._on_killed)

    def _container(self, namespace: str, workload: str, name: str) -> Unsaved:
        """Returns the record that collects a container's unsaved usage samples, and creates it if needed.

        If the namespace has too many workloads, or the workload too many containers, the record returned is a
        throwaway, so that the samples are dropped.
        """
        key, names = Key(namespace, trend_name(workload)), self._names[namespace]
        if key.name not in names and len(names) >= MAX_PER_NAMESPACE:
            return Unsaved()
        names.add(key.name)
        containers = self._unsaved.setdefault(key, _Workload(workload, {})).containers
        if name not in containers and len(containers) >= MAX_CONTAINERS:
            return Unsaved()
        return containers.setdefault(name, Unsaved())

    def _on_killed(self, key: Key, _: _Killed | None, pod: _Killed | None) -> None:
        """Adds a pod's OOM kills and eviction to its workload's history now, as the pod may soon be gone."""
        if pod and (pod.is_marked or self._account_of(key.namespace)):
            self._killed.put(key, None)
            for kill in pod.kills:
                container = self._container(key.namespace, pod.identity.workload, kill.container)
                container.on(kill.day).add_worst(kill.figures)

    def add(
        self, namespace: str, pod: Watched, name: str, values: Mapping[str, int], usage: ContainerUsage
    ) -> None:
        now, container = datetime.now(UTC), self._container(namespace, pod.identity.workload, name)
        container.limits = pod.running.limits[name]
        container.resource_limit = pod.identity.resource_limit if name == pod.identity.server else ""
        container.on(now.date()).add(values, now, self._interval)
        # Samples that were pushed between two collections show in the hour's peaks.
        for point in usage.history.values():
            container.on(point.time.astimezone(UTC).date()).add_peaks(point.peaks)

    async def plan_writes(self) -> None:
        if self._surveyed_on != _today():
            try:
                await self._survey()
            except ApiError as error:
                log.warning("workload usage not listed", extra={"error": str(error)})
        for key, pod in list(self._killed.items.items()):
            self._on_killed(key, None, pod)  # Its namespace may not have been known to have an account.
        earliest = time.monotonic() - ROUNDS_BETWEEN_WRITES * self._interval
        self._saved_at = {key: at for key, at in self._saved_at.items() if at > earliest}
        for key in self._unsaved.keys() - self._saved_at.keys():
            self._due[key] = partial(self._save, key)

    def next_write(self) -> Write | None:
        return self._due.popitem(last=False)[1] if self._due else None

    async def _survey(self) -> None:
        today, names = _today(), defaultdict[str, set[str]](set)
        expired = str(today - timedelta(DAYS_KEPT))
        async for item in self._client.each(kinds.WORKLOAD_USAGES.read_as(Object)):
            if item.metadata.labels.get(LAST_DAY_LABEL, "") > expired:
                names[item.key.namespace].add(item.name)
            elif item.key not in self._unsaved:
                unchanged = {"resourceVersion": str(item.version)}
                self._due[item.key] = partial(
                    self._client.delete, kinds.WORKLOAD_USAGES, item.key, preconditions=unchanged
                )
        for key in self._unsaved:
            names[key.namespace].add(key.name)
        self._names, self._surveyed_on = names, today

    async def _save(self, key: Key) -> None:
        if key not in self._unsaved:
            return
        self._saved_at[key] = time.monotonic()
        stored = await self._client.get(kinds.WORKLOAD_USAGES, key.name, key.namespace) or WorkloadUsage()
        unsaved = self._unsaved.pop(key)
        containers = with_samples(stored.containers, unsaved.containers, _today())
        if not containers or containers == stored.containers:
            return
        last_day = max(day for container in containers.values() for day in container.days)
        metadata = {**key._asdict(), "labels": {LAST_DAY_LABEL: str(last_day)}}
        body = kinds.WORKLOAD_USAGES.manifest(
            metadata | {"resourceVersion": str(stored.version or "")},
            workload=unsaved.name,
            containers={
                name: trend.model_dump(mode="json", exclude_defaults=True)
                for name, trend in containers.items()
            },
        )
        try:
            await (self._client.replace if stored.version else self._client.create)(
                kinds.WORKLOAD_USAGES, body
            )
        except ApiError as error:
            # A lost peak would make the advice too small, unless the namespace is going.
            if not (error.is_missing or error.is_forbidden):
                self._restore(key, unsaved)
            raise

    def _restore(self, key: Key, unsaved: _Workload) -> None:
        for name, container in unsaved.containers.items():
            kept = self._container(key.namespace, unsaved.name, name)
            for day, samples in container.days.items():
                kept.on(day).add_worst(samples)
