"""Tracking which nodes each waiting pod can use, and whether the pod is bound when its turn comes."""

import heapq
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from berth.model.base import Key
from berth.model.names import SCHEDULER
from berth.model.resource_set import MAX_RECORDED, Remembered
from berth.policy.queue.contenders import MAX_GRACE_SECONDS, Standing, Waiter
from berth.policy.queue.fit import Snapshot
from berth.policy.queue.nodes import Footprint, NodeRoom
from berth.policy.queue.pods import Attempt, PoolPod
from berth.policy.queue.queue import Entry, Queue, Why

# From passing the filter to the call to bind, for a pod that has no volume to wait for.
START_SECONDS = 3
# Longer than the scheduler's default back-off at its longest, which is 10 s.
TURN_SECONDS = 15
PASSED_OVER_SECONDS = 300
# When nodes gain room the scheduler retries the pods that lacked it, in an order of its own. Those are
# presumed to fit now, for long enough to be retried after a back-off of one second.
PRESUME_SECONDS = 2
# When a pod goes, the scheduler retries every waiter unasked, and a wake would only race with that.
# So a wake waits until the scheduler has been silent for the first of these, and at most for the second.
RETRIES_SECONDS = (0.05, 1)
# The scheduler calls preempt straight after filter, in the same attempt at a pod.
ATTEMPT_SECONDS = 1

NOWHERE: frozenset[str] = frozenset()
_LOWEST_PRIORITY = -(2**31)


def _footprint(pod: PoolPod) -> Footprint:
    return pod.footprint if pod.may_preempt else pod.footprint._replace(priority=_LOWEST_PRIORITY)


@dataclass(slots=True)
class Progress:
    """The scheduling state of one pod that waits for host or floating resources."""

    pod: PoolPod
    judged_at: float
    """The time at which the scheduler last reported the pod's candidate nodes, or that there are none."""
    nodes: Collection[str] | None = None
    offered_at: float | None = None
    """The time at which the scheduler sent `nodes`. None if it never did, or has found no node since."""
    by_eviction: bool = False
    """Whether the scheduler would first have to preempt pods on some of `nodes`."""
    rechecked_at: float = 0
    wake_after: float = 0
    """The earliest time to retry the pod. Infinite from a retry request until the scheduler's next call."""
    starting_on: Collection[str] = NOWHERE
    starting_until: float = 0
    volume_node: str = ""
    volume_until: float = 0
    turn_since: float | None = None
    keeps_place: bool = False
    passed_over_until: float = 0
    """When the pod's demotion for missing its turn ends. If infinite, at the scheduler's next call for it."""
    did_not_fit: bool = False
    """Whether Berth assumed that the pod fits a changed node, but the scheduler then offered none."""
    has_node: bool = False
    """Whether Berth has found a node that fits the pod. Set only for a pod with Berth's scheduling gate."""

    @property
    def is_at_gate(self) -> bool:
        return self.pod.attempt is Attempt.AT_GATE

    def remembered(self, now: float) -> Remembered | None:
        is_passed_over = now < self.passed_over_until < math.inf
        if not (self.keeps_place or is_passed_over or self.volume_node):
            return None
        return Remembered(
            keeps_place=self.keeps_place,
            passed_over_until=self.passed_over_until if is_passed_over else 0,
            volume_node=self.volume_node,
            volume_until=self.volume_until,
        )


class Turns:
    """Tracks the scheduling state of each pod that waits for host or floating resources.

    A pod has its turn when all the units that it needs are set aside for it. A pod that is then not bound in
    time is moved to the back ("passed over"), so that later pods can have the units.
    """

    def __init__(self) -> None:
        self.pending: dict[Key, Progress] = {}
        self.revision = 0
        """A counter that rises with each change that may alter the queue, other than the passing of time."""
        self.last_call = -math.inf
        self._schedulers = {SCHEDULER}
        self._room_freed_at = self._nodes_opened_at = -math.inf
        self._presumed_turn_since: float | None = None
        self._passed_over_in_silence: set[Key] = set()
        self._started: set[Key] = set()
        self._reviewed: Queue | None = None

    def put(self, key: Key, pod: PoolPod | None, now: float) -> None:
        known = self.pending.get(key)
        if pod is None or not pod.is_pending:
            self.revision += bool(self.pending.pop(key, None))
            self._passed_over_in_silence.discard(key)
        elif known is None or known.pod.uid != pod.uid:
            self.pending[key] = Progress(pod, now)
            self.revision += 1
        elif pod.version > known.pod.version:
            old, known.pod = known.pod, pod
            is_new = old.nominated != pod.nominated or (old.attempt != pod.attempt and not known.by_eviction)
            if pod.attempt is Attempt.NO_NODE and is_new:
                known.nodes, known.offered_at, known.judged_at = None, None, now
                self.stop(key)
            is_same_outcome = (old.nominated, old.lacks_room) == (pod.nominated, pod.lacks_room)
            is_routine = known.offered_at is not None and is_same_outcome
            self.revision += not is_routine and old._replace(version=pod.version) != pod

    def room_freed(self, now: float) -> None:
        """Records that a pod with Berth resources has left its node, so a waiting pod may now fit there."""
        self._room_freed_at = now

    def just_offered(self, key: Key, now: float) -> Collection[str]:
        known = self.pending[key]
        is_same_attempt = not known.by_eviction and now - (known.offered_at or -math.inf) < ATTEMPT_SECONDS
        return (known.nodes or ()) if is_same_attempt else ()

    def offer(
        self, key: Key, nodes: Collection[str] | None, now: float, *, by_eviction: bool = False
    ) -> None:
        """Records the candidate nodes that the scheduler sent for the pod `key`.

        `nodes` is None if the pod asks for no host resource. `by_eviction` means that they came in a preempt
        call.
        """
        known = self.pending[key]
        before = self._waiter(key, known, "", now)
        had = None if by_eviction else self._known_nodes(known)
        if had is not None and had != nodes and (nodes is None or any(node not in had for node in nodes)):
            self._nodes_opened_at = now
            self.revision += 1
        self._end_silence(now)
        self._schedulers.add(known.pod.scheduler)
        known.nodes, known.offered_at, known.judged_at = nodes, now, now
        known.starting_until, known.did_not_fit = 0, False
        known.by_eviction, known.wake_after = by_eviction, 0
        if known.passed_over_until == math.inf:
            known.passed_over_until, known.turn_since = 0, None
        if nodes is not None and known.volume_node not in nodes:
            known.volume_node = ""
        self.revision += self._waiter(key, known, "", now) != before

    def find_nodes(self, room: NodeRoom, snapshot: Snapshot, *, has_autoscaler: bool) -> None:
        """Records for each pod behind Berth's scheduling gate whether a node fits it and it may start.

        With an autoscaler, a pod may start although no node fits. A pod that asks for a host resource may
        not.
        """
        gated = [(known, _footprint(known.pod)) for known in self.pending.values() if known.is_at_gate]
        placeable = room.placeable(shape for _, shape in gated)
        for known, shape in gated:
            has_node = shape in placeable
            # Only the extender can give out a host's units.
            can_start = (has_node or has_autoscaler) and snapshot.hosts.keys().isdisjoint(known.pod.demand)
            found = (None if can_start else NOWHERE, has_node)
            self.revision += found != (known.nodes, known.has_node)
            known.nodes, known.has_node = found

    def _end_silence(self, now: float) -> None:
        """Records a scheduler call, and restores the turn of pods that lost it while no calls came."""
        self.last_call = now
        for key in self._passed_over_in_silence:
            self.pending[key].passed_over_until, self.pending[key].turn_since = 0, now
            self.revision += 1
        self._passed_over_in_silence.clear()

    def start(self, key: Key, nodes: Collection[str], now: float, seconds: float = START_SECONDS) -> None:
        """Records that the pod passed the filter, and sets its units aside on `nodes` for `seconds`."""
        known = self.pending[key]
        known.starting_on, known.starting_until = nodes, now + seconds
        known.turn_since = known.turn_since or now
        self._started.add(key)
        self.revision += 1

    def on_their_way(self, now: float) -> list[Waiter]:
        """Returns the waiting pods that have passed the extender's filter and are not bound yet."""
        started = [
            self._waiter(key, self.pending[key], "", now) for key in self._started if key in self.pending
        ]
        found = [
            waiter for waiter in started if waiter.standing in (Standing.STARTING, Standing.PROVISIONING)
        ]
        self._started = {waiter.key for waiter in found}
        return found

    def is_going_to(self, key: Key, node: str, now: float) -> bool:
        return any(waiter.key == key and node in (waiter.nodes or ()) for waiter in self.on_their_way(now))

    def keep_place(self, key: Key) -> None:
        if (known := self.pending.get(key)) and not known.keeps_place:
            known.keeps_place = True
            self.revision += 1

    def take_outdated(self, nodes_changed_at: float, most: int, now: float) -> list[Key]:
        """Returns up to `most` waiters whose candidate nodes were last checked before `nodes_changed_at`.

        They are marked as rechecked, so each is returned only once for a change.
        """
        outdated = [
            (checked_at, key)
            for key, known in self.pending.items()
            if (checked_at := max(known.judged_at, known.rechecked_at)) < nodes_changed_at
            and known.pod.is_waiting
            and not known.is_at_gate
            and self._known_nodes(known) is not None
        ]
        keys = [key for _, key in heapq.nsmallest(most, outdated)]
        for key in keys:
            self.pending[key].rechecked_at = now
        return keys

    def wake_time(self, entry: Entry, now: float, delay: float = 0) -> float:
        """Returns when to lift a waiting pod's scheduling gate or have the scheduler retry it, or infinity.

        A retry is needed when all the pod's units are set aside, or when the pod is next in line and its
        candidate nodes are not known yet.
        """
        known = self.pending.get(entry.waiter.key)
        if known is None or (known.pod.attempt is Attempt.NONE and known.offered_at is None):
            return math.inf
        is_unplaced = entry.why is Why.NEXT and known.offered_at is None and not known.is_at_gate
        if not (entry.why is Why.TURN or is_unplaced) or now < known.starting_until:
            return math.inf
        since = known.turn_since or known.judged_at
        due = max(known.wake_after, since + delay)
        if known.judged_at < self._room_freed_at and not known.is_at_gate:
            silence, longest = RETRIES_SECONDS
            return max(due, min(max(self._room_freed_at, self.last_call) + silence, since + longest))
        return due

    def stop(self, key: Key) -> None:
        if (known := self.pending.get(key)) and (known.starting_until or known.volume_node):
            known.starting_until, known.volume_node = 0, ""
            self.revision += 1

    def provision(self, key: Key, node: str, now: float, seconds: float) -> None:
        """Keeps a pod's units set aside on `node` while a volume is being provisioned for the pod there.

        The `seconds` allowed for provisioning start at the first call, and later calls do not extend them.
        """
        known = self.pending[key]
        if now < known.starting_until and node in known.starting_on:
            known.volume_until = known.volume_until or now + seconds
            known.volume_node = node if now < known.volume_until else ""
            known.keeps_place = bool(known.volume_node)
            self.start(key, (node,), now)

    def pass_over(self, key: Key, now: float) -> None:
        known = self.pending[key]
        was_asked_about = (
            known.is_at_gate or known.volume_node or (known.offered_at or 0) >= (known.turn_since or now)
        )
        if not was_asked_about and self.last_call < (known.turn_since or -math.inf):
            self._passed_over_in_silence.add(key)
        known.passed_over_until = now + PASSED_OVER_SECONDS if was_asked_about else math.inf
        known.keeps_place, known.turn_since, known.volume_node = False, None, ""
        self.revision += 1

    def _known_nodes(self, known: Progress) -> Collection[str] | None:
        pod = known.pod
        if known.offered_at is not None and (
            not pod.nominated or known.nodes is None or pod.nominated in known.nodes
        ):
            return known.nodes
        if pod.nominated:
            return (pod.nominated,)
        is_ours = pod.attempt is not Attempt.NONE or pod.scheduler in self._schedulers
        return known.nodes if is_ours and pod.attempt is not Attempt.NO_NODE else NOWHERE

    def _is_presumed(self, known: Progress, now: float) -> bool:
        since = (
            max(self._nodes_opened_at, self._room_freed_at) if known.pod.lacks_room else self._nodes_opened_at
        )
        is_due = known.judged_at < since > now - 2 * PRESUME_SECONDS and known.pod.attempt is not Attempt.NONE
        return (
            is_due
            and not known.is_at_gate
            and not known.did_not_fit
            and self._known_nodes(known) is not None
            and not known.pod.nominated
        )

    def _waiter(self, key: Key, known: Progress, account: str, now: float) -> Waiter:
        pod, nodes, may_preempt = known.pod, self._known_nodes(known), known.pod.may_preempt
        if pod.attempt is Attempt.GATED:
            standing = Standing.GATED
        elif known.volume_node and now < known.volume_until:
            standing, nodes, may_preempt = Standing.PROVISIONING, (known.volume_node,), False
        elif now < known.starting_until:
            standing, nodes = Standing.STARTING, known.starting_on
        elif now < known.passed_over_until:
            standing = Standing.PASSED_OVER
        else:
            standing = Standing.KEEPS_PLACE if known.keeps_place or pod.nominated else Standing.IN_LINE
            if nodes is not None and self._is_presumed(known, now):
                nodes, may_preempt = None, False
        if pod.nominated and known.offered_at is None:
            may_preempt = False  # The scheduler's own victims may leave all that it needs.
        needs_new_node = known.is_at_gate and not known.has_node
        if needs_new_node or (known.is_at_gate and not pod.footprint.rules):
            may_preempt = False
        return Waiter(
            key, account, pod.priority, pod.created, pod.demand, nodes, standing, may_preempt, needs_new_node
        )

    def waiters(self, account_of: Callable[[str], str], now: float) -> Iterator[Waiter]:
        for key, known in self.pending.items():
            yield self._waiter(key, known, account_of(key.namespace), now)

    def review(self, queue: Queue) -> None:
        """Updates each waiting pod's scheduling state from a newly computed `queue`.

        A pod that has gained units keeps its place. A pod that has left its units unused for too long is
        moved to the back.
        """
        now, has_presumed_turn = queue.inputs.now, False
        for key in queue.gained_since(self._reviewed or queue):
            self.keep_place(key)
        self._reviewed = queue
        for key, (_, why, _) in queue.entries.items():
            known = self.pending[key]
            if known.volume_node and now >= known.volume_until:
                self.pass_over(key, now)
            elif why not in (Why.TURN, Why.STARTING) or now < known.passed_over_until:
                known.turn_since = None
            elif self._is_presumed(known, now):
                has_presumed_turn = True
            elif known.turn_since is None:
                known.turn_since = now
            elif now - known.turn_since > TURN_SECONDS + (MAX_GRACE_SECONDS if known.pod.nominated else 0):
                self.pass_over(key, now)
        self._presumed_turn_since = (self._presumed_turn_since or now) if has_presumed_turn else None
        if now - (self._presumed_turn_since or now) >= PRESUME_SECONDS:
            for known in self.pending.values():
                known.did_not_fit |= self._is_presumed(known, now)
            self._presumed_turn_since = None
            self.revision += 1

    def record(self, now: float) -> dict[str, Remembered]:
        found = ((known.pod.uid, known.remembered(now)) for known in self.pending.values())
        return dict(islice(((uid, facts) for uid, facts in found if facts), MAX_RECORDED))

    def restore(self, record: Mapping[str, Remembered]) -> None:
        nothing = Remembered()
        for key, known in self.pending.items():
            facts = record.get(known.pod.uid, nothing)
            known.keeps_place, known.passed_over_until = facts.keeps_place, facts.passed_over_until
            known.volume_node, known.volume_until = facts.volume_node, facts.volume_until
            if facts.volume_node:
                self._started.add(key)
        self.revision += 1
