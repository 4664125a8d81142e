"""One replica's queue for one ledger record, and what it remembers between writes."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from webhook.model.quantity import Amounts
from webhook.model.record import Owner, Record, Reservation
from webhook.runtime.waiting import signalled

OwnerT = TypeVar("OwnerT", bound=Owner)

# A write costs the API server as much as two pods, so under load it waits for most of the crowd that the
# last one saw. Not for all of it: the rest keep the API server busy meanwhile.
GATHER_SHARE = 0.8
# The longest wait, as a multiple of the last round's time and in all.
GATHER_ROUNDS, MAX_GATHER_SECONDS = 5, 0.2
CONTENTION_SECONDS = 2.0


@dataclass(frozen=True)
class Answer(Generic[OwnerT]):
    fits: bool
    owner: OwnerT
    before: Amounts
    after: Amounts
    held_by_reservations: int = 0
    """How many reservations there are, if the request would fit without them."""


@dataclass
class Ask(Generic[OwnerT]):
    reservation: Reservation
    fits: Callable[[OwnerT, Amounts, Amounts], bool]
    dry_run: bool
    answer: asyncio.Future[Answer[OwnerT]]
    arrived: float = field(default_factory=time.monotonic)

    def reply(self, answer: Answer[OwnerT] | Exception) -> None:
        if self.answer.done():
            return
        if isinstance(answer, Exception):
            self.answer.set_exception(answer)
        else:
            self.answer.set_result(answer)


@dataclass
class Lane(Generic[OwnerT]):
    name: str
    fresh: list[Ask[OwnerT]] = field(default_factory=list)
    doubted: list[Ask[OwnerT]] = field(default_factory=list)
    waiting: int = 0
    wants_settling: bool = False
    wants_recount: bool = False
    is_running: bool = False
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    timer: asyncio.TimerHandle | None = None
    known: OwnerT | None = None
    """The record as this lane last read or wrote it, which the cache may not have yet."""
    failed_on: int = 0
    """The version on which a write has just failed. Unless the cache has a later one, the record is read."""
    next_recount: float = 0.0
    disturbed_at: float = 0.0
    first_seen: dict[str, float] = field(default_factory=dict)
    expired: dict[str, int] = field(default_factory=dict)
    _lost_at: float = 0.0
    _quorum: float = 0.0
    _gather_until: float = 0.0

    def note(self, record: Record) -> None:
        now = time.monotonic()
        self.first_seen = {each.id: self.first_seen.get(each.id, now) for each in record.reservations}
        self.expired = {id_: position for id_, position in self.expired.items() if id_ in self.first_seen}

    def won(self, answered: int, began: float) -> None:
        """Plan the next write. Replicas that compete wait their full time, and so fall into taking turns."""
        now, crowd = time.monotonic(), answered + len(self.fresh)
        is_contended = crowd > 2 and now - self._lost_at < CONTENTION_SECONDS
        self._quorum = math.inf if is_contended else GATHER_SHARE * crowd
        self._gather_until = now + min(GATHER_ROUNDS * (now - began), MAX_GATHER_SECONDS)

    def lost(self) -> None:
        """Go again at once, while the winner gathers."""
        self._lost_at, self._quorum = time.monotonic(), 0

    @property
    def is_gathering(self) -> bool:
        return 0 < len(self.fresh) < self._quorum and time.monotonic() < self._gather_until

    async def gather(self) -> None:
        while self.is_gathering:
            await signalled(self.wake, self._gather_until - time.monotonic())
