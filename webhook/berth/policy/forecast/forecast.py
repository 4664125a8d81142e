"""Predicts how many of a workload's pods would be admitted and run, using admission's own functions."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from berth.model.account import PlanSpec
from berth.model.bounds import ResourceQuota
from berth.model.charged import Charged
from berth.model.core import Node, PriorityClass
from berth.model.formats import did_you_mean, format_age, listed
from berth.model.names import PODS, SIZES
from berth.model.pod import ClaimSpec, Pod
from berth.model.quantity import UNIT, Amounts, excess, format_quantity, largest, scaled, total
from berth.model.resource_names import is_huge_pages
from berth.model.surge import Lineage, SurgeRecord
from berth.model.workload import Autoscaler, RuntimeClass, Workload
from berth.policy.forecast.placement import daemon_nodes, describe_stall, must_surge, place_replicas
from berth.policy.forecast.replica_claims import replica_claims
from berth.policy.injection.defaults_record import read_record
from berth.policy.injection.inject import Injection
from berth.policy.pod_policy import PodPolicy, Reason, Violation
from berth.policy.queue.dead_ends import Offers, daemon_warnings, is_quick_to_match
from berth.policy.quota.caps import room_for
from berth.policy.quota.judge import judge_template
from berth.policy.quota.namespace import (
    bad_requests,
    quota_room,
    with_pods,
    with_range_defaults,
)
from berth.policy.quota.refusal import refusal_message
from berth.policy.quota.surge import NoSurge, Successor, pair_up


@dataclass(frozen=True)
class ForecastInputs:
    """The facts about the namespace and the cluster that a forecast of a workload's admission uses."""

    offers: Offers | None = None
    """The capacities of host and floating resources. None if the ResourceSets are not known."""
    quotas: Sequence[ResourceQuota] = ()
    """The namespace's ResourceQuotas, not counting the pods that the workload will replace."""
    claims: Collection[str] = ()
    """The names of the namespace's volume claims."""
    is_hurried: bool = False
    """Whether to skip node matching for a pod that is slow to match, as a webhook must."""
    refill_seconds: float = 0
    """The seconds until the account's budget for replacement pods over its plan is full again."""
    runtime_classes: Sequence[RuntimeClass] | None = None
    """The RuntimeClasses, or at least the one that the pod names. None if they are not known."""
    priority_classes: Sequence[PriorityClass] = ()
    """The PriorityClasses, or at least the default ones, if a ResourceQuota selects by PriorityClass."""


_NOTHING_KNOWN = ForecastInputs()


@dataclass(frozen=True)
class Forecast:
    workload: Workload
    policy: PodPolicy
    injection: Injection
    pod: Pod
    """One of the workload's pods, as the API server would store it."""
    replicas: int
    admitted: int
    refusal: str | None
    """The refusal that the first pod not admitted would get. None if all pods are admitted."""
    charge: Amounts
    """What each one of the pods counts against the plan."""
    used_after: Amounts
    rollout_stalls: bool
    held: Amounts
    """This workload's part of the account's charge `used_after`, including any old pods that stay."""
    is_invalid: bool = False
    is_apiservers: bool = False
    """Whether the refusal comes from the API server and not from Berth, and so holds in observe mode too."""
    refusal_if_run: str | None = None
    """The refusal that a pod would get if this suspended, finished or zero-replica workload ran."""
    violations: tuple[Violation, ...] = ()
    """The broken rules that cause `refusal`."""
    running: int = 0
    """How many of the admitted pods could have a node at once."""
    dead_ends: tuple[str, ...] = ()
    """Warnings of pods that would stay Pending, or updates that would stall, until someone acts."""
    notes: tuple[str, ...] = ()

    @property
    def is_refused(self) -> bool:
        return bool(self.refusal) and (self.is_apiservers or not self.policy.observe)

    def stall_warnings(self) -> list[str]:
        lack, remedy = "the account has no room for both", "leave room for one more pod"
        return [describe_stall(self.workload, lack, remedy)] if self.rollout_stalls else []

    def warnings(self) -> list[str]:
        workload, found = self.workload, []
        if self.refusal and self.admitted:
            found.append(
                f"Only {self.admitted} of the {self.replicas} pods of {workload.title} fit; "
                "lower its replicas or make room. "
                f"{self.refusal}"
            )
        elif self.refusal:
            found.append(f"The pods of {workload.title} would be refused. {self.refusal}")
        if self.refusal_if_run:
            state = (
                "is suspended. Once resumed" if workload.is_suspended else "has no replicas. Once scaled up"
            )
            state = "has finished. If run again" if workload.is_finished else state
            found.append(f"{workload.title} {state}, a pod would be refused. {self.refusal_if_run}")
        found += self.stall_warnings()
        if self.policy.observe and not self.is_apiservers:
            found = [f"Observe mode: {warning}" for warning in found]
        return [*found, *self.dead_ends, *daemon_warnings(workload, self.pod), *self.notes]


def with_claim_templates(workload: Workload, policy: PodPolicy) -> PodPolicy:
    """Returns `policy` with a StatefulSet's volumeClaimTemplates added as if they were existing claims."""
    claims: dict[str, ClaimSpec] = {claim.name: claim.spec for claim in workload.spec.volume_claim_templates}
    return replace(policy, claims={**policy.claims, **claims})


def with_classes(
    pod: Pod, classes: Collection[RuntimeClass] | None, priorities: Collection[PriorityClass]
) -> tuple[Pod, list[str]]:
    """Applies the default PriorityClass and the pod's RuntimeClass, as the API server does before webhooks.

    Returns the changed pod, and the reasons why the API server would reject it.
    """
    # Of several defaults, the API server takes the lowest.
    defaults = ((priority.value, priority.name) for priority in priorities if priority.global_default)
    pod = pod.with_spec(priority_class_name=pod.spec.priority_class_name or min(defaults, default=(0, ""))[1])
    spec, name = pod.spec, pod.spec.runtime_class_name
    found = next((runtime for runtime in classes or () if runtime.name == name), None)
    if found is None:
        return pod, [f"there is no RuntimeClass {name[:260]!r}"] if name and classes is not None else []
    selector = found.node_selector or {}
    faults = [
        f"nodeSelector {key} is {value!r} in RuntimeClass {name!r}"
        for key, value in selector.items()
        if spec.node_selector.get(key, value) != value
    ]
    return pod.with_spec(
        overhead=found.overhead or {},
        node_selector=selector | spec.node_selector,
        tolerations=tuple(dict.fromkeys((*spec.tolerations, *(found.tolerations or ())))),
    ), faults


def _unknown_resources(pod: Pod) -> Iterator[str]:
    for container in pod.spec.all_containers:
        for name in sorted(container.resources.requests.keys() - SIZES.values()):
            if "/" not in name and not is_huge_pages(name):
                advice = did_you_mean(name, SIZES.values()) or "an extended resource is DOMAIN/NAME"
                yield f"container {container.name!r} asks for the unknown resource {name[:70]!r} ({advice})"


def _old_pods(own: Amounts, replicas: int) -> tuple[int, Amounts]:
    """Returns the number and total charge of a workload's existing pods at the start of an update.

    `own` is the charge of all its present pods. Pods beyond `replicas` are deleted at once, so do not count.
    """
    count = own.get(PODS, 0) // UNIT
    if count <= replicas:
        return count, own
    return replicas, {name: value * replicas // count for name, value in own.items()}


def _surge_delay(allowance: PlanSpec, used: Amounts, old: Amounts, new: Amounts, refill: float) -> float:
    """Returns the seconds until a pod charged `new` may exceed the plan to replace one charged `old`.

    The result is infinite if it never may. `refill` is the seconds until the account's surge budget is full.
    """
    old_pod = Charged(
        uid="old", version=0, amounts=old, until=math.inf, workload="", revision="old", claims=()
    )
    successor = Successor(Lineage(namespace="", workload="", revision="new"), "new", "new", new)
    paired = pair_up(successor, [old_pod], SurgeRecord(full_at=refill), {}, allowance, used, 0)
    return paired.until if isinstance(paired, NoSurge) else 0 if paired else math.inf


def _update_delay(
    workload: Workload,
    plan: PlanSpec,
    others: Amounts,
    own: Amounts,
    each: Amounts,
    replicas: int,
    refill: float,
) -> float:
    """Returns the seconds for which a rolling update would wait for quota, or infinity if it would stall.

    `own` is the charge of the workload's present pods, `others` that of the rest of the account, and `each`
    that of one new pod.
    """
    old_count, old = _old_pods(own, replicas)
    used, moves_traffic = total([others, old]), workload.spec.strategy.moves_traffic_first
    # No old pod stops until there is one pod too many, or until all the new ones have the traffic.
    needed = replicas if moves_traffic else replicas + 1 - old_count
    fitting = room_for(plan, used, each, needed)
    if moves_traffic or fitting != needed - 1:
        return math.inf if fitting < needed else 0
    one_old = {name: value // old_count for name, value in old.items()} if old_count else each
    return _surge_delay(plan, total([used, scaled(each, fitting)]), one_old, each, refill)


def _if_running(
    workload: Workload,
    template: Pod,
    policy: PodPolicy,
    used: Amounts,
    own: Amounts,
    nodes: Sequence[Node] | None,
    known: ForecastInputs,
) -> Forecast:
    allowance, quotas = policy.allowance, known.quotas
    injection, verdict = judge_template(template, policy, quotas)
    pod = with_range_defaults(template, policy.bounds) if policy.observe else injection.pod
    if known.is_hurried and nodes and not is_quick_to_match(pod, nodes):
        nodes = None
    replicas = workload.replicas
    if replicas is None:
        replicas = 1 if nodes is None else len(daemon_nodes(workload, nodes))
    others, each = excess(used, own), verdict.charge or {}

    # Each of these three takes no more pods than the one before.
    by_namespace = 0 if verdict.violations else quota_room(pod, quotas, replicas)
    by_plan = room_for(allowance, others, each, by_namespace)
    claims = replica_claims(workload, by_plan, policy, others, known.claims)
    admitted, held = claims.replicas, scaled(each, claims.replicas)

    if claims.refused:
        verdict = claims.refused
    elif 0 < admitted == by_namespace < replicas:
        verdict = judge_template(template, policy, with_pods(quotas, [(pod, admitted)]))[1]
    before = total([others, held, claims.charge])
    if allowance and admitted < replicas:
        verdict = verdict.against_totals(allowance, before, total([before, verdict.charge or {}]))
    message = refusal_message(verdict, policy) if verdict.violations else None

    delay = next_delay = 0.0
    running, dead_ends, notes = 0, tuple[str, ...](), tuple[str, ...]()
    if (runtime := pod.spec.runtime_class_name) and known.runtime_classes is None:
        nodes = None
        notes = (f"RuntimeClass {runtime!r} is not known, so its overhead and nodes are left out",)
    if admitted or not verdict.violations:
        may_get_more = policy.has_autoscaler and workload.replicas is not None
        running, dead_ends = place_replicas(
            workload, pod, admitted, () if may_get_more else nodes or (), known.offers
        )
    if admitted == replicas and must_surge(workload, replicas):
        if allowance:
            delay, next_delay = (
                _update_delay(workload, allowance, others, start, each, replicas, known.refill_seconds)
                for start in (own, held)
            )
        if 0 < delay < math.inf:
            lack = f"the account has no room for both, nor surge budget for another {format_age(delay)}"
            dead_ends += (describe_stall(workload, lack, "wait until then"),)
        if quota_room(pod, quotas, replicas + 1) == replicas:
            dead_ends += (
                describe_stall(workload, "the namespace's ResourceQuota has no room for both", "raise it"),
            )
    if delay == math.inf or (admitted < replicas and workload.spec.strategy.type != "Recreate"):
        held = largest([held, _old_pods(own, replicas)[1]])
    return Forecast(
        workload=workload,
        policy=policy,
        injection=injection,
        pod=pod,
        replicas=replicas,
        admitted=admitted,
        refusal=message if admitted < replicas else None,
        charge=each,
        used_after=total([others, held, claims.charge]),
        rollout_stalls=math.inf in (delay, next_delay),
        held=held,
        is_apiservers=verdict.is_apiservers,
        refusal_if_run=message if workload.replicas == 0 else None,
        violations=verdict.violations if admitted < replicas else (),
        running=running,
        dead_ends=dead_ends,
        notes=notes,
    )


def _as_applied(result: Forecast, used: Amounts, own: Amounts, faults: Sequence[str] = ()) -> Forecast:
    """Adjusts a forecast to show no new pods if the workload is invalid, suspended or finished.

    `used` is the account's present total charge, and `own` is the workload's part of it. `faults` are the
    reasons already known for which the API server would reject the pod.
    """
    workload = result.workload
    idle = replace(result, admitted=0, running=0, rollout_stalls=False, used_after=used, held=own)
    # The API server validates a bare Pod after the webhooks, and a template as it is written.
    validated = result.pod if workload.kind == "Pod" else workload.pod
    if faults := [*faults, *_unknown_resources(validated), *bad_requests(validated)]:
        rejection = f"The API server would reject it: {listed(faults)}."
        violations = (Violation(Reason.INVALID, rejection),)
        return replace(
            idle, refusal=rejection, is_invalid=True, is_apiservers=True, violations=violations, dead_ends=()
        )
    if not (workload.is_suspended or workload.is_finished):
        return result
    idle = replace(idle, replicas=0, refusal=None, violations=(), refusal_if_run=result.refusal)
    # Suspending a Job stops its pods. A CronJob lets those that have started finish.
    return replace(idle, used_after=excess(used, own), held={}) if workload.kind == "Job" else idle


def forecast(
    workload: Workload,
    policy: PodPolicy,
    used: Amounts,
    own: Amounts,
    nodes: Sequence[Node] | None,
    known: ForecastInputs = _NOTHING_KNOWN,
) -> Forecast:
    """Predicts how many of a workload's pods would be admitted and run.

    `used` is the account's present charge, and `own` is the charge of the pods that the workload replaces.
    """
    policy = with_claim_templates(workload, policy)
    template, faults = with_classes(workload.pod, known.runtime_classes, known.priority_classes)
    return _as_applied(_if_running(workload, template, policy, used, own, nodes, known), used, own, faults)


def forecast_exempt(workload: Workload) -> Forecast:
    """Returns the forecast for a workload in a namespace that is exempt from Berth's rules."""
    pod, count = workload.pod, 1 if workload.replicas is None else workload.replicas
    result = Forecast(workload, PodPolicy(), Injection(pod), pod, count, count, None, {}, {}, False, {})
    return _as_applied(replace(result, running=count), {}, {})


def autoscaler_warnings(autoscaler: Autoscaler, at_most: Forecast) -> list[str]:
    """Warns if an HPA scales by a request that Berth defaulted, or may ask for more pods than can run.

    `at_most` is the forecast for the workload at the autoscaler's maxReplicas.
    """
    spec, running = autoscaler.spec, at_most.running
    chosen = [
        f"{metric.name} {format_quantity(default.request)} for container {name!r}"
        for name, defaults in read_record(at_most.pod).items()
        for metric in autoscaler.metrics_of(name)
        if metric.percent_of_request and (default := defaults.get(metric.name))
        if not default.is_request_stated
    ]
    title, warnings = f"HorizontalPodAutoscaler/{autoscaler.name}", []
    if chosen:
        warnings.append(
            f"{title} measures use against a request that Berth chose ({listed(chosen)}); "
            f"set resources.requests in {autoscaler.target}"
        )
    if running >= spec.max_replicas or not (at_most.refusal or at_most.dead_ends):
        return warnings
    field, asked = (
        ("minReplicas", spec.min_replicas)
        if running < spec.min_replicas
        else ("maxReplicas", spec.max_replicas)
    )
    is_plan = running == at_most.admitted
    prefix = "Observe mode: " if is_plan and not at_most.is_refused else ""
    return [
        *warnings,
        f"{prefix}{title} has {field} {asked}, but only {running} "
        f"pod(s) of {autoscaler.target} can run. {at_most.refusal if is_plan else at_most.dead_ends[0]}",
    ]
