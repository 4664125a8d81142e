"""What a check answers. Amounts are in cores, bytes and units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import PlainSerializer

from berth.billing.pricing import MonthlyCost
from berth.model.formats import in_units
from berth.model.result import NotInJson, Result, Units, UnlessEmpty, UnlessNone
from berth.policy import pod_policy
from berth.policy.pod_policy import Reason

_Cost = Annotated[MonthlyCost, PlainSerializer(MonthlyCost.to_json)]


@dataclass(frozen=True)
class Violation(Result):
    """One cause of a refusal. `resource` and the three figures are set where a size was at fault."""

    reason: Reason
    message: str
    resource: str | None
    requested: Units | None
    available: Units | None
    cap: Units | None

    @classmethod
    def of(cls, found: pod_policy.Violation) -> Self:
        figures = (found.requested, found.available, found.cap)
        requested, available, cap = (None if value is None else in_units(value) for value in figures)
        return cls(found.reason, found.message, found.resource, requested, available, cap)


@dataclass(frozen=True)
class SizeCheck(Result):
    allowed: bool
    message: str
    violations: UnlessEmpty[tuple[Violation, ...]]
    """In observe mode there may be some although it is allowed."""
    quota_left: NotInJson[Mapping[str, Decimal]]
    warnings: NotInJson[tuple[str, ...]]
    monthly_cost: UnlessNone[_Cost | None]
    """None unless the plan has prices."""


@dataclass(frozen=True)
class WorkloadCheck(Result):
    kind: str
    namespace: str
    name: str
    title: NotInJson[str]
    """KIND/NAME, with the prefix of a generated name."""
    source: str
    allowed: bool
    is_invalid: NotInJson[bool]
    """The API server itself would reject it."""
    message: str | None
    """What the first pod that is not admitted would be told."""
    violations: tuple[Violation, ...]
    replicas: int
    admitted: int
    namespace_is_known: NotInJson[bool]
    account: str | None
    plan: str | None
    observe: bool
    resource_limit: str | None
    resource_limit_origin: NotInJson[str]
    """Where that limit is stored and what named it, in words."""
    submitted: NotInJson[Mapping[str, Any]]
    pod: Mapping[str, Any]
    """The parts of the pod that Berth reads, as `submitted` and once injected."""
    patch: Sequence[Mapping[str, Any]]
    warnings: tuple[str, ...]
    quota_left: Mapping[str, Units] | None
    nodes: tuple[str, ...] | None
    """Those that qualify. None when the nodes are not known."""
    node_failures: NotInJson[Mapping[str, int]]
    monthly_cost: _Cost | None
    """If all `replicas` ran throughout. None unless the plan has prices."""


@dataclass(frozen=True)
class InvalidLimit(Result):
    name: str
    """Of its ConfigMap."""
    namespace: NotInJson[str]
    source: str
    errors: tuple[str, ...]


@dataclass(frozen=True)
class ClaimCheck(Result):
    namespace: str
    name: str
    source: str
    allowed: bool
    message: str | None
    """Its refusal. In observe mode there may be one although it is allowed."""
    violations: tuple[Violation, ...]


@dataclass(frozen=True)
class NotJudged:
    """An object that may create pods but that the check could not judge, with the reason."""

    kind: str
    name: str
    source: str
    reason: str


@dataclass(frozen=True)
class Check(Result):
    allowed: bool
    """Also true when nothing was judged, which `warnings` then says."""
    workloads: tuple[WorkloadCheck, ...]
    claims: tuple[ClaimCheck, ...]
    not_judged: tuple[NotJudged, ...]
    invalid_limits: tuple[InvalidLimit, ...]
    warnings: tuple[str, ...]
