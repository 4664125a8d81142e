"""Plans and Accounts, with their prices and status."""

from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from berth.model.base import Model, Object, requiring
from berth.model.labels import LabelSelector
from berth.model.names import (
    ALERTS_ANNOTATION,
    CPU,
    DEFAULT_PLAN,
    DISK,
    MEMORY,
    OPENED_ANNOTATION,
    TRIM_ANNOTATION,
)
from berth.model.quantity import UNIT, Quantity, Size
from berth.model.resource_names import DeviceClasses, for_both_names, is_plan_name, wildcard_for

MAX_WEIGHT = 1_000_000
MAX_GRACE_SECONDS = 10**9

M = TypeVar("M", bound=Model)

Price = Annotated[
    Decimal,
    # An unquoted 0.03 arrives as a float, whose shortest spelling is what was written.
    BeforeValidator(str),
    Field(ge=0, le=10**12),
    PlainSerializer(lambda price: f"{price:f}", return_type=str),
]
_Share = Annotated[Size, requiring(lambda share: share <= UNIT, "a share must be from 0 to 1")]


class Prices(Model):
    currency: str | None = None
    per_month: Price | None = None
    included: dict[str, Price] = {}
    """The resource-hours a month that the fee `per_month` covers, by resource."""
    per_hour: dict[str, Price] = {}

    def of(self, resource: str) -> Decimal | None:
        """The hourly price of a resource, or None. A price for DOMAIN/* covers that domain's other names."""
        return self.per_hour.get(resource, self.per_hour.get(wildcard_for(resource) or resource))


class StatusCondition(Model):
    type: str
    status: str
    reason: str
    message: str = ""
    last_transition_time: datetime
    observed_generation: int = 0


class Status(Model):
    used: dict[str, Quantity] = Field(default_factory=dict)
    hard: dict[str, Quantity] = Field(default_factory=dict)
    """An Account's totals, with its overrides applied."""
    scope: tuple[str, ...] = ()
    """What `used` sums over: an Account's namespaces, or a ResourceSet's resource names."""
    summary: dict[str, str] = Field(default_factory=dict)
    """Short texts that `kubectl get` shows as columns."""
    conditions: tuple[StatusCondition, ...] = ()
    is_readable: bool = Field(default=True, exclude=True)

    def condition(self, name: str) -> StatusCondition | None:
        """The condition of type `name`, if its status is True."""
        return next(
            (found for found in self.conditions if (found.type, found.status) == (name, "True")), None
        )


def _or_unreadable(given: Any, parse: ValidatorFunctionWrapHandler) -> Any:
    try:
        return parse(given)
    except ValidationError:
        return Status(is_readable=False)


class WithStatus(Object):
    status: Annotated[Status, WrapValidator(_or_unreadable)] = Status()
    """Junk in the status reads as an empty one, so that the spec stays readable."""


def _merged(base: M, overrides: M) -> M:
    """Lay `overrides` over `base`. Maps and sections merge key by key, and other fields are replaced."""
    changes = {}
    for name in overrides.model_fields_set:
        old, new = getattr(base, name), getattr(overrides, name)
        if isinstance(old, dict):
            changes[name] = old | new
        elif isinstance(old, Model) and isinstance(new, Model):
            changes[name] = _merged(old, new)
        elif new is not None:
            changes[name] = new
    return base.but(**changes)


class Surge(Model):
    """How many pods an account may run beyond its totals during rolling updates, and for how long."""

    pods: int = Field(default=0, ge=0, le=32)
    seconds: int = Field(default=600, ge=1, le=86_400)


class PlanSpec(Model):
    per_container: dict[str, Size] = {}
    total: dict[str, Size] = {}
    defaults: dict[str, Size] = {}
    helper_defaults: dict[str, Size] = {}
    request_share: dict[str, _Share] = {}
    """The request that goes with a container limit which Berth chose, in thousandths of that limit."""
    max_grace_seconds: int = Field(default=3600, ge=1, le=MAX_GRACE_SECONDS)
    surge: Surge = Surge()
    max_priority: int | None = Field(default=None, ge=-(2**31), lt=2**31)
    weight: int | None = Field(default=None, ge=1, le=MAX_WEIGHT)
    prices: Prices = Prices()

    def merged(self, overrides: "PlanSpec") -> "PlanSpec":
        currency = overrides.prices.currency
        # A figure in one currency says nothing about a price in another.
        base = self if currency in (None, self.prices.currency) else self.but(prices=Prices())
        return _merged(base, overrides)

    def cap(self, resource: str) -> int | None:
        """The most of `resource` that an account may hold, or None if it is not capped."""
        return self.total.get(resource, self.total.get(wildcard_for(resource) or resource))

    def uncounted(self) -> list[tuple[tuple[str, ...], str]]:
        """The keys under `total` and `prices` that name no resource that Berth counts, as (path, key)."""
        sections = {("total",): self.total.keys(), ("prices", "perHour"): self.prices.per_hour.keys()}
        sections["prices", "included"] = self.prices.included.keys()
        return [(path, key) for path, keys in sections.items() for key in keys if not is_plan_name(key)]

    def with_classes(self, classes: DeviceClasses) -> "PlanSpec":
        """A copy in which each DeviceClass's cap and price also apply under the class's other name.

        A pod can ask for such a device by the class's name or by its extended resource name.
        """
        prices = self.prices.but(per_hour=for_both_names(self.prices.per_hour, classes))
        return self.but(total=for_both_names(self.total, classes), prices=prices)


_UNLESS_STATED = PlanSpec.model_validate(
    {
        "defaults": {CPU: "500m", MEMORY: "512Mi", DISK: "5Gi"},
        "helperDefaults": {CPU: "100m", MEMORY: "128Mi", DISK: "512Mi"},
        # A node that runs out of memory kills pods, so memory is reserved in full.
        "requestShare": {CPU: "0.1", MEMORY: "1", DISK: "0.1"},
    }
)


class Plan(Object):
    spec: PlanSpec = PlanSpec()

    @cached_property
    def with_defaults(self) -> PlanSpec:
        return _UNLESS_STATED.merged(self.spec)


class LimitRule(Model):
    selector: LabelSelector = LabelSelector()
    resource_limit: str


class AccountSpec(Model):
    plan: str = DEFAULT_PLAN
    overrides: PlanSpec = PlanSpec()
    mode: Literal["enforce", "observe"] = "enforce"
    suspended: bool = False
    resource_limit_rules: tuple[LimitRule, ...] = ()
    default_resource_limit: str | None = None
    allowed_resource_limits: tuple[str, ...] | None = None

    def allowance(self, plan: Plan) -> PlanSpec:
        """What this account may use: its plan, with every default filled in and its overrides on top."""
        return plan.with_defaults.merged(self.overrides)


class Account(WithStatus):
    spec: AccountSpec = AccountSpec()

    @property
    def alerts(self) -> frozenset[str]:
        """The names of the plan's totals, such as cpu, for which this account has an alert firing."""
        return frozenset(filter(None, self.metadata.annotations.get(ALERTS_ANNOTATION, "").split(",")))

    @property
    def pods_to_trim(self) -> list[str]:
        """The UIDs of the pods that `berth account trim` has asked the controller to evict, in order."""
        return self.metadata.annotations.get(TRIM_ANNOTATION, "").split()

    @property
    def is_placeholder(self) -> bool:
        """Whether Berth created this Account by itself, for a labelled namespace, and nobody changed it."""
        metadata = self.metadata
        return (
            metadata.annotations.keys() - {ALERTS_ANNOTATION} == {OPENED_ANNOTATION}
            and not (metadata.labels or metadata.finalizers or metadata.owner_references)
            and metadata.generation <= 1
            and self.spec == AccountSpec()
        )
