"""Berth never leaves a workload with fewer Ready pods, save by preemption or an operator's order."""

from tests.soak.observer.history import Expiry, Owner, Pod, replay
from tests.soak.promises.breach import Breach


def _ready(state, workload):
    return sum(pod.is_live and pod.is_ready for pod in state.pods_of(workload))


def check(history):
    """A watch does not say who deleted a pod. Berth's Event does, for a pod whose surge ran out."""
    expired = {entry.fact.name for entry in history if isinstance(entry.fact, Expiry)}
    ready_before_surge, breaches = {}, []
    for entry, previous, state in replay(history):
        pod = entry.fact
        if not isinstance(pod, Pod) or pod.name not in expired:
            continue
        if previous is None:
            ready_before_surge[pod.name] = _ready(state, pod.workload) - pod.is_ready
        elif previous.is_live and previous.is_ready and (entry.is_gone or pod.is_terminating):
            wanted = sum(owner.wanted for owner in state.all(Owner) if owner.workload == pod.workload)
            owed, left = min(wanted, max(1, ready_before_surge[pod.name])), _ready(state, pod.workload)
            if left < owed:
                message = f"Berth deleted {pod.name}, which was Ready, and left {left} Ready pods of {owed}"
                breaches.append(Breach(entry.at, pod.account, message))
    return breaches
