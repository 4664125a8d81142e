"""Waiting on signals, on tasks and on calls that are shared."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Hashable
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import Generic, TypeVar

moment = count(1).__next__
"""Returns a number that is higher at each call, to order events. Two readings of a clock can be equal."""

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


async def signalled(event: asyncio.Event, seconds: float | None) -> None:
    """Wait until `event` is set or `seconds` have passed, and then clear the event."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()


async def first(*waits: Awaitable[object]) -> None:
    """Waits for one of `waits` to end, and cancels the rest.

    Not a TaskGroup, which before Python 3.13 forgets a cancellation if a task fails at that moment.
    """
    tasks = [asyncio.ensure_future(wait) for wait in waits]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())


async def a_few_at_a_time(
    work: Callable[[T], Awaitable[object]], items: Collection[T], most: int = 4
) -> None:
    """Calls `work` on each item, `most` at a time, which leaves connections for other callers."""
    queue = iter(items)

    async def worker() -> None:
        for item in queue:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(min(most, len(items)))))


class _Finished(Exception):
    pass


@asynccontextmanager
async def background() -> AsyncIterator[asyncio.TaskGroup]:
    """Open a task group whose tasks are cancelled when the block ends. A task that fails raises its error."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
            raise _Finished
    except ExceptionGroup as group:
        if failures := [error for error in group.exceptions if not isinstance(error, _Finished)]:
            raise failures[0] from failures[0].__cause__
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError  # It came while the tasks were ending, and the group has dropped it.


class SharedCalls(Generic[K, T]):
    """Makes one call at a time for each key, and shares its result among concurrent callers.

    A call that has begun may predate what a new caller must see, so new callers share the next one.
    """

    def __init__(self, call: Callable[[K], Awaitable[T]]) -> None:
        self._call = call
        self._running: dict[K, asyncio.Task[T]] = {}
        self._queued: dict[K, asyncio.Task[T]] = {}

    async def __call__(self, key: K) -> T:
        if key not in self._queued:
            self._queued[key] = asyncio.create_task(self._run(key))
            # Every caller may have given up, and an exception that nobody retrieves is logged as a bug.
            self._queued[key].add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._queued[key])

    async def _run(self, key: K) -> T:
        if key in self._running:
            await asyncio.wait([self._running[key]])
        self._running[key] = self._queued.pop(key)
        try:
            return await self._call(key)
        finally:
            del self._running[key]
