"""A pod against its account's plan."""

from collections.abc import Iterator

from berth.model.account import PlanSpec
from berth.model.devices import CLASS_PREFIX, is_device
from berth.model.formats import format_limit
from berth.model.names import CPU, DISK, MEMORY, PODS, RESOURCE_CLAIMS, RESOURCE_PREFIX, SIZES, STORAGE
from berth.model.plan_names import is_counted
from berth.model.pod import Container, Pod
from berth.model.quantity import Amounts, excess, format_quantity
from berth.policy.charge import MAX_DEVICE_NAMES, MAX_DEVICE_NAMES_LENGTH, devices
from berth.policy.pod_policy import Reason, Violation

_NOUNS = {CPU: "CPU", MEMORY: "memory", DISK: "disk", PODS: "pod", STORAGE: "storage"}
TOTALS = tuple(_NOUNS)
_TITLES = {CPU: "CPU", MEMORY: "Memory", DISK: "Disk"}
DEVICES_IN_COLUMN = 3


def room(allowance: PlanSpec, used: Amounts, resource: str) -> int | None:
    """What an account has left of one total, or None if that has no cap."""
    cap = allowance.cap(resource)
    return None if cap is None else max(0, cap - used.get(resource, 0))


def room_for(allowance: PlanSpec | None, used: Amounts, each: Amounts, wanted: int) -> int:
    """How many things of that size fit, up to `wanted`."""
    rooms = {name: room(allowance, used, name) for name in each} if allowance else {}
    return min([wanted, *(left // each[name] for name, left in rooms.items() if left is not None)])


def totals_of(allowance: PlanSpec, used: Amounts) -> list[str]:
    """The totals to show for an account: the usual ones, and any that it has a cap for or uses."""
    return [name for name in dict.fromkeys([*TOTALS, *allowance.total, *used]) if is_counted(name)]


def open_totals(allowance: PlanSpec, used: Amounts) -> list[str]:
    """Less those that the plan rules out altogether, which would only be noise."""
    names = totals_of(allowance, used)
    return [name for name in names if name in TOTALS or name in used or allowance.cap(name)]


def effective_limit(pod: Pod, container: Container, resource: str) -> int:
    """The most that the container can use; zero when nothing stops it."""
    return container.resources.limits.get(resource) or pod.spec.resources.limits.get(resource, 0)


def check_containers(pod: Pod, allowance: PlanSpec, before: Pod | None = None) -> Iterator[Violation]:
    """Each container needs limits, within the plan's maxima. A resize answers only for what it raises."""
    earlier = {each.name: each for each in before.spec.all_containers} if before else {}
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
    """A charge holds only so many names, and the rest must not escape their caps."""
    names = devices(pod)
    if len(names) > MAX_DEVICE_NAMES or sum(map(len, names)) > MAX_DEVICE_NAMES_LENGTH:
        yield Violation(
            Reason.TOO_LARGE,
            f"The pod asks for {len(names)} kinds of extended resources and huge pages, but may ask for "
            f"{MAX_DEVICE_NAMES}, whose names have {MAX_DEVICE_NAMES_LENGTH} characters in all",
        )


def check_device_classes(pod: Pod, allowance: PlanSpec) -> Iterator[Violation]:
    """Refuses a DeviceClass that the plan does not cap, if it caps another device: it may be the same one."""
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
    """The totals that would grow past the plan. One that is already past it may stay where it is."""
    growth = excess(after, before)
    return {
        resource: _shortfall(resource, growth[resource], left, allowance.cap(resource))
        for resource in dict.fromkeys([*_NOUNS, *sorted(growth)])
        if resource in growth
        and (left := room(allowance, before, resource)) is not None
        and growth[resource] > left
    }


def estimate_unsized(counts: Amounts, submitted: Amounts, injected: Amounts, allowance: PlanSpec) -> Amounts:
    """What enforcement would have charged the pods that observe mode let in without limits.

    They are taken to be like the new pod if that came without a limit too, and else to get the default.
    """
    return {
        name: count * (allowance.defaults[name] if name in submitted else injected.get(name, 0))
        for name, count in counts.items()
    }


def share(allowance: PlanSpec, used: Amounts, resource: str) -> str:
    """`used/total`, or `used` where there is no cap."""
    figures = (used.get(resource, 0), allowance.cap(resource))
    return "/".join(format_quantity(figure) for figure in figures if figure is not None)


def summary(allowance: PlanSpec, used: Amounts) -> dict[str, str]:
    """Each of kubectl's columns. None has a space or is empty, since scripts split the rows."""
    held = sorted(name for name in used if is_device(name) or name == RESOURCE_CLAIMS)
    shown = [f"{name}={share(allowance, used, name)}" for name in held[:DEVICES_IN_COLUMN]]
    if len(held) > len(shown):
        shown.append(f"+{len(held) - len(shown)}")
    return {name: share(allowance, used, name) for name in TOTALS} | {"devices": ",".join(shown) or "none"}


def remaining(allowance: PlanSpec, used: Amounts) -> dict[str, int]:
    """What is left of each total that has a cap."""
    rooms = {name: room(allowance, used, name) for name in open_totals(allowance, used)}
    return {name: left for name, left in rooms.items() if left is not None}
