"""What one process knows of one account's recent past."""

from bisect import bisect_left, insort
from dataclasses import dataclass, field
from typing import NamedTuple

from berth.model.quantity import Amounts, total
from berth.model.statement import Terms


def smaller(one: Amounts, other: Amounts) -> Amounts:
    return {name: min(value, other[name]) for name, value in one.items() if name in other}


def negative(amounts: Amounts) -> Amounts:
    return {name: -value for name, value in amounts.items()}


class Span(NamedTuple):
    start: int
    end: int
    amounts: Amounts


class Found(NamedTuple):
    """A holding that was there when watching began."""

    uid: str
    amounts: Amounts
    joined: int
    """From when its namespace is known to have been the account's."""
    sized: int
    """From when it is known to have had these amounts."""


@dataclass
class History:
    watched_from: int
    """Of the time before this, it has only what the objects that were still there said of themselves."""
    steps: dict[int, Amounts] = field(default_factory=dict)
    """By how much the account's total changed at each instant. However many pods come, a second has one."""
    terms: list[tuple[int, Terms]] = field(default_factory=list)
    found: list[Found] = field(default_factory=list)
    _times: list[int] = field(default_factory=list)
    """The keys of `steps`, in order."""
    _level: Amounts = field(default_factory=dict)
    """The sum of `steps`."""

    def change(self, time: int, amounts: Amounts) -> None:
        if time not in self.steps:
            insort(self._times, time)
        self.steps[time] = total([self.steps.get(time, {}), amounts])
        self._level = total([self._level, amounts])

    def spans(self, start: int, end: int) -> list[Span]:
        """From the one that holds `start`. Worked out backwards, so that the hours before it cost nothing."""
        spans, level = [], self._level
        for time in reversed(self._times):
            spans.append(Span(time, end, level))
            if time <= start:
                break
            end, level = time, total([level, negative(self.steps[time])])
        return spans[::-1]

    def forget_before(self, horizon: int) -> None:
        old = bisect_left(self._times, horizon)
        folded = total(map(self.steps.pop, self._times[:old]))
        del self._times[:old]
        self._level = total([self._level, negative(folded)])
        self.change(horizon, folded)
        while len(self.terms) > 1 and self.terms[1][0] <= horizon:
            del self.terms[0]
        self.found = []
