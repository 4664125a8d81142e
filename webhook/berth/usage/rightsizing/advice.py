"""Builds the advice of `berth recommend`. CPU is in millicores, memory and disk in bytes; 0 is no limit."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, NamedTuple

from berth.api.common.inventory import Inventory, take_inventory
from berth.api.common.overlay import Overlay
from berth.api.common.simulation import Simulation
from berth.billing import pricing
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.listing import Listing
from berth.cluster.resolve import Settings, find_limit, is_shared
from berth.model.base import Key
from berth.model.core import ClusterEvent
from berth.model.names import SIZES
from berth.model.quantity import format_quantity, largest
from berth.model.resource_limit import ResourceLimit
from berth.model.result import Exact, Result, named
from berth.policy.charge import OverPlan
from berth.policy.pod_policy import Reference
from berth.usage.rightsizing.containers import WorkloadContainer, workload_containers
from berth.usage.rightsizing.sizes import (
    Evidence,
    Verdict,
    empty_dir_room,
    evidence,
    fitted_size,
    must_grow,
    need,
    smallest_plan,
    unmet,
    verdict,
)
from berth.usage.rightsizing.trials import Trials, Unsafe, Untried
from berth.usage.rules import as_amounts, as_usage

# A controller retries within seconds, so a pod that stays refused soon has this many.
MIN_REFUSALS = 5


@dataclass(frozen=True)
class SizeAdvice(Result):
    """The size recommended for one container of a workload, or for a ResourceLimit."""

    namespace: str
    subject: Annotated[str, named("object")]
    """The workload or ResourceLimit that the advice is for, as KIND/NAME."""
    container: str | None
    account: str | None
    resource_limit: str | None
    """The name of the ResourceLimit that sizes this container, if any."""
    verdict: Verdict
    current: Mapping[str, int]
    recommended: Mapping[str, int]
    evidence: Evidence
    pods: int | float
    """How many pods run now. For a CronJob, how many run on average."""
    saving: Mapping[str, int]
    """How much of each resource the new size would free, over all the pods. Growth is negative."""
    monthly_saving: Mapping[str, Exact]
    """The money that the new size would save in a month, by currency, where the plan has prices."""
    command: str | None
    notes: tuple[str, ...]


@dataclass(frozen=True)
class PlanAdvice(Result):
    account: str
    plan: str
    refusals: int
    needs: Mapping[str, str]
    """The plan's settings that are too low, such as `total.cpu`, each with the least value that would do."""
    recommended_plan: str | None
    command: str


@dataclass(frozen=True)
class Recommendations(Result):
    workloads: tuple[SizeAdvice, ...]
    resource_limits: tuple[SizeAdvice, ...]
    accounts: tuple[PlanAdvice, ...]


def _savings(
    containers: Sequence[WorkloadContainer], changes: Mapping[str, int]
) -> tuple[dict[str, int], dict[str, Decimal]]:
    """Returns what the new limits in `changes` would save: amounts by resource, and monthly cost by currency.

    A resource for which a container has no limit now counts as no saving.
    """
    saved, money = dict.fromkeys(changes, 0), defaultdict[str, Fraction](Fraction)
    for container in containers:
        limits, prices = container.limits, container.allowance.prices
        own = {
            name: round((limits[name] - value) * container.pods)
            for name, value in changes.items()
            if limits.get(name)
        }
        saved |= {name: saved[name] + value for name, value in own.items()}
        if own and prices.currency:
            money[prices.currency] += pricing.cost_of_a_month(as_amounts(own), prices)
    return saved, {currency: pricing.money(amount, currency) for currency, amount in money.items()}


class _Subject(NamedTuple):
    """What one size recommendation is for: a workload's container, or a ResourceLimit and its containers."""

    users: list[WorkloadContainer]
    limit: ResourceLimit | None
    is_limit: bool

    @property
    def in_use(self) -> list[WorkloadContainer]:
        return [user for user in self.users if user.running]


async def _doubts(overlay: Overlay, subject: _Subject, seen: Evidence) -> dict[str, str]:
    """Returns, by resource, a reason why the limit of the containers in `subject` must not be lowered.

    One container is enough to give a reason: its usage history may not justify a lower limit, or an
    autoscaler may scale its workload by that resource.
    """
    found = {name: f"it {doubt}" for name in SIZES if (doubt := seen.doubt(name))}
    for user in subject.in_use:
        title = f"{user.namespace}/{user.workload}"
        found |= {name: f"{title} {doubt}" for name in SIZES if (doubt := user.seen.doubt(name))}
        for autoscaler in await overlay.within(kinds.AUTOSCALERS, user.namespace):
            for metric in autoscaler.metrics_of(user.name) if autoscaler.target == user.workload else ():
                found[metric.name] = f"HorizontalPodAutoscaler/{autoscaler.name} scales {title} by it"
    return found


async def _size_advice(overlay: Overlay, subject: _Subject) -> SizeAdvice:
    """Recommends limits that suit the busiest container in `subject`, within every container's plan."""
    first, in_use, limit = subject.users[0], subject.in_use, subject.limit if subject.is_limit else None
    seen = evidence(days for user in subject.users for days in user.histories)
    if limit:
        current = as_usage({name: limit.limits[key] for name, key in SIZES.items() if key in limit.limits})
    else:
        current = first.limits
    maxima = [user.allowance.per_container for user in in_use]
    most = {name: min(caps[name] for caps in maxima if name in caps) for name in set().union(*maxima)}
    held = largest(empty_dir_room(user.pod) for user in in_use)
    size, notes = fitted_size(current, seen, as_usage(most), await _doubts(overlay, subject, seen), held)
    saving, monthly_saving = _savings(
        in_use, {name: size[name] for name in size if size[name] != current[name]}
    )
    has_week = seen.has_week() and all(user.seen.has_week() for user in in_use)
    return SizeAdvice(
        namespace=limit.source.namespace if limit else first.namespace,
        subject=f"ResourceLimit/{limit.name}" if limit else first.workload,
        container=None if limit else first.name,
        account=first.account.name if first.account and not limit else None,
        resource_limit=first.resource_limit or None,
        verdict=verdict(current, size, has_data=has_week or must_grow(current, seen)),
        current=current,
        recommended=size,
        evidence=seen,
        pods=sum(user.pods for user in in_use),
        saving=saving,
        monthly_saving=monthly_saving,
        command=None,
        notes=tuple(notes),
    )


def _set_elsewhere(user: WorkloadContainer) -> str:
    """Returns a note on where to set a container's limits, or "" if kubectl can set them in its template."""
    source = user.source
    if owner := source.controller if source else user.workload.startswith("Pod/") and user.pod.controller:
        return f"{owner.kind}/{owner.name} controls it, so set these limits there."
    if source is None:
        return "Set these limits where its pods are defined."
    if all(container.name != user.name for container in source.pod.spec.all_containers):
        return "The template lacks this container, so set these limits in what injects it."
    return ""


async def _with_command(trials: Trials, subject: _Subject, advice: SizeAdvice) -> SizeAdvice:
    """Returns the advice with the command that applies its size, or with a note if no command can.

    If a simulation finds the size unsafe, the advice changes to keeping the present size, and a note says
    why.
    """
    user, limit, size = subject.users[0], subject.limit, advice.recommended
    if size == advice.current:
        return advice
    try:
        if limit and subject.is_limit:
            return replace(advice, command=await trials.update_limit(limit, subject.in_use, size))
        # A ResourceLimit overwrites the template. One that cannot be read sets at least these two.
        fixed = (limit.limits if limit else ("cpu", "memory")) if user.resource_limit else ()
        own = {name: value for name, value in size.items() if SIZES[name] not in fixed}
        if {**advice.current, **own} != size:
            note = f"The ResourceLimit {user.resource_limit} sizes it. Change that, or give it another."
        elif not (note := _set_elsewhere(user)) and user.source:
            return replace(advice, command=await trials.resize_workload(user, user.source, own))
        return replace(advice, notes=(*advice.notes, note))
    except Untried as error:
        return replace(advice, notes=(*advice.notes, f"No command, since it could lose a pod: {error}."))
    except Unsafe as error:
        notes = (*advice.notes, f"It should {advice.verdict}, but: {error}.")
        return replace(
            advice,
            verdict=Verdict.KEEP,
            recommended=advice.current,
            saving={},
            monthly_saving={},
            notes=notes,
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
            flags = (
                ["--plan", plan] if plan else [f"--override={path}={text}" for path, text in needs.items()]
            )
            command = shlex.join(["berth", "account", "update", account.name, *flags])
            found.append(PlanAdvice(account.name, account.spec.plan, count, needs, plan, command))
    return sorted(found, key=lambda advice: -advice.refusals)


def _by_urgency(advice: SizeAdvice) -> tuple[object, ...]:
    return (
        list(Verdict).index(advice.verdict),
        advice.evidence.killed_at_limit is None,
        -sum(advice.monthly_saving.values()),
        [-advice.saving.get(name, 0) for name in SIZES],
        (advice.namespace, advice.subject, advice.container or ""),
    )


async def recommend(client: Client, settings: Settings, account: str | None) -> Recommendations:
    listing = Listing(client)
    inventory = await take_inventory(listing, account)
    overlay = Overlay(client, in_bulk=inventory.is_whole_cluster)
    simulation = Simulation(overlay, settings, await overlay.visible(kinds.NODES))
    subjects, limits = list[_Subject](), dict[Key, _Subject]()
    for container in await workload_containers(inventory, simulation):
        limit = None
        if name := container.resource_limit:
            spec = container.account.spec if container.account else None
            found = await find_limit(overlay, Reference(name, ""), container.namespace, spec, settings)
            limit = found if isinstance(found, ResourceLimit) else None
        # A shared limit has users in other accounts, so one account's pods cannot size it.
        if limit and (
            inventory.is_whole_cluster or not await is_shared(overlay, limit.source.namespace, settings)
        ):
            limits.setdefault(limit.source, _Subject([], limit, is_limit=True)).users.append(container)
        if container.running:
            subjects.append(_Subject([container], limit, is_limit=False))
    drafts = [(subject, await _size_advice(overlay, subject)) for subject in (*limits.values(), *subjects)]
    drafts.sort(key=lambda draft: _by_urgency(draft[1]))
    trials = Trials(client, overlay, simulation)
    sizes = sorted([await _with_command(trials, *draft) for draft in drafts], key=_by_urgency)
    result = Recommendations(
        workloads=tuple(advice for advice in sizes if advice.container),
        resource_limits=tuple(advice for advice in sizes if not advice.container),
        accounts=tuple(_plan_advice(inventory, await inventory.refusals())),
    )
    return await listing.complete(result)
