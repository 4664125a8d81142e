"""How a stored pod differs from what admission would make of it now.

A tenant can write any annotation, so the spec decides. Berth's annotations only explain a difference that an
admitted pod can come to have as well: by a resize, or by a change to its ResourceLimit or its plan.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from berth.model.names import CONTAINER_ANNOTATION, GRANT_ANNOTATION, POD_LEVEL_RESOURCES
from berth.model.pod import Pod
from berth.model.resource_limit import ResourceLimit
from berth.policy.charge import demand
from berth.policy.injection.applied import applied_limit, has_limit, server_of
from berth.policy.pod_policy import PodPolicy, Reason
from berth.policy.quota.caps import check_containers
from berth.policy.quota.priority import check_priority


class Standing(NamedTuple):
    outdated_by: ResourceLimit | None = None
    """The ResourceLimit that a new pod would get, unless this pod is up to date."""
    lacks: tuple[str, ...] = ()
    """What admission would have seen to, in words that follow "lacks". Such a pod is unenforced."""


def _at_present_size(limit: ResourceLimit, pod: Pod) -> ResourceLimit:
    """The limit with the server's own CPU and memory, as far as a resize could have set those."""
    own = server_of(pod).resources
    resized = [name for name in POD_LEVEL_RESOURCES if own.limits.get(name) and name in own.requests]
    return replace(
        limit,
        requests={**limit.requests, **{name: own.requests[name] for name in resized}},
        limits={**limit.limits, **{name: own.limits[name] for name in resized}},
    )


def _lacks_limit(pod: Pod, limit: ResourceLimit | None) -> bool:
    """`limit` is None if the one that the pod should have cannot be had."""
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
    skips_queue = pod.spec.scheduler_name != policy.scheduler_name or (
        pod.spec.node_name and GRANT_ANNOTATION not in annotations
    )
    if skips_queue and (asked := demand(pod)):
        yield f"a turn in the queue for {min(asked)}"


def standing_of(pod: Pod, policy: PodPolicy) -> Standing:
    """Observe mode lets any pod in on purpose, and one that has ended or is ending needs nothing."""
    if policy.observe or pod.is_finished or pod.metadata.deletion_timestamp:
        return Standing()
    limit, applied, lacks = policy.limit, applied_limit(pod), tuple(_lacks(pod, policy))
    has_other_version = limit and applied.name and applied != (limit.name, limit.digest)
    return Standing(limit if lacks or has_other_version else None, lacks)
