"""Bounding how long one account can keep units from others without using them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice

from berth.model.base import Key
from berth.model.resource_set import MAX_RECORDED, QueueRecord
from berth.policy.queue.contenders import Holder, Room, Standing, Waiter
from berth.policy.queue.fit import Snapshot
from berth.policy.queue.queue import Portion, Queue, Why
from berth.policy.queue.turns import TURN_SECONDS

HOUR = 3600
# Idle time is summed by period, and forgotten an hour after its period has ended.
PERIOD_SECONDS = 300
# An ordinary start leaves its units unused for less than this, and is not counted.
HAND_OVER_SECONDS = 3
# An account that goes on wasting its turns for this long after its time is up gets only what nobody wants.
OVERRUN_SECONDS = 60
# A longer gap between two reviews is Berth's own delay.
MAX_STEP_SECONDS = 5

BLOCKED = frozenset({Why.NEXT, Why.BEHIND, Why.PASSED_OVER, Why.OUT_OF_TIME})
"""The reasons of waiters that lack only units."""


def _could_start(room: Room, waiter: Waiter, host: str | None = None) -> bool:
    """Whether `room` has all that the waiter asks for: on `host` if that is given, or else on any."""
    if on_host := {name: need for name, need in waiter.demand.items() if room.is_on_hosts(name)}:
        host = room.best_host(on_host, waiter.nodes) if host is None else host
        if host is None or not (waiter.nodes is None or host in waiter.nodes):
            return False
    return all(
        room.free(name).get(room.owner(name, host or ""), 0) >= need for name, need in waiter.demand.items()
    )


def idle_portions(queue: Queue, under_way: Iterable[Key]) -> Iterator[tuple[str, Portion]]:
    """Yields the units that are kept for one account's pod while a pod of another could start on them.

    Each comes with the account that keeps it. The units of the pods in `under_way` count as used.
    """
    inputs, starting = queue.inputs, set(under_way)
    unplaced = [
        holder
        for holder in inputs.holders.unplaced.values()
        if inputs.now - holder.granted_at > HAND_OVER_SECONDS
    ]
    room = Room(inputs, gone=unplaced)
    kept = [
        (holder.account, Portion(resource, room.owner(resource, ""), amount))
        for holder in unplaced
        for resource, amount in holder.demand.items()
    ]
    for key, entry in queue.entries.items():
        for portion in entry.set_aside:
            if key in starting:
                room.take(*portion)
            else:
                kept.append((entry.waiter.account, portion))
    if not kept:
        return
    shapes = {
        (waiter.account, waiter.nodes, *waiter.demand.items()): waiter
        for waiter, why, _ in queue.entries.values()
        if why in BLOCKED
    }
    able = [waiter for waiter in shapes.values() if _could_start(room, waiter)]
    for account, portion in kept:
        rivals = (other for other in able if other.account != account and portion.resource in other.demand)
        host = portion.owner if room.is_on_hosts(portion.resource) else None
        if any(_could_start(room, rival, host) for rival in rivals):
            yield account, portion


class Idleness:
    """Tracks how long each account has kept each ResourceSet's units idle, and which accounts may not preempt
    because they did so for a pod that never started.
    """

    def __init__(self) -> None:
        self.units: Counter[str] = Counter()
        """What is idle now, by resource."""
        self._seconds: dict[str, dict[str, dict[int, float]]] = {}
        """By account, set and the end of a period."""
        self._idling: set[tuple[str, str]] = set()
        self._reviewed_at = -math.inf
        self._turn_since: dict[Key, float] = {}
        self._barred_until: dict[str, float] = {}
        self._evicted_for: dict[str, tuple[str, float]] = {}
        """By a waiter's UID: its account, and the time by which it must be on a node."""

    def review(self, queue: Queue) -> None:
        """Charges the time since the last call to the accounts that were keeping units idle, and works out
        which are now.

        It also bars from preempting each account whose pod preempted others and has no node by its deadline.
        """
        now = queue.inputs.now
        step, period = min(now - self._reviewed_at, MAX_STEP_SECONDS), now // PERIOD_SECONDS
        for account, owner in self._idling:
            periods = self._seconds.setdefault(account, {}).setdefault(owner, {})
            end = int(period + 1) * PERIOD_SECONDS
            periods[end] = periods.get(end, 0) + max(0, step)
        if period != self._reviewed_at // PERIOD_SECONDS:
            self._forget(now)
        for uid in [uid for uid, (_, deadline) in self._evicted_for.items() if deadline < now]:
            self.settle(uid, now, has_started=False)
        starting = (key for key, entry in queue.entries.items() if entry.why in (Why.TURN, Why.STARTING))
        self._turn_since = {key: self._turn_since.get(key, now) for key in starting}
        under_way = (key for key, since in self._turn_since.items() if now - since < HAND_OVER_SECONDS)
        self._reviewed_at, self._idling, self.units = now, set(), Counter()
        for account, portion in idle_portions(queue, under_way):
            self._idling.add((account, portion.owner))
            self.units[portion.resource] += portion.amount

    def _forget(self, now: float) -> None:
        earlier, self._seconds = self._seconds, {}
        for account, sets in earlier.items():
            for owner, periods in sets.items():
                if recent := {end: seconds for end, seconds in periods.items() if end + HOUR > now}:
                    self._seconds.setdefault(account, {})[owner] = recent
        self._barred_until = {account: until for account, until in self._barred_until.items() if until > now}

    def overrun(self, account: str, resource: str, snapshot: Snapshot) -> float:
        """Returns the most seconds by which the account's idle time exceeds `reserveSeconds`, among the sets
        that publish `resource`.

        The result is negative while the account has time left in all of them.
        """
        pools = snapshot.pools(resource)
        return max(
            (
                sum(periods.values()) - pools[owner].reserve_seconds
                for owner, periods in self._seconds.get(account, {}).items()
                if owner in pools
            ),
            default=-math.inf,
        )

    def restrain(self, waiters: Iterable[Waiter], snapshot: Snapshot, now: float) -> Iterator[Waiter]:
        """Yields the waiters with their accounts' penalties applied.

        Those of a barred account may not preempt. Those of an account that has used up its idle time become
        OUT_OF_TIME or PASSED_OVER.
        """
        overrun_of = cache(lambda account, resource: self.overrun(account, resource, snapshot))

        def restrained(waiter: Waiter) -> Waiter:
            if now < self._barred_until.get(waiter.account, 0):
                waiter = waiter._replace(may_preempt=False)
            overrun = max(overrun_of(waiter.account, resource) for resource in waiter.demand)
            if overrun < 0 or waiter.standing in (Standing.STARTING, Standing.PASSED_OVER, Standing.GATED):
                return waiter
            would_wait = waiter.standing is Standing.PROVISIONING or waiter.needs_new_node
            keeps_rank = overrun < OVERRUN_SECONDS and not would_wait
            return waiter._replace(standing=Standing.OUT_OF_TIME if keeps_rank else Standing.PASSED_OVER)

        known = self._seconds.keys() | self._barred_until.keys()
        return (restrained(waiter) if waiter.account in known else waiter for waiter in waiters)

    def overdue(self, queue: Queue) -> Iterator[Holder]:
        """Yields the pods that have held units without a node for over `reserveSeconds`, if another pod waits
        for those units.

        The limit is at most TURN_SECONDS if the holder's account has used up its idle time and another
        account's pod waits.
        """
        snapshot, now = queue.inputs.snapshot, queue.inputs.now
        if not queue.inputs.holders.unplaced:
            return
        room, waiting = Room(queue.inputs), defaultdict(set)
        for waiter in (entry.waiter for entry in queue.entries.values() if entry.why in BLOCKED):
            for resource in waiter.demand.keys() & snapshot.floating.keys():
                if room.free(resource).get(room.owner(resource, ""), math.inf) < waiter.demand[resource]:
                    waiting[resource].add(waiter.account)
        for holder in queue.inputs.holders.unplaced.values():
            allowed = snapshot.reserve_seconds(holder.demand, "")
            wanted = [resource for resource in holder.demand if waiting[resource]]
            if any(
                waiting[name] != {holder.account} and self.overrun(holder.account, name, snapshot) >= 0
                for name in wanted
            ):
                allowed = min(allowed, TURN_SECONDS)
            if wanted and now - holder.granted_at > allowed:
                yield holder

    def note_eviction(self, uid: str, account: str, deadline: float) -> None:
        """Notes that holders were evicted for the pod `uid`, which must be on a node by `deadline`."""
        self._evicted_for.setdefault(uid, (account, deadline))

    def settle(self, uid: str, now: float, *, has_started: bool) -> None:
        """Forgets the evictions made for the pod `uid`. If there were any and it never started, bars its
        account from preempting for an hour.
        """
        if (owed := self._evicted_for.pop(uid, None)) and not has_started:
            self._barred_until[owed[0]] = now + HOUR

    def record(self) -> QueueRecord:
        """Returns the idle times and preemption bars, for another extender to restore.

        Idle times are whole seconds, so that the record changes, and is written, less often.
        """
        seconds = (
            (f"{account} {owner}", {end: int(spent) for end, spent in periods.items()})
            for account, sets in self._seconds.items()
            for owner, periods in sets.items()
        )
        barred = islice(self._barred_until.items(), MAX_RECORDED)
        return QueueRecord(idle_seconds=dict(islice(seconds, MAX_RECORDED)), barred_until=dict(barred))

    def restore(self, record: QueueRecord, now: float) -> None:
        self._seconds, self._barred_until = {}, dict(record.barred_until)
        for name, periods in record.idle_seconds.items():
            account, _, owner = name.partition(" ")
            self._seconds.setdefault(account, {})[owner] = dict(periods)
        self._forget(now)
