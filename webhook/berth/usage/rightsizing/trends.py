"""Keeps each day's peak and 95th percentile of usage for a workload's containers, over all of its pods."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import NamedTuple

from berth.billing.holdings import resized
from berth.model.labels import is_object_name
from berth.model.names import DISK, MEMORY
from berth.model.pod import Pod
from berth.model.quantity import largest
from berth.model.statement import as_datetime, read_instant
from berth.model.usage import DAYS_KEPT, MAX_CONTAINERS, ContainerTrend, Day
from berth.policy.injection.server import server_name
from berth.policy.injection.standing import applied_limit
from berth.usage.rules import container_limits

PERCENTILE = 0.95
# Each bucket of a histogram ends this much above the one before it.
BUCKET_RATIO = 1.05
MAX_WORKLOAD_LENGTH = 320
# Each of these makes all its pods from one template. Any other owner's pods may have nothing in common.
_TEMPLATED = ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job")


class Identity(NamedTuple):
    """The names under which a pod's usage history is kept: its workload, main container and ResourceLimit."""

    workload: str
    server: str
    resource_limit: str
    """The name of the ResourceLimit that sized the server container, or ""."""


def identity(pod: Pod) -> Identity:
    """Returns the names of the pod's workload, server container and ResourceLimit, for its usage history.

    Pods that share a template or a `generateName` prefix count as one workload.
    """
    workload, owner = pod.workload, pod.controller
    if owner and owner.kind == "ConfigMap":
        workload = f"ConfigMap/{owner.name}"
    elif owner is None or owner.kind not in _TEMPLATED:
        workload = f"Pod/{pod.metadata.generate_name}*" if pod.metadata.generate_name else f"Pod/{pod.name}"
    limit = applied_limit(pod).name
    return Identity(workload[:MAX_WORKLOAD_LENGTH], server_name(pod), limit if is_object_name(limit) else "")


class Kill(NamedTuple):
    container: str
    day: date
    figures: Day
    """The usage that the kill implies for that day: the memory limit that was hit, or a full disk."""


def kills(pod: Pod) -> Iterator[Kill]:
    """Yields a Kill for each of a pod's containers that was OOM-killed or evicted for disk use.

    Such an eviction counts as use of the container's whole disk limit.
    """
    report = pod.status
    for status in report.container_statuses + report.init_container_statuses:
        for end in (status.terminated, status.last_terminated):
            time = read_instant(end.finished_at) if end and end.reason == "OOMKilled" else None
            if time and (limits := container_limits(pod).get(status.name)):
                limit = limits[MEMORY] if time > resized(pod) else 0
                yield Kill(status.name, as_datetime(time).date(), Day(killed_at_limit=limit))
    if report.reason == "Evicted":
        time = max((read_instant(found.last_transition_time) or 0 for found in report.conditions), default=0)
        for name, limits in container_limits(pod).items():
            if report.message.startswith((f"Container {name} exceeded its local", "Pod ephemeral local")):
                yield Kill(name, as_datetime(time).date(), Day(peaks={DISK: limits[DISK]}))


def _bucket(value: int) -> int:
    return math.ceil(math.log(max(value, 1), BUCKET_RATIO))


def _percentile(histogram: Mapping[int, int], peak: int) -> int:
    """Returns a histogram's 95th percentile, rounded up to the end of its bucket but not above `peak`."""
    rank, buckets = math.ceil(PERCENTILE * sum(histogram.values())), iter(sorted(histogram))
    while rank > 0:
        rank -= histogram[bucket := next(buckets)]
    return min(peak, math.ceil(BUCKET_RATIO**bucket))


@dataclass
class Samples:
    """One container's usage samples for one day, which have not been written to the cluster yet."""

    peaks: dict[str, int] = field(default_factory=dict)
    histograms: dict[str, Counter[int]] = field(default_factory=dict)
    hours: int = 0
    seconds: float = 0
    killed_at_limit: int | None = None

    def add(self, values: Mapping[str, int], time: datetime, seconds: float) -> None:
        self.hours |= 1 << time.hour
        self.seconds += seconds
        for resource, value in values.items():
            self.histograms.setdefault(resource, Counter())[_bucket(value)] += 1
        self.add_peaks(values)

    def add_peaks(self, values: Mapping[str, int]) -> None:
        self.peaks |= {name: max(value, self.peaks.get(name, 0)) for name, value in values.items()}

    def add_worst(self, other: "Samples | Day") -> None:
        """Raises these samples' peaks, and the memory limit of any OOM kill, to `other`'s where higher."""
        self.add_peaks(other.peaks)
        if other.killed_at_limit is not None:
            self.killed_at_limit = max(other.killed_at_limit, self.killed_at_limit or 0)


def _day_with(day: Day, samples: Samples, limits: Mapping[str, int]) -> Day:
    joined = Samples(dict(day.peaks), killed_at_limit=day.killed_at_limit)
    joined.add_worst(samples)
    histograms, p95 = dict(day.histograms), dict(day.p95)
    for resource, counts in samples.histograms.items():
        histograms[resource] = merged = counts + Counter(histograms.get(resource, {}))
        # A day that was closed has no histogram to add to, so late samples can only raise its figure.
        floor = 0 if resource in day.histograms else p95.get(resource, 0)
        p95[resource] = max(floor, _percentile(merged, joined.peaks[resource]))
    return Day.model_construct(
        peaks=joined.peaks,
        p95=p95,
        hours=day.hours | samples.hours,
        seconds=day.seconds + round(samples.seconds),
        killed_at_limit=joined.killed_at_limit,
        limits=largest([day.limits, limits]),
        histograms=histograms,
    )


def recent_days(days: Mapping[date, Day], today: date) -> dict[date, Day]:
    return {day: days[day] for day in sorted(days) if today - timedelta(DAYS_KEPT) < day <= today}


@dataclass
class Unsaved:
    """One container's limits and daily usage samples, gathered since its usage history was last written."""

    days: dict[date, Samples] = field(default_factory=dict)
    limits: Mapping[str, int] = field(default_factory=dict)
    resource_limit: str = ""

    def on(self, day: date) -> Samples:
        samples = self.days.setdefault(day, Samples())
        if len(self.days) > DAYS_KEPT:
            del self.days[min(self.days)]
        return samples


def with_samples(
    stored: Mapping[str, ContainerTrend], unsaved: Mapping[str, Unsaved], today: date
) -> dict[str, ContainerTrend]:
    trends: dict[str, ContainerTrend] = {}
    for name in dict.fromkeys([*unsaved, *stored]):
        trend, new = stored.get(name, ContainerTrend()), unsaved.get(name, Unsaved())
        days = trend.days | {
            day: _day_with(trend.days.get(day, Day()), samples, new.limits)
            for day, samples in new.days.items()
        }
        kept = {
            day: figures if day == today else figures.but(histograms={})
            for day, figures in recent_days(days, today).items()
        }
        if new.limits:
            trend = trend.but(limits=dict(new.limits), resource_limit=new.resource_limit)
        if kept and len(trends) < MAX_CONTAINERS:
            trends[name] = trend.but(days=kept)
    return trends
