"""Which of a pod's containers is the server, and gets a ResourceLimit's size and the full defaults."""

from collections.abc import Sequence

from berth.model.names import CONTAINER_ANNOTATION, KUBECTL_CONTAINER_ANNOTATION
from berth.model.pod import Container, Pod
from berth.policy.pod_policy import Reason, Violation

SERVER_NAMES = ("main", "mcp", "mcp-server")
# Helpers often have a port where the server declares none, so their names are looked at before ports.
HELPER_WORDS = frozenset(["agent", "envoy", "exporter", "metrics", "proxy", "reloader", "sidecar"])
_APP_LABELS = ("app.kubernetes.io/name", "app")


def _named_after_the_pod(pod: Pod, containers: Sequence[Container]) -> list[Container]:
    """A workload's pods are called NAME-SUFFIX, so the longest name that begins the pod's is the closest."""
    metadata = pod.metadata
    titles = [metadata.name or metadata.generate_name, *(metadata.labels.get(key) for key in _APP_LABELS)]
    for title in filter(None, titles):
        if matches := [each for each in containers if f"{title}-".startswith(f"{each.name}-")]:
            return [max(matches, key=lambda container: len(container.name))]
    return []


def server_candidates(pod: Pod) -> list[str]:
    """The containers that only their position tells apart. The first is taken for the server."""
    containers, annotations = list(pod.spec.containers), pod.metadata.annotations
    present = {container.name for container in containers}
    named = (annotations.get(CONTAINER_ANNOTATION), annotations.get(KUBECTL_CONTAINER_ANNOTATION))
    for name in (*named, *SERVER_NAMES):
        if name is not None and name in present:
            return [name]
    containers = _named_after_the_pod(pod, containers) or containers
    containers = [each for each in containers if HELPER_WORDS.isdisjoint(each.name.split("-"))] or containers
    containers = [each for each in containers if each.ports] or containers
    return [container.name for container in containers]


def server_name(pod: Pod) -> str:
    return server_candidates(pod)[0]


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
