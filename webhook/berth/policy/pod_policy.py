"""The types for the rules that apply to one pod, and for a violation of those rules."""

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
    """The resource over its cap, as a Plan names it. The figures that follow are in thousandths."""
    requested: int | None = None
    available: int | None = None
    cap: int | None = None


@dataclass(frozen=True)
class Reference:
    name: str
    via: str
    """What chose the ResourceLimit, as a phrase such as "rule 2 of the Account"."""


@dataclass(frozen=True)
class Tenant:
    name: str
    spec: AccountSpec
    allowance: PlanSpec | None
    """The account's plan with its overrides applied. None if the Plan does not exist."""


@dataclass(frozen=True)
class PodPolicy:
    tenant: Tenant | None = None
    reference: Reference | None = None
    limit: ResourceLimit | None = None
    claims: Mapping[str, ClaimSpec] = field(default_factory=dict)
    """The existing volume claims, by name, behind the pod's volumes that the ResourceLimit names."""
    bounds: Bounds = NO_BOUNDS
    """The sizes that the namespace's LimitRanges and ResourceQuotas allow. Defaults stay within them."""
    device_classes: DeviceClasses | None = None
    """Each DeviceClass's extended resource name. None if not needed, or if the caller may not list them."""
    priority_class: PriorityClass | None = None
    """The pod's PriorityClass, if the verdict depends on it."""
    violations: tuple[Violation, ...] = ()
    """The faults found in looking up this policy, such as a missing Plan or a forbidden ResourceLimit."""
    observe: bool = False
    scheduler_name: str = SCHEDULER
    floating: frozenset[str] | None = frozenset()
    """The floating resources among those that the pod asks for. None while scheduling gates are off."""
    has_autoscaler: bool = False

    @property
    def allowance(self) -> PlanSpec | None:
        return self.tenant.allowance if self.tenant else None
