"""What governs one pod, and how a decision says no."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from berth.model.account import AccountSpec, PlanSpec
from berth.model.bounds import NO_BOUNDS, Bounds
from berth.model.core import PriorityClass
from berth.model.names import SCHEDULER
from berth.model.pod import ClaimSpec
from berth.model.resource_limit import ResourceLimit
from berth.model.resource_names import DeviceClasses


class Reason(StrEnum):
    ACCOUNT = "account"
    SUSPENDED = "suspended"
    RESOURCE_LIMIT = "resource-limit"
    CONFLICT = "conflict"
    SCHEDULER = "scheduler"
    NOT_APPLIED = "not-applied"
    PER_CONTAINER = "per-container"
    PRIORITY = "priority"
    GRACE = "grace"
    QUOTA = "quota"
    RESOURCE_QUOTA = "resource-quota"
    LIMIT_RANGE = "limit-range"
    TOO_LARGE = "too-large"
    INVALID = "invalid"


@dataclass(frozen=True)
class Violation:
    reason: Reason
    message: str
    resource: str | None = None
    """As a Plan names it. The three figures are in thousandths, and are set where a size was at fault."""
    requested: int | None = None
    available: int | None = None
    cap: int | None = None


@dataclass(frozen=True)
class Reference:
    name: str
    via: str
    """Where the name came from, in words that follow "named by"."""


@dataclass(frozen=True)
class Tenant:
    name: str
    spec: AccountSpec
    allowance: PlanSpec | None
    """None when the plan is missing."""


@dataclass(frozen=True)
class PodPolicy:
    tenant: Tenant | None = None
    reference: Reference | None = None
    limit: ResourceLimit | None = None
    claims: Mapping[str, ClaimSpec] = field(default_factory=dict)
    """The existing claims behind the volumes that the limit names."""
    bounds: Bounds = NO_BOUNDS
    """What the namespace itself allows. Defaults stay within it."""
    device_classes: DeviceClasses | None = None
    """None where the verdict cannot depend on them, and for a caller that may not list them."""
    priority_class: PriorityClass | None = None
    """The pod's class, where the verdict depends on it."""
    violations: tuple[Violation, ...] = ()
    """What could not be found, or may not be used."""
    observe: bool = False
    scheduler_name: str = SCHEDULER
    floating: frozenset[str] | None = frozenset()
    """Which of the resources that the pod asks for are floating. None while no pod may be gated."""
    has_autoscaler: bool = False

    @property
    def allowance(self) -> PlanSpec | None:
        return self.tenant.allowance if self.tenant else None
