"""Makes all of Berth's changes to a new pod. Injecting the same pod a second time changes nothing."""

from collections.abc import Mapping
from dataclasses import dataclass

from berth.model.names import (
    APPLIED_ANNOTATION,
    CONTAINER_ANNOTATION,
    DEFAULTS_ANNOTATION,
)
from berth.model.pod import Container, Pod
from berth.model.resource_names import DeviceClasses
from berth.policy.injection.defaults import apply_defaults, choose_defaults, warn_of_small_defaults
from berth.policy.injection.defaults_record import Record, encode_record, without_defaults
from berth.policy.injection.placement import place
from berth.policy.injection.reference import template_name
from berth.policy.injection.routing import route
from berth.policy.injection.server import (
    check_pod_level,
    check_server_annotation,
    server_candidates,
    server_name,
    size_server,
    warn_of_guess,
)
from berth.policy.injection.volumes import apply_volumes
from berth.policy.pod_policy import PodPolicy, Violation
from berth.policy.quota.grace import lower_grace

# The API server rejects a pod with more.
MAX_ANNOTATION_BYTES = 256 << 10


def with_extended_names(pod: Pod, classes: DeviceClasses) -> Pod:
    """Returns the pod with each request for a DeviceClass renamed to that class's extended resource.

    Limits are renamed too. Amounts given under both names are added together.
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

    The changes cap the grace period, rename devices, apply the ResourceLimit, and set Berth's scheduling gate
    or scheduler. Default sizes are not added.
    """
    if not pod.spec.containers:
        return Injection(pod)  # The API server rejects it, in its own words.
    warnings: list[str] = []
    if policy.allowance:
        pod, warnings = lower_grace(pod, policy.allowance.max_grace_seconds)
    if policy.allowance and policy.device_classes:
        pod = with_extended_names(pod, policy.device_classes)
    limited = _apply_limit(pod, policy)
    routed = route(limited.pod, policy)
    violations = (
        *policy.violations,
        *check_server_annotation(pod),
        *limited.violations,
        *routed.violations,
    )
    return Injection(routed.pod, violations, (*warnings, *limited.warnings))


def inject(pod: Pod, policy: PodPolicy) -> Injection:
    """Makes all of Berth's changes to a new pod, default sizes included, and reports any violations."""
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
