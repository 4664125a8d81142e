"""What `berth recommend` advises. CPU is in millicores, memory and disk in bytes, and zero is no limit."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Annotated

from berth.api.common.inventory import Inventory, take_inventory
from berth.api.common.overlay import Overlay
from berth.billing import pricing
from berth.cluster.client import Client
from berth.cluster.listing import Listing
from berth.cluster.resolve import Settings, find_limit, is_shared
from berth.model.base import Key
from berth.model.core import ClusterEvent
from berth.model.names import SIZES
from berth.model.quantity import format_quantity
from berth.model.resource_limit import ResourceLimit
from berth.model.result import Exact, Result, named
from berth.model.statement import HOUR
from berth.policy.charge import OverPlan
from berth.policy.pod_policy import Reference
from berth.usage.rightsizing.containers import (
    EDITABLE,
    WorkloadContainer,
    resize_workload,
    update_account,
    update_limit,
    workload_containers,
)
from berth.usage.rightsizing.sizes import (
    MIN_DAYS,
    MIN_HOURS,
    TOLERANCE,
    Evidence,
    Verdict,
    evidence,
    fitted_size,
    need,
    smallest_plan,
    unmet,
    verdict,
)
from berth.usage.rules import as_amounts, as_usage

# A controller retries within seconds, so a pod that stays refused soon has this many.
MIN_REFUSALS = 5
# Their pods come and go under new names, so no one of them ever has enough days.
SHORT_LIVED = ("Pod", "Job")


@dataclass(frozen=True)
class SizeAdvice(Result):
    """The size recommended for one container of a workload, or for a ResourceLimit."""

    namespace: str
    subject: Annotated[str, named("object")]
    """KIND/NAME."""
    container: str | None
    account: str | None
    resource_limit: str | None
    """The one that sizes this container."""
    verdict: Verdict
    current: Mapping[str, int]
    recommended: Mapping[str, int]
    evidence: Evidence
    pods: int | float
    """How many run now, or on average for those that come and go."""
    saving: Mapping[str, int]
    """Over all of those pods. Growth is negative."""
    monthly_saving: Mapping[str, Exact]
    """By currency, where there are prices."""
    command: str | None
    notes: tuple[str, ...]

    @property
    def is_short_of_room(self) -> bool:
        """Whether the container was OOM-killed, or its use comes close to a limit."""
        seen = self.evidence
        return seen.killed_at_limit is not None or any(
            0 < TOLERANCE * limit < (seen.basis(name) or 0) for name, limit in self.current.items()
        )


@dataclass(frozen=True)
class PlanAdvice(Result):
    account: str
    plan: str
    refusals: int
    needs: Mapping[str, str]
    """The settings of its plan that are too low, such as `total.cpu`, with the least that would do."""
    recommended_plan: str | None
    command: str


@dataclass(frozen=True)
class Recommendations(Result):
    workloads: tuple[SizeAdvice, ...]
    resource_limits: tuple[SizeAdvice, ...]
    accounts: tuple[PlanAdvice, ...]


def _changes(current: Mapping[str, int], size: Mapping[str, int]) -> dict[str, int]:
    return {name: value for name, value in size.items() if value != current.get(name, 0)}


def _savings(
    containers: Sequence[WorkloadContainer], changes: Mapping[str, int]
) -> tuple[dict[str, int], dict[str, Decimal]]:
    """Returns what the new limits in `changes` would save: amounts by resource, and monthly cost by currency.

    A resource for which a container has no limit now counts as no saving.
    """
    saved, money = dict.fromkeys(changes, 0), defaultdict[str, Fraction](Fraction)
    for container in containers:
        limits, prices = container.trend.limits, container.allowance.prices
        own = {
            name: round((limits[name] - value) * container.pods)
            for name, value in changes.items()
            if limits.get(name)
        }
        saved |= {name: saved[name] + value for name, value in own.items()}
        if own and prices.currency:
            money[prices.currency] += pricing.cost(
                pricing.times(as_amounts(own), pricing.HOURS_A_MONTH * HOUR), prices
            )
    return saved, {currency: pricing.money(amount, currency) for currency, amount in money.items()}


def _notes(seen: Evidence, size: Mapping[str, int], unbounded: Mapping[str, int]) -> Iterator[str]:
    if seen.killed_at_limit is not None:
        yield "It was OOM-killed, so nothing of it is shrunk."
    if not seen.is_enough:
        yield (
            f"Too little data: samples from {seen.hours} hour(s) on {seen.days} day(s). "
            f"Advice takes {MIN_HOURS} hours on {MIN_DAYS} days."
        )
    if capped := _changes(size, unbounded):
        yield f"It needs more {' and '.join(capped)} than the plan allows one container."


def _limit_advice(limit: ResourceLimit, users: Sequence[WorkloadContainer]) -> SizeAdvice:
    """Recommends a size for a ResourceLimit from the usage of `users`, the containers that get it.

    The size covers the busiest of them, but does not grow past the lowest per-container cap of their plans.
    """
    seen = evidence(days for user in users for days in user.histories)
    in_use = [user for user in users if user.is_in_use]
    current = as_usage({name: limit.limits[key] for name, key in SIZES.items() if key in limit.limits})
    maxima = [user.allowance.per_container for user in in_use]
    most = {name: min(caps[name] for caps in maxima if name in caps) for name in set().union(*maxima)}
    size, unbounded = (
        {name: fitted_size(current, seen, caps)[name] for name in current} for caps in (as_usage(most), {})
    )
    notes = list(_notes(seen, size, unbounded))
    unknown = [
        user for user in in_use if user.kind not in SHORT_LIVED and not evidence(user.histories).is_enough
    ]
    if unknown and seen.is_enough:
        size = {name: max(value, current[name]) for name, value in size.items()}
        notes.append(f"Too little data on {unknown[0].namespace}/{unknown[0].workload}, which uses it too.")
    changes = _changes(current, size)
    saving, monthly_saving = _savings(in_use, changes)
    return SizeAdvice(
        namespace=limit.source.namespace,
        subject=f"ResourceLimit/{limit.name}",
        container=None,
        account=None,
        resource_limit=limit.name,
        verdict=verdict(current, size, has_data=seen.is_enough and not unknown),
        current=current,
        recommended=size,
        evidence=seen,
        pods=sum(user.pods for user in in_use),
        saving=saving,
        monthly_saving=monthly_saving,
        command=update_limit(limit, changes) if changes else None,
        notes=tuple(notes),
    )


def _workload_advice(container: WorkloadContainer, limit: ResourceLimit | None) -> SizeAdvice:
    seen, current = evidence(container.histories), container.trend.limits
    size = fitted_size(current, seen, as_usage(container.allowance.per_container))
    notes = list(_notes(seen, size, fitted_size(current, seen, {})))
    if container.has_pod_level_limits:
        size = dict(current)
        notes.append("Its pod has limits of its own, which are what is charged. Size those by this evidence.")
    changes = _changes(current, size)
    # A ResourceLimit would overwrite what the template says. One that cannot be read sets at least these two.
    fixed = set(limit.limits if limit else ("cpu", "memory")) if container.trend.resource_limit else set()
    own = {name: value for name, value in changes.items() if SIZES[name] not in fixed}
    if own != changes:
        notes.append(
            f"The ResourceLimit {container.trend.resource_limit} sizes it. Change that, or give it another."
        )
    if own and container.kind not in EDITABLE:
        notes.append("Set these limits where its pods are defined.")
    saving, monthly_saving = _savings([container], changes)
    return SizeAdvice(
        namespace=container.namespace,
        subject=container.workload,
        container=container.name,
        account=container.account.name if container.account else None,
        resource_limit=container.trend.resource_limit or None,
        verdict=verdict(current, size, has_data=seen.is_enough),
        current=current,
        recommended=size,
        evidence=seen,
        pods=container.pods,
        saving=saving,
        monthly_saving=monthly_saving,
        command=resize_workload(container, own) if own and container.kind in EDITABLE else None,
        notes=tuple(notes),
    )


def _plan_advice(inventory: Inventory, refusals: Mapping[str, Sequence[ClusterEvent]]) -> list[PlanAdvice]:
    """Recommends a plan for each account that keeps being refused, the most refused first."""
    found = []
    for account in inventory.accounts:
        asked = [(OverPlan.read(event), event.count) for event in refusals.get(account.name, ())]
        if (count := sum(times for over, times in asked if over != OverPlan())) < MIN_REFUSALS:
            continue
        needed = need(inventory.count(account).used or {}, [over for over, _ in asked])
        lacking = unmet(inventory.allowance(account), needed)
        needs = {
            f"{section}.{name}": format_quantity(value)
            for section, amounts in (("total", lacking.total), ("perContainer", lacking.per_container))
            for name, value in amounts.items()
        }
        if needs:
            offered = [plan for plan in inventory.plans.values() if not plan.metadata.deletion_timestamp]
            plan = smallest_plan(account.spec, needed, offered)
            command = update_account(account.name, plan, needs)
            found.append(PlanAdvice(account.name, account.spec.plan, count, needs, plan, command))
    return sorted(found, key=lambda advice: -advice.refusals)


def _by_urgency(advice: SizeAdvice) -> tuple[object, ...]:
    return (
        list(Verdict).index(advice.verdict),
        advice.evidence.killed_at_limit is None,
        -sum(advice.monthly_saving.values()),
        [-advice.saving.get(name, 0) for name in SIZES],
        (advice.namespace, advice.subject, advice.container),
    )


async def recommend(client: Client, settings: Settings, account: str | None) -> Recommendations:
    listing = Listing(client)
    inventory = await take_inventory(listing, account)
    overlay = Overlay(client, in_bulk=inventory.is_whole_cluster)
    limits: dict[Key, tuple[ResourceLimit, list[WorkloadContainer]]] = {}
    workloads = []
    for container in await workload_containers(inventory):
        limit = None
        if name := container.trend.resource_limit:
            spec = container.account.spec if container.account else None
            found = await find_limit(overlay, Reference(name, ""), container.namespace, spec, settings)
            limit = found if isinstance(found, ResourceLimit) else None
        # A shared limit has users in other accounts, so one account's pods cannot size it.
        if limit and (
            inventory.is_whole_cluster or not await is_shared(overlay, limit.source.namespace, settings)
        ):
            limits.setdefault(limit.source, (limit, []))[1].append(container)
        if container.is_in_use:
            workloads.append(_workload_advice(container, limit))
    result = Recommendations(
        workloads=tuple(sorted(workloads, key=_by_urgency)),
        resource_limits=tuple(sorted((_limit_advice(*entry) for entry in limits.values()), key=_by_urgency)),
        accounts=tuple(_plan_advice(inventory, await inventory.refusals())),
    )
    return await listing.complete(result)
