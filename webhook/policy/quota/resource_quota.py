"""A pod against its namespace's ResourceQuotas.

The API server checks those after Berth. Room that Berth had reserved for a pod that they refuse would be held
for nothing, and a controller that keeps trying would fill the account that way.
"""

from collections.abc import Iterable, Iterator

from webhook.model.labels import Requirement
from webhook.model.names import POD_LEVEL_RESOURCES, SIZES
from webhook.model.pod import Pod
from webhook.model.quantity import UNIT, Amounts, format_quantity, total
from webhook.model.resource_quota import ResourceQuota, ScopeRequirement
from webhook.policy.pod_policy import Reason, Violation


def quota_usage(pod: Pod) -> dict[str, int]:
    """What a new pod adds, under the names that a ResourceQuota uses."""
    spec, level = pod.spec, pod.spec.resources
    requests = {
        **spec.requested,
        **{name: level.requests[name] for name in level.requests.keys() & POD_LEVEL_RESOURCES},
    }
    limits = spec.peak(lambda container: container.resources.limits) | level.limits
    usage = {"pods": UNIT, "count/pods": UNIT}
    for name, value in total([requests, spec.overhead]).items():
        usage[f"requests.{name}"] = usage[name] = value
    for name in SIZES.values():
        if limits.get(name):
            usage[f"limits.{name}"] = limits[name] + spec.overhead.get(name, 0)
    return usage


def _is_in_scope(pod: Pod, scope: ScopeRequirement) -> bool:
    """False for a scope that Berth cannot judge. A pod in an account has limits, so is never BestEffort."""
    if scope.scope_name == "PriorityClass":
        name = pod.spec.priority_class_name
        return Requirement(operator=scope.operator, values=scope.values).matches({"": name} if name else {})
    is_terminating = pod.spec.active_deadline_seconds is not None
    return scope.scope_name in ("NotBestEffort", "Terminating" if is_terminating else "NotTerminating")


def applies_to(quota: ResourceQuota, pod: Pod) -> bool:
    scopes = (ScopeRequirement(scope_name=each) for each in quota.spec.scopes)
    return all(_is_in_scope(pod, each) for each in (*scopes, *quota.spec.scope_selector.match_expressions))


def _figures(amounts: Amounts, names: Iterable[str]) -> str:
    return ",".join(f"{name}={format_quantity(amounts[name])}" for name in names)


def check_resource_quotas(pod: Pod, quotas: Iterable[ResourceQuota]) -> Iterator[Violation]:
    """In the API server's words, which other programs look for."""
    for quota in quotas:
        hard, used, asked = quota.status.hard, quota.status.used, quota_usage(pod)
        over = sorted(
            name for name in asked.keys() & hard.keys() & used.keys() if used[name] + asked[name] > hard[name]
        )
        if over and applies_to(quota, pod):
            yield Violation(
                Reason.RESOURCE_QUOTA,
                f"The namespace's ResourceQuota has no room: exceeded quota: {quota.name}, "
                f"requested: {_figures(asked, over)}, used: {_figures(used, over)}, "
                f"limited: {_figures(hard, over)}",
            )
