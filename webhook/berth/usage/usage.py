"""Reads containers' measured usage and their limits. CPU is in millicores; memory and disk are in bytes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import model_serializer

from berth.api.common.overlay import Overlay
from berth.api.common.quota import namespaces_of, own_account
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import unless_forbidden
from berth.cluster.listing import Listing
from berth.model.base import Key
from berth.model.errors import NotFound
from berth.model.formats import format_time, specified_unit
from berth.model.names import CPU, DISK, MEMORY, SIZES
from berth.model.pod import Pod
from berth.model.result import Result
from berth.model.usage import Gauge, PodUsage, usage_name
from berth.policy.injection.server import server_name
from berth.usage.rules import container_limits, hour_of, is_alerting, last_day, why_unknown
from berth.usage.samples import NOT_FOUND, Recording, record_samples, usage_key

# The first is misspelt in the specification, and so in the programs that follow it.
USAGE_FIELDS = {CPU: "cpuUsageMilicores", MEMORY: "memoryUsageBytes", DISK: "diskUsageBytes"}


@dataclass(frozen=True)
class Measure:
    used: int | None
    limit: int
    """The container's limit on the resource. Zero if it has none."""
    unknown: str | None
    """Why the usage is unknown, if `used` is None."""
    is_alerting: bool
    time: datetime | None

    def percent_of_limit(self, value: int | None) -> float | None:
        return round(100 * value / self.limit, 1) if value is not None and self.limit else None

    @property
    def percent(self) -> float | None:
        return self.percent_of_limit(self.used)


@dataclass(frozen=True)
class HourlyPeak:
    time: datetime
    peaks: Mapping[str, int]


@dataclass(frozen=True)
class ContainerUsage(Result):
    id: str
    """The container, as NAMESPACE/POD/CONTAINER."""
    account: str | None
    measures: dict[str, Measure]
    history: tuple[HourlyPeak, ...]
    now: datetime

    @property
    def name(self) -> str:
        return self.id.rpartition("/")[2]

    @property
    def sampled_at(self) -> datetime | None:
        """The time of the oldest of the container's latest CPU, memory and disk samples, if it has any."""
        return min((measure.time for measure in self.measures.values() if measure.time), default=None)

    @property
    def age_seconds(self) -> float | None:
        return max(0, round((self.now - self.sampled_at).total_seconds())) if self.sampled_at else None

    def hourly(self, resource: str) -> list[int | None]:
        """Returns the resource's peak usage in each of the last 24 hours, oldest first. None is unknown."""
        peaks = {hour.time: hour.peaks.get(resource) for hour in self.history}
        return [peaks.get(hour_of(self.now) - timedelta(hours=back)) for back in range(23, -1, -1)]

    def _figures(self, values: dict[str, int | None]) -> dict[str, Any]:
        figures: dict[str, Any] = {}
        for resource, measure in self.measures.items():
            figures[USAGE_FIELDS[resource]] = values.get(resource)
            figures[f"{resource}UsagePercent"] = measure.percent_of_limit(values.get(resource))
            figures[f"{resource}Limit"] = specified_unit(resource, measure.limit) if measure.limit else None
        return figures

    @model_serializer
    def _as_json(self) -> dict[str, Any]:
        return {
            "containerId": self.id,
            "accountId": self.account,
            **self._figures({resource: measure.used for resource, measure in self.measures.items()}),
            "alerts": {resource: measure.is_alerting for resource, measure in self.measures.items()},
            "timestamp": self.sampled_at and format_time(self.sampled_at),
            "ageSeconds": self.age_seconds,
            "unknown": {
                resource: measure.unknown for resource, measure in self.measures.items() if measure.unknown
            },
        }

    def history_json(self) -> list[dict[str, Any]]:
        return [
            {"timestamp": format_time(hour.time), **self._figures(dict(hour.peaks))} for hour in self.history
        ]


def usage_of_pod(pod: Pod, account: str | None, stored: PodUsage | None) -> list[ContainerUsage]:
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
        history = tuple(HourlyPeak(point.time, point.peaks) for point in last_day(usage, now))
        views.append(ContainerUsage(f"{pod.key}/{name}", account, measures, history, now))
    return views


def usage_of_pods(
    pods: Iterable[Pod], account: str | None, stored: Mapping[Key, PodUsage]
) -> tuple[ContainerUsage, ...]:
    return tuple(
        container
        for pod in pods
        if not pod.is_finished
        for container in usage_of_pod(pod, account, stored.get(usage_key(pod.key, pod.metadata.uid)))
    )


@dataclass(frozen=True)
class AccountUsage(Result):
    account: str
    containers: tuple[ContainerUsage, ...]

    @property
    def totals(self) -> dict[str, int | None]:
        """The usage of each resource summed over all containers, or None where any container's is unknown."""
        parts = {name: [container.measures[name].used for container in self.containers] for name in SIZES}
        return {name: None if None in values else sum(filter(None, values)) for name, values in parts.items()}

    @model_serializer
    def _as_json(self) -> dict[str, Any]:
        totals = {USAGE_FIELDS[resource]: value for resource, value in self.totals.items()}
        return {
            "accountId": self.account,
            **totals,
            "containers": [container.to_json() for container in self.containers],
        }


class Usage:
    """The `berth.usage` API: reads and records containers' measured CPU, memory and disk use.

    A pod or an account that the caller may not read is reported as not found.
    """

    def __init__(self, client: Client) -> None:
        self._client = client

    async def of_pod(
        self,
        name: str,
        *,
        namespace: str | None = None,
        container: str | None = None,
        account: str | None = None,
    ) -> tuple[ContainerUsage, ...]:
        """Returns the usage of each of a pod's containers, with the server container first.

        Raises NotFound if the pod or `container` is missing or may not be read, or if `account` is given and
        the pod is not in that account.
        """
        client, namespace = self._client, namespace or self._client.namespace

        async def read() -> list[ContainerUsage]:
            pod = await client.get(kinds.PODS, name, namespace)
            home = await unless_forbidden(client.get(kinds.NAMESPACES, namespace))
            owner = home.account if home else None
            if pod is None or account not in (None, owner):
                return []
            stored = await client.get(kinds.POD_USAGES, usage_name(pod.name, pod.metadata.uid), namespace)
            return sorted(usage_of_pod(pod, owner, stored), key=lambda usage: usage.name != server_name(pod))

        readable = await unless_forbidden(read()) or []
        if found := tuple(usage for usage in readable if container in (None, usage.name)):
            return found
        raise NotFound(NOT_FOUND)

    async def of_account(
        self, name: str | None = None, *, namespace: str | None = None, container: str | None = None
    ) -> AccountUsage:
        """Reads the usage of an account's containers, by default in the account of the caller's namespace.

        `namespace` and `container` restrict the result to that namespace or container name.
        """
        name = name or await own_account(self._client)
        if await unless_forbidden(self._client.get(kinds.ACCOUNTS, name)) is None:
            raise NotFound(f"there is no Account {name!r} that you may read")
        listing, found = Listing(self._client), list[ContainerUsage]()
        for member in await namespaces_of(Overlay(self._client), name):
            if namespace in (None, member):
                stored = {usage.key: usage async for usage in listing.each(kinds.POD_USAGES, member)}
                found += usage_of_pods(await listing.all(kinds.PODS, member), name, stored)
        wanted = tuple(usage for usage in found if container in (None, usage.name))
        return await listing.complete(AccountUsage(name, wanted))

    async def record(self, samples: Iterable[Mapping[str, Any] | bytes]) -> Recording:
        """Stores usage samples, each a mapping or a line of JSON. A bad sample does not stop the others."""
        return await record_samples(self._client, list(samples))
