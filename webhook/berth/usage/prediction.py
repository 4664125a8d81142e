"""Whether memory or disk is on course to reach its limit, from a container's hourly peaks.

Peaks hide whatever rises and falls within an hour. A slower saw-tooth is known by its earlier teeth.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from berth.model.formats import format_usage
from berth.model.names import DISK, MEMORY
from berth.model.usage import ContainerUsage, Point
from berth.usage.rules import Containers, Limits, hour_of, last_day, why_unknown

HOUR = timedelta(hours=1)
HORIZON = 6 * HOUR
# What tells growth from noise: this many rises in a row, each of this share of the limit.
EVIDENCE = ((3, 0.01), (2, 0.10))
# A climb that got this far ended at the limit, and is no harmless tooth.
FATAL_SHARE = 0.98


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
            format_usage(self.resource, each) for each in (self.used, self.limit, self.per_hour)
        )
        return f"{used} of {limit}, rising by {rate} an hour"


def _steady_rise(points: list[Point], resource: str, limit: int) -> int:
    """The smallest of the latest hourly rises, since a climb may be levelling off."""
    for count, share in EVIDENCE:
        earlier, run = points[: -count - 1], points[-count - 1 :]
        if len(run) <= count or run[-1].time - run[0].time != count * HOUR:
            continue
        rise = min(after.peaks[resource] - before.peaks[resource] for before, after in pairwise(run))
        highest = max((point.peaks[resource] for point in earlier), default=0)
        if rise >= share * limit and not run[-2].peaks[resource] <= highest < FATAL_SHARE * limit:
            return rise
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
    """One warning stands for the whole time that it looks ahead."""
    for forecast in on_course(containers, limits, now):
        warned_at = containers[forecast.container].latest[forecast.resource].warned_at
        if warned_at is None or now - warned_at > HORIZON:
            yield forecast


def with_warning(containers: Containers, forecast: Forecast, now: datetime) -> dict[str, ContainerUsage]:
    usage = containers[forecast.container]
    gauge = usage.latest[forecast.resource].but(warned_at=now)
    return {**containers, forecast.container: usage.but(latest=usage.latest | {forecast.resource: gauge})}
