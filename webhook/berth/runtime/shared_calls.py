"""Sharing a read among all who wait for it."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
R = TypeVar("R")


class SharedCalls(Generic[K, R]):
    """One call is in flight for each key, however many callers there are.

    A call that has begun may predate what a new caller must see, so new callers share the next one.
    """

    def __init__(self, call: Callable[[K], Awaitable[R]]) -> None:
        self._call = call
        self._running: dict[K, asyncio.Task[R]] = {}
        self._queued: dict[K, asyncio.Task[R]] = {}

    async def __call__(self, key: K) -> R:
        if key not in self._queued:
            self._queued[key] = asyncio.create_task(self._run(key))
            # Every caller may have given up, and an exception that nobody retrieves is logged as a bug.
            self._queued[key].add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._queued[key])

    async def _run(self, key: K) -> R:
        if key in self._running:
            await asyncio.wait([self._running[key]])
        self._running[key] = self._queued.pop(key)
        try:
            return await self._call(key)
        finally:
            del self._running[key]
