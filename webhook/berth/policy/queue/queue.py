"""The queue for host and floating resources: the waiting pods' order, and the units set aside for each."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple

from berth.model.base import Key
from berth.model.quantity import Amounts
from berth.policy.queue.contenders import Holder, QueueInputs, Room, Standing, Waiter
from berth.policy.queue.fit import naming_obstacle

_Rank = tuple[bool, int, int, float, float, Key]
_HEAD_STARTS = {Standing.PROVISIONING: -2, Standing.KEEPS_PLACE: -1, Standing.EXPECTED: -1}


class Shares:
    """Tracks each account's share of each resource: the units that its pods hold or have set aside."""

    def __init__(
        self, held: Counter[tuple[str, str]], weights: Mapping[str, int], total: Callable[[str], int]
    ) -> None:
        self.held = held.copy()
        self._weights = weights
        self._total = total

    def add(self, account: str, amounts: Amounts, sign: int = 1) -> None:
        for resource, amount in amounts.items():
            self.held[account, resource] += sign * amount

    def of(self, waiter: Waiter) -> float:
        """Returns the largest share that the pod's account has of a resource the pod asks for, per weight.

        One figure for all resources gives one order for all, so two pods never each wait behind the other.
        """
        weight = self._weights.get(waiter.account, 1)
        return max(
            [self.held[waiter.account, name] / (weight * (self._total(name) or 1)) for name in waiter.demand]
        )


def in_order(waiters: Iterable[Waiter], shares: Shares) -> Iterator[Waiter]:
    """Yields waiters in queue order: highest priority first, then smallest account share, then oldest.

    Waiters that the scheduler failed to place in their turn come last. Within a priority, those whose
    PersistentVolume is being provisioned come first, and then those that have some units set aside. The
    caller may add to `shares` while iterating, and the remaining waiters are then ordered by the new values.
    """

    def rank(waiter: Waiter) -> _Rank:
        return (
            waiter.standing is Standing.PASSED_OVER,
            -waiter.priority,
            _HEAD_STARTS.get(waiter.standing, 0),
            shares.of(waiter),
            waiter.created,
            waiter.key,
        )

    # Waiters that differ only in age form one line, with the oldest at its end.
    lines: defaultdict[object, list[Waiter]] = defaultdict(list)
    for waiter in waiters:
        lines[waiter.account, waiter.priority, waiter.standing, *waiter.demand].append(waiter)
    for line in lines.values():
        line.sort(key=attrgetter("created", "key"), reverse=True)
    heads = [(rank(line[-1]), line) for line in lines.values()]
    heapq.heapify(heads)
    while heads:
        known, line = heads[0]
        # Shares only rise, so a rank that is out of date can only be too good.
        if len(heads) == 1 or known == rank(line[-1]):
            yield line.pop()
        if not line:
            heapq.heappop(heads)
        elif len(heads) > 1:
            heapq.heapreplace(heads, (rank(line[-1]), line))


class Why(StrEnum):
    STARTING = "Starting"
    VOLUME = "Volume"
    SUCCESSOR = "Successor"
    TURN = "Turn"
    NEXT = "Next"
    """The pod is first in line for the units that it lacks, so units that come free are set aside for it."""
    BEHIND = "Behind"
    HOLDER_STUCK = "HolderStuck"
    PASSED_OVER = "PassedOver"
    OUT_OF_TIME = "OutOfTime"
    GATED = "Gated"
    NO_NODE = "NoNode"
    TOO_LARGE = "TooLarge"
    STALE = "Stale"
    UNPUBLISHED = "Unpublished"
    CONFLICT = "Conflict"


_NOTHING_SET_ASIDE = {Standing.PASSED_OVER: Why.PASSED_OVER, Standing.OUT_OF_TIME: Why.OUT_OF_TIME}
_HAVE_A_PLACE = frozenset({Why.TURN, Why.NEXT, Why.BEHIND, Why.HOLDER_STUCK, *_NOTHING_SET_ASIDE.values()})


class Portion(NamedTuple):
    resource: str
    owner: str
    """The name of the ResourceSet: a floating set, or a node's own."""
    amount: int


class Entry(NamedTuple):
    waiter: Waiter
    why: Why
    set_aside: tuple[Portion, ...] = ()


@dataclass(frozen=True)
class Queue:
    inputs: QueueInputs
    entries: dict[Key, Entry]
    """Each waiting pod's reason for waiting and the units set aside for it, in queue order."""
    awaited: Collection[str]
    """The resources of which some waiting pod lacks units."""
    kept: Collection[Entry] = ()
    """The units set aside for drained pods' replacements that have not been created yet."""

    def hosts_closed_to(self, key: Key) -> dict[str, str]:
        """Returns the hosts where the waiter `key` would need units that are set aside for earlier waiters.

        Each host maps to the name of the resource that is short there.
        """
        demand, hosts = self.entries[key].waiter.demand, self.inputs.snapshot.hosts
        taken: Counter[tuple[str, str]] = Counter()
        for entry in takewhile(lambda entry: entry.waiter.key != key, self.entries.values()):
            for resource, owner, amount in entry.set_aside:
                taken[resource, owner] += amount
        return {
            host: resource
            for (resource, host), amount in taken.items()
            if resource in demand
            and resource in hosts
            and hosts[resource][host].free - amount < demand[resource]
        }

    @cached_property
    def places(self) -> dict[Key, dict[str, int]]:
        """Each waiting pod's position in line for each resource, from 1, if all earlier pods are served.

        A pod that cannot be served has no position.
        """
        shares = Shares(self.inputs.holders.held, self.inputs.weights, Room(self.inputs).total)
        for entry in self.entries.values():
            if entry.why in (Why.STARTING, Why.VOLUME):
                shares.add(entry.waiter.account, entry.waiter.demand)
        counts: Counter[str] = Counter()
        places = {}
        for waiter in in_order((e.waiter for e in self.entries.values() if e.why in _HAVE_A_PLACE), shares):
            shares.add(waiter.account, waiter.demand)
            counts.update(waiter.demand.keys())
            places[waiter.key] = {resource: counts[resource] for resource in waiter.demand}
        return places

    def gained_since(self, earlier: "Queue") -> Iterator[Key]:
        """Yields the waiting pods that have more units set aside than in `earlier`, but not yet enough."""
        for key, entry in self.entries.items():
            before = earlier.entries.get(key) if entry.why is Why.NEXT else None
            if before and before.why is Why.NEXT and _part_held(entry) > _part_held(before):
                yield key


def _part_held(entry: Entry) -> float:
    return sum(portion.amount / entry.waiter.demand[portion.resource] for portion in entry.set_aside)


class Allocation:
    """One pass over the resource queue, which sets free units aside for the waiting pods in order.

    The pods in `gone` are treated as if they had ended and freed their units.
    """

    def __init__(self, inputs: QueueInputs, gone: Collection[Holder] = ()) -> None:
        self.room = Room(inputs, gone)
        self.shares = Shares(inputs.holders.held, inputs.weights, self.room.total)
        self._inputs = inputs
        self._hosts = inputs.snapshot.hosts
        self.awaited: set[str] = set()
        """The resources of which a pod earlier in this pass lacks units."""
        self.kept: list[Entry] = []
        self._empty_handed: dict[object, Why] = {}
        """Why a pod got no units, by its demand and nodes. A later pod like it gets none either."""
        for holder in gone:
            self.shares.add(holder.account, holder.demand, -1)

    def __iter__(self) -> Iterator[Entry]:
        """Yields each waiter's queue entry in order.

        An entry's units are applied to `room` and `shares` only after it is yielded, so the caller sees the
        state that this waiter met.
        """
        in_line = list(self._inputs.expected)
        for waiter in self._inputs.waiters:
            if waiter.standing is Standing.STARTING:
                yield (entry := Entry(waiter, Why.STARTING, tuple(self._wherever_it_goes(waiter))))
                self._take(entry)
                self.shares.add(waiter.account, waiter.demand)
            else:
                in_line.append(waiter)
        for waiter in in_order(in_line, self.shares):
            entry = self._entry(waiter)
            if waiter.standing is not Standing.EXPECTED:
                yield entry
            elif entry.set_aside:
                self.kept.append(entry._replace(why=Why.SUCCESSOR))
            if entry.set_aside:
                self._take(entry)
                self.shares.add(
                    waiter.account, {portion.resource: portion.amount for portion in entry.set_aside}
                )

    def _take(self, entry: Entry) -> None:
        for portion in entry.set_aside:
            self.room.take(*portion)

    def _wherever_it_goes(self, waiter: Waiter) -> Iterator[Portion]:
        for resource, need in waiter.demand.items():
            pools = self.room.pools(resource)
            owners = pools.keys() & (waiter.nodes or ()) if resource in self._hosts else pools
            yield from (Portion(resource, owner, need) for owner in owners)

    def _entry(self, waiter: Waiter) -> Entry:
        if waiter.standing is Standing.GATED:
            return Entry(waiter, Why.GATED)
        shape = (waiter.nodes, waiter.standing, *waiter.demand.items())
        if why := self._empty_handed.get(shape):
            return Entry(waiter, why)
        entry = self._judge(waiter)
        if not entry.set_aside and entry.why is not Why.NEXT:
            self._empty_handed[shape] = entry.why
        return entry

    def _judge(self, waiter: Waiter) -> Entry:
        room, demand = self.room, waiter.demand
        if naming_obstacle(self._inputs.snapshot, demand):
            return Entry(waiter, Why.CONFLICT if all(map(room.pools, demand)) else Why.UNPUBLISHED)
        on_host = {resource: need for resource, need in demand.items() if resource in self._hosts}
        host = (room.best_host(on_host, waiter.nodes) or "") if on_host else ""
        wanted = [Portion(resource, room.owner(resource, host), need) for resource, need in demand.items()]
        if _has_no_node(waiter) or not all(room.can_ever_serve(*portion) for portion in wanted):
            return Entry(waiter, self._why_never(waiter, on_host))
        lacking = {portion.resource for portion in wanted if room.available(*portion) < portion.amount}
        if not lacking:
            return Entry(
                waiter, Why.VOLUME if waiter.standing is Standing.PROVISIONING else Why.TURN, tuple(wanted)
            )
        if why := _NOTHING_SET_ASIDE.get(waiter.standing):
            return Entry(waiter, why)
        offered = [portion._replace(amount=room.available(*portion)) for portion in wanted]
        offered = [portion for portion in offered if portion.amount]
        if behind_for := lacking & self.awaited:
            # It is still the first for a host that those before it have left alone. Anything else that was
            # set aside for it would lie idle for as long as they wait.
            if not behind_for <= on_host.keys() & {portion.resource for portion in offered}:
                return Entry(waiter, Why.BEHIND)
            return Entry(
                waiter, Why.NEXT, tuple(portion for portion in offered if portion.resource in on_host)
            )
        self.awaited |= lacking
        return Entry(waiter, Why.NEXT, tuple(offered))

    def _why_never(self, waiter: Waiter, on_host: Amounts) -> Why:
        room, demand = self.room, waiter.demand
        if any(need > room.largest(resource) for resource, need in demand.items()):
            return Why.TOO_LARGE
        hosts = list(self._hosts[next(iter(on_host))]) if on_host and not _has_no_node(waiter) else [""]
        for resource, need in on_host.items():
            pools = room.pools(resource)
            hosts = [
                host for host in hosts if host in pools and pools[host].capacity + pools[host].outside >= need
            ]
        if on_host and waiter.nodes is not None:
            hosts = [host for host in hosts if host in waiter.nodes]
        if _has_no_node(waiter) or not hosts:
            return Why.NO_NODE
        is_fresh = any(all(room.owner(name, host) in room.free(name) for name in demand) for host in hosts)
        return Why.HOLDER_STUCK if is_fresh else Why.STALE


def _has_no_node(waiter: Waiter) -> bool:
    return waiter.nodes is not None and not waiter.nodes


def line_up(inputs: QueueInputs) -> Queue:
    allocation = Allocation(inputs)
    return Queue(
        inputs, {entry.waiter.key: entry for entry in allocation}, allocation.awaited, allocation.kept
    )
