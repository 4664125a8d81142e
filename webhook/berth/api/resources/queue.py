"""The pods that wait for host and floating resources."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from berth.model.names import RESOURCE_PREFIX
from berth.model.quantity import UNIT
from berth.policy.queue.queue import Entry, Queue, Why
from berth.policy.queue.reasons import REASONS


@dataclass(frozen=True)
class Waiter:
    """One pod's wait for one resource. A pod that asks for two is listed under each."""

    resource: str
    place: int | None
    """From 1. None for a pod that cannot be served now, or is past waiting."""
    pod: str
    """NAMESPACE/NAME."""
    account: str
    """`namespace/NAME` for a namespace outside accounts."""
    priority: int
    need: int
    set_aside: int
    set_aside_in: str | None
    """The ResourceSet in which units are set aside for it."""
    waiting_seconds: int
    reason: str
    message: str

    def to_json(self) -> dict[str, Any]:
        return {
            "resource": self.resource,
            "place": self.place,
            "pod": self.pod,
            "account": self.account,
            "priority": self.priority,
            "need": self.need,
            "setAside": self.set_aside,
            "setAsideIn": self.set_aside_in,
            "waitingSeconds": self.waiting_seconds,
            "reason": self.reason,
            "message": self.message,
        }


@dataclass(frozen=True)
class ResourceQueue:
    waiters: tuple[Waiter, ...]
    """By resource, and then in the order in which they will be served."""

    def to_json(self) -> dict[str, Any]:
        return {"waiters": [waiter.to_json() for waiter in self.waiters]}


def describe_entry(queue: Queue, entry: Entry) -> Iterator[Waiter]:
    waiter, portions = entry.waiter, {portion.resource: portion for portion in entry.set_aside}
    for resource, need in waiter.demand.items():
        portion = portions.get(resource)
        yield Waiter(
            resource=resource.removeprefix(RESOURCE_PREFIX),
            place=queue.places.get(waiter.key, {}).get(resource),
            pod=str(waiter.key),
            account=waiter.account,
            priority=waiter.priority,
            need=need // UNIT,
            set_aside=portion.amount // UNIT if portion else 0,
            set_aside_in=portion.owner if portion else None,
            waiting_seconds=max(0, int(queue.contest.now - waiter.created)),
            reason=entry.why.value,
            message=REASONS[entry.why],
        )


def describe_queue(queue: Queue, name: str | None = None) -> ResourceQueue:
    def order(waiter: Waiter) -> tuple[str, float]:
        return waiter.resource, waiter.place or (0 if waiter.reason == Why.VOLUME else math.inf)

    waiters = (waiter for entry in queue.entries.values() for waiter in describe_entry(queue, entry))
    return ResourceQueue(
        tuple(sorted((each for each in waiters if name in (None, each.resource)), key=order))
    )
