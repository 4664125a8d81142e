"""From what containers used to what their sizes should be."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction

from berth.api.common.inventory import Inventory, Refusal, take_inventory
from berth.api.common.overlay import Overlay
from berth.billing import pricing
from berth.cluster.client import Client
from berth.cluster.listing import Listing
from berth.cluster.resolve import Settings, find_limit, is_shared
from berth.model.base import Key
from berth.model.names import SIZES
from berth.model.quantity import format_quantity
from berth.model.resource_limit import ResourceLimit
from berth.model.statement import HOUR
from berth.policy.pod_policy import Reference
from berth.usage.rightsizing import containers as commands
from berth.usage.rightsizing import sizes as plans
from berth.usage.rightsizing.containers import WorkloadContainer, workload_containers
from berth.usage.rightsizing.results import PlanAdvice, Recommendations, SizeAdvice
from berth.usage.rightsizing.sizes import (
    MIN_DAYS,
    MIN_HOURS,
    Evidence,
    Verdict,
    evidence,
    fitted_size,
    verdict,
)
from berth.usage.rules import as_amounts, as_usage

# A controller retries within seconds, so a pod that stays refused soon has this many.
MIN_REFUSALS = 5
# Their pods come and go under new names, so no one of them ever has enough days.
SHORT_LIVED = ("Pod", "Job")


def _changes(current: Mapping[str, int], size: Mapping[str, int]) -> dict[str, int]:
    return {name: value for name, value in size.items() if value != current.get(name, 0)}


def _savings(
    containers: Sequence[WorkloadContainer], changes: Mapping[str, int]
) -> tuple[dict[str, int], dict[str, Decimal]]:
    """A container that has no limit is not charged, so nothing is saved on it."""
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
    """It has to hold the largest of its users, and fit the smallest of their plans."""
    seen, in_use = (
        evidence(days for user in users for days in user.histories),
        [user for user in users if user.is_in_use],
    )
    current = as_usage({name: limit.limits[key] for name, key in SIZES.items() if key in limit.limits})
    most = {
        name: min(maxima)
        for name in SIZES
        if (
            maxima := [
                user.allowance.per_container[name] for user in in_use if name in user.allowance.per_container
            ]
        )
    }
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
        command=commands.update_limit(limit, changes) if changes else None,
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
    if own and container.kind not in commands.EDITABLE:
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
        command=commands.resize_workload(container, own)
        if own and container.kind in commands.EDITABLE
        else None,
        notes=tuple(notes),
    )


def plan_advice(inventory: Inventory, refusals: Mapping[str, Sequence[Refusal]]) -> list[PlanAdvice]:
    """For accounts that keep being refused, and would be again now. The most refused come first."""
    found = []
    for account in inventory.accounts:
        over_plan = [each for each in refusals.get(account.name, ()) if plans.is_about_the_plan(each.message)]
        if (count := sum(refusal.count for refusal in over_plan)) < MIN_REFUSALS:
            continue
        needed = plans.need(inventory.count(account).used or {}, [refusal.message for refusal in over_plan])
        lacking = plans.unmet(inventory.allowance(account), needed)
        needs = {
            f"{section}.{name}": format_quantity(value)
            for section, amounts in (("total", lacking.total), ("perContainer", lacking.per_container))
            for name, value in amounts.items()
        }
        if needs:
            offered = [plan for plan in inventory.plans.values() if not plan.metadata.deletion_timestamp]
            plan = plans.smallest_plan(account.spec, needed, offered)
            command = commands.update_account(account.name, plan, needs)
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
        resource_limits=tuple(sorted((_limit_advice(*each) for each in limits.values()), key=_by_urgency)),
        accounts=tuple(plan_advice(inventory, await inventory.refusals())),
    )
    return await listing.complete(result)
