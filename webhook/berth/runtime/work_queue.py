"""A keyed, rate-limited work queue, which every paced job of the servers runs on."""

import asyncio
import heapq
import logging
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Generic, NoReturn, TypeVar

from berth.model.errors import BerthError
from berth.runtime.waiting import background, moment, signalled

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    """Calls `work` with each key that was added, in the order in which they fall due.

    A key waits once however often it is added, and is never worked on twice at a time. `work` returns in how
    many seconds its key is due again, or None. If it raises a BerthError, the key is tried again later.
    """

    def __init__(
        self,
        name: str,
        work: Callable[[K], Awaitable[float | None]],
        *,
        per_second: float = math.inf,
        workers: int = 1,
        retry_seconds: float = 5.0,
        clock: Callable[[], float] | None = None,
    ) -> None:
        self._name = name
        self._work = work
        self._gap = 1 / per_second
        self._workers = workers
        self._retry_seconds = retry_seconds
        self._clock = clock or time.monotonic
        self._due: dict[K, float] = {}
        self._heap: list[tuple[float, int, K]] = []
        """It may hold entries that an earlier time has replaced. `_due` tells which is current."""
        self._busy: set[K] = set()
        self._changed = asyncio.Event()

    def __len__(self) -> int:
        return len(self._due)

    def add(self, key: K, after: float = 0) -> None:
        """Has `key` worked on in `after` seconds, unless it is due sooner already."""
        due = self._clock() + after
        if due < self._due.get(key, math.inf):
            self._due[key] = due
            self._schedule(key)

    def _schedule(self, key: K) -> None:
        if key in self._due and key not in self._busy:
            heapq.heappush(self._heap, (self._due[key], moment(), key))
        self._changed.set()

    def _first_due(self) -> float:
        while self._heap:
            due, _, key = self._heap[0]
            if self._due.get(key) == due and key not in self._busy:
                return due
            heapq.heappop(self._heap)
        return math.inf

    async def run(self) -> NoReturn:
        not_before = -math.inf
        async with background() as tasks:
            while True:
                due = self._first_due() if len(self._busy) < self._workers else math.inf
                if (wait := max(due, not_before) - self._clock()) > 0:
                    await signalled(self._changed, wait if wait < math.inf else None)
                    continue
                key = heapq.heappop(self._heap)[2]
                del self._due[key]
                self._busy.add(key)
                not_before = self._clock() + self._gap
                tasks.create_task(self._serve(key)).add_done_callback(partial(self._release, key))

    async def _serve(self, key: K) -> None:
        try:
            again = await self._work(key)
        except BerthError as error:
            log.warning(f"{self._name} failed", extra={"key": str(key), "error": str(error)})
            again = self._retry_seconds
        if again is not None:
            self.add(key, again)

    def _release(self, key: K, _: object) -> None:
        self._busy.remove(key)
        self._schedule(key)
