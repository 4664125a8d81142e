"""What containers really use: a pod's PodUsage, and two weeks of a workload's WorkloadUsage."""

import hashlib
import re
from datetime import date
from typing import Annotated

from pydantic import AwareDatetime, BeforeValidator, PlainSerializer

from berth.model.base import Model, Object

DEFAULT_THRESHOLD = 80.0
DAYS_KEPT = 14
MAX_CONTAINERS = 32


class Gauge(Model):
    """The latest usage sample of one resource, such as memory, in one container."""

    value: int | None = None
    time: AwareDatetime | None = None
    until: AwareDatetime | None = None
    """When the sample is too old to show, which depends on how often its writer stores one."""
    pushed: bool = False
    problem: str = ""
    """Why the last collection brought no sample."""
    alerting: bool = False
    warned_at: AwareDatetime | None = None
    """When an Event last warned that this usage is on course to reach the container's limit."""


class Point(Model):
    """A container's peak usage of each resource in the hour that begins at `time`."""

    time: AwareDatetime
    peaks: dict[str, int] = {}


class ContainerUsage(Model):
    latest: dict[str, Gauge] = {}
    history: dict[str, Point] = {}
    """The peaks by hour of the day in UTC. Each replaces the day before's, so nothing needs pruning."""


class PodUsage(Object):
    threshold: float = DEFAULT_THRESHOLD
    containers: dict[str, ContainerUsage] = {}


def usage_name(pod_name: str, pod_uid: str) -> str:
    """The name of a pod's PodUsage object. It has part of the UID, so a new pod inherits no samples."""
    return f"{pod_name[:240].rstrip('.-')}-{pod_uid[:8]}"


Histogram = Annotated[
    dict[int, int],
    BeforeValidator(lambda text: dict(pair.split(":") for pair in str(text).split())),
    PlainSerializer(lambda counts: " ".join(f"{bucket}:{counts[bucket]}" for bucket in sorted(counts))),
]


class Day(Model):
    peaks: dict[str, int] = {}
    p95: dict[str, int] = {}
    hours: int = 0
    """A bit mask of the day's hours that have a sample."""
    seconds: int = 0
    """How long the container was sampled on this day, summed over the workload's pods."""
    killed_at_limit: int | None = None
    limits: dict[str, int] = {}
    """The highest limits that the container ran under on this day."""
    histograms: dict[str, Histogram] = {}
    """The counts of samples by bucket, kept until the day ends so that its percentile survives a restart."""


class ContainerTrend(Model):
    limits: dict[str, int] = {}
    resource_limit: str = ""
    days: dict[date, Day] = {}


class WorkloadUsage(Object):
    workload: str = ""
    containers: dict[str, ContainerTrend] = {}


def trend_name(workload: str) -> str:
    readable = re.sub("[^a-z0-9]+", "-", workload.lower())[:100].strip("-")
    return f"{readable}-{hashlib.sha256(workload.encode()).hexdigest()[:8]}".lstrip("-")
