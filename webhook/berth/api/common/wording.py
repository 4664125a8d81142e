"""Builds the sentences about limits, nodes and surge that several commands print."""

from collections.abc import Collection, Mapping, Sequence

from berth.api.common.quota import SurgeUse
from berth.model.formats import format_age, format_count, listed
from berth.model.resource_limit import ResourceLimit
from berth.model.statement import HOUR
from berth.policy.pod_policy import PodPolicy
from berth.policy.quota.surge import LEAST_SHARE, REFILL_SECONDS, describe_back_off


def describe_limit(policy: PodPolicy) -> str:
    if policy.reference is None:
        return "none"
    found = f"ConfigMap {policy.limit.source}" if policy.limit else "not usable"
    return f"{policy.reference.name} ({found}), named by {policy.reference.via}"


def describe_nodes(passed: Sequence[str], failures: Mapping[str, int]) -> str:
    qualify = f"{len(passed)} qualify" + (f" ({listed(passed)})" if passed else "")
    return "; ".join([qualify, *(f"{count} fail: {reason}" for reason, count in failures.items())])


def describe_pods(counts: Mapping[str, int]) -> list[str]:
    return [name if count == 1 else f"{name} ({format_count(count)})" for name, count in counts.items()]


def describe_surge(pods: int, seconds: int) -> str:
    if not pods:
        return "none"
    budget = f"from a budget of {2 * seconds} s"
    return f"{pods} replacement pod(s) over the plan, for up to {seconds} s each, {budget}"


def describe_surge_use(use: SurgeUse, now: float, only: str | None = None) -> list[str]:
    """Returns sentences on an account's replacement pods over its plan, its back-offs and its surge budget.

    `only`, as NAMESPACE/KIND/NAME, restricts the pods and back-offs to one workload's.
    """
    lines = [
        f"{pod.namespace}/{pod.pod} is over the plan to replace a pod of {pod.workload}. Its time is up "
        f"in {format_age(pod.deadline.timestamp() - now)}. Berth then waits if either is stopping, "
        "and else deletes one that is not Ready, or this one"
        for pod in use.replacements
        if only in (None, f"{pod.namespace}/{pod.workload}")
    ]
    for found in use.back_offs:
        if only in (None, name := f"{found.namespace}/{found.workload}"):
            lines.append(
                f"A revision of {name} {describe_back_off(found.failures, found.next_try.timestamp() - now)}"
            )
    if use.budget_full_at:
        refilled = format_age(use.budget_full_at.timestamp() - now)
        lines.append(f"The surge budget has {use.budget_seconds} s left, and is full again in {refilled}")
        if (wait := use.budget_full_at.timestamp() - now - REFILL_SECONDS + LEAST_SHARE * HOUR) > 0:
            lines.append(f"It has enough for a replacement of any size in {format_age(wait)}")
    return lines


def sync_command(limit: ResourceLimit, system_namespace: str) -> str:
    place = "" if limit.source.namespace == system_namespace else f" -n {limit.source.namespace}"
    return f"berth limit sync {limit.name}{place} --dry-run"


def describe_unlisted(kinds: Collection[str]) -> str:
    """Returns a warning that the caller may not list `kinds`, so that some checks were skipped."""
    names = ", ".join(f"{kind}es" if kind.endswith("s") else f"{kind}s" for kind in sorted(kinds))
    elsewhere = "; kubectl apply --dry-run=server warns of waits that cannot end" if "Node" in kinds else ""
    return f"you may not list {names}, so what depends on them is not checked{elsewhere}"


def describe_unreadable(objects: Sequence[str]) -> str:
    return f"Berth cannot read {listed(objects)}, which this leaves out"
