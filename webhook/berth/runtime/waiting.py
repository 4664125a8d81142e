"""Waiting on signals and on tasks."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")


async def signalled(event: asyncio.Event, seconds: float | None) -> None:
    """Return when `event` is set or the time is up, and clear it for next time."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()


async def first(*waits: Awaitable[object]) -> None:
    """Wait for one to end, and cancel the rest.

    Not a TaskGroup, which before Python 3.13 forgets a cancellation if a task fails at that moment.
    """
    tasks = [asyncio.ensure_future(each) for each in waits]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for each in tasks:
            each.cancel()
            each.add_done_callback(lambda task: task.cancelled() or task.exception())


async def a_few_at_a_time(
    work: Callable[[T], Awaitable[object]], items: Collection[T], most: int = 4
) -> None:
    """So that one caller cannot take all of the connections to the API server."""
    queue = iter(items)

    async def worker() -> None:
        for item in queue:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(min(most, len(items)))))


class _Finished(Exception):
    pass


@asynccontextmanager
async def background() -> AsyncIterator[asyncio.TaskGroup]:
    """Owns background tasks. They end with the block, and one that dies ends the block with its error."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
            raise _Finished
    except ExceptionGroup as group:
        if failures := [each for each in group.exceptions if not isinstance(each, _Finished)]:
            raise failures[0] from failures[0].__cause__
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError  # It came while the tasks were ending, and the group has dropped it.


def run_event_loop(main: Coroutine[Any, Any, None]) -> None:
    uvloop.run(main)
