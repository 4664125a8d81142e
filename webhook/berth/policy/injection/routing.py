"""Sending a pod that asks for host or floating resources to the queue."""

from typing import NamedTuple

from berth.model.names import DEFAULT_SCHEDULER
from berth.model.pod import Pod
from berth.model.resource_names import CLASS_PREFIX
from berth.policy.charge import demand, devices
from berth.policy.injection.authorship import blame_webhook, is_changed_after_berth, is_foreign_field
from berth.policy.pod_policy import PodPolicy, Reason, Violation


class Routed(NamedTuple):
    pod: Pod
    violations: tuple[Violation, ...] = ()


def _scheduler_remedy(pod: Pod) -> str:
    """Returns the advice for a pod that is refused because its schedulerName is not Berth's scheduler.

    The field has a default, so it is often unknown whether the manifest or another webhook set it.
    """
    field = f"spec.schedulerName ({pod.spec.scheduler_name[:260]!r})"
    if is_changed_after_berth(pod):
        return blame_webhook(field)
    return f"if the manifest has it, remove {field}; if not, {blame_webhook('it')}"


def _check_dynamic_devices(pod: Pod, policy: PodPolicy, asked: str) -> tuple[Violation, ...]:
    """Refuses DRA devices in a pod for a second scheduler, since two schedulers can allocate one device."""
    if not pod.spec.scheduler_name == policy.scheduler_name != DEFAULT_SCHEDULER:
        return ()
    provided = set((policy.device_classes or {}).values())
    names = sorted(name for name in devices(pod) if name in provided or name.startswith(CLASS_PREFIX))
    if not (names or pod.spec.resource_claims):
        return ()
    what = f"{names[0]}, which a DeviceClass provides" if names else "spec.resourceClaims"
    remedy = f"ask for {asked} in another pod" if asked else _scheduler_remedy(pod)
    message = (
        f"The scheduler {policy.scheduler_name!r} takes no pod with {what}, because it and the default "
        f"scheduler could allocate the same device; {remedy}"
    )
    return (Violation(Reason.SCHEDULER, message),)


def route(pod: Pod, policy: PodPolicy) -> Routed:
    """Sends a pod that asks for a host or floating resource to the one scheduler that counts them."""
    scheduler_name = policy.scheduler_name
    if asked := ", ".join(sorted(demand(pod))):
        faults = []
        if pod.spec.node_name:
            is_foreign = is_foreign_field(pod, "node_name")
            faults.append(blame_webhook("spec.nodeName") if is_foreign else "remove spec.nodeName")
        if pod.spec.scheduler_name not in (DEFAULT_SCHEDULER, scheduler_name):
            faults.append(_scheduler_remedy(pod))
        if faults:
            message = f"Only the scheduler {scheduler_name!r} can grant {asked}; {' and '.join(faults)}"
            return Routed(pod, (Violation(Reason.SCHEDULER, message),))
        pod = pod.with_spec(scheduler_name=scheduler_name)
    return Routed(pod, _check_dynamic_devices(pod, policy, asked))
