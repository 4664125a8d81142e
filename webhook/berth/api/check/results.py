"""What a check answers. Amounts are in cores, bytes and units."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Any, Self

from berth.billing.pricing import MonthlyCost
from berth.model.formats import format_units, in_units
from berth.policy import pod_policy
from berth.policy.pod_policy import Reason


@dataclass(frozen=True)
class Violation:
    """One cause of a refusal. The last four are set where a size was at fault."""

    reason: Reason
    message: str
    resource: str | None
    requested: Decimal | None
    available: Decimal | None
    cap: Decimal | None

    @classmethod
    def of(cls, found: pod_policy.Violation) -> Self:
        figures = (found.requested, found.available, found.cap)
        requested, available, cap = (None if value is None else in_units(value) for value in figures)
        return cls(found.reason, found.message, found.resource, requested, available, cap)

    def to_json(self) -> dict[str, Any]:
        figures = {"requested": self.requested, "available": self.available, "cap": self.cap}
        return {
            "reason": self.reason.value,
            "message": self.message,
            "resource": self.resource,
            **{key: None if value is None else format_units(value) for key, value in figures.items()},
        }


@dataclass(frozen=True)
class SizeCheck:
    allowed: bool
    message: str
    violations: tuple[Violation, ...]
    """In observe mode there may be some although it is allowed."""
    quota_left: Mapping[str, Decimal]
    warnings: tuple[str, ...]
    monthly_cost: MonthlyCost | None
    """None unless the plan has prices."""

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {"allowed": self.allowed, "message": self.message}
        if self.monthly_cost:
            data["monthlyCost"] = self.monthly_cost.to_json()
        violations = [violation.to_json() for violation in self.violations]
        return data | {"violations": violations} if violations else data


@dataclass(frozen=True)
class WorkloadCheck:
    kind: str
    namespace: str
    name: str
    title: str
    """KIND/NAME, with the prefix of a generated name."""
    source: str
    allowed: bool
    is_invalid: bool
    """The API server itself would reject it."""
    message: str | None
    """What the first pod that is not admitted would be told."""
    violations: tuple[Violation, ...]
    replicas: int
    admitted: int
    namespace_is_known: bool
    account: str | None
    plan: str | None
    observe: bool
    resource_limit: str | None
    resource_limit_origin: str
    """Where that limit is stored and what named it, in words."""
    submitted: Mapping[str, Any]
    pod: Mapping[str, Any]
    """The parts of the pod that Berth reads, as `submitted` and once injected."""
    patch: Sequence[Mapping[str, Any]]
    warnings: tuple[str, ...]
    quota_left: Mapping[str, Decimal] | None
    nodes: tuple[str, ...] | None
    """Those that qualify. None when the nodes are not known."""
    node_failures: Mapping[str, int]
    monthly_cost: MonthlyCost | None
    """If all `replicas` ran throughout. None unless the plan has prices."""

    def to_json(self) -> dict[str, Any]:
        left = self.quota_left
        return {
            "kind": self.kind,
            "namespace": self.namespace,
            "name": self.name,
            "source": self.source,
            "allowed": self.allowed,
            "message": self.message,
            "violations": [violation.to_json() for violation in self.violations],
            "replicas": self.replicas,
            "admitted": self.admitted,
            "account": self.account,
            "plan": self.plan,
            "observe": self.observe,
            "resourceLimit": self.resource_limit,
            "patch": self.patch,
            "pod": self.pod,
            "warnings": list(self.warnings),
            "quotaLeft": None
            if left is None
            else {name: format_units(value) for name, value in left.items()},
            "nodes": None if self.nodes is None else list(self.nodes),
            "monthlyCost": self.monthly_cost and self.monthly_cost.to_json(),
        }


@dataclass(frozen=True)
class InvalidLimit:
    name: str
    """Of its ConfigMap."""
    namespace: str
    source: str
    errors: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "source": self.source, "errors": list(self.errors)}


@dataclass(frozen=True)
class ClaimCheck:
    namespace: str
    name: str
    source: str
    allowed: bool
    message: str | None
    """Its refusal. In observe mode there may be one although it is allowed."""
    violations: tuple[Violation, ...]

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"violations": [violation.to_json() for violation in self.violations]}


@dataclass(frozen=True)
class NotJudged:
    """An object that may make pods, of which the check says nothing."""

    kind: str
    name: str
    source: str
    reason: str


@dataclass(frozen=True)
class Check:
    workloads: tuple[WorkloadCheck, ...]
    invalid_limits: tuple[InvalidLimit, ...]
    warnings: tuple[str, ...]
    claims: tuple[ClaimCheck, ...]
    not_judged: tuple[NotJudged, ...]

    @property
    def allowed(self) -> bool:
        """Also true when nothing was judged, which `warnings` then says."""
        verdicts = (
            *(workload.allowed for workload in self.workloads),
            *(claim.allowed for claim in self.claims),
        )
        return not self.invalid_limits and all(verdicts)

    def to_json(self) -> dict[str, Any]:
        return {
            "allowed": self.allowed,
            "workloads": [workload.to_json() for workload in self.workloads],
            "claims": [claim.to_json() for claim in self.claims],
            "notJudged": [asdict(item) for item in self.not_judged],
            "invalidLimits": [limit.to_json() for limit in self.invalid_limits],
            "warnings": list(self.warnings),
        }
