"""Routing a pod that asks for host or floating resources to Berth's scheduling gate or Berth's scheduler."""

from typing import NamedTuple

from berth.model.asks import MAX_ASKS_LENGTH, format_asks, parse_asks
from berth.model.names import (
    ASKS_ANNOTATION,
    DEFAULT_SCHEDULER,
    GRANT_ANNOTATION,
    GRANTED_AT_ANNOTATION,
    QUEUE_GATE,
)
from berth.model.pod import Container, Named, Pod
from berth.model.quantity import UNIT, Amounts
from berth.model.resource_names import CLASS_PREFIX
from berth.policy.charge import demand, demand_in_spec, devices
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
    """Returns a violation if a pod that uses Berth's separate scheduler asks for DRA devices.

    That scheduler and the default one could allocate the same device.
    """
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


def _can_be_gated(pod: Pod, policy: PodPolicy, asked: Amounts) -> bool:
    """Whether the pod can wait behind Berth's scheduling gate, and so keep its own scheduler.

    The pod must ask only for whole units of floating resources, few enough to list in an annotation, and must
    not name Berth's scheduler.
    """
    if policy.floating is None or policy.scheduler_name in (DEFAULT_SCHEDULER, pod.spec.scheduler_name):
        return False
    return (
        asked.keys() <= policy.floating
        and asked.keys().isdisjoint(pod.spec.overhead)
        # Left in its limits, a fraction is refused by the API server.
        and not any(amount % UNIT for amount in asked.values())
        and len(format_asks(asked)) <= MAX_ASKS_LENGTH
    )


def with_gate(pod: Pod, asked: Amounts) -> Pod:
    """Returns the pod with Berth's scheduling gate, and the requests `asked` moved to an annotation."""

    def without_asks(container: Container) -> Container:
        requests, limits = (
            {name: amount for name, amount in side.items() if name not in asked}
            for side in (container.resources.requests, container.resources.limits)
        )
        return container.but(resources=container.resources.but(requests=requests, limits=limits))

    if not pod.has_queue_gate:
        pod = pod.with_spec(scheduling_gates=(*pod.spec.scheduling_gates, Named(name=QUEUE_GATE)))
    if pod.asks != asked:
        pod = pod.with_annotations({ASKS_ANNOTATION: format_asks(asked)})
    # A copy of a pod that has run has these.
    pod = pod.with_annotations({GRANT_ANNOTATION: None, GRANTED_AT_ANNOTATION: None})
    return pod.with_containers(without_asks)


def _ungated(pod: Pod) -> Pod:
    """Returns the pod without Berth's scheduling gate, and with its annotated requests in its containers.

    A request that no container has yet goes to the first container.
    """
    in_spec, (first, *others) = demand_in_spec(pod), pod.spec.containers
    moved, sizes = {name: amount for name, amount in pod.asks.items() if name not in in_spec}, first.resources
    first = first.but(resources=sizes.but(requests=sizes.requests | moved, limits=sizes.limits | moved))
    gates = tuple(gate for gate in pod.spec.scheduling_gates if gate.name != QUEUE_GATE)
    return pod.with_spec(containers=(first, *others), scheduling_gates=gates).with_annotations(
        {ASKS_ANNOTATION: None}
    )


def route(pod: Pod, policy: PodPolicy) -> Routed:
    """Returns the pod with Berth's scheduling gate or Berth's scheduler, if it asks for Berth resources.

    The gate serves pods that ask only for floating resources. The result has a violation if the pod's
    annotation is malformed, or if its nodeName, schedulerName or DRA devices would get round the queue.
    """
    try:
        parse_asks(pod.metadata.annotations.get(ASKS_ANNOTATION, ""))
    except ValueError as error:
        return Routed(pod, (Violation(Reason.INVALID, str(error)),))
    if not (asked := demand(pod)) or not pod.spec.containers:
        return Routed(pod, _check_dynamic_devices(pod, policy, ""))
    names = ", ".join(sorted(asked))
    scheduler = policy.scheduler_name
    is_gated = _can_be_gated(pod, policy, asked)
    faults = []
    if pod.spec.node_name:
        is_foreign = is_foreign_field(pod, "node_name")
        faults.append(blame_webhook("spec.nodeName") if is_foreign else "remove spec.nodeName")
    if not is_gated and pod.spec.scheduler_name not in (DEFAULT_SCHEDULER, scheduler):
        faults.append(_scheduler_remedy(pod))
    if faults:
        granter = "Berth's queue" if is_gated else f"the scheduler {scheduler!r}"
        return Routed(
            pod, (Violation(Reason.SCHEDULER, f"Only {granter} can grant {names}; {' and '.join(faults)}"),)
        )
    if is_gated:
        return Routed(with_gate(pod, asked))
    pod = _ungated(pod).with_spec(scheduler_name=scheduler)
    return Routed(pod, _check_dynamic_devices(pod, policy, names))
