"""The ledger's reads and writes. Its rules are in `policy.ledger`.

Each record has one lane in each replica, and a lane has one write in flight. Requests that arrive meanwhile
share the next write, and those that seem not to fit share the next recount.
"""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Collection
from itertools import compress
from typing import Generic, Protocol

from webhook.cluster.client import Client
from webhook.cluster.errors import ApiError
from webhook.cluster.kinds import Kind
from webhook.cluster.lane import Answer, Ask, Lane, OwnerT
from webhook.model.quantity import Amounts
from webhook.model.record import Record, Reservation
from webhook.policy import ledger as rules
from webhook.runtime.metrics import LEDGER_RECOUNTS, LEDGER_WRITES
from webhook.runtime.waiting import signalled

log = logging.getLogger(__name__)

MAX_WAITING = 2000
# At about 250 bytes each, this keeps a record well inside etcd's 1.5 MiB.
MAX_RESERVATIONS = 3000
# Just under 3 a second in each replica, so that three replicas stay under 10.
RECOUNT_INTERVAL = 0.34
# How long a request that only reservations keep out waits to learn what became of them. A list cannot tell
# a pod that is still coming from one that has come and gone; the watch can, a moment later.
PATIENCE_SECONDS = 1.5
# Settling waits for a pause, since each grant brings the record up to date anyway. But not for ever.
SETTLE_DELAY, MAX_SETTLE_DELAY = 0.4, 3.0
WRITE_SECONDS = 5.0
RETRY_SECONDS = 0.5


class Busy(Exception):
    """The ledger cannot answer now. Asking again later may work."""


class Book(Protocol[OwnerT]):
    """What differs between Accounts and ResourceSets."""

    kind: Kind[OwnerT]
    refusals_are_final: bool
    """Whether a refusal reaches a user, and so needs a recount first."""

    def cached(self, name: str) -> OwnerT | None: ...

    async def read(self, name: str) -> OwnerT | None: ...

    def scope(self, owner: OwnerT) -> Collection[str]:
        """What the record should be summed over, as far as this replica knows."""

    def view(self, owner: OwnerT) -> rules.View | None:
        """The cache's view of the scope that the record has."""

    async def revoke(self, reservation: Reservation) -> bool:
        """Make sure that an overdue reservation can no longer be used. False if that failed."""

    async def listing(self, owner: OwnerT) -> tuple[Collection[str], rules.View]:
        """The true scope, and a view of it as it is now."""

    def stored(self, owner: OwnerT, record: Record) -> Record:
        """`record`, with whatever it shows to people who read the object."""


class Ledger(Generic[OwnerT]):
    def __init__(self, client: Client, book: Book[OwnerT], tasks: asyncio.TaskGroup) -> None:
        self._client = client
        self._book = book
        self._tasks = tasks
        self._lanes: dict[str, Lane[OwnerT]] = {}
        self._is_open = False
        self._waiting = 0
        self._crowded_at = 0.0
        """When a request last found another waiting, for any record. Settling gives way to such load."""

    def open(self) -> None:
        """Start work. Only once the caches are synced: before that, they would read as zero."""
        self._is_open = True
        for lane in self._lanes.values():
            self._start(lane)

    def close(self) -> None:
        self._is_open = False

    async def reserve(
        self,
        name: str,
        reservation: Reservation,
        fits: Callable[[OwnerT, Amounts, Amounts], bool],
        *,
        dry_run: bool = False,
    ) -> Answer[OwnerT]:
        """Grant `reservation` if `fits` accepts the owner with its totals before and after."""
        lane = self._lane(name)
        if lane.waiting >= MAX_WAITING:
            raise Busy(f"{MAX_WAITING} requests are already waiting for {self._book.kind.kind} {name!r}")
        ask = Ask(reservation, fits, dry_run, asyncio.get_running_loop().create_future())
        lane.fresh.append(ask)
        if self._waiting:
            self._crowded_at = ask.arrived
        lane.waiting += 1
        self._waiting += 1
        self._start(lane)
        try:
            return await ask.answer
        finally:
            lane.waiting -= 1
            self._waiting -= 1

    def settle_soon(self, name: str, *, recount: bool = False) -> None:
        """Bring a record up to date although nobody is asking. Jitter lets one replica do it for all."""
        lane = self._lane(name)
        lane.wants_recount |= recount
        lane.disturbed_at = time.monotonic()
        self._settle_in(lane, SETTLE_DELAY * random.uniform(1, 2))

    def _lane(self, name: str) -> Lane[OwnerT]:
        if name not in self._lanes:
            self._lanes[name] = Lane(name)
        return self._lanes[name]

    def _settle_in(self, lane: Lane[OwnerT], seconds: float) -> None:
        def settle(latest: float) -> None:
            now = time.monotonic()
            if now - max(lane.disturbed_at, self._crowded_at) < SETTLE_DELAY and now < latest:
                lane.timer = loop.call_later(SETTLE_DELAY * random.uniform(1, 2), settle, latest)
            else:
                lane.timer, lane.wants_settling = None, True
                self._start(lane)

        loop = asyncio.get_running_loop()
        if lane.timer is None or lane.timer.when() > loop.time() + max(seconds, 2 * SETTLE_DELAY):
            if lane.timer:
                lane.timer.cancel()
            lane.timer = loop.call_later(seconds, settle, time.monotonic() + seconds + MAX_SETTLE_DELAY)

    def _start(self, lane: Lane[OwnerT]) -> None:
        if len(lane.fresh) == 1 or not lane.is_gathering:  # Gathering need not hear of each arrival.
            lane.wake.set()
        if self._is_open and not lane.is_running:
            lane.is_running = True
            self._tasks.create_task(self._run(lane), name=f"ledger {lane.name}")

    async def _run(self, lane: Lane[OwnerT]) -> None:
        while lane.fresh or lane.doubted or lane.wants_settling:
            pause = lane.next_recount - time.monotonic()
            if pause > 0 and not (lane.fresh or lane.wants_settling):
                await signalled(lane.wake, pause)
                continue
            await lane.gather()
            # A recount answers only for requests that arrived before it began. It takes in all that wait
            # for one, so that none is overtaken.
            may_recount = pause <= 0
            doubted, lane.doubted = (lane.doubted, []) if may_recount else ([], lane.doubted)
            batch = [ask for ask in doubted + lane.fresh if not ask.answer.done()]
            settling, lane.fresh, lane.wants_settling = lane.wants_settling, [], False
            if lane.timer and any(not ask.dry_run for ask in batch):
                lane.timer.cancel()
                lane.timer, settling = None, True
            began = time.monotonic()
            try:
                await self._round(
                    lane, batch, settling=settling, in_doubt=bool(doubted), may_recount=may_recount
                )
                lane.won(len(batch), began)
            except ApiError as error:
                lane.lost()
                lane.fresh[:0] = [ask for ask in batch if not ask.answer.done()]
                if settling:
                    self._settle_in(lane, RETRY_SECONDS)
                if not (error.is_conflict or error.is_missing):
                    log.warning("ledger delayed", extra={"record": lane.name, "error": str(error)})
                    await asyncio.sleep(RETRY_SECONDS)
        lane.is_running, lane.known = False, None
        if lane.first_seen:
            due = min(lane.first_seen.values()) + rules.RESERVATION_SECONDS - time.monotonic()
            self._settle_in(lane, max(due, RECOUNT_INTERVAL))
        elif lane.wants_recount:
            self._settle_in(lane, RECOUNT_INTERVAL)
        elif lane.timer is None and self._book.cached(lane.name) is None:
            del self._lanes[lane.name]

    async def _owner(self, lane: Lane[OwnerT], *, live: bool) -> OwnerT | None:
        copies = (lane.known, self._book.cached(lane.name))
        candidates = [each for each in copies if each and each.version > lane.failed_on]
        if live or not candidates:
            lane.known, lane.failed_on = await self._book.read(lane.name), 0
            return lane.known
        return max(candidates, key=lambda each: each.version)

    async def _round(
        self,
        lane: Lane[OwnerT],
        batch: list[Ask[OwnerT]],
        *,
        settling: bool,
        in_doubt: bool,
        may_recount: bool,
    ) -> None:
        if not batch and self._book.cached(lane.name) is None:
            lane.first_seen, lane.wants_recount = {}, False
            return
        # A grant proves by its write that the record was current. A dry run has to look.
        owner = await self._owner(lane, live=in_doubt or any(ask.dry_run for ask in batch))
        if owner is None or not owner.metadata.uid:
            for ask in batch:
                if owner is None or not ask.dry_run:
                    ask.reply(Busy(f"{self._book.kind.kind} {lane.name!r} was deleted"))
            batch = [ask for ask in batch if not ask.answer.done()]
            if owner is None or not batch:
                lane.first_seen, lane.wants_recount = {}, False
                return

        lane.note(owner.status)
        overdue = rules.overdue(lane.first_seen, time.monotonic())
        unusable = rules.needs_recount(owner, self._book.scope(owner))
        if unusable and not may_recount:
            lane.doubted += batch
            lane.wants_recount |= settling
            return
        recounted = may_recount and bool(unusable or in_doubt or overdue or lane.wants_recount)
        if recounted:
            balance = await self._recount(lane, owner, overdue)
        else:
            balance = rules.refreshed(owner.status, self._book.view(owner))
        tab = rules.Tab(rules.swept(balance, lane.expired))

        # A refusal needs the record as read after the request arrived, and the recount that followed.
        exact = (recounted and in_doubt) or not self._book.refusals_are_final
        answers = self._decide(owner.but(status=tab.record()), tab, batch, exact=exact)
        writes = settling or any(not ask.dry_run for ask in batch)
        grants = any(answer and answer.fits and not ask.dry_run for ask, answer in answers)
        record = self._book.stored(owner, tab.record())
        # A grant whose reply was lost is in the record already, and still needs the proof of a write.
        if owner.metadata.uid and (grants or (writes and rules.is_worth_writing(owner.status, record))):
            await self._write(lane, owner, record)
        if recounted and writes:
            lane.wants_recount = False
        for ask, answer in answers:
            if answer:
                ask.reply(answer)
            else:
                lane.doubted.append(ask)

    async def _recount(self, lane: Lane[OwnerT], owner: OwnerT, overdue: set[str]) -> rules.Balance:
        lane.next_recount = time.monotonic() + RECOUNT_INTERVAL
        LEDGER_RECOUNTS.inc()
        due = [each for each in owner.status.reservations if each.id in overdue]
        revoked = await asyncio.gather(*map(self._book.revoke, due))
        # One that cannot be revoked keeps its room for another term, and holds up nothing else.
        lane.first_seen |= {
            each.id: time.monotonic() for each, done in zip(due, revoked, strict=True) if not done
        }
        scope, listing = await self._book.listing(owner)
        lane.expired = (
            dict.fromkeys(compress((each.id for each in due), revoked), listing.position) | lane.expired
        )
        return rules.recounted(owner, scope, listing)

    def _decide(
        self, owner: OwnerT, tab: rules.Tab, batch: list[Ask[OwnerT]], *, exact: bool
    ) -> list[tuple[Ask[OwnerT], Answer[OwnerT] | None]]:
        """The answers that hold if the write succeeds. None means that the next recount must tell."""
        answers: list[tuple[Ask[OwnerT], Answer[OwnerT] | None]] = []
        has_granted = False
        for ask in batch:
            before, after = tab.committed, tab.committed_with(ask.reservation)
            if len(tab) >= MAX_RESERVATIONS:
                ask.reply(Busy(f"{self._book.kind.kind} {owner.name!r} has too many grants in flight"))
            elif ask.fits(owner, before, after):
                answers.append((ask, Answer(True, owner, before, after)))
                if not ask.dry_run:
                    tab.add(ask.reservation)
                    has_granted = True
            elif not exact:
                answers.append((ask, None))
            else:
                held = ask.fits(owner, owner.status.used, tab.used_with(ask.reservation))
                refusal = Answer(False, owner, before, after, len(tab) if held else 0)
                if (
                    held
                    and self._book.refusals_are_final
                    and time.monotonic() - ask.arrived < PATIENCE_SECONDS
                ):
                    answers.append((ask, None))
                elif has_granted:
                    answers.append((ask, refusal))
                else:
                    ask.reply(refusal)  # It owes nothing to the write, so a busy record cannot starve it.
        return answers

    async def _write(self, lane: Lane[OwnerT], owner: OwnerT, record: Record) -> None:
        metadata = {"name": owner.name, "resourceVersion": str(owner.version)}
        body = self._book.kind.manifest(
            metadata, status=record.model_dump(mode="json", exclude_defaults=True)
        )
        try:
            lane.known = await self._client.replace(
                self._book.kind, body, "status", seconds=WRITE_SECONDS, fieldValidation="Ignore"
            )
        except ApiError as error:
            lane.failed_on = owner.version
            LEDGER_WRITES.labels("conflict" if error.is_conflict else "error").inc()
            raise
        LEDGER_WRITES.labels("ok").inc()
        lane.note(record)
