"""A pod's priority against its plan's `maxPriority`."""

from collections.abc import Iterator

from berth.model.account import PlanSpec
from berth.model.core import PriorityClass
from berth.model.pod import Pod
from berth.policy.pod_policy import Reason, Violation

# Every cluster has these, so `berth check` knows them without one.
BUILT_IN_CLASSES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


def class_to_check(pod: Pod, allowance: PlanSpec | None) -> str | None:
    """The PriorityClass that the verdict depends on. A template names one, and has no `priority` yet."""
    if allowance is None or allowance.max_priority is None:
        return None
    if pod.spec.priority and pod.spec.priority <= allowance.max_priority:
        return None
    return pod.spec.priority_class_name or None


def check_priority(pod: Pod, allowance: PlanSpec, found: PriorityClass | None) -> Iterator[Violation]:
    """What a pod gets by naming no class is always allowed, or nothing could run."""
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
