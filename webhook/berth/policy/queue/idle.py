"""Limiting how long an account's pods can keep resources reserved but unused while other accounts wait."""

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
"""The queue's reasons for a pod that could start if enough units were free."""


def _could_start(room: Room, waiter: Waiter, host: str | None = None) -> bool:
    """Whether `room` has enough free units for the waiting pod: on `host` if given, or else on any node."""
    if on_host := {name: need for name, need in waiter.demand.items() if room.is_on_hosts(name)}:
        host = room.best_host(on_host, waiter.nodes) if host is None else host
        if host is None or not (waiter.nodes is None or host in waiter.nodes):
            return False
    return all(
        room.free(name).get(room.owner(name, host or ""), 0) >= need for name, need in waiter.demand.items()
    )


def idle_portions(queue: Queue, under_way: Iterable[Key]) -> Iterator[tuple[str, Portion]]:
    """Yields (account, units) for units reserved for an unbound pod that another account's pod could use now.

    The pods in `under_way` are about to start, so their units do not count as idle.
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
    """Tracks how long each account has kept reserved resources unused, and penalises accounts for that.

    It also bars an account from preempting for an hour if its pod evicted others and then never started.
    """

    def __init__(self) -> None:
        self.units: Counter[str] = Counter()
        """The units that are reserved but unused now, by resource."""
        self._seconds: dict[str, dict[str, dict[int, float]]] = {}
        """The idle seconds, by account, ResourceSet and the end of a five-minute period."""
        self._idling: set[tuple[str, str]] = set()
        self._reviewed_at = -math.inf
        self._turn_since: dict[Key, float] = {}
        self._barred_until: dict[str, float] = {}
        self._evicted_for: dict[str, tuple[str, float]] = {}
        """By the UID of a pod that preempted others: its account, and its deadline for getting a node."""

    def review(self, queue: Queue) -> None:
        """Adds the time since the last call to the idle time of each account that kept reserved units unused.

        It also notes which accounts do so in `queue`, and bars from preempting each account whose pod evicted
        others and has no node by its deadline.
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
        """Returns how many seconds too long an account has had units of `resource` reserved but unused.

        Each ResourceSet allows `reserveSeconds` an hour. This is the worst set's figure, negative if within.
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
        """Yields the waiting pods, demoting those whose account has kept reserved units idle for too long.

        A pod also loses the right to preempt while its account is barred from preempting.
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
        """Yields the pods that have held units for over `reserveSeconds` without a node, while others wait.

        The limit is at most TURN_SECONDS if the pod's account has already kept units idle for too long and
        another account's pod waits.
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
        """Records that pods were evicted for the pod `uid`, which must be on a node by `deadline`."""
        self._evicted_for.setdefault(uid, (account, deadline))

    def settle(self, uid: str, now: float, *, has_started: bool) -> None:
        """Stops tracking the pod `uid`. If it preempted pods but never started, penalises its account.

        The account may then not preempt for an hour.
        """
        if (owed := self._evicted_for.pop(uid, None)) and not has_started:
            self._barred_until[owed[0]] = now + HOUR

    def record(self) -> QueueRecord:
        """Returns the accounts' idle times and bans on preempting, for a standby extender to restore.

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
