"""Explains the failures in a pod's status, such as an OOM kill, with the limit at fault and a remedy."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from berth.model.names import DISK, MEMORY, SIZES
from berth.model.pod import Container, ReportedContainer, ReportedPod
from berth.model.quantity import format_quantity
from berth.policy.injection.defaults_record import read_record
from berth.policy.injection.server import server_name
from berth.policy.injection.standing import applied_limit
from berth.policy.pod_policy import PodPolicy

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_STARTING = ("", "ContainerCreating", "PodInitializing")
_LIMIT_RANGER = "kubernetes.io/limit-ranger"
_FLAGS = {MEMORY: "--memory-limit", DISK: "--ephemeral-storage-limit"}
_SEE_EVENTS = "kubectl describe shows the pod's Events"


@dataclass(frozen=True)
class Symptom:
    reason: str
    """The reason as kubectl shows it, such as OOMKilled."""
    cause: str
    remedy: str


def _set_by_limit_range(pod: ReportedPod, container: str, resource: str) -> bool:
    """Whether the pod's annotations show that a LimitRange set the container's limit on `resource`."""
    note = pod.metadata.annotations.get(_LIMIT_RANGER, "")
    return any(
        resource in part
        and part.endswith((f"limit for container {container}", f"limit for init container {container}"))
        for part in note.split("; ")
    )


def _origin(pod: ReportedPod, container: Container, size: str, policy: PodPolicy) -> tuple[str, str]:
    """Returns two phrases: what set a container's memory or disk limit (`size`), and how to raise it."""
    resource, name = SIZES[size], container.name
    applied = applied_limit(pod).name
    in_manifest = f"a higher resources.limits.{resource} for container {name!r} in the manifest"
    default = read_record(pod).get(name, {}).get(resource)
    if default and default.limit == container.resources.limits[resource]:
        plan = f" on plan {policy.tenant.spec.plan}" if policy.tenant else ""
        return f"Berth's default{plan}, as the manifest sets none", f"Set {in_manifest}"
    # Every ResourceLimit sets memory. Only some set disk.
    if (
        applied
        and name == server_name(pod)
        and (size == MEMORY or not policy.limit or resource in policy.limit.limits)
    ):
        return (
            f"from ResourceLimit {applied!r}",
            f"Name a larger one, or have it raised: berth limit update {applied} {_FLAGS[size]} SIZE",
        )
    if _set_by_limit_range(pod, name, resource):
        return "the default of the namespace's LimitRange", f"Set {in_manifest}"
    return "the pod's own", f"Set {in_manifest}"


def _over_limit(
    reason: str, what: str, pod: ReportedPod, container: Container, size: str, policy: PodPolicy
) -> Symptom:
    limit = container.resources.limits[SIZES[size]]
    whose, remedy = _origin(pod, container, size, policy)
    if most := policy.allowance and policy.allowance.per_container.get(size):
        allows = f"The plan allows a container {format_quantity(most)}"
        remedy = f"{remedy}. {allows}" if limit < most else f"{allows}, so use less or ask for a larger plan"
    cause = f"{what} The {size} limit of container {container.name!r}, {format_quantity(limit)}, is {whose}"
    return Symptom(reason, cause, remedy)


def _out_of_memory(pod: ReportedPod, status: ReportedContainer, policy: PodPolicy) -> Symptom:
    restarts = f", and has restarted {status.restart_count} time(s)" if status.restart_count else ""
    what = f"Container {status.name!r} was killed for lack of memory{restarts}."
    for container in pod.spec.all_containers:
        if container.name == status.name and container.resources.limits.get(MEMORY):
            return _over_limit("OOMKilled", what, pod, container, MEMORY, policy)
    if shared := pod.spec.resources.limits.get(MEMORY):
        cause = f"{what} Its containers share the pod's own limit of {format_quantity(shared)}"
        return Symptom("OOMKilled", cause, "Raise spec.resources.limits.memory")
    return Symptom("OOMKilled", f"{what} It has no limit, so its node ran out", "Give it a memory request")


def _of_container(pod: ReportedPod, status: ReportedContainer, policy: PodPolicy) -> Iterator[Symptom]:
    name, waiting, ended = status.name, status.waiting, status.terminated or status.last_terminated
    if waiting and waiting.reason in _PULL_FAILURES:
        yield Symptom(
            waiting.reason,
            f"Container {name!r} cannot get its image: {waiting.message or waiting.reason}",
            "Check the image's name and tag, and the pod's imagePullSecrets",
        )
    elif waiting and waiting.reason not in (*_STARTING, "CrashLoopBackOff"):
        yield Symptom(waiting.reason, f"Container {name!r} cannot start: {waiting.message}", _SEE_EVENTS)
    elif ended and ended.reason == "OOMKilled":
        yield _out_of_memory(pod, status, policy)
    elif (
        ended and (waiting or (status.terminated and ended.exit_code)) and not pod.metadata.deletion_timestamp
    ):
        previous = " --previous" if waiting else ""
        yield Symptom(
            waiting.reason if waiting else ended.reason or "Error",
            f"Container {name!r} exited with code {ended.exit_code}, after {status.restart_count} restart(s)",
            f"Read its log: kubectl -n {pod.metadata.namespace} logs {pod.name} -c {name}{previous}",
        )


def _eviction(pod: ReportedPod, policy: PodPolicy) -> Symptom:
    """Explains why the kubelet evicted the pod, using the kubelet's message to find the limit at fault."""
    message = pod.status.message.strip().removesuffix(".")
    what = f"The kubelet evicted it: {message}."
    if message.startswith("Usage of EmptyDir"):
        return Symptom("Evicted", f"{what} That sizeLimit is the pod's own", "Raise the volume's sizeLimit")
    limited = [
        container for container in pod.spec.all_containers if container.resources.limits.get(SIZES[DISK])
    ]
    if named := re.match(r"Container (\S+) exceeded its local ephemeral storage limit", message):
        limited = [container for container in limited if container.name == named[1]]
    if limited and (named or message.startswith("Pod ephemeral local storage usage exceeds")):
        largest = max(limited, key=lambda container: container.resources.limits[SIZES[DISK]])
        return _over_limit("Evicted", what, pod, largest, DISK, policy)
    return Symptom(
        "Evicted",
        f"{what} It broke no limit of its own",
        "A node that runs short first evicts pods that use more than they request, so raise its requests",
    )


def resize_symptom(pod: ReportedPod) -> Symptom | None:
    pending = pod.condition("PodResizePending")
    if pending is None:
        return None
    in_force = ", ".join(
        f"{resource} {format_quantity(value)} for {status.name!r}"
        for status in pod.containers
        for container in pod.spec.all_containers
        for resource, value in status.resources.limits.items()
        if container.name == status.name and value != container.resources.limits.get(resource)
    )
    kept = f" The limits in force are still {in_force}, and the larger side is charged" if in_force else ""
    if pending.reason == "Infeasible":
        cause = f"Its node can never give it the size that a resize asked for: {pending.message}.{kept}"
        return Symptom("ResizeInfeasible", cause, "Resize it back, or make the pod again on a larger node")
    cause = f"Its resize waits for room on its node: {pending.message}.{kept}"
    return Symptom("ResizeDeferred", cause, "Wait, resize it back, or make the pod again on another node")


def symptoms(pod: ReportedPod, policy: PodPolicy) -> list[Symptom]:
    """Lists the problems that a pod's status shows, each with a cause and a remedy.

    If the kubelet evicted or ended the whole pod, only that is listed, and not how each container exited.
    """
    if pod.status.reason == "Evicted":
        return [_eviction(pod, policy)]
    if pod.status.phase == "Failed" and pod.status.reason:
        return [Symptom(pod.status.reason, f"The kubelet ended it: {pod.status.message}", _SEE_EVENTS)]
    if pod.status.phase == "Succeeded":
        return []
    found = [symptom for status in pod.containers for symptom in _of_container(pod, status, policy)]
    resize = None if pod.is_finished else resize_symptom(pod)
    return [*found, resize] if resize else found
