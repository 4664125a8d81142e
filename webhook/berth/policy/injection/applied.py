"""Which version of a ResourceLimit a pod was given, and how that differs from the present one."""

from itertools import product
from typing import NamedTuple

from berth.model.base import Object
from berth.model.names import APPLIED_ANNOTATION, CPU, MEMORY
from berth.model.pod import Container, EmptyDir, Pod, PodStatus, Volume
from berth.model.quantity import format_quantity
from berth.model.resource_limit import Form, LimitConfigMap, ResourceLimit, read_limit
from berth.policy.injection.placement import place
from berth.policy.injection.server import server_name
from berth.policy.injection.sizing import size_server
from berth.policy.injection.volumes import apply_volumes


class Applied(NamedTuple):
    name: str
    """Empty for a pod that was given none."""
    digest: str


def applied_limit(pod: Object) -> Applied:
    name, _, digest = pod.metadata.annotations.get(APPLIED_ANNOTATION, "").partition("@")
    return Applied(name, digest)


def server_of(pod: Pod) -> Container:
    name = server_name(pod)
    return next(container for container in pod.spec.containers if container.name == name)


def has_limit(pod: Pod, limit: ResourceLimit) -> bool:
    """Whether the pod's spec has all that the limit sets, whatever its annotations say."""
    placed, conflicts = place(pod, limit)
    sized, _ = size_server(placed, limit)
    return not conflicts and apply_volumes(sized, limit, {})[0].spec == pod.spec


def _differs_only_in_size(pod: Pod, stored: LimitConfigMap, form: Form) -> bool:
    """The old version is gone, but its digest is that of the present one with the pod's CPU and memory."""
    resources, spellings = server_of(pod).resources, []
    for name in (CPU, MEMORY):
        request, limit = (
            format_quantity(side.get(name, 0)) for side in (resources.requests, resources.limits)
        )
        # A limit that equals its request may have been left out.
        spellings.append([{name: request, f"{name}_limit": text} for text in (limit, "null")])
    earlier = (
        read_limit(stored.but(data=stored.data | cpu | memory), form) for cpu, memory in product(*spellings)
    )
    digest = applied_limit(pod).digest
    return any(isinstance(limit, ResourceLimit) and limit.digest == digest for limit in earlier)


def _is_guaranteed(pod: Pod) -> bool:
    sizes = (container.resources for container in pod.spec.all_containers)
    return all(
        0 < each.requests.get(name, 0) == each.limits.get(name) for each in sizes for name in (CPU, MEMORY)
    )


def can_resize_in_place(pod: Pod, stored: LimitConfigMap, limit: ResourceLimit) -> bool:
    """Kubernetes changes only CPU and memory, keeps the pod's QoS class, and takes no pod-level resources."""
    level, (resized, _) = pod.spec.resources, size_server(pod, limit)
    return (
        not (level.requests or level.limits)
        and _is_guaranteed(pod) == _is_guaranteed(resized)
        and has_limit(resized, limit)
        and _differs_only_in_size(pod, stored, stored.form or Form.SPECIFIED)
    )


def before_injection(pod: Pod, limit: ResourceLimit) -> Pod:
    """A running pod without what `limit` gave it, to stand for a manifest that is not at hand."""
    spec, server = pod.spec, server_of(pod)
    requests, limits = (
        {name: value for name, value in side.items() if name not in {*limit.requests, *limit.limits}}
        for side in (server.resources.requests, server.resources.limits)
    )
    bare = server.but(resources=server.resources.but(requests=requests, limits=limits))
    affinity = spec.affinity.node_affinity
    return pod.but(status=PodStatus()).with_spec(
        node_name="",
        containers=tuple(bare if container is server else container for container in spec.containers),
        node_selector={
            key: value for key, value in spec.node_selector.items() if key not in limit.node_selector
        },
        affinity=spec.affinity.but(
            node_affinity=affinity.but(required=None) if limit.node_affinity.required else affinity
        ),
        tolerations=tuple(
            toleration for toleration in spec.tolerations if toleration not in limit.tolerations
        ),
        volumes=tuple(
            Volume(name=volume.name, empty_dir=EmptyDir())
            if volume.ephemeral and volume.name in limit.volumes
            else volume
            for volume in spec.volumes
        ),
    )
