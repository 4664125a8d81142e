"""Decides whether a pod or a volume claim may be admitted. Admission and all forecasts use these rules.

A Verdict lists the object's own violations, and its charge. A caller that knows the account's present charge
then checks the plan's totals with `Verdict.against_totals`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from berth.model.account import PlanSpec
from berth.model.bounds import ResourceQuota
from berth.model.charged import Charged, Claimed
from berth.model.formats import listed
from berth.model.pod import Pod
from berth.model.quantity import CEILING, Amounts, excess
from berth.policy.charge import charge, check_claim, storage_charge
from berth.policy.injection.inject import Injection, impose, inject
from berth.policy.injection.patch import json_patch
from berth.policy.pod_policy import PodPolicy, Reason, Violation
from berth.policy.quota import caps
from berth.policy.quota.namespace import (
    check_limit_ranges,
    check_required_sizes,
    check_resource_quotas,
    stated_resources,
    with_range_defaults,
)

_API_SERVERS_REASONS = (Reason.LIMIT_RANGE, Reason.RESOURCE_QUOTA)


@dataclass(frozen=True)
class Verdict:
    violations: tuple[Violation, ...] = ()
    charge: Amounts | None = None
    """What the object counts against its account's plan. None if that does not grow, or is unknown."""
    pod: Pod | None = None
    """The pod that was judged: in observe mode, the one that injection would have made."""

    @property
    def is_apiservers(self) -> bool:
        """Whether a LimitRange or ResourceQuota refuses the pod, which holds in observe mode too."""
        return any(violation.reason in _API_SERVERS_REASONS for violation in self.violations)

    def against_totals(self, allowance: PlanSpec, before: Amounts, after: Amounts) -> "Verdict":
        """Returns this verdict plus a violation for each total that would grow past the plan's cap.

        `before` and `after` are the account's charge without and with the judged object.
        """
        short = caps.shortfalls(allowance, before, after)
        return replace(self, violations=(*self.violations, *short.values()))


def check_ranges(pod: Pod) -> list[Violation]:
    """Returns a violation for each request or limit that is negative, or 1e30 or more.

    The API server would stall on comparing such large quantities.
    """
    return [
        Violation(
            Reason.TOO_LARGE, f"{kind}.{name} of {holder} is out of range: it must be from 0 to below 1e30"
        )
        for holder, resources in stated_resources(pod)
        for kind, amounts in (("requests", resources.requests), ("limits", resources.limits))
        for name, value in amounts.items()
        if not 0 <= value < CEILING
    ]


def _check_applied(pod: Pod, wanted: Pod, policy: PodPolicy) -> Iterator[Violation]:
    """Yields a violation if `pod` lacks Berth's changes in `wanted`, as when a later webhook undid them."""
    if paths := [operation["path"] for operation in json_patch(pod, wanted)]:
        source = f"ResourceLimit {policy.limit.name!r}" if policy.limit else "Berth"
        yield Violation(
            Reason.NOT_APPLIED,
            f"The pod lacks what {source} sets at {listed(paths)}; "
            "check that Berth's mutating webhook ran and that no later one undid it",
        )


def judge_pod(pod: Pod, policy: PodPolicy, quotas: Sequence[ResourceQuota] = ()) -> Verdict:
    """Returns the validating webhook's verdict on a new pod. `quotas` are its namespace's ResourceQuotas."""
    imposed = impose(pod, policy)
    violations = [*check_ranges(pod), *imposed.violations]
    judged, needed = pod, None
    if violations or policy.observe:
        judged = inject(pod, policy).pod
    else:
        violations += _check_applied(pod, imposed.pod, policy)
    # Without its ResourceLimit, a pod's size is unknown and any figure would mislead.
    if policy.allowance and not policy.violations:
        violations += caps.check_containers(judged, policy.allowance)
        violations += caps.check_device_names(judged)
        if policy.device_classes is not None:
            violations += caps.check_device_classes(judged, policy.allowance)
        violations += caps.check_priority(judged, policy.allowance, policy.priority_class)
        needed = charge(judged)
    return Verdict(tuple(violations or check_resource_quotas(pod, quotas)), needed, judged)


def judge_template(
    template: Pod, policy: PodPolicy, quotas: Sequence[ResourceQuota]
) -> tuple[Injection, Verdict]:
    """Predicts admission of a pod template: applies LimitRange defaults, injects, and then validates."""
    submitted = with_range_defaults(template, policy.bounds)
    injection = inject(submitted, policy)
    if injection.violations and not policy.observe:
        return injection, judge_pod(submitted, policy)
    mutated = submitted if policy.observe else injection.pod
    broken = (*check_limit_ranges(mutated, policy.bounds), *check_required_sizes(mutated, quotas))
    verdict = judge_pod(mutated, policy, () if broken else quotas)
    return injection, replace(verdict, violations=(*verdict.violations, *broken))


def judge_resize(before: Pod, pod: Pod, policy: PodPolicy) -> Verdict:
    """Judges an in-place resize from `before` to `pod`. Only sizes that grow are checked against the plan."""
    pod = pod.but(status=before.status)
    needed = charge(pod)
    grows = bool(excess(needed, charge(before)))
    if policy.allowance is None or policy.violations:
        return Verdict(policy.violations if grows else (), None, pod)
    violations = tuple(caps.check_containers(pod, policy.allowance, before))
    return Verdict(violations, needed if grows else None, pod)


def judge_claim(
    name: str, claim: Claimed, policy: PodPolicy, old: Claimed | None = None, owner: Charged | None = None
) -> Verdict:
    """Judges the creation of a volume claim, or its update from `old`.

    `owner` is the pod that owns the new or the old claim, whose charge may already include the storage.
    """
    needed = storage_charge(name, claim, owner)
    if policy.tenant and (violations := tuple(check_claim(claim, old))):
        return Verdict(violations)
    if old and not excess(needed, storage_charge(name, old, owner)):
        return Verdict()
    return Verdict(policy.violations, needed if policy.allowance and not policy.violations else None)
