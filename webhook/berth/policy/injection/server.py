"""Finds a pod's server container (its main one, not a sidecar), and sizes it from the ResourceLimit."""

from collections.abc import Sequence

from berth.model.names import CONTAINER_ANNOTATION, KUBECTL_CONTAINER_ANNOTATION, POD_LEVEL_RESOURCES
from berth.model.pod import Container, Pod
from berth.model.quantity import format_quantity
from berth.model.resource_limit import ResourceLimit
from berth.policy.injection.authorship import blame_webhook, is_foreign_field
from berth.policy.pod_policy import Reason, Violation

SERVER_NAMES = ("main", "mcp", "mcp-server")
# Helpers often have a port where the server declares none, so their names are looked at before ports.
HELPER_WORDS = frozenset(["agent", "envoy", "exporter", "metrics", "proxy", "reloader", "sidecar"])
_APP_LABELS = ("app.kubernetes.io/name", "app")

_POD_LEVEL_REMEDIES = {
    # By the time of admission, one that the API server filled in cannot be told from the user's.
    "request": "raise spec.resources.requests or, if it was derived from the containers' own, remove those",
    "limit": "raise or remove spec.resources",
}


def _named_after_the_pod(pod: Pod, containers: Sequence[Container]) -> list[Container]:
    """Returns, as a list of at most one, the container whose name begins the pod's name or app label.

    If several match, the longest name wins.
    """
    metadata = pod.metadata
    titles = [metadata.name or metadata.generate_name, *(metadata.labels.get(key) for key in _APP_LABELS)]
    for title in filter(None, titles):
        if matches := [container for container in containers if f"{title}-".startswith(f"{container.name}-")]:
            return [max(matches, key=lambda container: len(container.name))]
    return []


def server_candidates(pod: Pod) -> list[str]:
    """Returns the names of the containers most likely to be the pod's main one. Berth uses the first."""
    containers, annotations = list(pod.spec.containers), pod.metadata.annotations
    present = {container.name for container in containers}
    named = (annotations.get(CONTAINER_ANNOTATION), annotations.get(KUBECTL_CONTAINER_ANNOTATION))
    for name in (*named, *SERVER_NAMES):
        if name is not None and name in present:
            return [name]
    containers = _named_after_the_pod(pod, containers) or containers
    containers = [
        container for container in containers if HELPER_WORDS.isdisjoint(container.name.split("-"))
    ] or containers
    containers = [container for container in containers if container.ports] or containers
    return [container.name for container in containers]


def server_name(pod: Pod) -> str:
    return server_candidates(pod)[0]


def server_of(pod: Pod) -> Container:
    name = server_name(pod)
    return next(container for container in pod.spec.containers if container.name == name)


def warn_of_guess(pod: Pod) -> list[str]:
    first, *others = server_candidates(pod)
    if not others:
        return []
    return [
        f"Container {first!r} is sized as the server because it is listed before {others[0]!r}, which is "
        f"taken for a helper; name the server in the annotation {CONTAINER_ANNOTATION}"
    ]


def check_server_annotation(pod: Pod) -> list[Violation]:
    named = pod.metadata.annotations.get(CONTAINER_ANNOTATION)
    if named is None or named == server_name(pod):
        return []
    names = ", ".join(container.name for container in pod.spec.containers)
    message = f"The annotation {CONTAINER_ANNOTATION} names {named[:70]!r}, but the containers are: {names}"
    return [Violation(Reason.CONFLICT, message)]


def size_server(pod: Pod, limit: ResourceLimit) -> tuple[Pod, list[str]]:
    """Sets the ResourceLimit's requests and limits on the pod's server (main) container.

    Returns the changed pod, and a warning for each of the container's own values that was replaced.
    """
    server = server_of(pod)
    requests = {**server.resources.requests, **limit.requests}
    limits = {**server.resources.limits, **limit.limits}
    # Where the limit sets only one of a pair, the pod's other half gives way.
    for resource, value in limit.limits.items():
        requests[resource] = min(requests.get(resource, value), value)
    for resource, value in limit.requests.items():
        if resource in limits:
            limits[resource] = max(limits[resource], value)
    warnings = [
        f"ResourceLimit {limit.name!r} changes {kind}.{resource} of container {server.name!r} "
        f"from {format_quantity(value)} to {format_quantity(new[resource])}"
        for kind, old, new in (
            ("requests", server.resources.requests, requests),
            ("limits", server.resources.limits, limits),
        )
        for resource, value in sorted(old.items())
        if new[resource] != value
    ]
    sized = server.but(resources=server.resources.but(requests=requests, limits=limits))
    containers = tuple(sized if container is server else container for container in pod.spec.containers)
    return pod.with_spec(containers=containers), warnings


def check_pod_level(pod: Pod, limit: ResourceLimit) -> list[Violation]:
    """Returns a violation for each pod-level request or limit that the ResourceLimit's sizes would exceed."""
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
