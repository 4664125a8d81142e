"""The size that would fit a container, and the plan that would fit an account."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from typing import Annotated, NamedTuple

from pydantic import PlainSerializer

from berth.model.account import AccountSpec, Plan, PlanSpec
from berth.model.formats import MIB
from berth.model.names import CPU, DISK, MEMORY, SIZES
from berth.model.quantity import CEILING, Amounts, largest, total
from berth.model.result import Result, named
from berth.model.usage import Day
from berth.policy.charge import OverPlan

# So that the same use again stays under the default alert at 80%.
HEADROOM = 1.3
# A limit changes only if use is above this share of it, or the new limit is below it.
TOLERANCE = 0.8
# Three dates span a whole day and night at the least.
MIN_DAYS, MIN_HOURS = 3, 6
# A server needs this much to start, which samples a minute apart do not show.
SMALLEST = {CPU: 50, MEMORY: 64 * MIB, DISK: 256 * MIB}


class Verdict(StrEnum):
    GROW = "grow"
    SHRINK = "shrink"
    KEEP = "keep"
    TOO_LITTLE_DATA = "too-little-data"


@dataclass(frozen=True)
class Evidence(Result):
    """What a container was seen to use. CPU is in millicores, and memory and disk are in bytes."""

    days: int
    hours: int
    peaks: Mapping[str, int]
    p95: Mapping[str, int]
    """Of the busiest day."""
    daily_peaks: Mapping[date, Mapping[str, int]]
    killed_at_limit: Annotated[
        int | None, named("oomKilled"), PlainSerializer(lambda limit: limit is not None)
    ]
    """The highest memory limit under which it was OOM-killed, if it was."""

    @property
    def is_enough(self) -> bool:
        return self.days >= MIN_DAYS and self.hours >= MIN_HOURS

    def basis(self, resource: str) -> int | None:
        """Returns the usage figure to base a limit on: the 95th percentile for CPU, and the peak for the
        others.

        It is None if too few days were measured. CPU need not cover its peak, as its limit only slows a
        container.
        """
        is_known = sum(resource in peaks for peaks in self.daily_peaks.values()) >= MIN_DAYS
        return (self.p95 if resource == CPU else self.peaks).get(resource) if is_known else None


def evidence(histories: Iterable[Mapping[date, Day]]) -> Evidence:
    by_date: dict[date, list[Day]] = {}
    for history in histories:
        for day, figures in history.items():
            by_date.setdefault(day, []).append(figures)
    days = [figures for same_day in by_date.values() for figures in same_day]
    daily_peaks = {day: _highest(figures.peaks for figures in by_date[day]) for day in sorted(by_date)}
    hours = {
        (day, hour)
        for day in by_date
        for figures in by_date[day]
        for hour in range(24)
        if figures.hours >> hour & 1
    }
    return Evidence(
        days=sum(map(bool, daily_peaks.values())),
        hours=len(hours),
        peaks=_highest(daily_peaks.values()),
        p95=_highest(figures.p95 for figures in days),
        daily_peaks=daily_peaks,
        killed_at_limit=max(
            (figures.killed_at_limit for figures in days if figures.killed_at_limit is not None), default=None
        ),
    )


def _highest(figures: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """The maximum of each resource. Unlike `largest`, it keeps a measured zero."""
    listed = list(figures)
    return {name: 0 for amounts in listed for name in amounts} | largest(listed)


def _round_up(resource: str, value: float) -> int:
    """Rounds a size up to a figure that a person would write, at most a quarter above it."""
    value = max(value, SMALLEST[resource])
    if resource == CPU:
        step = 10 if value <= 200 else 50 if value <= 1000 else 250
    else:
        step = 1 << (int(value).bit_length() - 3)
    return step * math.ceil(value / step)


def _fitted(resource: str, limit: int, seen: Evidence) -> int:
    basis = seen.basis(resource) if seen.is_enough else None
    fitted = limit
    if basis is not None:
        needed = _round_up(resource, HEADROOM * basis)
        if basis > TOLERANCE * limit or needed < TOLERANCE * limit or not limit:
            fitted = needed
    if seen.killed_at_limit is None:
        return fitted
    # Its samples show only the life that it was allowed, so none of them is a reason to shrink it.
    if resource == MEMORY and 0 < limit <= seen.killed_at_limit:
        fitted = max(fitted, _round_up(MEMORY, HEADROOM * seen.killed_at_limit))
    return limit and max(fitted, limit)


def fitted_size(limits: Mapping[str, int], seen: Evidence, most: Mapping[str, int]) -> dict[str, int]:
    """Returns new limits for a container that has `limits` now, sized to the usage in `seen`.

    No limit is raised above its cap in `most`. A value of zero means that the resource has no limit.
    """
    size = {}
    for resource in SIZES:
        limit = limits.get(resource, 0)
        fitted = _fitted(resource, limit, seen)
        size[resource] = min(fitted, max(limit, most.get(resource, fitted)))
    return size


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
