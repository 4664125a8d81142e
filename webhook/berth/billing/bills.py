"""Reading a month's Statements and pricing them into bills, for `berth bill`."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction
from itertools import groupby
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import PlainSerializer, computed_field

from berth.api.common.arguments import checked
from berth.billing import pricing
from berth.billing.accrual import current
from berth.billing.checkpoint import read_progress
from berth.billing.holdings import UNSIZED
from berth.billing.pricing import Line
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import unless_forbidden
from berth.cluster.listing import Listing
from berth.model.base import Object
from berth.model.errors import BadInput, NotFound, Refused
from berth.model.formats import format_time
from berth.model.labels import check_object_name
from berth.model.names import ACCOUNT_LABEL, MONTH_LABEL
from berth.model.quantity import total
from berth.model.result import Exact, NotInJson, Result, Time
from berth.model.statement import Month, Statement, as_datetime, read_instant, statement_name


def decimal_text(value: Decimal | None) -> str | None:
    return None if value is None else f"{value:f}"


def time_text(time: datetime | None) -> str | None:
    return None if time is None else format_time(time)


def _line_json(line: Line) -> dict[str, Any]:
    figures = {
        name: decimal_text(value) for name, value in line._asdict().items() if isinstance(value, Decimal)
    }
    return line._asdict() | figures | {"since": time_text(line.since), "until": time_text(line.until)}


class Period(NamedTuple):
    start: datetime
    end: datetime


def _period_json(period: Period) -> dict[str, str]:
    return {"start": format_time(period.start), "end": format_time(period.end)}


@dataclass(frozen=True)
class BillDay(Result):
    date: date
    quantities: Mapping[str, Exact]
    costs: NotInJson[Mapping[str, float]]
    """The day's approximate cost by resource, for charts. Only the bill's lines are exact."""


@dataclass(frozen=True)
class AccountBill(Result):
    """One account's bill for a month, in one currency.

    An account whose currency changed in that month has an AccountBill for each currency.
    """

    account: str
    currency: str | None
    total: Exact | None
    lines: tuple[Annotated[Line, PlainSerializer(_line_json)], ...]
    projected_total: NotInJson[Decimal | None]
    projected_lines: NotInJson[tuple[Line, ...]]
    """The bill's lines at the end of the month, if the account keeps what it holds now."""
    plans: tuple[str, ...]
    since: Time
    through: Time
    complete: bool
    deleted: Time | None
    """When the account was deleted. A later Account of the same name has a bill of its own."""
    unsized_pod_hours: Exact | None
    """The hours for which pods that lack a limit were billed at the size Berth would have given them."""
    missing_plans: tuple[str, ...]
    """The account's plans for which no Plan object existed. That time has the previous prices, if any."""
    gaps: tuple[Annotated[Period, PlainSerializer(_period_json)], ...]
    """The periods when Berth was not metering. A pod that was deleted during one is not billed for it."""
    days: tuple[BillDay, ...]

    @computed_field(alias="projection")
    def _projection(self) -> dict[str, Any]:
        return {
            "total": decimal_text(self.projected_total),
            "lines": [*map(_line_json, self.projected_lines)],
        }


@dataclass(frozen=True)
class Bill(Result):
    month: str
    period: NotInJson[Period]
    accounts: tuple[AccountBill, ...]
    without_statement: NotInJson[tuple[str, ...]] = ()
    """The Accounts that have no Statement for this month."""

    @property
    def totals(self) -> dict[str, Decimal]:
        """The sum of all accounts' bills, by currency."""
        sums: dict[str, Fraction] = {}
        for bill in self.accounts:
            if bill.currency and bill.total is not None:
                sums[bill.currency] = sums.get(bill.currency, Fraction()) + Fraction(bill.total)
        return {currency: pricing.money(amount, currency) for currency, amount in sums.items()}


def _days(statement: Statement, currency: str | None) -> Iterator[BillDay]:
    currencies = [pricing.currency_of(statement, terms) for terms in statement.terms]
    rows = (row for row in statement.days if currencies[row.terms] == currency)
    for day, grouped in groupby(rows, lambda row: row.day):
        parts = [(row.held, statement.terms[row.terms].prices) for row in grouped]
        held = total(amounts for amounts, _ in parts)
        held.pop(UNSIZED, None)
        costs = {
            name: sum(
                float(pricing.hours(name, part.get(name, 0))) * float(prices.of(name) or 0)
                for part, prices in parts
            )
            for name in held
        }
        quantities = {name: pricing.quantity(name, held[name]) for name in pricing.in_order(held)}
        yield BillDay(date(*statement.month, day), quantities, costs)


def account_bills(statement: Statement, *, by_namespace: bool = False) -> Iterator[AccountBill]:
    end = statement.through if statement.is_complete else statement.month.end
    projected = pricing.lines(statement, end, by_namespace=by_namespace)
    unsized = sum(row.held.get(UNSIZED, 0) for row in statement.days)
    for currency, lines in pricing.lines(statement, statement.through, by_namespace=by_namespace).items():
        yield AccountBill(
            account=statement.account,
            currency=currency,
            total=pricing.total_of(lines, currency),
            lines=tuple(lines),
            projected_total=pricing.total_of(projected[currency], currency),
            projected_lines=tuple(projected[currency]),
            plans=statement.plans,
            since=as_datetime(statement.since),
            through=as_datetime(statement.through),
            complete=statement.is_complete,
            deleted=as_datetime(statement.deleted) if statement.deleted else None,
            unsized_pod_hours=pricing.quantity(UNSIZED, unsized) if unsized else None,
            missing_plans=statement.missing_plans,
            gaps=tuple(Period(as_datetime(gap.start), as_datetime(gap.end)) for gap in statement.gaps),
            days=tuple(_days(statement, currency)),
        )


def _once_each(listed: list[Statement]) -> list[Statement]:
    """Returns the Statements without duplicates. A duplicate is a copy stored under another name, or an open
    Statement that was restored after the account's deletion had closed the original.
    """
    proper = (found for found in listed if found.name == found.proper_name)
    closed_last = sorted(proper, key=lambda found: (found.account, found.since, found.deleted or 0))
    return list({(found.account, found.since): found for found in closed_last}.values())


async def _statements_of(listing: Listing, account: str, month: Month) -> list[Statement]:
    """Returns an account's Statements for `month`: its own one, or none if the Account has none yet.

    If no Account has that name, returns the Statements of deleted accounts that had it, or raises NotFound.
    """
    client = listing.client
    if statement := await client.get(
        kinds.STATEMENTS, statement_name(checked(check_object_name, account), month)
    ):
        return [statement]
    if await unless_forbidden(client.get(kinds.ACCOUNTS, account)):
        return []
    selector = f"{ACCOUNT_LABEL}={account},{MONTH_LABEL}={month}"
    if former := await unless_forbidden(listing.all(kinds.STATEMENTS, labelSelector=selector)):
        return _once_each(former)
    raise NotFound(f"there is no Account {account!r}, and no Statement of it for {month}")


async def _all_statements(listing: Listing, month: Month) -> tuple[list[Statement], list[str]]:
    """Returns every Statement of `month`, and the names of the Accounts created before the month ended."""
    listed = await unless_forbidden(listing.all(kinds.STATEMENTS, labelSelector=f"{MONTH_LABEL}={month}"))
    if listed is None:
        raise Refused("you may not list every account's Statements", "name your own with {account=}")
    accounts = await unless_forbidden(listing.client.list(kinds.ACCOUNTS.read_as(Object))) or []
    created = {found.name: read_instant(found.metadata.creation_timestamp) or 0 for found in accounts}
    return _once_each(listed), [name for name, time in created.items() if time < month.end]


async def read_bill(
    client: Client, account: str | None, month: str | None, by: Literal["namespace"] | None = None
) -> Bill:
    this_month = Month.of(int(time.time()))
    wanted = this_month if month is None else checked(Month.parse, month)
    if wanted > this_month:
        raise BadInput(f"{wanted} has not begun: it is {datetime.now(UTC):%Y-%m-%d} in UTC")
    if by not in (None, "namespace"):
        raise BadInput(f"a bill can be split by namespace, and not by {by!r}")
    # Read first, since it vouches only for Statements that were written before it.
    progress, listing = await read_progress(client), Listing(client)
    if account is None:
        statements, accounts = await _all_statements(listing, wanted)
    else:
        statements, accounts = await _statements_of(listing, account, wanted), [account]
    bills = (
        bill
        for found in statements
        for bill in account_bills(current(found, progress), by_namespace=bool(by))
    )
    lacking = sorted(set(accounts) - {found.account for found in statements})
    period = Period(as_datetime(wanted.start), as_datetime(wanted.end))
    return await listing.complete(Bill(str(wanted), period, tuple(bills), tuple(lacking)))
