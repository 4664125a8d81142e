"""How large a pod's containers are: a ResourceLimit's size, then the plan's defaults."""

from webhook.model.account import PlanSpec
from webhook.model.names import (
    CONTAINER_ANNOTATION,
    CPU,
    KUBECTL_CONTAINER_ANNOTATION,
    POD_LEVEL_RESOURCES,
    SIZES,
)
from webhook.model.pod import Container, Pod
from webhook.model.quantity import UNIT, Amounts, format_quantity
from webhook.model.resource_limit import ResourceLimit
from webhook.policy.pod_policy import Reason, Violation

SERVER_NAMES = ("main", "mcp", "mcp-server")
_POD_LEVEL_REMEDIES = {
    # By the time of admission, one that the API server filled in cannot be told from the user's.
    "request": "raise spec.resources.requests or, if it was derived from the containers' own, remove those",
    "limit": "raise or remove spec.resources",
}


def named_server(pod: Pod) -> str | None:
    """The server container, unless only its position tells it from the others."""
    annotations = pod.metadata.annotations
    present = {container.name for container in pod.spec.containers}
    named = (annotations.get(CONTAINER_ANNOTATION), annotations.get(KUBECTL_CONTAINER_ANNOTATION))
    return next((name for name in (*named, *SERVER_NAMES) if name in present), None)


def server_name(pod: Pod) -> str:
    return named_server(pod) or pod.spec.containers[0].name


def check_server_annotation(pod: Pod) -> list[Violation]:
    named = pod.metadata.annotations.get(CONTAINER_ANNOTATION)
    if named is None or named == server_name(pod):
        return []
    names = ", ".join(container.name for container in pod.spec.containers)
    message = f"The annotation {CONTAINER_ANNOTATION} names {named[:70]!r}, but the containers are: {names}"
    return [Violation(Reason.CONFLICT, message)]


def size_server(pod: Pod, limit: ResourceLimit) -> tuple[Pod, list[str]]:
    """Set the server container's resources, with a warning for each value that this replaces."""
    name = server_name(pod)
    server = next(each for each in pod.spec.containers if each.name == name)
    requests = {**server.resources.requests, **limit.requests}
    limits = {**server.resources.limits, **limit.limits}
    # Where the limit sets only one of a pair, the pod's other half gives way.
    for resource, value in limit.limits.items():
        requests[resource] = min(requests.get(resource, value), value)
    for resource, value in limit.requests.items():
        if resource in limits:
            limits[resource] = max(limits[resource], value)
    warnings = [
        f"ResourceLimit {limit.name!r} changes {kind}.{resource} of container {name!r} "
        f"from {format_quantity(value)} to {format_quantity(new[resource])}"
        for kind, old, new in (
            ("requests", server.resources.requests, requests),
            ("limits", server.resources.limits, limits),
        )
        for resource, value in sorted(old.items())
        if new[resource] != value
    ]
    sized = server.but(resources=server.resources.but(requests=requests, limits=limits))
    containers = tuple(sized if each is server else each for each in pod.spec.containers)
    return pod.with_spec(containers=containers), warnings


def check_pod_level(pod: Pod, limit: ResourceLimit) -> list[Violation]:
    """What the API server would reject in a sized pod, because of its pod-level resources."""
    level, requested = pod.spec.resources, pod.spec.requested
    return [
        Violation(
            Reason.CONFLICT,
            f"With ResourceLimit {limit.name!r} the containers need {format_quantity(need)} of {resource}, "
            f"above the pod-level {kind} ({format_quantity(bounds[resource])}); " + _POD_LEVEL_REMEDIES[kind],
        )
        for resource in POD_LEVEL_RESOURCES
        for kind, bounds, need in (
            ("request", level.requests, requested.get(resource, 0)),
            ("limit", level.limits, max(limit.limits[resource], requested.get(resource, 0))),
        )
        if need > bounds.get(resource, need)
    ]


def _tenth(resource: str, limit: int) -> int:
    step = 1 if resource == CPU else UNIT
    return min(limit, max(step, limit // 10 // step * step))


def apply_defaults(pod: Pod, allowance: PlanSpec) -> Pod:
    """Give a limit to each container that has none, or has zero, which means unlimited."""
    spec, server = pod.spec, server_name(pod)
    level = spec.resources
    # The API server fills in a pod-level request that is the containers' sum. That one is not the user's.
    requested = spec.requested if level.requests else {}
    at_pod_level = level.limits.keys() | {
        resource for resource, value in level.requests.items() if value != requested.get(resource, 0)
    }

    def defaulted(container: Container, defaults: Amounts) -> Container:
        requests, limits = dict(container.resources.requests), dict(container.resources.limits)
        for size, resource in SIZES.items():
            if not limits.get(resource) and resource not in at_pod_level:
                limits[resource] = max(defaults[size], requests.get(resource, 0))
                # The containers' requests may not outgrow a pod-level one.
                request = 0 if resource in level.requests else _tenth(resource, limits[resource])
                requests.setdefault(resource, request)
        return container.but(resources=container.resources.but(requests=requests, limits=limits))

    return pod.with_spec(
        containers=tuple(
            defaulted(each, allowance.defaults if each.name == server else allowance.helper_defaults)
            for each in spec.containers
        ),
        init_containers=tuple(defaulted(each, allowance.helper_defaults) for each in spec.init_containers),
    )
