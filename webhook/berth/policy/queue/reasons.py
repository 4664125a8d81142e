"""Messages on why a pod waits or was evicted, and when to send them. They name no other account."""

import math
from collections.abc import Mapping
from operator import itemgetter
from typing import NamedTuple

from berth.model.base import Key
from berth.model.formats import format_age
from berth.model.names import RESOURCE_PREFIX
from berth.policy.queue.contenders import Holder
from berth.policy.queue.preemption import Preemption
from berth.policy.queue.queue import Queue, Why

REASONS = {
    Why.STARTING: "it is being bound",
    Why.VOLUME: "its units are set aside while its volume is provisioned",
    Why.SUCCESSOR: "it was drained, and its units are kept briefly for its workload's next pod",
    Why.TURN: "it is its turn, and the scheduler has yet to take it",
    Why.NEXT: "what comes free is set aside for it",
    Why.BEHIND: "others are ahead of it",
    Why.HOLDER_STUCK: "what it needs is held by a pod that is stuck terminating",
    Why.PASSED_OVER: "it did not use its turn, so for now it gets only what nobody else wants",
    Why.OUT_OF_TIME: "its account has kept units idle for too long, so for now none are set aside for it",
    Why.GATED: "it has another controller's scheduling gate",
    Why.NO_NODE: "no node can take it",
    Why.TOO_LARGE: "it asks for more than exists",
    Why.STALE: "the published figures are stale",
    Why.UNPUBLISHED: "nobody publishes what it asks for",
    Why.CONFLICT: "conflicting ResourceSets publish what it asks for",
}

# Most waits are shorter than this, and cost no write.
QUIET_SECONDS = 3
# An Event lasts an hour by default.
REPEAT_SECONDS = 1800

_UNDER_WAY = (Why.STARTING, Why.TURN)


def describe_place(places: Mapping[str, int], why: Why) -> str:
    if not places:
        state = "Not waiting for others" if why in (Why.STARTING, Why.VOLUME) else "No place"
        return f"{state}: {REASONS[why]}"
    by_resource = [
        f"{place} for {resource.removeprefix(RESOURCE_PREFIX)}, with {place - 1} ahead"
        for resource, place in places.items()
    ]
    return f"Place {'; '.join(by_resource)}: {REASONS[why]}"


def describe_preemption(preemption: Preemption, victim: Holder) -> str:
    waiter = preemption.waiter
    names = ", ".join(sorted(waiter.demand.keys() & victim.demand.keys()))
    if victim.priority < waiter.priority:
        return f"Preempted to free {names} for a pod of higher priority"
    return f"Preempted to free {names} for an account below its fair share, as this one is above its own"


def describe_expiry(holder: Holder, now: float) -> str:
    return (
        f"Deleted to free {', '.join(holder.demand)} for a pod that waits: this one had no node "
        f"{format_age(now - holder.granted_at)} after its turn came"
    )


class Notice(NamedTuple):
    places: Mapping[str, int]
    why: Why
    at: float


def _is_news(told: Notice, notice: Notice) -> bool:
    """Whether a pod's place in the queue (`notice`) needs a new Event, given the last one sent (`told`).

    It does if the reason or the resources have changed, if a position has moved by a tenth or more, or if
    REPEAT_SECONDS have passed.
    """
    if (told.why, told.places.keys()) != (notice.why, notice.places.keys()):
        return True
    has_moved = any(10 * abs(told.places[name] - place) >= place for name, place in notice.places.items())
    return has_moved or notice.at - told.at > REPEAT_SECONDS


def due_notices(
    queue: Queue, told: Mapping[Key, Notice], served: Mapping[str, float], most: int
) -> dict[Key, Notice]:
    """Chooses up to `most` waiters that should now get an Event about their place in the queue.

    `told` has each pod's last notice. `served` has the time of each account's last one, so that accounts take
    turns.
    """
    now = queue.inputs.now
    by_account: dict[str, list[tuple[float, Key, Notice]]] = {}
    for key, (waiter, why, _) in queue.entries.items():
        if why in _UNDER_WAY or now - waiter.created < QUIET_SECONDS:
            continue
        notice, before = Notice(queue.places.get(key, {}), why, now), told.get(key)
        if before is None or _is_news(before, notice):
            by_account.setdefault(waiter.account, []).append(
                (before.at if before else -math.inf, key, notice)
            )
    ranked = [
        ((turn, served.get(account, -math.inf)), key, notice)
        for account, due in by_account.items()
        for turn, (_, key, notice) in enumerate(sorted(due, key=itemgetter(0))[:most])
    ]
    return {key: notice for _, key, notice in sorted(ranked, key=itemgetter(0))[:most]}
