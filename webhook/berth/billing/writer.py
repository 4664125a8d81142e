"""Writing Statements in turn. Each write is conditional on the version that it was computed from."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import NoReturn

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from berth.billing import pricing
from berth.billing.accrual import advanced, following, opening
from berth.billing.observer import Lifetime, Measurements, Observer
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.model.base import Object
from berth.model.names import ACCOUNT_LABEL, MONTH_LABEL, SIZES, STORAGE
from berth.model.quantity import total
from berth.model.statement import DAY, Month, Statement, read_instant, statement_name
from berth.runtime.telemetry import STATEMENT_WRITES

_FAMILIES = {
    "account_cost": ("An account's bill for this month so far", ("account", "currency")),
    "account_projected_cost": ("The same at the month's end, if what is held stays", ("account", "currency")),
    "account_metered_hours": ("Core-, GiB- or unit-hours in this month so far", ("account", "resource")),
    "statement_through_timestamp_seconds": ("The instant that a bill is complete through", ("account",)),
}

_Sample = tuple[str, tuple[str, ...], float]


def _samples(statement: Statement) -> Iterator[_Sample]:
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


class BillGauges(Collector):
    def __init__(self) -> None:
        self._by_account: dict[str, list[_Sample]] = {}

    def show(self, statement: Statement) -> None:
        self._by_account[statement.account] = list(_samples(statement))

    def hide(self, account: str) -> None:
        self._by_account.pop(account, None)

    def collect(self) -> Iterable[Metric]:
        families = {
            name: GaugeMetricFamily(f"berth_{name}", description, labels=labels)
            for name, (description, labels) in _FAMILIES.items()
        }
        for samples in list(self._by_account.values()):
            for name, labels, value in samples:
                families[name].add_metric(labels, value)
        return families.values()


log = logging.getLogger(__name__)

# Deletions included.
WRITES_PER_SECOND = 2.5
RETRY_SECONDS = 5


@dataclass(frozen=True)
class Metering:
    interval: float
    months_kept: int


class StatementWriter:
    def __init__(
        self, client: Client, observer: Observer, measurements: Measurements, months_kept: int
    ) -> None:
        self._client = client
        self._observer = observer
        self._recorder = observer.recorder
        self._measurements = measurements
        self._months_kept = months_kept
        self._gauges = BillGauges()
        self._began = 0
        """When metering began in this cluster. Nobody is billed for the time before."""
        self._latest: dict[str, Month] = {}
        self._tried: dict[str, int] = {}
        """By account, how far the recorder had settled at its last turn."""
        self._final: dict[str, Lifetime] = {}
        self._expired: deque[Object] = deque()

    async def run(self) -> NoReturn:
        await self._observer.is_confirmed.wait()
        self._gauges, surveyed_on, turns = BillGauges(), None, count()
        REGISTRY.register(self._gauges)
        try:
            while True:
                began = time.monotonic()
                try:
                    if surveyed_on != (today := self._recorder.settled // DAY):
                        await self._survey()
                        surveyed_on = today
                    await self._take_turn(next(turns))
                except ApiError as error:
                    STATEMENT_WRITES.labels("conflict" if error.is_conflict else "error").inc()
                    log.warning("statement not written", extra={"error": str(error)})
                    if surveyed_on is None:
                        await asyncio.sleep(RETRY_SECONDS)
                await asyncio.sleep(began + 1 / WRITES_PER_SECOND - time.monotonic())
        finally:
            REGISTRY.unregister(self._gauges)

    async def _survey(self) -> None:
        """Find each account's latest Statement, and those that are past keeping."""
        oldest_kept = Month.of(self._recorder.settled).plus(-self._months_kept)
        began, latest, expired = self._recorder.watched_from, dict[str, Month](), deque[Object]()
        async for item in self._client.each(kinds.STATEMENTS.read_as(Object)):
            with suppress(ValueError):  # Somebody's copy under another name.
                account, month = item.name[:-8], Month.parse(item.name[-7:])
                began = min(began, read_instant(item.metadata.creation_timestamp) or began)
                if month < oldest_kept:
                    expired.append(item)
                else:
                    latest[account] = max(month, latest.get(account, month))
        self._began, self._latest, self._expired = began, latest, expired
        for account in self._tried.keys() - self._observer.accounts.keys():
            del self._tried[account]
            self._final.pop(account, None)

    async def _take_turn(self, turn: int) -> None:
        if self._expired and turn % 10 == 1:
            await self._delete_one()
            return
        due = [
            account
            for account, life in self._observer.accounts.items()
            if life.created < self._recorder.settled
            and self._tried.get(account, 0) < self._recorder.settled
            and self._final.get(account) != life
        ]
        # What has ended is in memory alone, and a crash would lose it. So it has every other turn.
        shrunk = [account for account in due if account in self._recorder.shrunk] if turn % 2 else []
        if account := min(shrunk or due, key=lambda name: self._tried.get(name, 0), default=None):
            await self._advance(account, self._observer.accounts[account])

    async def _delete_one(self) -> None:
        item = self._expired.popleft()
        await self._client.delete(kinds.STATEMENTS, item.key, preconditions={"uid": item.metadata.uid})
        STATEMENT_WRITES.labels("ok").inc()

    async def _read(self, account: str, month: Month) -> Statement | None:
        return await self._client.get(kinds.STATEMENTS, statement_name(account, month))

    async def _open_statement(self, account: str, life: Lifetime) -> Statement:
        """The one to add to, which has no version if it is not stored yet."""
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
        self._gauges.show(statement)
        if life.deleted is not None and life.deleted <= statement.through:
            self._final[account] = life
            self._gauges.hide(account)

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
