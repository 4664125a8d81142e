"""Getting a waiting pod scheduled when its turn comes, by lifting its scheduling gate or by patching the pod.

The scheduler does not watch ResourceSets, and would leave an unschedulable pod for five minutes. It does
retry a pod that changes.
"""

import asyncio
import math
import time
from typing import NoReturn

from berth.cluster import kinds
from berth.cluster.client import STRATEGIC_PATCH, Client
from berth.cluster.gating import WITHOUT_GATE
from berth.extender.binder import BIND_SECONDS, NO_NODE, Binder
from berth.extender.filtering import QueueFilter
from berth.extender.state import REST, TICK_SECONDS, QueueState
from berth.ledger.pools import PoolLedger, Touch
from berth.model.base import Key
from berth.policy.queue.nodes import Site
from berth.policy.queue.pods import has_stray_gate
from berth.policy.queue.queue import Queue
from berth.runtime.telemetry import WAKES
from berth.runtime.waiting import first, signalled
from berth.runtime.work_queue import WorkQueue, repeat

WAKES_PER_SECOND = 50
RETRY_SECONDS = 5
# A replica that has had no call wakes pods too, since it may have just restarted. It lets the other go first.
STANDBY_SECONDS = 2
RECHECKS_PER_SECOND = 5
# Their intents share writes of the journal.
LIFTS_AT_ONCE = 16
STRAYS_PER_SECOND = 20
STRAY_RETRY_SECONDS = 30


class Waker:
    def __init__(self, state: QueueState, queue_filter: QueueFilter, binder: Binder) -> None:
        self._state = state
        self._filter = queue_filter
        self._turns = state.turns
        self._queue = WorkQueue[None]("pods not woken", self._review, per_second=WAKES_PER_SECOND)
        self._lifts = WorkQueue("gate not lifted", binder.lift, workers=LIFTS_AT_ONCE)

    async def run(self) -> None:
        await first(self._queue.run(None), self._lifts.run())

    async def _review(self, _: None) -> float:
        await self._filter.until_chosen()
        began = time.process_time()
        queue = self._state.review(time.time())
        cost = time.process_time() - began
        next_due = await self._wake_those_due(queue)
        await asyncio.sleep(REST * cost)
        pause = min(TICK_SECONDS, max(0, next_due - time.time()))
        await signalled(self._state.pools.changed, pause if self._turns.pending else None)
        return 0

    async def _wake_those_due(self, queue: Queue) -> float:
        """Lifts the scheduling gate of each waiting pod whose turn has come, or has the scheduler retry it.

        Returns the time at which the next pod is due. Retries are rate-limited, and stop once `queue` is over
        TICK_SECONDS old.
        """
        next_due, delay = math.inf, 0 if self._state.is_active else STANDBY_SECONDS
        keys = [key for key, entry in queue.entries.items() if entry.set_aside]
        at_gate = {key for key in keys if self._turns.pending[key].is_at_gate}
        for key in sorted(keys, key=lambda key: key not in at_gate):  # Only wakes are paced.
            if key not in at_gate:
                await self._queue.until_allowed()
            now = time.time()
            due = self._turns.wake_time(queue.entries[key], now, delay)
            if due <= now and key in at_gate:
                self._turns.start(key, (NO_NODE,), now, BIND_SECONDS)
                self._lifts.add(key)
            elif due <= now < queue.inputs.now + TICK_SECONDS:
                self._queue.count_write()
                await self.wake(key)
            else:
                next_due = min(next_due, due)
        return next_due

    async def wake(self, key: Key) -> None:
        known = self._turns.pending[key]
        known.wake_after = math.inf
        match await self._state.pools.touch(key, known.pod.version):
            case Touch.DONE:
                WAKES.inc()
            case Touch.MOVED_ALREADY:  # Not every change wakes a pod, so somebody else's does not count.
                known.wake_after = min(known.wake_after, time.time() + 2 / WAKES_PER_SECOND)
            case Touch.FAILED:
                known.wake_after = time.time() + RETRY_SECONDS


class NodeChanges:
    """Makes the scheduler retry waiting pods after a node has changed.

    The scheduler of Kubernetes 1.31 retries a pod by itself only if the node advertises every resource that
    the pod asks for, and no node advertises Berth's resources.
    """

    def __init__(self, state: QueueState, waker: Waker) -> None:
        self._state = state
        self._waker = waker
        self._changed_at = self._seen_change = 0.0
        state.nodes.listen(self._on_node)

    def _on_node(self, _: Key, __: Site | None, new: Site | None) -> None:
        if new is not None:
            self._changed_at = time.time()

    async def run(self) -> NoReturn:
        await repeat("pods not woken", self._recheck)

    async def _recheck(self) -> float:
        # A change counts a round later, since a scheduler that retries unasked does so meanwhile.
        changed_at, self._seen_change = self._seen_change, self._changed_at
        if self._state.is_active:
            for key in self._state.turns.take_outdated(changed_at, RECHECKS_PER_SECOND, time.time()):
                if key in self._state.turns.pending:
                    await self._waker.wake(key)
        return 1


class StrayGates:
    """Removes Berth's scheduling gate from pods that were created with it but are not queued behind it."""

    def __init__(self, client: Client, pools: PoolLedger) -> None:
        self.queue = WorkQueue(
            "stray gate not lifted",
            self._lift,
            per_second=STRAYS_PER_SECOND,
            retry_seconds=STRAY_RETRY_SECONDS,
        )
        self._client = client
        self._versions = pools.pods.also(lambda pod: pod.version if has_stray_gate(pod) else None)
        self._versions.listen(lambda key, *_: self.queue.add(key))

    async def _lift(self, key: Key) -> None:
        # The version keeps the write from a later pod of that name, whose gate may be in earnest.
        if (version := self._versions.items.get(key)) is not None:
            self.queue.count_write()
            await self._client.patch(
                kinds.PODS, key, WITHOUT_GATE, if_version=version, content_type=STRATEGIC_PATCH
            )
