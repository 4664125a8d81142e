"""Pure rules for containers' usage: merging samples, detecting stale ones, and starting or ending alerts."""

import sys
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from berth.model.account import PlanSpec
from berth.model.formats import format_usage
from berth.model.names import (
    APPLIED_ANNOTATION,
    CPU,
    DISK,
    EPHEMERAL_STORAGE,
    GRANT_ANNOTATION,
    MEMORY,
    SIZES,
)
from berth.model.pod import Container, Pod, Resources
from berth.model.quantity import UNIT, Amounts
from berth.model.usage import ContainerUsage, Gauge, Point

# An alert recovers this many points below where it fires, so that it does not flap.
RECOVERY_POINTS = 5
FRESH_FOR = timedelta(minutes=5)
HISTORY = timedelta(hours=24)
# Alerts are kept in an annotation, and under a wildcard cap the tenant chooses the names.
MAX_UNLISTED = 16

Limits: TypeAlias = Mapping[str, Mapping[str, int]]
"""A pod's limits by container name and then by resource, in millicores and bytes. Zero is no limit."""
Containers: TypeAlias = Mapping[str, ContainerUsage]

HOUR = timedelta(hours=1)
HORIZON = 6 * HOUR
# What tells growth from noise: this many rises in a row, each over these hours, of this share of the limit.
EVIDENCE = ((3, 1, 0.01), (2, 1, 0.10), (4, 4, 0.01))
# A fall by this share of the limit, within a pod's first three hours, ends a spike at start-up.
SPIKE_SHARE = 0.15
# A climb that got this far ended at the limit, and is no harmless tooth.
FATAL_SHARE = 0.98


class Running(NamedTuple):
    """The facts about a running pod that the usage collector needs."""

    node: str
    limits: Limits
    is_marked: bool
    """Whether Berth gave the pod a ResourceLimit or a resource, so that it is measured in any namespace."""


def as_usage(amounts: Amounts) -> dict[str, int]:
    """Converts amounts in thousandths to the units of usage: millicores and bytes."""
    return {name: value if name == CPU else value // UNIT for name, value in amounts.items()}


def as_amounts(usage: Mapping[str, int]) -> dict[str, int]:
    return {name: value if name == CPU else value * UNIT for name, value in usage.items()}


@lru_cache(maxsize=4096)
def _limits(rows: tuple[tuple[str, tuple[int, ...]], ...]) -> Limits:
    return {name: as_usage(dict(zip(SIZES, values, strict=True))) for name, values in rows}


def _limits_in_force(pod: Pod, container: Container, applied: Resources | None) -> tuple[int, ...]:
    """Returns the CPU, memory and disk limits that the kubelet has actually set on a container."""
    stated = container.resources.limits
    own = applied.limits if applied and (applied.limits or applied.requests) else stated
    shared = pod.spec.resources.limits and (pod.status.resources.limits or pod.spec.resources.limits)
    return tuple(
        stated.get(name, 0) if name == EPHEMERAL_STORAGE else own.get(name) or shared.get(name, 0)
        for name in SIZES.values()
    )


def container_limits(pod: Pod) -> Limits:
    """Returns the CPU, memory and disk limits in force for each of the pod's containers and sidecars."""
    statuses = pod.status.container_statuses + pod.status.init_container_statuses
    applied = {status.name: status.resources for status in statuses}
    rows = tuple(
        (container.name, _limits_in_force(pod, container, applied.get(container.name)))
        for container in pod.spec.running_containers
    )
    # Pods of one shape share their limits. A tenant must not fill that cache with huge shapes.
    return _limits(rows) if len(rows) <= 8 else _limits.__wrapped__(rows)


def with_shared_disk(own: Mapping[str, int], pod_total: int, limits: Limits) -> dict[str, int]:
    """Returns each container's disk use: its own files, plus a share of the pod's, such as emptyDir volumes.

    The kubelet evicts a pod whose files exceed the sum of its containers' limits. Each share is proportional
    to the container's unused limit, so all containers reach their limits just as the pod does.
    """
    disk_limits = {name: limits[name][DISK] for name in own}
    room = {name: max(0, limit - own[name]) for name, limit in disk_limits.items()}
    weights = next(shares for shares in (room, disk_limits, dict.fromkeys(own, 1)) if any(shares.values()))
    shared, whole = max(0, pod_total - sum(own.values())), sum(weights.values())
    return {name: used + shared * weights[name] // whole for name, used in own.items()}


def is_marked(pod: Pod) -> bool:
    return APPLIED_ANNOTATION in pod.metadata.annotations or GRANT_ANNOTATION in pod.metadata.annotations


def running(pod: Pod) -> Running | None:
    if pod.status.phase != "Running":
        return None
    return Running(sys.intern(pod.spec.node_name), container_limits(pod), is_marked(pod))


def hour_of(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(minute=0, second=0, microsecond=0)


def sampled(
    values: Mapping[str, int], time: datetime, fresh_for: timedelta, *, pushed: bool = False
) -> ContainerUsage:
    latest = {
        name: Gauge(value=value, time=time, until=time + fresh_for, pushed=pushed)
        for name, value in values.items()
    }
    hour = hour_of(time)
    return ContainerUsage(latest=latest, history={f"{hour:%H}": Point(time=hour, peaks=dict(values))})


def missed(resources: tuple[str, ...], problem: str) -> ContainerUsage:
    return ContainerUsage(latest={name: Gauge(problem=problem) for name in resources})


def _later_gauge(old: Gauge, new: Gauge) -> Gauge:
    if new.time is None or (old.time and new.time < old.time):
        return old.but(problem=new.problem)
    return new.but(alerting=old.alerting, warned_at=old.warned_at)


def _later_point(old: Point | None, new: Point) -> Point:
    if old is None or old.time < new.time:
        return new
    if old.time > new.time:
        return old
    return new.but(
        peaks=old.peaks | {name: max(value, old.peaks.get(name, 0)) for name, value in new.peaks.items()}
    )


def combined(old: ContainerUsage | None, new: ContainerUsage) -> ContainerUsage:
    """Merges two records of a container's usage. The later sample wins, and each hour keeps its peaks."""
    if old is None:
        return new
    return ContainerUsage(
        latest=old.latest
        | {name: _later_gauge(old.latest.get(name, Gauge()), gauge) for name, gauge in new.latest.items()},
        history=old.history
        | {hour: _later_point(old.history.get(hour), point) for hour, point in new.history.items()},
    )


def combined_containers(old: Containers, new: Containers) -> dict[str, ContainerUsage]:
    return {**old, **{name: combined(old.get(name), usage) for name, usage in new.items()}}


def why_unknown(gauge: Gauge | None, now: datetime) -> str | None:
    """Returns why a usage gauge has no usable value, such as a missing or old sample, or else None."""
    if gauge is None or gauge.value is None or gauge.time is None or gauge.until is None:
        return (gauge.problem if gauge else "") or "no sample has been stored yet"
    if gauge.problem and not gauge.pushed:
        return gauge.problem
    if now > gauge.until:
        return f"the last sample is {int((now - gauge.time).total_seconds() // 60)} minutes old"
    return None


def is_alerting(was: bool, used: int, limit: int, threshold: float) -> bool:
    return limit > 0 and 100 * used > limit * (threshold - RECOVERY_POINTS if was else threshold)


class Change(NamedTuple):
    container: str
    resource: str
    is_firing: bool
    used: int
    limit: int


def alert_changes(
    containers: Containers, limits: Limits, threshold: float, now: datetime
) -> Iterator[Change]:
    """Yields each container usage alert that starts or ends now. Unknown usage changes no alert."""
    for name, usage in containers.items():
        for resource, gauge in usage.latest.items():
            limit = limits.get(name, {}).get(resource, 0)
            if gauge.value is not None and not why_unknown(gauge, now):
                firing = is_alerting(gauge.alerting, gauge.value, limit, threshold)
                if firing != gauge.alerting:
                    yield Change(name, resource, firing, gauge.value, limit)


def with_gauge(
    containers: Containers, name: str, resource: str, **changes: object
) -> dict[str, ContainerUsage]:
    """Returns a copy of `containers` with `changes` made to container `name`'s latest Gauge of `resource`."""
    usage = containers[name]
    gauge = usage.latest[resource].but(**changes)
    return {**containers, name: usage.but(latest=usage.latest | {resource: gauge})}


def account_alerts(
    firing: frozenset[str], used: Amounts, allowance: PlanSpec, threshold: float
) -> frozenset[str]:
    """Returns the resources for which the account is charged more than `threshold` percent of its cap.

    A resource in `firing`, which is already alerting, stays until it falls RECOVERY_POINTS below the
    threshold.
    """
    high = {
        name
        for name, value in used.items()
        if is_alerting(name in firing, value, allowance.cap(name) or 0, threshold)
    }
    return frozenset([*high & allowance.total.keys(), *sorted(high - allowance.total.keys())[:MAX_UNLISTED]])


def last_day(usage: ContainerUsage | None, now: datetime) -> list[Point]:
    points = usage.history.values() if usage else ()
    recent = (point for point in points if point.time > hour_of(now) - HISTORY)
    return sorted(recent, key=lambda point: point.time)


class Forecast(NamedTuple):
    container: str
    resource: str
    used: int
    limit: int
    per_hour: float

    @property
    def time_left(self) -> timedelta:
        return HOUR * max(0, self.limit - self.used) / self.per_hour

    @property
    def figures(self) -> str:
        used, limit, rate = (
            format_usage(self.resource, value) for value in (self.used, self.limit, self.per_hour)
        )
        return f"{used} of {limit}, rising by {rate} an hour"


def _steady_rise(points: list[Point], resource: str, limit: int) -> float:
    """Returns how much a resource's hourly usage peaks rise per hour, or 0 if they do not rise steadily.

    The rate is that of the smallest of the latest rises.
    """
    first = [point.peaks[resource] for point in points[:3]]
    has_spike = 3 < len(points) < 23 and max(first) - first[2] > SPIKE_SHARE * limit
    for count, hours, share in EVIDENCE:
        start = -count * hours - 1
        earlier, run = points[2 if has_spike else 0 : start], points[start::hours]
        if len(run) <= count or run[-1].time - run[0].time != count * hours * HOUR:
            continue
        rise = min(after.peaks[resource] - before.peaks[resource] for before, after in pairwise(run))
        # Peaks hide what rises and falls within an hour. A slower saw-tooth is known by its earlier teeth.
        highest = max((point.peaks[resource] for point in earlier), default=0)
        if rise >= share * limit and not run[-2].peaks[resource] <= highest < FATAL_SHARE * limit:
            return rise / hours
    return 0


def _forecast(name: str, usage: ContainerUsage, resource: str, limit: int, now: datetime) -> Forecast | None:
    if not limit or why_unknown(usage.latest.get(resource), now):
        return None
    points = [point for point in last_day(usage, now) if resource in point.peaks]
    rise = _steady_rise(points, resource, limit)
    # An hour that has only begun has not had its rise yet.
    if points and now - hour_of(now) < HOUR / 2 and points[-1].time == hour_of(now):
        earlier_rise = _steady_rise(points[:-1], resource, limit)
        if earlier_rise and points[-1].peaks[resource] >= points[-2].peaks[resource]:
            rise = max(rise, earlier_rise)
    return Forecast(name, resource, points[-1].peaks[resource], limit, rise) if rise else None


def on_course(containers: Containers, limits: Limits, now: datetime) -> Iterator[Forecast]:
    for name, usage in containers.items():
        for resource in (MEMORY, DISK):
            forecast = _forecast(name, usage, resource, limits.get(name, {}).get(resource, 0), now)
            if forecast and forecast.time_left <= HORIZON:
                yield forecast


def due_warnings(containers: Containers, limits: Limits, now: datetime) -> Iterator[Forecast]:
    """Yields a forecast for each container whose rising memory or disk use will soon reach its limit.

    A limit that was warned about within the last HORIZON is skipped.
    """
    for forecast in on_course(containers, limits, now):
        warned_at = containers[forecast.container].latest[forecast.resource].warned_at
        if warned_at is None or now - warned_at > HORIZON:
            yield forecast
