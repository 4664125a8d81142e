"""One container's usage against its limits, as the specified JSON and for the terminal."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from webhook.cli.output import say, table
from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.cluster.events import timestamp
from webhook.model.formats import format_age, format_usage
from webhook.model.names import CPU, DISK, MEMORY, SIZES
from webhook.model.pod import Pod
from webhook.model.usage import Gauge, PodUsage, Point, usage_name
from webhook.policy.usage import container_limits, hour_of, is_alerting, last_day, why_unknown

MIB = 1 << 20
# The first is misspelt in the specification, and so in the programs that follow it.
USAGE_FIELDS = {CPU: "cpuUsageMilicores", MEMORY: "memoryUsageBytes", DISK: "diskUsageBytes"}


@dataclass(frozen=True)
class Measure:
    used: int | None
    limit: int
    unknown: str | None
    is_alerting: bool
    time: datetime | None

    def percent_of_limit(self, value: int | None) -> float | None:
        return round(100 * value / self.limit, 1) if value is not None and self.limit else None

    @property
    def percent(self) -> float | None:
        return self.percent_of_limit(self.used)


@dataclass(frozen=True)
class ContainerView:
    id: str
    account: str | None
    measures: dict[str, Measure]
    history: list[Point]
    now: datetime

    @property
    def name(self) -> str:
        return self.id.rpartition("/")[2]

    @property
    def sampled_at(self) -> datetime | None:
        """Of the oldest figure that is shown."""
        return min((each.time for each in self.measures.values() if each.time), default=None)

    @property
    def age_seconds(self) -> float | None:
        return max(0, round((self.now - self.sampled_at).total_seconds())) if self.sampled_at else None

    def hourly(self, resource: str) -> list[int | None]:
        """24 peaks, ending with this hour's."""
        peaks = {each.time: each.peaks.get(resource) for each in self.history}
        return [peaks.get(hour_of(self.now) - timedelta(hours=back)) for back in range(23, -1, -1)]

    def _figures(self, values: dict[str, int | None]) -> dict[str, Any]:
        figures: dict[str, Any] = {}
        for resource, measure in self.measures.items():
            figures[USAGE_FIELDS[resource]] = values.get(resource)
            figures[f"{resource}UsagePercent"] = measure.percent_of_limit(values.get(resource))
            figures[f"{resource}Limit"] = specified_unit(resource, measure.limit) if measure.limit else None
        return figures

    def to_json(self) -> dict[str, Any]:
        return {
            "containerId": self.id,
            "accountId": self.account,
            **self._figures({resource: each.used for resource, each in self.measures.items()}),
            "alerts": {resource: each.is_alerting for resource, each in self.measures.items()},
            "timestamp": self.sampled_at and timestamp(self.sampled_at),
            "ageSeconds": self.age_seconds,
            "unknown": {resource: each.unknown for resource, each in self.measures.items() if each.unknown},
        }

    def history_json(self) -> list[dict[str, Any]]:
        return [
            {"timestamp": timestamp(each.time), **self._figures(dict(each.peaks))} for each in self.history
        ]


def specified_unit(resource: str, value: int) -> float:
    """Limits are specified in millicores and MiB."""
    return value if resource == CPU else value // MIB if value % MIB == 0 else round(value / MIB, 3)


def views_of(pod: Pod, account: str | None, stored: PodUsage | None) -> list[ContainerView]:
    now, stored, views = datetime.now(UTC), stored or PodUsage(), []
    for name, limits in container_limits(pod).items():
        usage, measures = stored.containers.get(name), {}
        for resource, limit in limits.items():
            gauge = usage.latest.get(resource, Gauge()) if usage else Gauge()
            unknown = why_unknown(gauge, now)
            if unknown or gauge.value is None:
                stopped = pod.status.phase != "Running"
                measures[resource] = Measure(
                    None, limit, f"the pod is {pod.status.phase}" if stopped else unknown, False, None
                )
            else:
                firing = is_alerting(gauge.alerting, gauge.value, limit, stored.threshold)
                measures[resource] = Measure(gauge.value, limit, None, firing, gauge.time)
        views.append(ContainerView(f"{pod.key}/{name}", account, measures, last_day(usage, now), now))
    return views


async def read_namespace(client: Client, namespace: str, account: str | None) -> list[ContainerView]:
    stored = {each.name: each for each in await client.list(kinds.POD_USAGES, namespace)}
    pods = (each for each in await client.list(kinds.PODS, namespace) if not each.is_finished)
    return [
        view
        for pod in pods
        for view in views_of(pod, account, stored.get(usage_name(pod.name, pod.metadata.uid)))
    ]


def totals(views: Sequence[ContainerView]) -> dict[str, int | None]:
    """A sum with an unknown part is unknown."""
    parts = {resource: [each.measures[resource].used for each in views] for resource in SIZES}
    return {
        resource: None if None in values else sum(filter(None, values)) for resource, values in parts.items()
    }


def totals_json(views: Sequence[ContainerView]) -> dict[str, Any]:
    return {USAGE_FIELDS[resource]: value for resource, value in totals(views).items()} | {
        "containers": [each.to_json() for each in views]
    }


def bar(percent: float | None) -> str:
    """Only for a terminal: piped output is plain."""
    if percent is None or not sys.stdout.isatty():
        return ""
    filled = min(10, round(percent / 10))
    return "█" * filled + "░" * (10 - filled) + " "


def sparkline(values: Iterable[int | None], top: int) -> str:
    return "".join("·" if each is None else "▁▂▃▄▅▆▇█"[min(7, 8 * each // max(top, 1))] for each in values)


def _cell(resource: str, measure: Measure) -> str:
    limit = format_usage(resource, measure.limit) if measure.limit else "no limit"
    if measure.used is None:
        return f"unknown/{limit}"
    share = "" if measure.percent is None else f" {measure.percent:.0f}%"
    return f"{bar(measure.percent)}{format_usage(resource, measure.used)}/{limit}{share}"


def print_containers(views: Sequence[ContainerView]) -> None:
    table(
        ["container", *SIZES, "alerts", "age"],
        (
            [
                each.id,
                *(_cell(resource, measure) for resource, measure in each.measures.items()),
                ",".join(resource for resource, measure in each.measures.items() if measure.is_alerting)
                or "-",
                format_age(each.age_seconds),
            ]
            for each in views
        ),
    )
    reasons: dict[str, dict[str, None]] = {}
    for view in views:
        for resource, measure in view.measures.items():
            if measure.unknown:
                reasons.setdefault(measure.unknown, {})[resource] = None
    for reason, resources in reasons.items():
        say(f"Unknown {', '.join(resources)}: {reason}")
