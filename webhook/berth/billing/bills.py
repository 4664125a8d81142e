"""What accounts held in a month, and what that costs."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction
from itertools import groupby
from typing import Annotated, Any, NamedTuple

from pydantic import PlainSerializer, computed_field

from berth.api.common.arguments import checked
from berth.billing import pricing
from berth.billing.pricing import Line
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import unless_forbidden
from berth.cluster.listing import Listing
from berth.model.errors import BadInput, NotFound, Refused
from berth.model.formats import format_time
from berth.model.labels import check_object_name
from berth.model.names import MONTH_LABEL
from berth.model.quantity import total
from berth.model.result import Exact, NotInJson, Result, Time
from berth.model.statement import Month, Row, Statement, as_datetime, statement_name


def decimal_text(value: Decimal | None) -> str | None:
    return None if value is None else f"{value:f}"


def _line_json(line: Line) -> dict[str, Any]:
    return {
        name: decimal_text(value) if isinstance(value, Decimal) else value
        for name, value in line._asdict().items()
    }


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
    """For charts. Money is rounded on a month's lines, so it is those that are exact."""


@dataclass(frozen=True)
class AccountBill(Result):
    """One account's bill for a month. If its currency changed in that month, it has one for each."""

    account: str
    currency: str | None
    total: Exact | None
    lines: tuple[Annotated[Line, PlainSerializer(_line_json)], ...]
    projected_total: NotInJson[Decimal | None]
    projected_lines: NotInJson[tuple[Line, ...]]
    """The same two at the end of the month, if what the account holds now stays."""
    plans: tuple[str, ...]
    since: Time
    through: Time
    complete: bool
    gaps: tuple[Annotated[Period, PlainSerializer(_period_json)], ...]
    """When Berth was not watching. What was gone by the end of one is not billed for its time in it."""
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

    @property
    def totals(self) -> dict[str, Decimal]:
        """The sum of all accounts' bills, by currency."""
        sums: dict[str, Fraction] = {}
        for bill in self.accounts:
            if bill.currency and bill.total is not None:
                sums[bill.currency] = sums.get(bill.currency, Fraction()) + Fraction(bill.total)
        return {currency: pricing.money(amount, currency) for currency, amount in sums.items()}


def _days(statement: Statement, rows: list[Row]) -> Iterator[BillDay]:
    for day, grouped in groupby(rows, lambda row: row.day):
        parts = [(row.held, statement.terms[row.terms].prices) for row in grouped]
        held = total(amounts for amounts, _ in parts)
        costs = {
            name: sum(
                float(pricing.hours(name, part.get(name, 0))) * float(prices.of(name) or 0)
                for part, prices in parts
            )
            for name in held
        }
        quantities = {name: pricing.quantity(name, held[name]) for name in pricing.in_order(held)}
        yield BillDay(date(*statement.month, day), quantities, costs)


def account_bills(statement: Statement) -> Iterator[AccountBill]:
    so_far = pricing.rows_by_currency(statement, statement.days)
    for currency, projected in pricing.rows_by_currency(statement, pricing.projected_rows(statement)).items():
        rows = so_far.get(currency, [])
        lines, projected_lines = (pricing.lines(statement, part, currency) for part in (rows, projected))
        yield AccountBill(
            account=statement.account,
            currency=currency,
            total=pricing.total_of(lines, currency),
            lines=tuple(lines),
            projected_total=pricing.total_of(projected_lines, currency),
            projected_lines=tuple(projected_lines),
            plans=tuple(dict.fromkeys(terms.plan for terms in statement.terms if terms.plan)),
            since=as_datetime(statement.since),
            through=as_datetime(statement.through),
            complete=statement.is_complete,
            gaps=tuple(Period(as_datetime(gap.start), as_datetime(gap.end)) for gap in statement.gaps),
            days=tuple(_days(statement, rows)),
        )


async def _statement_of(client: Client, account: str, month: Month) -> list[Statement]:
    name = statement_name(checked(check_object_name, account), month)
    if statement := await client.get(kinds.STATEMENTS, name):
        return [statement]
    if await unless_forbidden(client.get(kinds.ACCOUNTS, account)) is None:
        raise NotFound(f"there is no Account {account!r}, and no Statement of it for {month}")
    return []


async def read_bill(client: Client, account: str | None, month: str | None) -> Bill:
    current = Month.of(int(time.time()))
    wanted = current if month is None else checked(Month.parse, month)
    if wanted > current:
        raise BadInput(f"{wanted} has not begun: it is {datetime.now(UTC):%Y-%m-%d} in UTC")
    listing = Listing(client)
    if account is not None:
        statements = await _statement_of(client, account, wanted)
    else:
        listed = await unless_forbidden(
            listing.all(kinds.STATEMENTS, labelSelector=f"{MONTH_LABEL}={wanted}")
        )
        if listed is None:
            raise Refused("you may not list every account's Statements", "name your own with {account=}")
        # A copy under another name would be billed twice.
        statements = [found for found in listed if found.name == statement_name(found.account, wanted)]
    bills = (
        bill for found in sorted(statements, key=lambda found: found.account) for bill in account_bills(found)
    )
    period = Period(as_datetime(wanted.start), as_datetime(wanted.end))
    return await listing.complete(Bill(str(wanted), period, tuple(bills)))
