"""Why a pod waits, in words that name nothing of another tenant."""

from collections.abc import Mapping

from berth.model.names import RESOURCE_PREFIX
from berth.policy.queue.contenders import Holder
from berth.policy.queue.preemption import Preemption
from berth.policy.queue.queue import Why

REASONS = {
    Why.STARTING: "it is being bound",
    Why.VOLUME: "its units are set aside while its volume is provisioned",
    Why.TURN: "it is its turn, and the scheduler has yet to take it",
    Why.NEXT: "what comes free is set aside for it",
    Why.BEHIND: "others are ahead of it",
    Why.HOLDER_STUCK: "what it needs is held by a pod that is stuck terminating",
    Why.PASSED_OVER: "it did not use its turn, so for now it gets only what nobody else wants",
    Why.GATED: "it has a scheduling gate",
    Why.NO_NODE: "no node can take it",
    Why.TOO_LARGE: "it asks for more than exists",
    Why.STALE: "the published figures are stale",
    Why.UNPUBLISHED: "nobody publishes what it asks for",
    Why.CONFLICT: "conflicting ResourceSets publish what it asks for",
}


def describe_place(places: Mapping[str, int], why: Why) -> str:
    if not places:
        return (
            f"{'Not waiting for others' if why in (Why.STARTING, Why.VOLUME) else 'No place'}: {REASONS[why]}"
        )
    each = [
        f"{place} for {resource.removeprefix(RESOURCE_PREFIX)}, with {place - 1} ahead"
        for resource, place in places.items()
    ]
    return f"Place {'; '.join(each)}: {REASONS[why]}"


def describe_preemption(preemption: Preemption, victim: Holder) -> str:
    waiter = preemption.waiter
    names = ", ".join(sorted(waiter.demand.keys() & victim.demand.keys()))
    if victim.priority < waiter.priority:
        return f"Preempted to free {names} for a pod of higher priority"
    return f"Preempted to free {names} for an account below its fair share, as this one is above its own"
