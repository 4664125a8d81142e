"""The judgement on a final pod, and the words in which a refusal is given."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from webhook.model.account import PlanSpec
from webhook.model.formats import format_limit
from webhook.model.names import SIZES
from webhook.model.pod import Pod
from webhook.model.quantity import CEILING, Amounts, excess
from webhook.policy.charge import charge
from webhook.policy.injection.authorship import foreign_containers
from webhook.policy.injection.defaults_record import read_record
from webhook.policy.injection.inject import impose, inject
from webhook.policy.injection.patch import json_patch
from webhook.policy.pod_policy import PodPolicy, Reason, Violation
from webhook.policy.quota import caps
from webhook.policy.quota.priority import check_priority
from webhook.policy.quota.refusal import worded
from webhook.policy.quota.surge import NoSurge

MAX_LISTED = 5


@dataclass(frozen=True)
class Verdict:
    pod: Pod
    """The pod that was judged: in observe mode, the one that injection would have made."""
    violations: tuple[Violation, ...] = ()
    charge: Amounts | None = None
    """What the pod needs of its account's totals. None when that is nothing new, or cannot be known."""
    exhausted: tuple[str, ...] = ()
    """The totals that have no room for it."""
    no_surge: NoSurge | None = None

    def against_totals(self, allowance: PlanSpec, before: Amounts, after: Amounts) -> "Verdict":
        short = caps.shortfalls(allowance, before, after)
        return replace(self, violations=(*self.violations, *short.values()), exhausted=tuple(short))


def check_ranges(pod: Pod) -> list[Violation]:
    """Quantities that are negative, or so large that the API server would stall on comparing them."""
    holders = [(f"container {each.name!r}", each.resources) for each in pod.spec.all_containers]
    return [
        Violation(
            Reason.TOO_LARGE, f"{kind}.{name} of {holder} is out of range: it must be from 0 to below 1e30"
        )
        for holder, resources in [*holders, ("the pod", pod.spec.resources)]
        for kind, amounts in (("requests", resources.requests), ("limits", resources.limits))
        for name, value in amounts.items()
        if not 0 <= value < CEILING
    ]


def _check_applied(pod: Pod, wanted: Pod, policy: PodPolicy) -> Iterator[Violation]:
    """The mutating call may have been skipped, or a later webhook may have undone its work."""
    if paths := [operation["path"] for operation in json_patch(pod, wanted)]:
        source = f"ResourceLimit {policy.limit.name!r}" if policy.limit else "Berth"
        yield Violation(
            Reason.NOT_APPLIED,
            f"The pod lacks what {source} sets at {listed(paths)}; "
            "check that Berth's mutating webhook ran and that no later one undid it",
        )


def judge_create(pod: Pod, policy: PodPolicy) -> Verdict:
    imposed = impose(pod, policy)
    violations = [*check_ranges(pod), *imposed.violations]
    if violations or policy.observe:
        pod = inject(pod, policy).pod
    else:
        violations += _check_applied(pod, imposed.pod, policy)
    # Without its ResourceLimit, a pod's size is unknown and any figure would mislead.
    if policy.allowance is None or policy.violations:
        return Verdict(pod, tuple(violations))
    violations += caps.check_containers(pod, policy.allowance)
    violations += caps.check_device_names(pod)
    if policy.device_classes is not None:
        violations += caps.check_device_classes(pod, policy.allowance)
    violations += check_priority(pod, policy.allowance, policy.priority_class)
    return Verdict(pod, tuple(violations), charge(pod))


def judge_resize(before: Pod, pod: Pod, policy: PodPolicy) -> Verdict:
    pod = pod.but(status=before.status)
    needed = charge(pod)
    grows = bool(excess(needed, charge(before)))
    if policy.allowance is None:
        return Verdict(pod, policy.violations if grows else ())
    violations = tuple(caps.check_containers(pod, policy.allowance, before))
    return Verdict(pod, violations, needed if grows else None)


def listed(items: Sequence[str]) -> str:
    more = len(items) - MAX_LISTED
    return ", ".join(items[:MAX_LISTED]) + (f" and {more} more" if more > 0 else "")


def _defaults_at_fault(verdict: Verdict) -> list[str]:
    return [
        f"{resource} {format_limit(size, chosen[resource].limit)} for {name[:70]!r}"
        for name, chosen in read_record(verdict.pod).items()
        for size, resource in SIZES.items()
        if resource in chosen and size in verdict.exhausted
    ]


def refusal_message(
    verdict: Verdict, policy: PodPolicy, terminating: Sequence[str] = (), pending: int = 0
) -> str:
    """Every violation, then their likely causes and the remedy.

    `terminating` names the account's pods that are on their way out, and `pending` counts its intents.
    """
    sentences = []
    reasons = {violation.reason for violation in verdict.violations}
    if policy.allowance and reasons & {Reason.QUOTA, Reason.PER_CONTAINER}:
        if defaults := _defaults_at_fault(verdict):
            sentences.append(f"Containers without limits get the plan's defaults: {listed(defaults)}")
        if added := foreign_containers(verdict.pod):
            names = listed([repr(name[:70]) for name in added])
            sentences.append(
                f"Another mutating webhook added the container {names}, so that size is set there"
            )
        if verdict.exhausted and terminating:
            sentences.append(f"Terminating pods hold their room until they are gone: {listed(terminating)}")
        if verdict.no_surge:
            sentences.append(verdict.no_surge.value)
        if verdict.exhausted and pending:
            sentences.append(
                f"Room is held for requests that are in flight or failed elsewhere ({pending}), "
                "and comes back within a minute"
            )
        lower = (
            f"Use a smaller ResourceLimit than {policy.limit.name!r}" if policy.limit else "Set lower limits"
        )
        free = ", delete pods that the account no longer needs" if verdict.exhausted else ""
        sentences.append(f"{lower}{free}, or ask an administrator for a larger plan")
    return worded(verdict.violations, policy, sentences)
