"""A keyed, rate-limited work queue, which every paced job of the servers runs on."""

import asyncio
import heapq
import logging
import math
import time
from collections import OrderedDict, defaultdict, deque
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Generic, NoReturn, TypeVar

from berth.model.errors import BerthError
from berth.runtime.waiting import background, moment, signalled

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    """A rate-limited queue that calls `work` with each key that was added, in order of arrival.

    A key is queued once however often it is added, and is never worked on twice at a time. `work` returns the
    seconds until its key is due again, or None. If `work` raises a BerthError, `failure` is logged and the
    key is due again after `retry_seconds`.

    Only writes count towards `per_second`, so a key that needs no write delays no other key. Keys with a
    lower priority number go first. So that no priority starves, `turns` lists priorities that take turns at
    going first, one write each.
    """

    def __init__(
        self,
        failure: str,
        work: Callable[[K], Awaitable[float | None]],
        *,
        per_second: float = math.inf,
        turns: Sequence[int] = (0,),
        workers: int = 1,
        retry_seconds: float | None = 5.0,
        clock: Callable[[], float] | None = None,
    ) -> None:
        self._failure = failure
        self._work = work
        self._gap = 1 / per_second
        self._turns = deque(turns)
        self._workers = workers
        self._retry_seconds = retry_seconds
        self._clock = clock or time.monotonic
        self._ready: defaultdict[int, OrderedDict[K, None]] = defaultdict(OrderedDict)
        """The keys that are due, by priority. A key may wait at several, and leaves all when it is served."""
        self._due: dict[K, float] = {}
        self._timers: list[tuple[float, int, K]] = []
        """A heap of delayed keys. An entry counts only if its time is the one in `_due`."""
        self._resting: dict[K, float] = {}
        self._busy: set[K] = set()
        self._next_write = -math.inf
        self._changed = asyncio.Event()

    def add(self, key: K, after: float = 0, *, priority: int = 0) -> None:
        """Queues `key` to be passed to `work`, at once or after a delay of `after` seconds.

        `priority` applies only without a delay: a delayed key joins the queue at priority 0. The delayed call
        is cancelled if the key is worked on sooner.
        """
        if after <= 0:
            self._ready[priority][key] = None
        elif (due := self._clock() + after) < self._due.get(key, math.inf):
            self._due[key] = due
            heapq.heappush(self._timers, (due, moment(), key))
        self._changed.set()

    def replace(self, keys: Iterable[K], *, priority: int = 0) -> None:
        """Replaces all keys that are queued at `priority` with `keys`, in the order given."""
        self._ready[priority] = OrderedDict.fromkeys(keys)
        self._changed.set()

    def rest(self, key: K, seconds: float) -> None:
        """Keeps `key` from being worked on for `seconds`, even if it is added meanwhile."""
        self._resting[key] = self._clock() + seconds

    def count_write(self) -> None:
        """Records that `work` is starting an API write, which counts towards the `per_second` limit."""
        self._next_write = self._clock() + self._gap
        self._turns.rotate(-1)

    async def until_allowed(self) -> None:
        """Waits until the `per_second` limit allows another write. For `work` that makes several writes."""
        if (wait := self._next_write - self._clock()) > 0:
            await asyncio.sleep(wait)

    async def run(self, *keys: K) -> NoReturn:
        """Adds `keys`, and serves the queue until it is cancelled."""
        for key in keys:
            self.add(key)
        async with background() as tasks:
            while True:
                wait = self._expire_timers()
                for key in self._servable():
                    self._take(key)
                    tasks.create_task(self._serve(key)).add_done_callback(partial(self._release, key))
                    break
                else:
                    await signalled(self._changed, wait)

    def _expire_timers(self) -> float | None:
        """Queues the delayed keys that are due, and releases the keys whose pause from `rest` is over.

        Returns the seconds until the next delay or pause ends, or None if there is none.
        """
        now = self._clock()
        while self._timers and self._timers[0][0] <= now:
            due, _, key = heapq.heappop(self._timers)
            if self._due.get(key) == due:
                self._ready[0][key] = None
        self._resting = {key: until for key, until in self._resting.items() if until > now}
        ends = [*self._resting.values(), *(due for due, _, _ in self._timers[:1])]
        return min(ends) - now if ends else None

    def _servable(self) -> Iterator[K]:
        if len(self._busy) < self._workers:
            for priority in (self._turns[0], *sorted(self._ready)):
                yield from (
                    key for key in self._ready[priority] if key not in self._busy and key not in self._resting
                )

    def _take(self, key: K) -> None:
        self._busy.add(key)
        self._due.pop(key, None)
        for waiting in self._ready.values():
            waiting.pop(key, None)

    async def _serve(self, key: K) -> None:
        try:
            again = await self._work(key)
        except BerthError as error:
            subject = {} if key is None else {"key": str(key)}
            log.warning(self._failure, extra=subject | {"error": str(error)})
            again = self._retry_seconds
        if again is not None:
            self.add(key, again)
        await self.until_allowed()

    def _release(self, key: K, _: object) -> None:
        self._busy.remove(key)
        self._changed.set()


async def repeat(failure: str, work: Callable[[], Awaitable[float]], retry_seconds: float = 5.0) -> NoReturn:
    """Calls `work` forever, pausing for the seconds that it returns.

    If `work` raises a BerthError, the message `failure` is logged and the pause is `retry_seconds`.
    """
    await WorkQueue[None](failure, lambda _: work(), retry_seconds=retry_seconds).run(None)
