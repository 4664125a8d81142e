"""ResourceSets, which publish the capacity of a host or a pool, and the record of their queue."""

import math
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field, PlainSerializer, ValidationError

from berth.model.account import WithStatus
from berth.model.base import Model
from berth.model.core import ConfigMap
from berth.model.formats import json_number
from berth.model.labels import LabelName
from berth.model.names import RESOURCE_PREFIX
from berth.model.quantity import UNIT

MAX_VALUE = 10**18
MAX_VERSION = 2**63 - 1
MAX_RESOURCES = 256
RECORD_NAME = "berth-queue"
RECORD_KEY = "record.json"
# This many waiters take about 100 KiB of the record.
MAX_RECORDED = 1000
# A vacancy lasts only seconds, and takes more of the record than a waiter.
MAX_VACANCIES = 200
# The time that kube-scheduler gives a volume.
RESERVE_SECONDS = 600

SetType = Literal["Host", "Floating"]
Preemption = Literal["Never", "LowerPriority", "FairShare"]
Number = Annotated[
    Decimal, Field(ge=0, le=MAX_VALUE, allow_inf_nan=False), PlainSerializer(json_number, return_type=Any)
]


class Entry(Model):
    value: Number
    version: int = Field(ge=0, le=MAX_VERSION)
    used_outside: Number = Decimal(0)
    observed_at: AwareDatetime | None = None
    ttl_seconds: int | None = None

    @property
    def capacity(self) -> int:
        """The amount that pods can hold, in thousandths: `value` less `used_outside`.

        It is negative when more is used outside the cluster than exists.
        """
        return math.floor((self.value - self.used_outside) * UNIT)

    @property
    def fresh_until(self) -> float:
        if self.observed_at is None or self.ttl_seconds is None:
            return math.inf
        return self.observed_at.timestamp() + self.ttl_seconds

    @property
    def fresh_from(self) -> float:
        """The earliest time at which this entry is trusted: its observation time less its TTL.

        An entry dated further into the future than that must come from a collector whose clock is wrong.
        """
        if self.observed_at is None or self.ttl_seconds is None:
            return -math.inf
        return self.observed_at.timestamp() - self.ttl_seconds

    def age(self, now: datetime) -> float | None:
        return None if self.observed_at is None else (now - self.observed_at).total_seconds()


class ResourceSetSpec(Model):
    type: SetType
    address: str | None = None
    preemption: Preemption = "Never"
    reserve_seconds: int = RESERVE_SECONDS
    resources: dict[LabelName, Entry] = {}


class ResourceSet(WithStatus):
    spec: ResourceSetSpec

    @property
    def is_floating(self) -> bool:
        return self.spec.type == "Floating"

    @property
    def entries(self) -> dict[str, Entry]:
        """The set's resources, under the names by which pods ask for them (`berth.mcp/NAME`)."""
        return {RESOURCE_PREFIX + name: entry for name, entry in self.spec.resources.items()}


class Remembered(Model):
    keeps_place: bool = False
    passed_over_until: float = 0
    volume_node: str = ""
    volume_until: float = 0


class Vacancy(Model):
    """A drained holder that has gone, and whose controller has yet to make the next pod."""

    namespace: str
    name: str
    owner: str
    """The UID of its controller."""
    priority: int
    demand: dict[str, int]
    since: float


class QueueRecord(Model):
    writer: str = ""
    waiters: dict[str, Remembered] = {}
    """What is remembered of each waiting pod, by its UID."""
    idle_seconds: dict[str, dict[int, int]] = {}
    """How long an account kept a set's units idle, by "ACCOUNT SET" and then by the period's end."""
    barred_until: dict[str, float] = {}
    """For each account, the time until which its pods may preempt no others."""
    vacancies: tuple[Vacancy, ...] = ()


def read_record(stored: ConfigMap | None) -> QueueRecord:
    """Parse the ConfigMap that holds the queue's saved state. A missing or invalid one reads as empty.

    Waiting pods then lose the head starts that they had earned, and accounts have all their idle time again.
    """
    try:
        return QueueRecord.model_validate_json(stored.data.get(RECORD_KEY, "{}") if stored else "{}")
    except ValidationError:
        return QueueRecord()
