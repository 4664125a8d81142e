"""The leader's part of metering: saving the checkpoint, and writing the Statements that are due.

A Statement says what is held at its `through`, so it stays true until something changes. Each write is
conditional on the version that it was computed from.
"""

import asyncio
import logging
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from berth.billing import pricing
from berth.billing.accrual import advanced, following, opening
from berth.billing.checkpoint import Checkpoint
from berth.billing.holdings import BASIC
from berth.billing.observer import LATE_SECONDS, Measurements, Observer
from berth.cluster import kinds
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.errors import CONFLICT, ApiError, ignoring
from berth.model.base import Object
from berth.model.names import ACCOUNT_LABEL, MONTH_LABEL
from berth.model.quantity import total
from berth.model.statement import (
    COMPLETE_LABEL,
    DAY,
    Month,
    Progress,
    Statement,
    StatementHead,
    statement_name,
)
from berth.runtime.telemetry import STATEMENT_WRITES, Gauges, Reading
from berth.runtime.waiting import background, signalled
from berth.runtime.work_queue import WorkQueue, repeat

log = logging.getLogger(__name__)

# Enough for every one of 2,000 accounts to change all the time, and for no bill to be a minute behind.
WRITES_PER_SECOND = 60
# In each round, for Statements in which only time has passed. Bills need no such write, but backups do.
ROUTINE_TURNS = 2
# In each round, for Statements that a new leader has no gauges of yet.
FIRST_TURNS = 16
DELETES_PER_SECOND = 2
CHANGED, ROUTINE = range(2)
# The Statements of this many accounts can lack a change for this long, and hold back no other bill.
MAX_BEHIND, BEHIND_SECONDS = 100, 30

_FAMILIES = {
    "account_cost": ("An account's bill for this month so far", ("account", "currency")),
    "account_projected_cost": ("The same at the month's end, if what is held stays", ("account", "currency")),
    "account_metered_hours": ("Core-, GiB- or unit-hours in this month so far", ("account", "resource")),
    "account_plan_missing": ("Whether this month's bill has time on a Plan that is missing", ("account",)),
    "statement_through_timestamp_seconds": ("The instant that a bill is complete through", ("account",)),
}


def _readings(statement: Statement) -> Iterator[Reading]:
    account = statement.account
    yield "account_plan_missing", (account,), int(bool(statement.missing_plans))
    for family, until in (
        ("account_cost", statement.through),
        ("account_projected_cost", statement.month.end),
    ):
        for currency, lines in pricing.lines(statement, until).items():
            if currency:
                yield family, (account, currency), float(pricing.total_of(lines, currency) or 0)
    # Only names that an administrator chose become labels.
    chosen = BASIC.union(*(terms.prices.per_hour for terms in statement.terms))
    for name, held in total(row.held for row in statement.days).items():
        if name in chosen:
            yield "account_metered_hours", (account, name), float(pricing.quantity(name, held))


@dataclass(frozen=True)
class Metering:
    interval: float
    months_kept: int


class _Open(NamedTuple):
    """A summary of a Statement that is not complete, and so may still need writing."""

    account: str
    through: int
    is_holding: bool
    uid: str


def _open(statement: StatementHead) -> _Open | None:
    # Somebody's copy under another name is not Berth's to write.
    if statement.is_complete or statement.name != statement.proper_name:
        return None
    return _Open(statement.account, statement.through, bool(statement.holding), statement.metadata.uid)


class StatementWriter:
    def __init__(
        self, client: Client, observer: Observer, measurements: Measurements, metering: Metering
    ) -> None:
        self._client = client
        self._observer = observer
        self._history = observer.recorder.history
        self._measurements = measurements
        self._metering = metering
        self._checkpoint = Checkpoint(client)
        self._is_resumed = False
        self._saving = asyncio.Lock()
        # Watched, so that a Statement that is restored is noticed although its account holds nothing.
        self._statements = Cache(
            client, kinds.STATEMENTS.read_as(StatementHead), _open, labelSelector=f"{COMPLETE_LABEL}!=true"
        )
        self._until = 0
        """The time of the last checkpoint. Statements stop there, so the next leader agrees with them."""
        self._starts: dict[str, int] = {}
        """For each account, a time in the earliest month whose Statement may need writing."""
        self._unstated: dict[str, int] = {}
        """For each account, the time of the first change that its Statement lacks."""
        self._readings: dict[str, list[Reading]] = {}
        self._queue = WorkQueue(
            "statement not written", self._take_turn, per_second=WRITES_PER_SECOND, retry_seconds=None
        )

    async def run(self) -> None:
        await self._observer.is_confirmed.wait()
        self._is_resumed, self._until, self._readings = False, 0, {}
        self._statements.synced.clear()
        with self._observer.leading(), Gauges(_FAMILIES, self._gauges).exported():
            async with background() as tasks:
                tasks.create_task(self._statements.run())
                await self._save()
                tasks.create_task(self._queue.run())
                tasks.create_task(repeat("old statements not deleted", self._delete_expired))
                while True:
                    await signalled(self._observer.has_settled, None)
                    await self._save()

    async def flush(self) -> None:
        """Saves the metering checkpoint up to now, if this replica leads. Call it before the process ends."""
        if self._observer.is_leading:
            try:
                async with asyncio.timeout(2 * LATE_SECONDS):
                    await self._observer.confirm(lag=0)
                    await self._save()
            except (ApiError, TimeoutError) as error:
                log.warning("last checkpoint not saved", extra={"error": str(error)})

    def _gauges(self) -> Iterator[Reading]:
        for account, readings in self._readings.items():
            yield "statement_through_timestamp_seconds", (account,), self._unstated.get(account, self._until)
            yield from readings

    async def _save(self) -> None:
        """Saves the metering checkpoint, and queues the accounts whose Statements need writing."""
        async with self._saving:
            try:
                await self._statements.synced.wait()
                self._is_resumed = self._is_resumed or await self._resume()
                if self._is_resumed:
                    await self._save_and_queue()
            except ApiError as error:
                log.warning("checkpoint not saved", extra={"error": str(error)})
                self._is_resumed = False

    async def _resume(self) -> bool:
        """Merges the last leader's checkpoint into this replica's billing history, or starts afresh.

        Returns False if the checkpoint is ahead of this replica's history, so the call must be repeated
        later.
        """
        match await self._checkpoint.load(self._observer.cluster):
            case None:
                self._history.begin()
            case (progress, parts) if progress.through > self._until:
                # A time far in the future must not stop metering.
                if self._history.settled < progress.through < time.time() + 60:
                    return False
                self._history.resume(parts, min(progress.through, self._history.settled), progress.gaps)
        return True

    async def _save_and_queue(self) -> None:
        history, through = self._history, self._history.settled
        oldest_last = sorted(self._statements.items.values(), key=lambda found: -found.through)
        opened = {found.account: found for found in oldest_last}
        self._starts = {name: account.known_from for name, account in history.accounts.items()}
        self._starts |= {name: found.through for name, found in opened.items()}
        history.forget(
            lambda name: min(self._starts.get(name, through), history.account(name).known_from), opened
        )
        changes = {
            name: history.first_unstated(name, start, has_statement=name in opened)
            for name, start in self._starts.items()
        }
        self._unstated = {name: change for name, change in changes.items() if change is not None}
        self._readings = {name: self._readings[name] for name in self._readings.keys() & opened.keys()}
        due = sorted(self._unstated.items(), key=itemgetter(1))
        late = {name: change for name, change in due[:MAX_BEHIND] if change < through - BEHIND_SECONDS}
        progress = Progress(
            cluster=self._observer.cluster,
            through=through,
            stated=min((change for _, change in due[len(late) :]), default=through),
            behind={found.uid: late[found.account] for found in oldest_last if found.account in late},
            gaps=history.gaps,
        )
        try:
            await self._checkpoint.save(history, progress)
        finally:
            self._until = through
            self._queue_due([name for name, _ in due], opened)

    def _queue_due(self, changed: list[str], opened: dict[str, _Open]) -> None:
        resting = {
            name for name, found in opened.items() if found.through > self._until - self._metering.interval
        }
        self._queue.replace((name for name in changed if name not in resting), priority=CHANGED)
        oldest_first = sorted(opened, key=lambda name: opened[name].through)
        unread = [name for name in oldest_first if name not in self._readings]
        stale = [name for name in oldest_first if opened[name].is_holding and name not in resting]
        self._queue.replace([*unread[:FIRST_TURNS], *stale[:ROUTINE_TURNS]], priority=ROUTINE)

    async def _take_turn(self, account: str) -> None:
        self._queue.count_write()
        try:
            await self._bring_up_to_date(account, self._until)
        except ApiError as error:
            STATEMENT_WRITES.labels("conflict" if error.is_conflict else "error").inc()
            raise

    async def _bring_up_to_date(self, name: str, until: int) -> None:
        """Advances an account's Statements, month by month, to `until` or to its deletion."""
        history, start = self._history, self._starts.get(name, until)
        deleted = next((time for time in history.account(name).deletions if time < until), None)
        stored = await self._read(name, Month.of(start)) or opening(name, start)
        if await self._is_outdated_copy(stored):
            await self._delete(stored)
            return
        while True:
            statement = advanced(stored, history, until, self._measurements.of(name))
            if not statement.is_complete:
                break
            if statement != stored and (stored.version or statement.days or statement.plans):
                await self._store(statement)
            stored = await self._read(name, statement.month.plus(1)) or following(statement)
        if deleted is not None:
            await self._close(statement, deleted)
        elif stored.version and not stored.holding and history.first_unstated(name, stored.through) is None:
            statement = stored
        elif statement != stored and (stored.version or statement.is_due):
            await self._store(statement)
        history.note_stated(name, statement.through, deleted)
        self._measurements.forget(name, statement.through)
        self._readings[name] = list(_readings(statement))

    async def _is_outdated_copy(self, stored: Statement) -> bool:
        """Whether `stored` is a backup's copy of a Statement that its account's deletion has since closed."""
        if not stored.version or stored.through >= self._history.account(stored.account).known_from:
            return False
        return any(
            found.deleted and found.since == stored.since for found in await self._list(stored.account)
        )

    async def _close(self, last: Statement, deleted: int) -> None:
        """Marks a deleted account's Statements as complete, and renames them to end in the time `deleted`.

        The new names keep the tenants of a later Account of the same name from reading them.
        """
        stored = await self._list(last.account)
        earlier = [found for found in stored if found.name == found.proper_name and found.month < last.month]
        for statement in (*earlier, last):
            is_its_own = statement.deleted is None and statement.since < deleted
            if is_its_own and (statement.version or statement.is_due):
                with ignoring(CONFLICT):
                    await self._store(statement.but(deleted=deleted, holding={}))
                if statement.version:
                    await self._delete(statement)

    async def _delete_expired(self) -> float:
        oldest_kept = Month.of(self._history.settled).plus(-self._metering.months_kept)
        expired = [
            item
            async for item in self._client.each(kinds.STATEMENTS.read_as(Object))
            if (named := re.search(r"-(2\d{3}-\d\d)(\.\d+)?$", item.name)) and named[1] < str(oldest_kept)
        ]
        for item in expired:
            await self._delete(item)
            await asyncio.sleep(1 / DELETES_PER_SECOND)
        return DAY

    async def _read(self, account: str, month: Month) -> Statement | None:
        return await self._client.get(kinds.STATEMENTS, statement_name(account, month))

    async def _list(self, account: str) -> list[Statement]:
        return await self._client.list(kinds.STATEMENTS, labelSelector=f"{ACCOUNT_LABEL}={account}")

    async def _delete(self, item: Object) -> None:
        await self._client.delete(kinds.STATEMENTS, item.key, preconditions={"uid": item.metadata.uid})
        self._statements.put(item.key, None)
        STATEMENT_WRITES.labels("ok").inc()

    async def _store(self, statement: Statement) -> None:
        labels = {ACCOUNT_LABEL: statement.account, MONTH_LABEL: str(statement.month)}
        labels[COMPLETE_LABEL] = str(statement.is_complete).lower()
        version = statement.version if statement.name == statement.proper_name else 0
        # What others have put on it stays, such as the number of an invoice.
        kept = statement.metadata.to_json() if version else {"annotations": statement.metadata.annotations}
        metadata = kept | {
            "name": statement.proper_name,
            "labels": statement.metadata.labels | labels,
            "resourceVersion": str(version or ""),
        }
        fields = statement.model_dump(mode="json", exclude={"metadata"}, exclude_none=True)
        write = self._client.replace if version else self._client.create
        written = await write(
            kinds.STATEMENTS.read_as(StatementHead), kinds.STATEMENTS.manifest(metadata, **fields)
        )
        self._statements.put(written.key, _open(written))
        STATEMENT_WRITES.labels("ok").inc()
