"""What one process knows of one account's recent past."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from webhook.model.quantity import Amounts, total
from webhook.model.statement import Terms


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

    def change(self, time: int, amounts: Amounts) -> None:
        self.steps[time] = total([self.steps.get(time, {}), amounts])

    def spans(self, end: int) -> Iterator[Span]:
        level: Amounts = {}
        times = sorted(self.steps)
        for start, stop in zip(times, [*times[1:], end], strict=False):
            level = total([level, self.steps[start]])
            yield Span(start, stop, level)

    def forget_before(self, horizon: int) -> None:
        self.change(horizon, total([self.steps.pop(time) for time in list(self.steps) if time < horizon]))
        while len(self.terms) > 1 and self.terms[1][0] <= horizon:
            del self.terms[0]
        self.found = []
