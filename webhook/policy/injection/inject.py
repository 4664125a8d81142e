"""Everything that Berth changes in a new pod. Doing it twice changes nothing more."""

from dataclasses import dataclass

from webhook.model.names import APPLIED_ANNOTATION, CONTAINER_ANNOTATION, DEFAULT_SCHEDULER
from webhook.model.pod import Pod
from webhook.policy.charge import demand
from webhook.policy.injection import sizing
from webhook.policy.injection.placement import place
from webhook.policy.injection.volumes import apply_volumes
from webhook.policy.pod_policy import PodPolicy, Reason, Violation


@dataclass(frozen=True)
class Injection:
    pod: Pod
    violations: tuple[Violation, ...] = ()
    warnings: tuple[str, ...] = ()


def _apply_limit(pod: Pod, policy: PodPolicy) -> Injection:
    limit = policy.limit
    if limit is None:
        return Injection(pod)
    pod, misplaced = place(pod, limit)
    pod, warnings = sizing.size_server(pod, limit)
    pod, oversized = apply_volumes(pod, limit, policy.claims)
    return Injection(pod, (*misplaced, *sizing.check_pod_level(pod, limit), *oversized), tuple(warnings))


def route(pod: Pod, scheduler_name: str) -> Injection:
    """Send a pod that asks for a host or floating resource to the one scheduler that counts them."""
    asked = ", ".join(sorted(demand(pod)))
    if not asked:
        return Injection(pod)
    faults = []
    if pod.spec.node_name:
        faults.append("remove spec.nodeName")
    if pod.spec.scheduler_name not in (DEFAULT_SCHEDULER, scheduler_name):
        faults.append(f"remove spec.schedulerName ({pod.spec.scheduler_name[:260]!r})")
    if faults:
        message = f"Only the scheduler {scheduler_name!r} can grant {asked}; {' and '.join(faults)}"
        return Injection(pod, (Violation(Reason.SCHEDULER, message),))
    return Injection(pod.with_spec(scheduler_name=scheduler_name))


def _annotate(pod: Pod, policy: PodPolicy) -> Pod:
    annotations = dict(pod.metadata.annotations)
    if policy.limit is None:
        annotations.pop(APPLIED_ANNOTATION, None)
    else:
        annotations[APPLIED_ANNOTATION] = f"{policy.limit.name}@{policy.limit.digest}"
        # A later webhook may put its sidecar first, and must not thereby make it the server.
        if sizing.named_server(pod) is None:
            annotations[CONTAINER_ANNOTATION] = sizing.server_name(pod)
    return pod.but(metadata=pod.metadata.but(annotations=annotations))


def impose(pod: Pod, policy: PodPolicy) -> Injection:
    """The part of an injection that a final pod is held to. It finds all the violations."""
    if not pod.spec.containers:
        return Injection(pod)  # The API server rejects it, in its own words.
    limited = _apply_limit(pod, policy)
    routed = route(limited.pod, policy.scheduler_name)
    violations = (
        *policy.violations,
        *sizing.check_server_annotation(pod),
        *limited.violations,
        *routed.violations,
    )
    return Injection(routed.pod, violations, limited.warnings)


def inject(pod: Pod, policy: PodPolicy) -> Injection:
    """The pod as Berth wants it, as far as its violations allow."""
    imposed = impose(pod, policy)
    if not pod.spec.containers:
        return imposed
    result = sizing.apply_defaults(imposed.pod, policy.allowance) if policy.allowance else imposed.pod
    return Injection(_annotate(result, policy), imposed.violations, imposed.warnings)
