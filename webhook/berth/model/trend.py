"""WorkloadUsage: two weeks of a workload's use. CPU is in millicores; memory and disk are in bytes."""

import hashlib
import re
from datetime import date
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer

from berth.model.base import Model, Object

DAYS_KEPT = 14
MAX_CONTAINERS = 32

Histogram = Annotated[
    dict[int, int],
    BeforeValidator(lambda text: dict(pair.split(":") for pair in str(text).split())),
    PlainSerializer(lambda counts: " ".join(f"{bucket}:{counts[bucket]}" for bucket in sorted(counts))),
]


class Day(Model):
    peaks: dict[str, int] = {}
    p95: dict[str, int] = {}
    hours: int = 0
    """A bit for each hour that has a sample."""
    seconds: int = 0
    """How long it was sampled, summed over the pods."""
    killed_at_limit: int | None = None
    histograms: dict[str, Histogram] = {}
    """Until the day is over, so that its percentile survives a restart."""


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
