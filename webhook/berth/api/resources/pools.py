"""The API's results for host and floating resources: their pools, and the pods that hold or wait for them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated

from pydantic import PlainSerializer

from berth.cluster.pools import ClusterPools
from berth.model.formats import in_units
from berth.model.names import RESOURCE_PREFIX
from berth.model.quantity import UNIT
from berth.model.resource_set import ResourceSet, SetType
from berth.model.result import Number, Result, UnlessNone, named
from berth.policy.queue.queue import Entry, Queue, Why
from berth.policy.queue.reasons import REASONS


@dataclass(frozen=True)
class Waiter(Result):
    """A pod's place in the queue for one resource. A pod that asks for two resources has two of these."""

    resource: str
    place: int | None
    """The pod's position in line, from 1. None if the pod cannot be served now, or is already starting."""
    pod: str
    """The waiting pod, as NAMESPACE/NAME."""
    account: str
    """The pod's account, or `namespace/NAME` if its namespace has none."""
    priority: int
    need: int
    set_aside: int
    set_aside_in: str | None
    """The ResourceSet in which units are set aside for the pod."""
    waiting_seconds: int
    reason: str
    message: str


@dataclass(frozen=True)
class ResourceQueue(Result):
    waiters: tuple[Waiter, ...]
    """The waiting pods, sorted by resource and then in the order in which they will be served."""


def describe_entry(queue: Queue, entry: Entry) -> Iterator[Waiter]:
    waiter, portions = entry.waiter, {portion.resource: portion for portion in entry.set_aside}
    # A StatefulSet's next pod has the name of the one that it succeeds.
    places = {} if entry.why is Why.SUCCESSOR else queue.places.get(waiter.key, {})
    for resource, need in waiter.demand.items():
        portion = portions.get(resource)
        yield Waiter(
            resource=resource.removeprefix(RESOURCE_PREFIX),
            place=places.get(resource),
            pod=str(waiter.key),
            account=waiter.account,
            priority=waiter.priority,
            need=need // UNIT,
            set_aside=portion.amount // UNIT if portion else 0,
            set_aside_in=portion.owner if portion else None,
            waiting_seconds=max(0, int(queue.inputs.now - waiter.created)),
            reason=entry.why.value,
            message=REASONS[entry.why],
        )


def describe_queue(queue: Queue, name: str | None = None) -> ResourceQueue:
    def order(waiter: Waiter) -> tuple[str, float]:
        goes_first = waiter.reason in (Why.VOLUME, Why.SUCCESSOR)
        return waiter.resource, waiter.place or (0 if goes_first else math.inf)

    entries = (*queue.kept, *queue.entries.values())
    waiters = (waiter for entry in entries for waiter in describe_entry(queue, entry))
    return ResourceQueue(
        tuple(sorted((waiter for waiter in waiters if name in (None, waiter.resource)), key=order))
    )


@dataclass(frozen=True)
class Pool(Result):
    """The capacity, and the held and free units, of one resource in one ResourceSet."""

    name: str
    type: SetType
    set: str
    capacity: Number
    held: Number
    used_outside: Number
    free: Number
    version: int
    age_seconds: int | float | None
    stale: bool
    holders: UnlessNone[Mapping[str, int] | None] = None
    waiters: UnlessNone[Mapping[str, int] | None] = None
    """The units that each waiting pod needs, by NAMESPACE/POD. Like `holders`, None unless asked for."""


@dataclass(frozen=True)
class ResourceSnapshot(Result):
    version: Annotated[int, PlainSerializer(str)]
    pools: Annotated[tuple[Pool, ...], named("resources")]
    unpublished: UnlessNone[Mapping[str, Mapping[str, int]] | None] = None
    """The pods that wait for each resource that nobody publishes. None unless waiters were asked for."""
    set_aside: tuple[Waiter, ...] = ()
    """The waiting pods for which free units are set aside. Empty if the caller may not list pods."""


def describe_pool(pools: ClusterPools, owner: ResourceSet, resource: str, now: datetime) -> Pool:
    entry, pool = owner.entries[resource], pools.pool(owner, resource)
    seconds = entry.age(now)
    return Pool(
        name=resource.removeprefix(RESOURCE_PREFIX),
        type=owner.spec.type,
        set=owner.name,
        capacity=entry.value,
        held=in_units(pool.capacity - pool.free),
        used_outside=entry.used_outside,
        free=in_units(max(0, pool.free)),
        version=entry.version,
        age_seconds=None if seconds is None else round(seconds, 1),
        stale=pool.is_stale(now.timestamp()),
    )


def describe_snapshot(
    pools: ClusterPools, *, holders: bool = False, waiters: bool = False
) -> ResourceSnapshot:
    now, described = datetime.now(UTC), []
    queues: dict[str, dict[str, int]] = {}
    in_line = describe_queue(pools.queue).waiters if pools.queue else ()
    for waiter in in_line:
        queues.setdefault(waiter.resource, {})[waiter.pod] = waiter.need
    for owner in pools.sets:
        for resource in owner.entries:
            pool = describe_pool(pools, owner, resource, now)
            if holders:
                pool = replace(pool, holders=pools.holders(owner, resource))
            if waiters:
                pool = replace(pool, waiters=queues.get(pool.name, {}))
            described.append(pool)
    published = {pool.name for pool in described}
    unpublished = {name: queue for name, queue in queues.items() if name not in published}
    return ResourceSnapshot(
        pools.snapshot.version,
        tuple(sorted(described, key=lambda pool: (pool.name, pool.set))),
        unpublished if waiters else None,
        tuple(waiter for waiter in in_line if waiter.set_aside),
    )
