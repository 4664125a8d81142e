"""Writes usage samples to PodUsage objects, for the controller and for `berth usage record`."""

import asyncio
import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Self

from pydantic import AliasChoices, AwareDatetime, BeforeValidator, Field, ValidationError, model_validator

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import ApiError, retrying
from berth.model.base import Key, Model, describe_errors
from berth.model.names import CPU, DISK, MEMORY, SIZES
from berth.model.readings import name_invisible
from berth.model.usage import ContainerUsage, PodUsage, usage_name
from berth.usage.rules import FRESH_FOR, HISTORY, Containers, combined_containers, container_limits, sampled

# With the Lease's renewals, this stays under 10.
WRITES_PER_SECOND = 8

NOT_FOUND = "Container not found or does not belong to this account"
MAX_LINE_BYTES = 64 * 1024

Figure = Annotated[
    float | None,
    Field(ge=0, le=1e18, allow_inf_nan=False, strict=True),
    BeforeValidator(lambda given: float(given) if isinstance(given, str) else given),
]


def usage_key(pod: Key, uid: str) -> Key:
    return Key(pod.namespace, usage_name(pod.name, uid))


def _differences(old: ContainerUsage, new: ContainerUsage) -> dict[str, Any]:
    """Returns a JSON merge patch with the latest figures and hourly history that differ from `old` to `new`.

    Other hours are left out of the patch, so the caller need not have the whole history in memory.
    """
    latest = {
        name: gauge.model_dump(mode="json")
        for name, gauge in new.latest.items()
        if gauge != old.latest.get(name)
    }
    history = {
        hour: point.model_dump(mode="json") | {"peaks": dict.fromkeys(SIZES) | point.peaks}
        for hour, point in new.history.items()
        if point != old.history.get(hour)
    }
    return {"latest": latest, "history": history}


async def write_usage(
    client: Client, pod: Key, uid: str, stored: PodUsage | None, containers: Containers, **fields: Any
) -> PodUsage:
    """Writes `containers` to a pod's PodUsage: a create if `stored` is None, or else a conditional patch."""
    key = usage_key(pod, uid)
    if stored:
        changes = {
            name: _differences(stored.containers.get(name, ContainerUsage()), usage)
            for name, usage in containers.items()
        }
        return await client.patch(
            kinds.POD_USAGES, key, {"containers": changes, **fields}, if_version=stored.version
        )
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": uid}
    metadata = {"name": key.name, "namespace": key.namespace, "ownerReferences": [owner]}
    whole = {name: usage.model_dump(mode="json", exclude_defaults=True) for name, usage in containers.items()}
    return await client.create(
        kinds.POD_USAGES, kinds.POD_USAGES.manifest(metadata, containers=whole, **fields)
    )


class Sample(Model):
    container_id: str
    account_id: str
    cpu: Figure = Field(
        default=None, validation_alias=AliasChoices("cpuUsageMilicores", "cpuUsageMillicores")
    )
    memory_usage_bytes: Figure = None
    disk_usage_bytes: Figure = None
    timestamp: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))

    @property
    def values(self) -> dict[str, int]:
        figures = {CPU: self.cpu, MEMORY: self.memory_usage_bytes, DISK: self.disk_usage_bytes}
        return {name: round(value) for name, value in figures.items() if value is not None}

    @model_validator(mode="before")
    @classmethod
    def _knows_each_figure(cls, given: Any) -> Any:
        """Rejects a key that looks like a misspelt usage figure, which would otherwise be ignored."""
        known = ("cpuUsageMilicores", "cpuUsageMillicores", "memoryUsageBytes", "diskUsageBytes")
        for key in given if isinstance(given, dict) else ():
            if "usage" in key.lower() and not key.endswith("Percent") and key not in known:
                raise ValueError(f"{key[:80]} is not one of {', '.join(known)}")
        return given

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not re.fullmatch("[^/]+/[^/]+/[^/]+", self.container_id):
            raise ValueError("containerId: must be NAMESPACE/POD/CONTAINER")
        if not self.values:
            raise ValueError("it has none of cpuUsageMilicores, memoryUsageBytes and diskUsageBytes")
        if (age := datetime.now(UTC) - self.timestamp) < -timedelta(minutes=1):
            raise ValueError("timestamp: lies in the future; check the clock")
        if age >= HISTORY:
            raise ValueError("timestamp: is over 24 hours old")
        return self


@dataclass(frozen=True)
class Recording:
    recorded: int
    refused: Mapping[int, str]
    """Why each refused sample was refused, by its index among the samples given."""


def _parse(given: Mapping[str, Any] | bytes) -> Sample:
    line = given if isinstance(given, bytes) else json.dumps(dict(given), default=str).encode()
    if len(line) > MAX_LINE_BYTES:
        raise ValueError("it is longer than 64 KiB")
    try:
        return Sample.model_validate_json(line.decode("utf-8-sig"))
    except ValidationError as error:
        blanks = name_invisible(line.decode()) if error.errors()[0]["type"] == "json_invalid" else ""
        raise ValueError("; ".join(describe_errors(error)) + blanks) from None


async def _store(client: Client, key: Key, samples: dict[int, Sample]) -> dict[int, str]:
    """Writes a pod's usage samples to its PodUsage, and returns why any were refused, by sample index."""
    pod = await client.get(kinds.PODS, key.name, key.namespace)
    namespace = await client.get(kinds.NAMESPACES, key.namespace)
    names = container_limits(pod) if pod else {}
    fresh: dict[str, ContainerUsage] = {}
    refused = {}
    for number, sample in samples.items():
        container = sample.container_id.rpartition("/")[2]
        if container in names and namespace and namespace.account == sample.account_id:
            fresh = combined_containers(
                fresh, {container: sampled(sample.values, sample.timestamp, FRESH_FOR, pushed=True)}
            )
        else:
            refused[number] = f"{NOT_FOUND}: {sample.container_id}"

    async def attempt(uid: str) -> None:
        stored = await client.get(kinds.POD_USAGES, usage_key(key, uid).name, key.namespace)
        await write_usage(
            client, key, uid, stored, combined_containers(stored.containers if stored else {}, fresh)
        )

    if pod and fresh:
        await asyncio.gather(
            retrying(lambda: attempt(pod.metadata.uid)), asyncio.sleep(1 / WRITES_PER_SECOND)
        )
    return refused


async def record_samples(client: Client, lines: Sequence[Mapping[str, Any] | bytes]) -> Recording:
    refused: dict[int, str] = {}
    by_pod: defaultdict[Key, dict[int, Sample]] = defaultdict(dict)
    for number, line in enumerate(lines):
        try:
            sample = _parse(line)
            by_pod[Key(*sample.container_id.split("/")[:2])][number] = sample
        except ValueError as error:
            refused[number] = str(error)
    for key, samples in by_pod.items():
        try:
            refused |= await _store(client, key, samples)
        except ApiError as error:
            refused |= dict.fromkeys(samples, str(error))
    return Recording(len(lines) - len(refused), dict(sorted(refused.items())))
