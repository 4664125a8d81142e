"""Checks a pod against the caps of its account's plan, and builds the status of Accounts and ResourceSets."""

from collections.abc import Collection, Iterator

from berth.model.account import Account, Plan, PlanSpec, Status
from berth.model.core import PriorityClass
from berth.model.formats import format_limit
from berth.model.names import (
    CPU,
    DISK,
    MEMORY,
    PODS,
    RESOURCE_CLAIMS,
    RESOURCE_PREFIX,
    SIZES,
    STORAGE,
    VOLUME_CLAIMS,
)
from berth.model.pod import Container, Pod
from berth.model.quantity import Amounts, excess, format_quantity
from berth.model.resource_names import CLASS_PREFIX, is_counted, is_device
from berth.model.resource_set import ResourceSet
from berth.policy.charge import MAX_DEVICE_NAMES, MAX_DEVICE_NAMES_LENGTH, devices
from berth.policy.pod_policy import Reason, Violation

_NOUNS = {CPU: "CPU", MEMORY: "memory", DISK: "disk", PODS: "pod", STORAGE: "storage"}
TOTALS = tuple(_NOUNS)
_TITLES = {CPU: "CPU", MEMORY: "Memory", DISK: "Disk"}
DEVICES_IN_COLUMN = 3

# Every cluster has these, so `berth check` knows them without one.
BUILT_IN_CLASSES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}

# How many names without a cap of their own an Account's status shows, since tenants choose them.
MAX_UNCAPPED = 64
_OF_EVERY_POD = (*SIZES, PODS)


def room(allowance: PlanSpec, used: Amounts, resource: str) -> int | None:
    """Returns how much of `resource` an account charged `used` has left, or None if the plan has no cap."""
    cap = allowance.cap(resource)
    return None if cap is None else max(0, cap - used.get(resource, 0))


def room_for(allowance: PlanSpec | None, used: Amounts, each: Amounts, wanted: int) -> int:
    """Returns how many pods or volume claims, up to `wanted`, fit in the plan if each is charged `each`."""
    rooms = {name: room(allowance, used, name) for name in each} if allowance else {}
    return min([wanted, *(left // each[name] for name, left in rooms.items() if left is not None)])


def totals_of(allowance: PlanSpec, used: Amounts) -> list[str]:
    """Lists CPU, memory, disk, pods, storage, and any other resource that is capped or charged in `used`."""
    return [name for name in dict.fromkeys([*TOTALS, *allowance.total, *used]) if is_counted(name)]


def open_totals(allowance: PlanSpec, used: Amounts) -> list[str]:
    """Lists the names of the resources to show in an account's quota.

    An unused resource that the plan caps at zero is left out, unless it is CPU, memory, disk, pods or
    storage.
    """
    names = totals_of(allowance, used)
    return [name for name in names if name in TOTALS or name in used or allowance.cap(name)]


def effective_limit(pod: Pod, container: Container, resource: str) -> int:
    """Returns the container's limit on `resource`, or else the pod-level limit, or 0 if there is neither."""
    return container.resources.limits.get(resource) or pod.spec.resources.limits.get(resource, 0)


def largest_limits(pod: Pod) -> dict[str, int]:
    """Returns the largest CPU, memory and disk limit that any one of the pod's containers has."""
    containers = pod.spec.all_containers
    return {
        size: max((effective_limit(pod, container, resource) for container in containers), default=0)
        for size, resource in SIZES.items()
    }


def check_containers(pod: Pod, allowance: PlanSpec, before: Pod | None = None) -> Iterator[Violation]:
    """Yields a violation for each container limit that is missing or above the plan's per-container maximum.

    For a resize, `before` is the pod as it was, and limits that are unchanged or lowered are not checked.
    """
    earlier = {container.name: container for container in before.spec.all_containers} if before else {}
    for container in pod.spec.all_containers:
        for size, resource in SIZES.items():
            limit = effective_limit(pod, container, resource)
            if before and container.name in earlier:
                had = effective_limit(before, earlier[container.name], resource)
                if limit == had or 0 < limit < had:
                    continue
            if not limit:
                yield Violation(
                    Reason.NOT_APPLIED,
                    f"Container {container.name!r} has no {resource} limit, so it cannot be charged; "
                    f"set resources.limits.{resource}",
                )
            elif limit > (most := allowance.per_container.get(size, limit)):
                yield Violation(
                    Reason.PER_CONTAINER,
                    f"Container {container.name!r}: {_TITLES[size]} limit ({format_limit(size, limit)}) "
                    f"exceeds per-container max ({format_limit(size, most)})",
                    resource=size,
                    requested=limit,
                    available=most,
                    cap=most,
                )


def check_device_names(pod: Pod) -> Iterator[Violation]:
    """Yields a violation if the pod's extended resources and huge pages have too many or too long names.

    Berth records a bounded number of names for each pod, and the rest would escape the plan's caps.
    """
    names = devices(pod)
    if len(names) > MAX_DEVICE_NAMES or sum(map(len, names)) > MAX_DEVICE_NAMES_LENGTH:
        yield Violation(
            Reason.TOO_LARGE,
            f"The pod asks for {len(names)} kinds of extended resources and huge pages, but may ask for "
            f"{MAX_DEVICE_NAMES}, whose names have {MAX_DEVICE_NAMES_LENGTH} characters in all",
        )


def check_device_classes(pod: Pod, allowance: PlanSpec) -> Iterator[Violation]:
    """Yields a violation if the pod asks for an uncapped DeviceClass while the plan caps another device.

    The class might provide the capped device under another name, and so bypass the cap.
    """
    uncapped = [
        name for name in devices(pod) if name.startswith(CLASS_PREFIX) and allowance.cap(name) is None
    ]
    if uncapped and any(map(_caps_devices, allowance.total)):
        yield Violation(
            Reason.CONFLICT,
            f"The plan caps devices, and the DeviceClass of {uncapped[0]} names no extended resource to "
            "count it under; ask an administrator to list it in the plan's total",
            resource=uncapped[0],
        )


def _caps_devices(key: str) -> bool:
    return key == RESOURCE_CLAIMS or ("/" in key and not key.startswith(RESOURCE_PREFIX))


def _shortfall(resource: str, requested: int, available: int, cap: int | None) -> Violation:
    message = (
        f"Insufficient {_NOUNS.get(resource, resource)} quota. "
        f"Available: {format_limit(resource, available)}, Requested: {format_limit(resource, requested)}"
    )
    return Violation(Reason.QUOTA, message, resource, requested, available, cap)


def shortfalls(allowance: PlanSpec, before: Amounts, after: Amounts) -> dict[str, Violation]:
    """Returns a violation for each resource whose charge grows from `before` to `after`, to over its cap.

    A charge that is over the plan's cap already is allowed as long as it does not grow.
    """
    growth = excess(after, before)
    return {
        resource: _shortfall(resource, growth[resource], left, allowance.cap(resource))
        for resource in dict.fromkeys([*_NOUNS, *sorted(growth)])
        if resource in growth
        and (left := room(allowance, before, resource)) is not None
        and growth[resource] > left
    }


def estimate_unsized(counts: Amounts, submitted: Amounts, injected: Amounts, allowance: PlanSpec) -> Amounts:
    """Estimates the charge under enforcement of the pods that observe mode admitted without limits.

    `counts` has the number of such pods for each resource. If the pod now being judged also lacked that limit
    as `submitted`, each counts as that pod's `injected` amount. Otherwise each counts as the plan's default.
    """
    return {
        name: count * (allowance.defaults[name] if name in submitted else injected.get(name, 0))
        for name, count in counts.items()
    }


def share(allowance: PlanSpec, used: Amounts, resource: str) -> str:
    """Formats an account's charge for `resource` as `used/cap`, or as `used` where there is no cap."""
    figures = (used.get(resource, 0), allowance.cap(resource))
    return "/".join(format_quantity(figure) for figure in figures if figure is not None)


def summary(allowance: PlanSpec, used: Amounts) -> dict[str, str]:
    """Returns the text of each column that kubectl shows for an Account.

    No value is empty or contains a space, because scripts split rows at spaces.
    """
    held = sorted(name for name in used if is_device(name) or name == RESOURCE_CLAIMS)
    shown = [f"{name}={share(allowance, used, name)}" for name in held[:DEVICES_IN_COLUMN]]
    if len(held) > len(shown):
        shown.append(f"+{len(held) - len(shown)}")
    return {name: share(allowance, used, name) for name in TOTALS} | {"devices": ",".join(shown) or "none"}


def remaining(allowance: PlanSpec, used: Amounts) -> dict[str, int]:
    """Returns how much an account charged `used` has left of each resource that its plan caps."""
    rooms = {name: room(allowance, used, name) for name in open_totals(allowance, used)}
    return {name: left for name, left in rooms.items() if left is not None}


def class_to_check(pod: Pod, allowance: PlanSpec | None) -> str | None:
    """Returns the name of the PriorityClass needed to check the pod against `maxPriority`, or None."""
    if allowance is None or allowance.max_priority is None:
        return None
    if pod.spec.priority and pod.spec.priority <= allowance.max_priority:
        return None
    return pod.spec.priority_class_name or None


def check_priority(pod: Pod, allowance: PlanSpec, found: PriorityClass | None) -> Iterator[Violation]:
    """Yields a violation if the pod's priority exceeds the plan's `maxPriority` and is not the default."""
    name, most = pod.spec.priority_class_name, allowance.max_priority
    priority = pod.spec.priority or (found.value if found else BUILT_IN_CLASSES.get(name, 0))
    is_default = found.global_default if found else not (name or priority)
    if most is not None and priority > most and not is_default:
        source = f" of PriorityClass {name!r}" if name else ""
        yield Violation(
            Reason.PRIORITY,
            f"The priority {priority}{source} exceeds the plan's maxPriority ({most}); "
            "use a lower class, or remove spec.priorityClassName",
        )


def account_status(account: Account, plan: Plan | None, namespaces: Collection[str], used: Amounts) -> Status:
    allowance = account.spec.allowance(plan) if plan else PlanSpec()
    hard = allowance.total
    chosen = used.keys() & {*hard, STORAGE, VOLUME_CLAIMS, RESOURCE_CLAIMS}
    uncapped = sorted(used.keys() - {*_OF_EVERY_POD, *chosen})[:MAX_UNCAPPED]
    # An empty map would read as unknown.
    shown = {name: used.get(name, 0) for name in (*_OF_EVERY_POD, *sorted(chosen), *uncapped)}
    return Status().but(
        used=shown, hard=hard, scope=tuple(sorted(namespaces)), summary=summary(allowance, used)
    )


def set_status(resource_set: ResourceSet, held: Amounts) -> Status:
    """Returns the status that a ResourceSet should have when pods hold `held` of its units.

    An empty status stays empty until some unit is in use.
    """
    used = {name: held.get(name, 0) for name in sorted(resource_set.entries)}
    if resource_set.status == Status() and not any(used.values()):
        return resource_set.status
    return Status().but(used=used, scope=tuple(used))
