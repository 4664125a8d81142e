"""Computes what a pod or a volume claim counts against its account's plan and against resource pools."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from pydantic import ValidationError

from berth.model.account import MAX_GRACE_SECONDS
from berth.model.base import Key, Model, Object
from berth.model.charged import Charged, Claimed
from berth.model.core import VolumeClaim
from berth.model.labels import is_label_name
from berth.model.names import (
    CPU,
    DISK,
    EPHEMERAL_STORAGE,
    MEMORY,
    POD_LEVEL_RESOURCES,
    PODS,
    RESOURCE_CLAIMS,
    RESOURCE_PREFIX,
    STORAGE,
    VOLUME_CLAIMS,
)
from berth.model.pod import Container, ContainerStatus, Pod, PodStatus, Resources
from berth.model.quantity import CEILING, UNIT, Amounts, Size, excess, largest, total
from berth.model.resource_names import is_device, is_huge_pages
from berth.policy.pod_policy import Reason, Violation

# Each name is kept in every server and stored with the pod's reservation. Real pods have two or three.
MAX_DEVICE_NAMES, MAX_DEVICE_NAMES_LENGTH = 32, 1024
OVER_PLAN_ANNOTATION = "berth.mcp/over-plan"


def _counted(amounts: Amounts) -> dict[str, int]:
    """Returns the entries of `amounts` that have a valid name of one of Berth's host or floating resources.

    A malformed name can come only from a forged AdmissionReview.
    """
    return {
        name: value
        for name, value in amounts.items()
        if name.startswith(RESOURCE_PREFIX) and is_label_name(name.removeprefix(RESOURCE_PREFIX))
    }


def demand_in_spec(pod: Pod) -> dict[str, int]:
    """Returns the amounts of Berth's host and floating resources in the pod's limits and overhead."""
    asked = pod.spec.peak(lambda container: _counted(container.resources.limits))
    return total([asked, _counted(pod.spec.overhead)])


def demand(pod: Pod) -> dict[str, int]:
    """Returns the amounts of host and floating resources that the pod asks for, by spec or annotation."""
    return largest([demand_in_spec(pod), pod.asks])


def is_past_gate(pod: Pod) -> bool:
    """Whether the pod asks for floating resources only by annotation, and lacks Berth's scheduling gate."""
    return bool(pod.asks) and not pod.has_queue_gate and not demand_in_spec(pod)


def held(pod: Pod) -> dict[str, int]:
    """Returns the amounts of host and floating resources that the pod holds.

    An unfinished pod holds all that it asks for once it has a node. A pod that asks only by annotation holds
    them as soon as Berth's scheduling gate is lifted, unless it is being deleted.
    """
    is_holder = pod.spec.node_name or (is_past_gate(pod) and not pod.metadata.deletion_timestamp)
    return demand(pod) if is_holder and not pod.is_finished else {}


def _devices_in(resources: Resources) -> dict[str, int]:
    """Returns the extended resources and huge pages among the requests and limits, with their amounts.

    A limit wins over a request. Requests are read too, since a name under kubernetes.io needs no limit.
    """
    return {name: value for name, value in (resources.requests | resources.limits).items() if is_device(name)}


def devices(pod: Pod) -> dict[str, int]:
    """Returns the amounts of extended resources and huge pages that the pod asks for."""
    spec = pod.spec
    asked = spec.peak(lambda container: _devices_in(container.resources))
    asked |= {name: value for name, value in _devices_in(spec.resources).items() if is_huge_pages(name)}
    overhead = {name: value for name, value in spec.overhead.items() if is_device(name)}
    return largest([total([asked, overhead]), pod.asks])


def _reported(status: ContainerStatus | PodStatus) -> list[Amounts]:
    return [status.resources.limits, status.resources.requests, status.allocated_resources]


def _sizes(pod: Pod) -> dict[str, int]:
    """Returns the pod's size in each resource: the largest of its limits, requests and status, plus overhead.

    Reading both spec and status makes a pod that is being resized count at the larger of its two sizes.
    """
    spec, status = pod.spec, pod.status
    reported = {
        container.name: _reported(container)
        for container in status.container_statuses + status.init_container_statuses
    }

    def size_of(container: Container) -> Amounts:
        resources = container.resources
        return largest([resources.limits, resources.requests, *reported.get(container.name, ())])

    sizes = spec.peak(size_of)
    stated = largest([spec.resources.limits, spec.resources.requests])
    pod_level = stated.keys() & POD_LEVEL_RESOURCES
    for name in pod_level:
        is_limited = spec.resources.limits.get(name)
        sizes[name] = stated[name] if is_limited else max(stated[name], sizes.get(name, 0))
    sizes = {name: value + spec.overhead.get(name, 0) for name, value in sizes.items()}
    for name in pod_level:  # The pod's own status has the overhead in it already.
        sizes[name] = max(sizes[name], *(amounts.get(name, 0) for amounts in _reported(status)))
    return sizes


def charge(pod: Pod) -> dict[str, int]:
    """Returns the amounts that the pod counts against its account's plan, by the Plan's resource names."""
    if pod.is_finished:
        return {}
    spec, sizes = pod.spec, _sizes(pod)
    amounts = {
        CPU: sizes.get(CPU, 0),
        MEMORY: sizes.get(MEMORY, 0),
        DISK: sizes.get(EPHEMERAL_STORAGE, 0) + spec.ephemeral_claims_size,
        # An ephemeral claim can outlive its pod, and nothing can refuse it then. So its room is taken now.
        STORAGE: spec.ephemeral_claims_size,
        PODS: UNIT,
        RESOURCE_CLAIMS: len(spec.resource_claims) * UNIT,
        VOLUME_CLAIMS: sum(UNIT for volume in spec.volumes if volume.ephemeral),
    }
    # Only a pod that admission did not hold to a plan can have more names than this.
    return total([amounts, dict(sorted(devices(pod).items())[:MAX_DEVICE_NAMES])])


def charged_until(pod: Pod) -> float:
    """Returns the Unix time at which a terminating pod stops counting against its plan, even if it is stuck.

    That time is one more grace period after its deletionTimestamp. For any other pod it is infinity.
    """
    deadline, grace = pod.metadata.deletion_timestamp, pod.metadata.deletion_grace_period_seconds
    # A grace period of centuries overflows in the API server, which then stores a deadline in the past.
    if deadline is None or grace is None or not 0 <= grace <= MAX_GRACE_SECONDS:
        return math.inf
    return deadline.timestamp() + grace


def ephemeral_claims(pod: Pod) -> tuple[tuple[str, int], ...]:
    """Returns the name and size of the volume claim behind each of the pod's generic ephemeral volumes."""
    return tuple(
        (f"{pod.name}-{volume.name}", volume.ephemeral.volume_claim_template.spec.size)
        for volume in pod.spec.volumes
        if volume.ephemeral
    )


def claimed(claim: VolumeClaim) -> Claimed:
    """Summarises a volume claim: its owner pod, if any, and the larger of its requested and actual sizes."""
    provided = largest([claim.status.capacity, claim.status.allocated_resources]).get(STORAGE, 0)
    size, owner = max(claim.spec.size, provided), claim.controller
    if owner and owner.kind == "Pod" and claim.name.startswith(f"{owner.name}-"):
        return Claimed(claim.metadata.uid, claim.version, size, owner.name, owner.uid[:64])
    return Claimed(claim.metadata.uid, claim.version, size, "", "")


def whole_claim(size: int) -> dict[str, int]:
    """Returns the charge for a volume claim that no pod pays for: `size` of storage, and a count of one.

    Claims are counted, as many tiny ones would fill Berth's caches, and providers round each one up.
    """
    return total([{STORAGE: size, VOLUME_CLAIMS: UNIT}])


def storage_charge(name: str, claim: Claimed, pod: Charged | None) -> dict[str, int]:
    """Returns a volume claim's charge, less any part already in the charge of `pod`, the claim's owner."""
    paid = dict(pod.claims).get(name) if pod and pod.amounts and pod.uid == claim.pod_uid else None
    return whole_claim(claim.size) if paid is None else excess({STORAGE: claim.size}, {STORAGE: paid})


def claim_charge(key: Key, claim: Claimed, pods: Mapping[Key, Charged]) -> dict[str, int]:
    """Returns what a volume claim adds to its account's charge.

    An ephemeral volume's claim is charged with its pod, so it adds only what that pod in `pods` does not pay.
    """
    return storage_charge(key.name, claim, pods.get(Key(key.namespace, claim.pod)))


def total_charge(pods: Mapping[Key, Charged], claims: Mapping[Key, Claimed]) -> dict[str, int]:
    """Returns the sum of what these pods and volume claims count against their account's plan."""
    storage = (claim_charge(key, claim, pods) for key, claim in claims.items())
    return total([*(pod.amounts for pod in pods.values()), *storage])


def check_claim(claim: Claimed, old: Claimed | None) -> Iterator[Violation]:
    if claim.size >= CEILING:
        yield Violation(Reason.TOO_LARGE, "requests.storage is out of range: it must be below 1e30")
    # Else it could leave `storage` for as long as that pod lives, and come back on top of a full total.
    if old and claim.pod and (claim.pod, claim.pod_uid) != (old.pod, old.pod_uid):
        yield Violation(
            Reason.CONFLICT,
            f"A claim that exists cannot become an ephemeral claim of the pod {claim.pod!r}; "
            "leave its ownerReferences as they were",
        )


class OverPlan(Model):
    """A refused pod's or volume claim's own amounts, of the resources whose plan caps refused it.

    The refusal's Event carries these amounts in an annotation.
    """

    total: dict[str, Size] = {}
    per_container: dict[str, Size] = {}

    @classmethod
    def of(cls, violations: Sequence[Violation]) -> Self:
        def asked(reason: Reason) -> dict[str, int]:
            broken = (violation for violation in violations if violation.reason is reason)
            return largest({violation.resource or "": violation.requested or 0} for violation in broken)

        return cls().but(total=asked(Reason.QUOTA), per_container=asked(Reason.PER_CONTAINER))

    @classmethod
    def read(cls, event: Object) -> Self:
        """Parses an OverPlan from an Event's annotation, or returns an empty one if that fails."""
        try:
            return cls.model_validate_json(event.metadata.annotations.get(OVER_PLAN_ANNOTATION, "{}"))
        except ValidationError:
            return cls()
