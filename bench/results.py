"""Samples from interleaved repeats, and the ratios between them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

Size = Callable[[Any, Any], Any]
"""Picks its first argument, or its second in a tiny run."""


def table(heads: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(each)} |" for each in (heads, ["---"] * len(heads), *lines))


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[min(len(values) - 1, int(share * len(values)))]


@dataclass(frozen=True)
class Row:
    what: str
    values: list[float]
    bound: float | None = None
    at_least: bool = False
    unit: str = "x"

    def __str__(self) -> str:
        middle, digits = median(self.values), 2 if self.unit == "x" else 0
        spread = f" ({min(self.values):.{digits}f} to {max(self.values):.{digits}f})" * (len(self.values) > 1)
        target = verdict = ""
        if self.bound is not None:
            target = f"{'at least' if self.at_least else 'at most'} {self.bound:g} {self.unit}"
            verdict = (
                "met" if (middle >= self.bound if self.at_least else middle <= self.bound) else "not met"
            )
        return f"| {self.what} | {middle:.{digits}f} {self.unit}{spread} | {target} | {verdict} |"


class Samples:
    def __init__(self) -> None:
        self.values: defaultdict[tuple[str, ...], list[float]] = defaultdict(list)

    def add(self, value: float, *key: str) -> None:
        self.values[key].append(value)

    def median(self, *key: str) -> float:
        return median(self.values[key])

    def ratios(self, ours: tuple[str, ...], theirs: tuple[str, ...]) -> list[float]:
        """Repeat by repeat, so that a slow minute on the machine slows both sides."""
        return [a / b for a, b in zip(self.values[ours], self.values[theirs], strict=True)]
