"""Giving the server container the size that its ResourceLimit states."""

from berth.model.names import POD_LEVEL_RESOURCES
from berth.model.pod import Pod
from berth.model.quantity import format_quantity
from berth.model.resource_limit import ResourceLimit
from berth.policy.injection.authorship import blame_webhook, is_foreign_field
from berth.policy.injection.server import server_name
from berth.policy.pod_policy import Reason, Violation

_POD_LEVEL_REMEDIES = {
    # By the time of admission, one that the API server filled in cannot be told from the user's.
    "request": "raise spec.resources.requests or, if it was derived from the containers' own, remove those",
    "limit": "raise or remove spec.resources",
}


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
            f"above the pod-level {kind} ({format_quantity(bounds[resource])}); "
            + (
                blame_webhook("its sizes")
                if is_foreign_field(pod, "resources")
                else _POD_LEVEL_REMEDIES[kind]
            ),
        )
        for resource in POD_LEVEL_RESOURCES
        for kind, bounds, need in (
            ("request", level.requests, requested.get(resource, 0)),
            ("limit", level.limits, max(limit.limits[resource], requested.get(resource, 0))),
        )
        if need > bounds.get(resource, need)
    ]
