"""What a pod counts for: against its account's plan, and against host and floating resources."""

import math

from webhook.model.devices import is_device, is_huge_pages
from webhook.model.labels import is_label_name
from webhook.model.names import (
    CPU,
    DISK,
    EPHEMERAL_STORAGE,
    MEMORY,
    POD_LEVEL_RESOURCES,
    PODS,
    RESOURCE_CLAIMS,
    RESOURCE_PREFIX,
    VOLUME_CLAIMS,
)
from webhook.model.pod import Pod, Resources
from webhook.model.quantity import UNIT, Amounts, largest, total

MAX_GRACE_SECONDS = 10**9
# Each name is kept in every server and stored with the pod's reservation. Real pods have two or three.
MAX_DEVICE_NAMES = 32


def _counted(amounts: Amounts) -> dict[str, int]:
    """The API server rejects any other name under our prefix, so only a forged review has one."""
    return {
        name: value
        for name, value in amounts.items()
        if name.startswith(RESOURCE_PREFIX) and is_label_name(name.removeprefix(RESOURCE_PREFIX))
    }


def demand(pod: Pod) -> dict[str, int]:
    """The host and floating resources that the pod asks for."""
    asked = pod.spec.peak(lambda container: _counted(container.resources.limits))
    return total([asked, _counted(pod.spec.overhead)])


def _devices_in(resources: Resources) -> dict[str, int]:
    """A request and its limit are equal, except under kubernetes.io, where a request may stand alone."""
    return {name: value for name, value in (resources.requests | resources.limits).items() if is_device(name)}


def devices(pod: Pod) -> dict[str, int]:
    """The extended resources and huge pages that the pod asks for."""
    spec = pod.spec
    asked = spec.peak(lambda container: _devices_in(container.resources))
    asked |= {name: value for name, value in _devices_in(spec.resources).items() if is_huge_pages(name)}
    return total([asked, {name: value for name, value in spec.overhead.items() if is_device(name)}])


def charge(pod: Pod) -> dict[str, int]:
    """The pod's limits under a Plan's names. While a resize is under way, the larger side counts."""
    if pod.is_finished:
        return {}
    spec, status = pod.spec, pod.status
    running = {
        each.name: each.resources.limits
        for each in status.container_statuses + status.init_container_statuses
    }
    limits = spec.peak(lambda each: largest([each.resources.limits, running.get(each.name, {})]))
    for name in POD_LEVEL_RESOURCES:
        if pod_level := spec.resources.limits.get(name):
            limits[name] = max(pod_level, status.resources.limits.get(name, 0))
    limits = {name: value + spec.overhead.get(name, 0) for name, value in limits.items()}
    sizes = {
        CPU: limits.get(CPU, 0),
        MEMORY: limits.get(MEMORY, 0),
        DISK: limits.get(EPHEMERAL_STORAGE, 0) + spec.ephemeral_claims_size,
        PODS: UNIT,
        RESOURCE_CLAIMS: len(spec.resource_claims) * UNIT,
        VOLUME_CLAIMS: sum(UNIT for volume in spec.volumes if volume.ephemeral),
    }
    # Only a pod that admission did not hold to a plan can have more names than this.
    return total([sizes, dict(sorted(devices(pod).items())[:MAX_DEVICE_NAMES])])


def charged_until(pod: Pod) -> float:
    """When a pod that is stuck terminating stops counting: one more grace period after its deadline."""
    deadline, grace = pod.metadata.deletion_timestamp, pod.metadata.deletion_grace_period_seconds
    # A grace period of centuries overflows in the API server, which then stores a deadline in the past.
    if deadline is None or grace is None or not 0 <= grace <= MAX_GRACE_SECONDS:
        return math.inf
    return deadline.timestamp() + grace
