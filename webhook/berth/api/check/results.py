"""The results of `berth check`. Amounts are in cores, bytes and units."""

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
    """One cause of a refusal. `resource`, `requested`, `available` and `cap` are set if a cap is exceeded."""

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
    """The rules that the container breaks. In observe mode it is allowed despite them."""
    quota_left: NotInJson[Mapping[str, Decimal]]
    warnings: NotInJson[tuple[str, ...]]
    monthly_cost: UnlessNone[_Cost | None]
    """What the container would cost in a month. None unless the plan has prices."""


@dataclass(frozen=True)
class WorkloadCheck(Result):
    kind: str
    namespace: str
    name: str
    title: NotInJson[str]
    """The workload as KIND/NAME. A workload with `generateName` shows that prefix as its name."""
    source: str
    allowed: bool
    is_invalid: NotInJson[bool]
    """Whether the API server would reject the workload as invalid, even without Berth."""
    message: str | None
    """The refusal that the first pod not admitted would get. None if all pods are admitted."""
    violations: tuple[Violation, ...]
    replicas: int
    admitted: int
    namespace_is_known: NotInJson[bool]
    account: str | None
    plan: str | None
    observe: bool
    resource_limit: str | None
    resource_limit_origin: NotInJson[str]
    """Text that says which ConfigMap holds the ResourceLimit, and what chose it for the pod."""
    submitted: NotInJson[Mapping[str, Any]]
    pod: Mapping[str, Any]
    """The fields of the pod that Berth reads, after injection. `submitted` has them before injection."""
    patch: Sequence[Mapping[str, Any]]
    warnings: tuple[str, ...]
    quota_left: Mapping[str, Units] | None
    nodes: tuple[str, ...] | None
    """The names of the nodes on which the pod could run. None when the nodes are not known."""
    node_failures: NotInJson[Mapping[str, int]]
    monthly_cost: _Cost | None
    """What all the replicas would cost if they ran for a month. None unless the plan has prices."""


@dataclass(frozen=True)
class InvalidLimit(Result):
    name: str
    """The name of the ResourceLimit's ConfigMap."""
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
    """The refusal of the volume claim, if any. In observe mode the claim is allowed despite a refusal."""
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
    """Whether everything judged would be admitted. Also true, with a warning, if nothing was judged."""
    workloads: tuple[WorkloadCheck, ...]
    claims: tuple[ClaimCheck, ...]
    not_judged: tuple[NotJudged, ...]
    invalid_limits: tuple[InvalidLimit, ...]
    warnings: tuple[str, ...]
