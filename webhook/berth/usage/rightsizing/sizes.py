"""Computes the limits that suit a container's measured usage, and the plan that would fit an account."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from itertools import pairwise
from typing import Annotated, NamedTuple

from pydantic import PlainSerializer

from berth.model.account import AccountSpec, Plan, PlanSpec
from berth.model.formats import MIB
from berth.model.names import CPU, DISK, MEMORY, SIZES
from berth.model.pod import Pod
from berth.model.quantity import CEILING, UNIT, Amounts, largest, total
from berth.model.result import NotInJson, Result, named
from berth.model.usage import Day
from berth.policy.charge import OverPlan

# So that the same use again stays under the default alert at 80%.
HEADROOM = 1.3
# A limit changes only if use is above this share of it, or the new limit is below it.
TOLERANCE = 0.8
# For growing. Three dates span a whole day and night at the least.
MIN_DAYS, MIN_HOURS = 3, 6
# A day's peak has risen if it is this many times the day before's.
RISE = 1.005
# A server needs this much to start, which samples a minute apart do not show.
SMALLEST = {CPU: 50, MEMORY: 64 * MIB, DISK: 256 * MIB}


class Verdict(StrEnum):
    GROW = "grow"
    SHRINK = "shrink"
    KEEP = "keep"
    TOO_LITTLE_DATA = "too-little-data"


@dataclass(frozen=True)
class Evidence(Result):
    """A summary of a container's measured usage. CPU is in millicores, and memory and disk are in bytes."""

    days: int
    hours: int
    peaks: Mapping[str, int]
    p95: Mapping[str, int]
    """The highest daily 95th percentile of each resource's usage."""
    daily_peaks: Mapping[date, Mapping[str, int]]
    killed_at_limit: Annotated[
        int | None, named("oomKilled"), PlainSerializer(lambda limit: limit is not None)
    ]
    """The highest memory limit under which the container was OOM-killed. None if it never was."""
    full_days: NotInJson[Sequence[date]]
    """The days that have a sample in every hour."""
    highest_limits: NotInJson[Mapping[str, int]]

    def has_week(self, resource: str | None = None) -> bool:
        """Whether the usage history has a fully sampled Monday, Tuesday and so on, for all seven weekdays.

        With `resource`, only days with samples of that resource count.
        """
        days = (day for day in self.full_days if resource is None or resource in self.daily_peaks[day])
        return len({day.weekday() for day in days}) == 7

    def doubt(self, resource: str) -> str:
        """Returns why the usage history does not justify a lower limit on `resource`, or "" if it does."""
        if self.killed_at_limit is not None:
            return "was OOM-killed"  # Its samples show only the life that it was allowed.
        if not self.has_week(resource):
            return "has less than seven full days of samples"
        peaks = (self.daily_peaks[day].get(resource, 0) for day in self.full_days)
        rises = [after > RISE * before for before, after in pairwise(peaks)]
        # Rises are counted, so that neither a spike nor a restart hides a leak.
        return "uses more day by day" if all(rises[-3:]) or 3 * sum(rises) > 2 * len(rises) else ""


def evidence(histories: Iterable[Mapping[date, Day]]) -> Evidence:
    by_date: dict[date, list[Day]] = {}
    hours: dict[date, int] = {}
    for history in histories:
        for day, figures in history.items():
            by_date.setdefault(day, []).append(figures)
            hours[day] = hours.get(day, 0) | figures.hours
    days = [figures for same_day in by_date.values() for figures in same_day]
    daily_peaks = {day: _highest(figures.peaks for figures in by_date[day]) for day in sorted(by_date)}
    return Evidence(
        days=sum(map(bool, daily_peaks.values())),
        hours=sum(bits.bit_count() for bits in hours.values()),
        peaks=_highest(daily_peaks.values()),
        p95=_highest(figures.p95 for figures in days),
        daily_peaks=daily_peaks,
        killed_at_limit=max(
            (figures.killed_at_limit for figures in days if figures.killed_at_limit is not None), default=None
        ),
        full_days=[day for day in daily_peaks if hours[day].bit_count() == 24],
        highest_limits=largest(figures.limits for figures in days),
    )


def _highest(figures: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Returns the maximum of each resource in `figures`, and keeps resources whose maximum is zero."""
    listed = list(figures)
    return {name: 0 for amounts in listed for name in amounts} | largest(listed)


def _round_up(resource: str, value: float) -> int:
    """Rounds a CPU, memory or disk size up to a round figure, and to at least the minimum in SMALLEST."""
    value = max(value, SMALLEST[resource])
    if resource == CPU:
        step = 10 if value <= 200 else 50 if value <= 1000 else 250
    else:
        step = 1 << (int(value).bit_length() - 3)
    return step * math.ceil(value / step)


def _grown(resource: str, limit: int, seen: Evidence) -> int:
    """Returns a higher limit if the container's usage comes close to `limit`, and otherwise `limit` itself.

    Usage means the peak, but for CPU the 95th percentile, since a CPU limit only slows a container down.
    """
    used = (seen.p95 if resource == CPU else seen.peaks).get(resource, 0)
    if seen.days < MIN_DAYS or seen.hours < MIN_HOURS:
        used = 0
    if resource == MEMORY and limit <= (seen.killed_at_limit or 0):
        used = max(used, seen.killed_at_limit or 0)
    return _round_up(resource, HEADROOM * used) if 0 < TOLERANCE * limit < used else limit


def must_grow(limits: Mapping[str, int], seen: Evidence) -> bool:
    return any(_grown(resource, limit, seen) > limit for resource, limit in limits.items())


def empty_dir_room(pod: Pod) -> dict[str, int]:
    """Returns the sum of a pod's emptyDir `sizeLimit`s in bytes, for disk and for memory separately."""
    resources = {"": DISK, "Memory": MEMORY}
    return total(
        {resources[found.medium]: found.size_limit // UNIT}
        for volume in pod.spec.volumes
        if (found := volume.empty_dir) and found.size_limit and found.medium in resources
    )


def fitted_size(
    limits: Mapping[str, int],
    seen: Evidence,
    most: Mapping[str, int],
    doubts: Mapping[str, str],
    held: Mapping[str, int],
) -> tuple[dict[str, int], list[str]]:
    """Returns new limits for a container that has `limits` now, and notes on the changes that were held back.

    No limit is raised above its cap in `most`, or lowered if `doubts` has a reason against that. While any
    limit is too low, none is lowered. A lowered limit leaves room for `held`, the size of the pod's
    emptyDirs, on top of the measured usage. Zero means no limit.
    """
    size, notes = dict(limits), []
    for resource, limit in limits.items():
        if must_grow(limits, seen):
            grown = _grown(resource, limit, seen)
            size[resource] = max(limit, min(grown, most.get(resource, CEILING)))
            if size[resource] < grown:
                notes.append(f"It needs more {resource} than the plan allows one container.")
        elif resource in seen.peaks:
            # Samples miss short peaks, so a halved limit must prove itself before it falls again.
            half = max(limit, seen.highest_limits.get(resource, 0)) / 2
            smaller = _round_up(resource, max(HEADROOM * seen.peaks[resource] + held.get(resource, 0), half))
            if limit and smaller >= TOLERANCE * limit:
                continue
            if doubt := doubts.get(resource):
                notes.append(f"Its {resource} is not shrunk: {doubt}.")
            else:
                size[resource] = smaller
    return size, notes


def verdict(limits: Mapping[str, int], size: Mapping[str, int], *, has_data: bool) -> Verdict:
    if any(0 < limits.get(name, 0) < value for name, value in size.items()):
        return Verdict.GROW
    if any(value != limits.get(name, 0) for name, value in size.items()):
        return Verdict.SHRINK
    return Verdict.KEEP if has_data else Verdict.TOO_LITTLE_DATA


class Need(NamedTuple):
    total: Amounts
    per_container: Amounts


def need(used: Amounts, refused: Sequence[OverPlan]) -> Need:
    """Returns the caps that would let an account keep what it has and add its largest refused pod."""
    per_container = largest(asked.per_container for asked in refused)
    return Need(total([used, largest([per_container, *(asked.total for asked in refused)])]), per_container)


def unmet(allowance: PlanSpec, needed: Need) -> Need:
    return Need(
        {
            name: value
            for name, value in needed.total.items()
            if (cap := allowance.cap(name)) is not None and value > cap
        },
        {
            name: value
            for name, value in needed.per_container.items()
            if value > allowance.per_container.get(name, value)
        },
    )


def smallest_plan(account: AccountSpec, needed: Need, plans: Iterable[Plan]) -> str | None:
    fitting = [plan for plan in plans if not any(unmet(account.allowance(plan), needed))]
    fitting.sort(key=lambda plan: ([plan.spec.total.get(name, CEILING) for name in SIZES], plan.name))
    return fitting[0].name if fitting else None
