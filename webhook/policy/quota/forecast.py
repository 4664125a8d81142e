"""What would become of a workload's pods, by the very functions that admission calls."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from webhook.model.account import PlanSpec
from webhook.model.core import Node
from webhook.model.names import PODS
from webhook.model.pod import ClaimSpec, Pod
from webhook.model.quantity import UNIT, Amounts, excess, format_quantity, largest, total
from webhook.model.workload import Share, Workload
from webhook.policy.injection.inject import Injection, inject
from webhook.policy.pod_policy import PodPolicy, Reason, Violation
from webhook.policy.quota import caps
from webhook.policy.quota.surge import fits_in_place_of, has_surge
from webhook.policy.quota.verdict import Verdict, judge_create, listed, refusal_message
from webhook.policy.scheduling.nodes import qualify

ROLLOUT_REMEDY = "Set its rollingUpdate to maxSurge: 0 and maxUnavailable: 1, or leave room for one more pod"


@dataclass(frozen=True)
class Forecast:
    workload: Workload
    policy: PodPolicy
    injection: Injection
    replicas: int
    admitted: int
    refusal: str | None
    """What the first pod that is not admitted would be told."""
    charge: Amounts
    """For each pod."""
    used_after: Amounts
    rollout_stalls: bool
    held: Amounts
    """The part of `used_after` that is this workload's, with any old pods that stay."""
    is_invalid: bool = False
    """The refusal is the API server's own, so it holds in observe mode too."""
    refusal_if_run: str | None = None
    """For a workload that is suspended or has finished."""
    violations: tuple[Violation, ...] = ()
    """Those behind `refusal`."""

    @property
    def is_refused(self) -> bool:
        return self.is_invalid or (bool(self.refusal) and not self.policy.observe)

    def warnings(self) -> list[str]:
        title, found = self.workload.title, []
        if self.refusal and self.admitted:
            found.append(
                f"Only {self.admitted} of the {self.replicas} pods of {title} fit; "
                "lower its replicas or make room. "
                f"{self.refusal}"
            )
        elif self.refusal:
            found.append(f"The pods of {title} would be refused. {self.refusal}")
        if self.refusal_if_run:
            state = (
                "has finished. If run again" if self.workload.is_finished else "is suspended. Once resumed"
            )
            found.append(f"{title} {state}, a pod would be refused. {self.refusal_if_run}")
        if self.rollout_stalls:
            found.append(
                f"A rolling update of {title} would stall: it starts a new pod before it stops an old one, "
                f"and the account has no room for both. {ROLLOUT_REMEDY}."
            )
        return (
            [f"Observe mode: {each}" for each in found]
            if self.policy.observe and not self.is_invalid
            else found
        )


def _scaled(amounts: Amounts, count: int) -> Amounts:
    return {name: value * count for name, value in amounts.items()}


def _room_for(allowance: PlanSpec | None, used: Amounts, each: Amounts, wanted: int) -> int:
    """How many such pods fit, up to `wanted`."""
    rooms = {name: caps.room(allowance, used, name) for name in each} if allowance else {}
    return min([wanted, *(left // each[name] for name, left in rooms.items() if left is not None)])


def _must_surge(workload: Workload, replicas: int) -> bool:
    """Whether an update may stop no old pod until a new one is ready."""
    is_daemon = workload.kind == "DaemonSet"
    strategy = workload.spec.update_strategy if is_daemon else workload.spec.strategy
    if workload.kind not in ("Deployment", "DaemonSet") or strategy.type != "RollingUpdate" or not replicas:
        return False

    def count(share: Share | None, default: Share, *, round_up: bool) -> int:
        share = default if share is None else share
        return share if isinstance(share, int) else (int(share[:-1]) * replicas + 99 * round_up) // 100

    surge = count(strategy.rolling_update.max_surge, 0 if is_daemon else "25%", round_up=True)
    unavailable = count(
        strategy.rolling_update.max_unavailable, 1 if is_daemon else "25%", round_up=is_daemon
    )
    return surge > 0 and unavailable == 0


def with_claim_templates(workload: Workload, policy: PodPolicy) -> PodPolicy:
    """A StatefulSet's claims do not exist yet, but their templates say what they will be."""
    claims: dict[str, ClaimSpec] = {each.name: each.spec for each in workload.spec.volume_claim_templates}
    return replace(policy, claims={**policy.claims, **claims})


def _bad_requests(pod: Pod) -> Iterator[str]:
    holders = [(f"container {each.name!r}", each.resources) for each in pod.spec.all_containers]
    for holder, resources in [*holders, ("the pod", pod.spec.resources)]:
        for name, request in resources.requests.items():
            limit = resources.limits.get(name)
            subject = f"requests.{name} of {holder} ({format_quantity(request)})"
            if limit is not None and request > limit:
                yield f"{subject} is above its limit ({format_quantity(limit)})"
            # Kubernetes overcommits neither extended resources nor huge pages.
            elif limit != request and re.match(r"hugepages-|(?!.*kubernetes\.io/).*/", name):
                yield f"{subject} needs an equal limit"


def _rejection(workload: Workload, mutated: Pod) -> str | None:
    """The API server validates a pod after the webhooks have changed it, and a template as it is written."""
    faults = list(_bad_requests(mutated if workload.kind == "Pod" else workload.pod))
    return f"The API server would reject it: {listed(faults)}." if faults else None


def _old_pods(own: Amounts, replicas: int) -> tuple[int, Amounts]:
    """The pods that an update starts from, and their charge. Any beyond `replicas` go at once."""
    count = own.get(PODS, 0) // UNIT
    if count <= replicas:
        return count, own
    return replicas, {name: value * replicas // count for name, value in own.items()}


def _last_is_replacement(
    allowance: PlanSpec, used: Amounts, old: Amounts, old_count: int, each: Amounts, needed: int
) -> bool:
    """Whether all but one of the `needed` new pods fit, and that one fits in place of an old pod."""
    one_old = {name: value // old_count for name, value in old.items()} if old_count else each
    before = total([used, _scaled(each, needed - 1)])
    others_fit = _room_for(allowance, used, each, needed - 1) == needed - 1
    return others_fit and fits_in_place_of(allowance, before, one_old, each)


def _if_running(
    workload: Workload, policy: PodPolicy, used: Amounts, own: Amounts, nodes: Sequence[Node] | None
) -> Forecast:
    injection = inject(workload.pod, policy)
    verdict: Verdict = judge_create(workload.pod if injection.violations else injection.pod, policy)
    replicas = workload.replicas
    if replicas is None:
        replicas = 1 if nodes is None else len(qualify(injection.pod, nodes).passed)
    others, each = excess(used, own), verdict.charge or {}
    room = _room_for(policy.allowance, others, each, replicas + 1)
    admitted = 0 if verdict.violations else min(room, replicas)
    held = _scaled(each, admitted)
    if policy.allowance and admitted < replicas:
        before = total([others, held])
        verdict = verdict.against_totals(policy.allowance, before, total([before, each]))
    # No old pod stops until there is one pod too many, and the old ones count at their own size.
    old_count, old = _old_pods(own, replicas)
    needed = replicas + 1 - old_count
    surges = admitted == replicas and _must_surge(workload, replicas)
    is_stuck = surges and _room_for(policy.allowance, total([others, old]), each, needed) < needed
    later_stalls = surges and room == replicas
    if (allowance := policy.allowance) and has_surge(allowance):
        later_stalls = False
        is_stuck = is_stuck and not _last_is_replacement(
            allowance, total([others, old]), old, old_count, each, needed
        )
    if is_stuck or (admitted < replicas and workload.spec.strategy.type != "Recreate"):
        held = largest([held, old])
    return Forecast(
        workload=workload,
        policy=policy,
        injection=injection,
        replicas=replicas,
        admitted=admitted,
        refusal=refusal_message(verdict, policy) if admitted < replicas else None,
        charge=each,
        used_after=total([others, held]),
        rollout_stalls=is_stuck or later_stalls,
        held=held,
        violations=verdict.violations if admitted < replicas else (),
    )


def _as_applied(result: Forecast, used: Amounts, own: Amounts) -> Forecast:
    """A workload that is invalid, suspended or finished makes no pod."""
    workload = result.workload
    idle = replace(result, admitted=0, rollout_stalls=False, used_after=used, held=own)
    if rejection := _rejection(workload, workload.pod if result.policy.observe else result.injection.pod):
        return replace(
            idle, refusal=rejection, is_invalid=True, violations=(Violation(Reason.INVALID, rejection),)
        )
    if not (workload.is_suspended or workload.is_finished):
        return result
    idle = replace(idle, replicas=0, refusal=None, violations=(), refusal_if_run=result.refusal)
    # Suspending a Job stops its pods. A CronJob lets those that have started finish.
    return replace(idle, used_after=excess(used, own), held={}) if workload.kind == "Job" else idle


def forecast(
    workload: Workload, policy: PodPolicy, used: Amounts, own: Amounts, nodes: Sequence[Node] | None
) -> Forecast:
    """`used` is the account's usage now, and `own` the part of it that this workload will replace."""
    policy = with_claim_templates(workload, policy)
    return _as_applied(_if_running(workload, policy, used, own, nodes), used, own)


def forecast_exempt(workload: Workload) -> Forecast:
    """In a namespace that Berth leaves alone."""
    count = 1 if workload.replicas is None else workload.replicas
    result = Forecast(workload, PodPolicy(), Injection(workload.pod), count, count, None, {}, {}, False, {})
    return _as_applied(result, {}, {})
