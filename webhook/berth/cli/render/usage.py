"""Printing containers' measured use of CPU, memory and disk."""

import sys
from collections.abc import Iterable, Sequence

from berth.cli.output import bar, say, table
from berth.model.formats import format_age, format_time, format_usage
from berth.model.names import SIZES
from berth.usage.usage import ContainerUsage, Measure


def _sparkline(values: Iterable[int | None], top: int) -> str:
    return "".join("·" if value is None else "▁▂▃▄▅▆▇█"[min(7, 8 * value // max(top, 1))] for value in values)


def _cell(resource: str, measure: Measure) -> str:
    limit = format_usage(resource, measure.limit) if measure.limit else "no limit"
    if measure.used is None:
        return f"unknown/{limit}"
    share = "" if measure.percent is None else f" {measure.percent:.0f}%"
    return f"{bar(measure.percent)}{format_usage(resource, measure.used)}/{limit}{share}"


def print_containers(views: Sequence[ContainerUsage]) -> None:
    table(
        ["container", *SIZES, "alerts", "age"],
        (
            [
                view.id,
                *(_cell(resource, measure) for resource, measure in view.measures.items()),
                ",".join(resource for resource, measure in view.measures.items() if measure.is_alerting)
                or "-",
                format_age(view.age_seconds),
            ]
            for view in views
        ),
    )
    reasons: dict[str, dict[str, None]] = {}
    for view in views:
        for resource, measure in view.measures.items():
            if measure.unknown:
                reasons.setdefault(measure.unknown, {})[resource] = None
    for reason, resources in reasons.items():
        say(f"Unknown {', '.join(resources)}: {reason}")


def print_history(container: ContainerUsage) -> None:
    if sys.stdout.isatty():
        for resource, measure in container.measures.items():
            peaks = container.hourly(resource)
            top = measure.limit or max(filter(None, peaks), default=1)
            say(f"{resource:<8}{_sparkline(peaks, top)}  of {format_usage(resource, top)}")
        say()
    rows = (
        [
            format_time(hour.time),
            *(format_usage(name, hour.peaks[name]) if name in hour.peaks else "unknown" for name in SIZES),
        ]
        for hour in container.history
    )
    table(["hour", *SIZES], rows)
