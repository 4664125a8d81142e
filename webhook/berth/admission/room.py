"""The memory and the time that large reviews may take, so that the usual ones are still answered."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext

from berth.ledger.driver import Busy

# Larger bodies arrive a few at a time, so that the rest wait in the sender's memory and not in ours.
SMALL_BODY_BYTES = 256 << 10
# Several times the cost of a usual review. Up to this, one needs no room.
LIGHT_COST = 256 << 10
ROOM_COST = 32 << 20
# Parsing more than this stops the event loop for a noticeable time, so a pause comes before each such review.
SLOW_COST = 2 << 20
PAUSE_SECONDS = 0.1
TURN_SECONDS = 3

_CROWDED = "too many very large objects are being checked"


class Room:
    def __init__(self) -> None:
        self._held: Counter[str] = Counter()
        self._uploads = asyncio.Semaphore(4)
        self._turn = asyncio.Lock()

    def upload(self, size: int | None) -> AbstractAsyncContextManager[None]:
        """To be held from before a body is read until it is parsed."""
        return nullcontext() if size is not None and size <= SMALL_BODY_BYTES else self._uploads

    async def turn_to_parse(self, cost: int) -> None:
        if cost > SLOW_COST:
            try:
                async with asyncio.timeout(TURN_SECONDS), self._turn:
                    await asyncio.sleep(PAUSE_SECONDS)
            except TimeoutError:
                raise Busy(_CROWDED) from None

    @contextmanager
    def taken(self, namespace: str, cost: int) -> Iterator[None]:
        """What a namespace holds counts twice against it, so that it leaves room for the others."""
        if cost <= LIGHT_COST:
            yield
            return
        if self._held.total() + self._held[namespace] + cost > ROOM_COST:
            raise Busy(_CROWDED)
        self._held[namespace] += cost
        try:
            yield
        finally:
            self._held -= Counter({namespace: cost})
