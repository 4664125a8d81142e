"""Writing Statements in turn. Each write is conditional on the version that it was computed from."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from berth.billing import pricing
from berth.billing.accrual import advanced, following, opening
from berth.billing.observer import Lifetime, Measurements, Observer
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.model.base import Key, Object
from berth.model.names import ACCOUNT_LABEL, MONTH_LABEL, SIZES, STORAGE
from berth.model.quantity import total
from berth.model.statement import DAY, Month, Statement, read_instant, statement_name
from berth.runtime.telemetry import STATEMENT_WRITES, Gauges, Reading
from berth.runtime.work_queue import WorkQueue

# Deletions included.
WRITES_PER_SECOND = 2.5
# The queue's priorities. What has ended is in memory alone, and a crash would lose it.
SHRUNK, ROUTINE, EXPIRED = range(3)
TURNS = (ROUTINE, EXPIRED, *(ROUTINE, SHRUNK) * 4)
RETRY_SECONDS = 5

_FAMILIES = {
    "account_cost": ("An account's bill for this month so far", ("account", "currency")),
    "account_projected_cost": ("The same at the month's end, if what is held stays", ("account", "currency")),
    "account_metered_hours": ("Core-, GiB- or unit-hours in this month so far", ("account", "resource")),
    "statement_through_timestamp_seconds": ("The instant that a bill is complete through", ("account",)),
}


def _readings(statement: Statement) -> Iterator[Reading]:
    account = statement.account
    yield "statement_through_timestamp_seconds", (account,), statement.through
    for family, rows in (
        ("account_cost", statement.days),
        ("account_projected_cost", pricing.projected_rows(statement)),
    ):
        for currency, part in pricing.rows_by_currency(statement, rows).items():
            if currency:
                amount = pricing.total_of(pricing.lines(statement, part, currency), currency)
                yield family, (account, currency), float(amount or 0)
    # Only names that an administrator chose become labels.
    chosen = {*SIZES, STORAGE, *(name for terms in statement.terms for name in terms.prices.per_hour)}
    for name, held in total(row.held for row in statement.days).items():
        if name in chosen:
            yield "account_metered_hours", (account, name), float(pricing.quantity(name, held))


@dataclass(frozen=True)
class Metering:
    interval: float
    months_kept: int


class _Expired(NamedTuple):
    key: Key
    uid: str


class StatementWriter:
    def __init__(
        self, client: Client, observer: Observer, measurements: Measurements, months_kept: int
    ) -> None:
        self._client = client
        self._observer = observer
        self._recorder = observer.recorder
        self._measurements = measurements
        self._months_kept = months_kept
        self._readings: dict[str, list[Reading]] = {}
        self._surveyed_on: int | None = None
        self._began = 0
        """When metering began in this cluster. Nobody is billed for the time before."""
        self._latest: dict[str, Month] = {}
        self._tried: dict[str, int] = {}
        """By account, how far the recorder had settled at its last turn."""
        self._final: dict[str, Lifetime] = {}
        self._queue = WorkQueue(
            "statement not written",
            self._write,
            per_second=WRITES_PER_SECOND,
            turns=TURNS,
            retry_seconds=None,
        )
        observer.on_settled = self._enqueue_due

    async def run(self) -> None:
        await self._observer.is_confirmed.wait()
        self._readings, self._surveyed_on = {}, None
        self._enqueue_due()
        with Gauges(_FAMILIES, lambda: chain(*self._readings.values())).exported():
            await self._queue.run()

    def _enqueue_due(self) -> None:
        """Queues the accounts that have new time to bill, starting with those whose last write attempt is
        oldest.
        """
        due = [
            account
            for account, life in self._observer.accounts.items()
            if max(life.created, self._tried.get(account, 0)) < self._recorder.settled
            and self._final.get(account) != life
        ]
        due.sort(key=lambda account: self._tried.get(account, 0))
        self._queue.replace(due or [None], priority=ROUTINE)
        self._queue.replace(filter(self._recorder.shrunk.__contains__, due), priority=SHRUNK)

    async def _survey(self) -> None:
        """Finds each account's latest Statement, and queues those that are past keeping for deletion."""
        oldest_kept = Month.of(self._recorder.settled).plus(-self._months_kept)
        began, latest, expired = self._recorder.watched_from, dict[str, Month](), []
        async for item in self._client.each(kinds.STATEMENTS.read_as(Object)):
            with suppress(ValueError):  # Somebody's copy under another name.
                account, month = item.name[:-8], Month.parse(item.name[-7:])
                began = min(began, read_instant(item.metadata.creation_timestamp) or began)
                if month < oldest_kept:
                    expired.append(_Expired(item.key, item.metadata.uid))
                else:
                    latest[account] = max(month, latest.get(account, month))
        self._began, self._latest = began, latest
        self._queue.replace(expired, priority=EXPIRED)
        for account in self._tried.keys() - self._observer.accounts.keys():
            del self._tried[account]
            self._final.pop(account, None)

    async def _write(self, subject: str | _Expired | None) -> None:
        """Handles one queue item: updates the named account's Statement, or deletes an expired Statement.

        The first call of each day also runs `_survey` beforehand. If `subject` is None, no Statement is
        named, and only that daily survey can run.
        """
        self._queue.count_write()
        try:
            if self._surveyed_on != (today := self._recorder.settled // DAY):
                await self._survey()
                self._surveyed_on = today
            if isinstance(subject, _Expired):
                await self._client.delete(kinds.STATEMENTS, subject.key, preconditions={"uid": subject.uid})
                STATEMENT_WRITES.labels("ok").inc()
            elif subject and (life := self._observer.accounts.get(subject)):
                await self._advance(subject, life)
        except ApiError as error:
            STATEMENT_WRITES.labels("conflict" if error.is_conflict else "error").inc()
            if self._surveyed_on is None:
                await asyncio.sleep(RETRY_SECONDS)
            raise

    async def _read(self, account: str, month: Month) -> Statement | None:
        return await self._client.get(kinds.STATEMENTS, statement_name(account, month))

    async def _open_statement(self, account: str, life: Lifetime) -> Statement:
        """The account's Statement that new time is added to. It has no version if it is not stored yet."""
        month = self._latest.get(account)
        # An Account of an old name does not carry on from the months of the one before it.
        statement = await self._read(account, month) if month and month >= Month.of(life.created) else None
        if statement is None:
            since = max(life.created, self._began, Month.of(self._recorder.settled - DAY).start)
            statement = await self._read(account, Month.of(since)) or opening(account, since)
        while statement.is_complete:
            statement = await self._read(account, statement.month.plus(1)) or following(statement)
        return statement

    async def _advance(self, account: str, life: Lifetime) -> None:
        self._tried[account] = self._recorder.settled
        stored = await self._open_statement(account, life)
        statement = advanced(stored, self._recorder, self._measurements.of(account))
        self._recorder.shrunk.pop(account, None)
        if statement != stored and (life.deleted is None or statement.days or stored.version):
            await self._store(statement)
        self._latest[account] = statement.month
        self._measurements.forget(account, statement.through)
        self._readings[account] = list(_readings(statement))
        if life.deleted is not None and life.deleted <= statement.through:
            self._final[account] = life
            del self._readings[account]

    async def _store(self, statement: Statement) -> None:
        fields = statement.model_dump(mode="json", exclude={"metadata"}, exclude_none=True)
        labels = {ACCOUNT_LABEL: statement.account, MONTH_LABEL: str(statement.month)}
        # What others have put on it stays, such as the number of an invoice.
        metadata = statement.metadata.to_json() | {
            "name": statement_name(statement.account, statement.month),
            "labels": statement.metadata.labels | labels,
            "resourceVersion": str(statement.version or ""),
        }
        body = kinds.STATEMENTS.manifest(metadata, **fields)
        await (self._client.replace if statement.version else self._client.create)(kinds.STATEMENTS, body)
        STATEMENT_WRITES.labels("ok").inc()
