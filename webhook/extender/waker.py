"""Waking pods that wait for a resource.

The scheduler does not watch ResourceSets, and would leave a parked pod for five minutes. It does retry a pod
that changes.
"""

import asyncio
import time
from collections.abc import Container
from typing import NoReturn

from webhook.cluster.resources import PoolPod
from webhook.ledger.pools import PoolLedger, Touch
from webhook.model.base import Key
from webhook.policy.scheduling.fit import fits_somewhere
from webhook.runtime.metrics import WAKES

WAKES_PER_SECOND = 50
RETRY_SECONDS = 20


class Waker:
    def __init__(self, pools: PoolLedger, binding: Container[Key]) -> None:
        self._pools = pools
        self._binding = binding
        self._waiters: dict[Key, PoolPod] = {}
        # Those not woken since they were parked or their resource rose. A pod starts here, because what
        # it waits for may have come free between the scheduler's refusal and our hearing of it.
        self._owed: set[Key] = set()
        pools.pods.listen(self._on_pod)
        pools.on_rise(self.offer)

    def _on_pod(self, key: Key, old: PoolPod | None, new: PoolPod | None) -> None:
        if new and new.is_waiting:
            self._waiters[key] = new
            if not (old and old.is_waiting and old.uid == new.uid):
                self._owed.add(key)
        else:
            self._waiters.pop(key, None)
            self._owed.discard(key)

    def offer(self, resource: str) -> None:
        """More of `resource` is to be had."""
        self._owed |= {key for key, pod in self._waiters.items() if resource in pod.demand}
        self._pools.changed.set()

    def _next(self) -> Key | None:
        """The first in the scheduler's own order, so that waking one at a time does not reorder them."""
        now = time.time()
        snapshot = self._pools.snapshot(now)
        fits: dict[frozenset[tuple[str, int]], bool] = {}
        for key in sorted(self._owed, key=lambda key: (self._waiters[key].rank, key)):
            demand = self._waiters[key].demand
            if (shape := frozenset(demand.items())) not in fits:
                fits[shape] = fits_somewhere(snapshot, demand, now)
            if not fits[shape]:
                self._owed.discard(key)  # It can only come to fit by a rise, which brings it back.
            elif key not in self._binding and not self._pools.is_being_bound(key):
                return key
        return None

    async def run(self) -> NoReturn:
        while True:
            await self._pools.changed.wait()
            self._pools.changed.clear()
            if key := self._next():
                self._owed.discard(key)
                self._pools.changed.set()
                await self._wake(key)
            await asyncio.sleep(1 / WAKES_PER_SECOND)

    async def _wake(self, key: Key) -> None:
        match await self._pools.touch(key, self._waiters[key].version):
            case Touch.DONE:
                WAKES.inc()
            case Touch.MOVED_ALREADY:
                self._owe(key)  # Not every change wakes a pod, so somebody else's does not count.
            case Touch.FAILED:
                # Later, so that a pod which cannot be written does not stay at the head of the queue.
                asyncio.get_running_loop().call_later(RETRY_SECONDS, self._owe, key)

    def _owe(self, key: Key) -> None:
        if key in self._waiters:
            self._owed.add(key)
            self._pools.changed.set()
