"""Everything that Berth changes in a new pod. Doing it twice changes nothing more."""

from collections.abc import Mapping
from dataclasses import dataclass

from berth.model.names import (
    APPLIED_ANNOTATION,
    CONTAINER_ANNOTATION,
    DEFAULT_SCHEDULER,
    DEFAULTS_ANNOTATION,
)
from berth.model.pod import Container, Pod
from berth.model.resource_names import DeviceClasses
from berth.policy.charge import demand
from berth.policy.injection.authorship import blame_webhook, is_changed_after_berth, is_foreign_field
from berth.policy.injection.defaults import apply_defaults, choose_defaults, warn_of_small_defaults
from berth.policy.injection.defaults_record import Record, encode_record, without_defaults
from berth.policy.injection.placement import place
from berth.policy.injection.reference import template_name
from berth.policy.injection.server import (
    check_pod_level,
    check_server_annotation,
    server_candidates,
    server_name,
    size_server,
    warn_of_guess,
)
from berth.policy.injection.volumes import apply_volumes
from berth.policy.pod_policy import PodPolicy, Reason, Violation
from berth.policy.quota.grace import lower_grace

# The API server rejects a pod with more.
MAX_ANNOTATION_BYTES = 256 << 10


def with_extended_names(pod: Pod, classes: DeviceClasses) -> Pod:
    """Returns a copy of the pod in which requests and limits that name a DeviceClass use that class's
    extended resource name instead.

    Amounts given under both names are added together.
    """

    def renamed(container: Container) -> Container:
        requests, limits = dict(container.resources.requests), dict(container.resources.limits)
        for own in sorted(classes.keys() & (requests | limits)):
            count, name = max(requests.pop(own, 0), limits.pop(own, 0)), classes[own]
            requests[name] = limits[name] = count + limits.get(name, 0)
        return container.but(resources=container.resources.but(requests=requests, limits=limits))

    return pod.with_containers(renamed)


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
    pod, warnings = size_server(pod, limit)
    if limit.has_pod_affinity and not template_name(pod):
        warnings.append(
            f"ResourceLimit {limit.name!r} has pod affinity, which only the MCP orchestrator applies; "
            "this pod does not get it"
        )
    pod, oversized = apply_volumes(pod, limit, policy.claims)
    return Injection(pod, (*misplaced, *check_pod_level(pod, limit), *oversized), tuple(warnings))


def _scheduler_remedy(pod: Pod) -> str:
    """Returns the advice for a pod that is refused because its schedulerName is not Berth's scheduler.

    The field has a default, so it is often unknown whether the manifest or another webhook set it.
    """
    field = f"spec.schedulerName ({pod.spec.scheduler_name[:260]!r})"
    if is_changed_after_berth(pod):
        return blame_webhook(field)
    return f"if the manifest has it, remove {field}; if not, {blame_webhook('it')}"


def _check_resource_claims(pod: Pod, scheduler_name: str, asked: str) -> tuple[Violation, ...]:
    """Refuses DRA claims in a pod for a second scheduler, since two schedulers can allocate one device."""
    is_second = pod.spec.scheduler_name == scheduler_name != DEFAULT_SCHEDULER
    if not (pod.spec.resource_claims and is_second):
        return ()
    remedy = f"ask for {asked} in another pod" if asked else _scheduler_remedy(pod)
    message = (
        f"The scheduler {scheduler_name!r} takes no pod with spec.resourceClaims, because it and the default "
        f"scheduler could allocate the same device; {remedy}"
    )
    return (Violation(Reason.SCHEDULER, message),)


def route(pod: Pod, scheduler_name: str) -> Injection:
    """Sends a pod that asks for a host or floating resource to the one scheduler that counts them."""
    if asked := ", ".join(sorted(demand(pod))):
        faults = []
        if pod.spec.node_name:
            is_foreign = is_foreign_field(pod, "node_name")
            faults.append(blame_webhook("spec.nodeName") if is_foreign else "remove spec.nodeName")
        if pod.spec.scheduler_name not in (DEFAULT_SCHEDULER, scheduler_name):
            faults.append(_scheduler_remedy(pod))
        if faults:
            message = f"Only the scheduler {scheduler_name!r} can grant {asked}; {' and '.join(faults)}"
            return Injection(pod, (Violation(Reason.SCHEDULER, message),))
        pod = pod.with_spec(scheduler_name=scheduler_name)
    return Injection(pod, _check_resource_claims(pod, scheduler_name, asked))


def _annotate(pod: Pod, policy: PodPolicy, record: Record) -> Pod:
    annotations = dict(pod.metadata.annotations)
    annotations.pop(DEFAULTS_ANNOTATION, None)
    if policy.limit is None:
        annotations.pop(APPLIED_ANNOTATION, None)
    else:
        annotations[APPLIED_ANNOTATION] = f"{policy.limit.name}@{policy.limit.digest}"
    notes = {}
    if policy.limit or policy.allowance:
        # A later webhook may put its sidecar first, and must not thereby make it the server.
        notes[CONTAINER_ANNOTATION] = annotations.get(CONTAINER_ANNOTATION, server_name(pod))
    if record:
        notes[DEFAULTS_ANNOTATION] = encode_record(record)
    for key, text in notes.items():
        if _size(annotations) + len(key) + len(text) <= MAX_ANNOTATION_BYTES:
            annotations[key] = text
    return pod.but(metadata=pod.metadata.but(annotations=annotations))


def _size(annotations: Mapping[str, str]) -> int:
    return sum(len(key) + len(text.encode(errors="replace")) for key, text in annotations.items())


def impose(pod: Pod, policy: PodPolicy) -> Injection:
    """Makes the changes to a pod that the validating webhook requires, and reports any violations.

    These are the grace period's cap, device names, the ResourceLimit and the scheduler: all of Berth's
    changes except default sizes and annotations.
    """
    if not pod.spec.containers:
        return Injection(pod)  # The API server rejects it, in its own words.
    warnings: list[str] = []
    if policy.allowance:
        pod, warnings = lower_grace(pod, policy.allowance.max_grace_seconds)
    if policy.device_classes:
        pod = with_extended_names(pod, policy.device_classes)
    limited = _apply_limit(pod, policy)
    routed = route(limited.pod, policy.scheduler_name)
    violations = (
        *policy.violations,
        *check_server_annotation(pod),
        *limited.violations,
        *routed.violations,
    )
    return Injection(routed.pod, violations, (*warnings, *limited.warnings))


def inject(pod: Pod, policy: PodPolicy) -> Injection:
    """Makes all of Berth's changes to a new pod, and reports any violation that stands in their way."""
    allowance = policy.allowance
    imposed = impose(without_defaults(pod) if allowance else pod, policy)
    if not pod.spec.containers:
        return imposed
    record = choose_defaults(imposed.pod, allowance, policy.bounds) if allowance else {}
    warnings = [*imposed.warnings, *(warn_of_small_defaults(record, allowance) if allowance else ())]
    if policy.limit or record.keys() & server_candidates(pod):
        warnings += warn_of_guess(pod)
    result = _annotate(apply_defaults(imposed.pod, record), policy, record)
    return Injection(result, imposed.violations, tuple(warnings))
