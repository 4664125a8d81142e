"""Compares an existing pod with what admission would make of it now.

A tenant can write any annotation, so the spec decides. Berth's annotations only explain a difference that an
admitted pod can come to have as well: by a resize, or by a change to its ResourceLimit or its plan.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from berth.model.asks import format_asks
from berth.model.base import Object
from berth.model.names import (
    APPLIED_ANNOTATION,
    ASKS_ANNOTATION,
    CONTAINER_ANNOTATION,
    CPU,
    GRANT_ANNOTATION,
    MEMORY,
    POD_LEVEL_RESOURCES,
)
from berth.model.pod import EmptyDir, Pod, PodStatus, Volume
from berth.model.quantity import format_quantity
from berth.model.resource_limit import Form, LimitConfigMap, ResourceLimit, read_limit
from berth.policy.charge import demand, demand_in_spec, is_past_gate
from berth.policy.injection.placement import place
from berth.policy.injection.server import server_of, size_server
from berth.policy.injection.volumes import apply_volumes
from berth.policy.pod_policy import PodPolicy, Reason
from berth.policy.quota.caps import check_containers, check_priority


class Applied(NamedTuple):
    name: str
    """The name of the ResourceLimit that the pod was given. Empty if it was given none."""
    digest: str


def applied_limit(pod: Object) -> Applied:
    name, _, digest = pod.metadata.annotations.get(APPLIED_ANNOTATION, "").partition("@")
    return Applied(name, digest)


def has_limit(pod: Pod, limit: ResourceLimit) -> bool:
    """Whether the pod's spec has everything that the ResourceLimit sets, whatever Berth's annotations say."""
    moved = {name for name, amount in pod.asks.items() if 0 < limit.limits.get(name, 0) <= amount}
    requests, limits = (
        {name: side[name] for name in side.keys() - moved} for side in (limit.requests, limit.limits)
    )
    limit = replace(limit, requests=requests, limits=limits)
    placed, conflicts = place(pod, limit)
    sized, _ = size_server(placed, limit)
    return not conflicts and apply_volumes(sized, limit, {})[0].spec == pod.spec


def _differs_only_in_size(pod: Pod, stored: LimitConfigMap, form: Form) -> bool:
    """Whether the pod's ResourceLimit has changed in nothing but CPU and memory since the pod was admitted.

    The pod keeps only a digest of the old version. So this puts the pod's CPU and memory into the present
    version, and compares digests.
    """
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
        0 < size.requests.get(name, 0) == size.limits.get(name) for size in sizes for name in (CPU, MEMORY)
    )


def can_resize_in_place(pod: Pod, stored: LimitConfigMap, limit: ResourceLimit) -> bool:
    """Whether an in-place resize would bring the pod up to date with its changed ResourceLimit.

    A resize changes only CPU and memory, must keep the QoS class, and cannot apply with pod-level resources.
    """
    level, (resized, _) = pod.spec.resources, size_server(pod, limit)
    return (
        not (level.requests or level.limits)
        and _is_guaranteed(pod) == _is_guaranteed(resized)
        and has_limit(resized, limit)
        and _differs_only_in_size(pod, stored, stored.form or Form.SPECIFIED)
    )


def before_injection(pod: Pod, limit: ResourceLimit) -> Pod:
    """Approximates a running pod's manifest, by removing its status, its node and what `limit` injected."""
    spec, server = pod.spec, server_of(pod)
    requests, limits = (
        {name: value for name, value in side.items() if name not in {*limit.requests, *limit.limits}}
        for side in (server.resources.requests, server.resources.limits)
    )
    bare = server.but(resources=server.resources.but(requests=requests, limits=limits))
    affinity = spec.affinity.node_affinity
    own_asks = {name: amount for name, amount in pod.asks.items() if name not in limit.limits}
    pod = pod.with_annotations({ASKS_ANNOTATION: format_asks(own_asks) or None})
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


class Standing(NamedTuple):
    outdated_by: ResourceLimit | None = None
    """The ResourceLimit that a new pod would get, unless this pod is up to date."""
    lacks: tuple[str, ...] = ()
    """What the pod lacks because it bypassed admission, as phrases such as "a size that its plan allows"."""


def _at_present_size(limit: ResourceLimit, pod: Pod) -> ResourceLimit:
    """Returns a copy of the ResourceLimit with the CPU and memory that the pod's main container has now.

    A resource is copied only if the container has both a request and a limit for it, as after a resize.
    """
    own = server_of(pod).resources
    resized = [name for name in POD_LEVEL_RESOURCES if own.limits.get(name) and name in own.requests]
    return replace(
        limit,
        requests={**limit.requests, **{name: own.requests[name] for name in resized}},
        limits={**limit.limits, **{name: own.limits[name] for name in resized}},
    )


def _lacks_limit(pod: Pod, limit: ResourceLimit | None) -> bool:
    """Whether the pod was never given its ResourceLimit. `limit` is None if that is missing or invalid."""
    applied = applied_limit(pod)
    if not applied.name:
        return limit is None or not has_limit(pod, limit)
    if limit and applied == (limit.name, limit.digest):
        return not has_limit(pod, _at_present_size(limit, pod))
    return False  # The version that it names is gone, so there is nothing to compare it with.


def _lacks(pod: Pod, policy: PodPolicy) -> Iterator[str]:
    annotations = pod.metadata.annotations
    if policy.reference and _lacks_limit(pod, policy.limit):
        yield f"ResourceLimit {policy.reference.name[:260]!r}"
    if policy.allowance:
        faults = {violation.reason for violation in check_containers(pod, policy.allowance)}
        if Reason.NOT_APPLIED in faults:
            yield "limits to be charged by"
        if CONTAINER_ANNOTATION not in annotations:  # Else it was admitted, and the plan has been lowered.
            if Reason.PER_CONTAINER in faults:
                yield "a size that its plan allows"
            if any(check_priority(pod, policy.allowance, policy.priority_class)):
                yield "a priority that its plan allows"
    has_started_unasked = (pod.spec.node_name or is_past_gate(pod)) and GRANT_ANNOTATION not in annotations
    skips_queue = has_started_unasked or (
        demand_in_spec(pod) and pod.spec.scheduler_name != policy.scheduler_name
    )
    if skips_queue and (asked := demand(pod)):
        yield f"a turn in the queue for {min(asked)}"


def standing_of(pod: Pod, policy: PodPolicy) -> Standing:
    """Reports which admission rules an existing pod bypassed, and whether its ResourceLimit is outdated.

    Nothing is reported in observe mode, or for a pod that is terminating or finished.
    """
    if policy.observe or pod.is_finished or pod.metadata.deletion_timestamp:
        return Standing()
    limit, applied, lacks = policy.limit, applied_limit(pod), tuple(_lacks(pod, policy))
    has_other_version = limit and applied.name and applied != (limit.name, limit.digest)
    return Standing(limit if lacks or has_other_version else None, lacks)
