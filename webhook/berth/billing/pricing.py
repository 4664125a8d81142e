"""Pricing a Statement into the lines of a bill. The arithmetic is exact, and each line is rounded once."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from itertools import groupby
from typing import NamedTuple

from berth.billing.holdings import UNSIZED
from berth.model.account import Prices
from berth.model.names import CPU, DISK, MEMORY, PODS, STORAGE
from berth.model.quantity import UNIT, Amounts, scaled, total
from berth.model.resource_names import is_bytes, wildcard_for
from berth.model.statement import DAY, HOUR, Row, Statement, Terms, as_datetime

SUBSCRIPTION = "subscription"
# A twelfth of a year, by which cloud providers quote a month too.
HOURS_A_MONTH = 730
QUANTITY_PLACES = 6
_COLUMNS = ("held", "used", "measured")
_ORDER = (CPU, MEMORY, DISK, STORAGE, PODS)
# The currencies whose smallest coin is not a hundredth.
_PLACES = dict.fromkeys("BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX VND VUV XAF XOF XPF".split(), 0)  # noqa: SIM905
_PLACES |= dict.fromkeys(("BHD", "IQD", "JOD", "KWD", "LYD", "OMR", "TND"), 3)


class Line(NamedTuple):
    resource: str
    unit: str
    quantity: Decimal
    price: Decimal | None
    amount: Decimal | None
    used: Decimal | None = None
    """The measured usage, in the same unit as `quantity`, or None if none was measured."""
    measured: Decimal | None = None
    """The part of `quantity` for which usage was measured."""
    included: Decimal | None = None
    """The part of `quantity` that the subscription covers, and that `amount` leaves out."""
    plan: str = ""
    since: datetime | None = None
    until: datetime | None = None
    namespace: str | None = None
    """The line's namespace, in a bill split by namespace. None for account-wide lines, such as the fee."""


def unit_of(resource: str) -> str:
    if resource == CPU:
        return "core-hours"
    return "GiB-hours" if is_bytes(resource) else "unit-hours"


def hours(resource: str, held: int) -> Fraction:
    return Fraction(held, UNIT * HOUR * (2**30 if is_bytes(resource) else 1))


def _rounded(value: Fraction, places: int) -> Decimal:
    """Rounds `value` to `places` decimals, half away from zero, with no limit on the digits."""
    digits = math.floor(abs(value) * 10**places + Fraction(1, 2))
    return Decimal(f"{-digits if value < 0 else digits}e-{places}")


def money(value: Fraction, currency: str | None) -> Decimal:
    return _rounded(value, _PLACES.get(currency or "", 2))


def quantity(resource: str, held: int) -> Decimal:
    return _rounded(hours(resource, held), QUANTITY_PLACES)


def cost_of_a_month(amounts: Amounts, prices: Prices) -> Fraction:
    """Returns the exact price of holding the resources in `amounts` for an average month."""
    hourly = (hours(name, value * HOUR) * Fraction(prices.of(name) or 0) for name, value in amounts.items())
    return HOURS_A_MONTH * sum(hourly, Fraction())


class MonthlyCost(NamedTuple):
    amount: Decimal
    currency: str | None

    def __str__(self) -> str:
        return f"{self.amount:,f} {self.currency or ''}".rstrip()

    def to_json(self) -> dict[str, str | None]:
        return {"amount": f"{self.amount:f}", "currency": self.currency}


def monthly_cost(amounts: Amounts, pods: int, prices: Prices) -> MonthlyCost | None:
    """Returns the cost of running `pods` pods of size `amounts` for a month, or None without prices."""
    if not prices.per_hour:
        return None
    cost = cost_of_a_month(scaled(amounts, pods), prices)
    return MonthlyCost(money(cost, prices.currency), prices.currency)


def in_order(resources: Iterable[str]) -> list[str]:
    return sorted(resources, key=lambda name: (_ORDER.index(name) if name in _ORDER else len(_ORDER), name))


class _Period(NamedTuple):
    """A span of time in which an account's plan and prices did not change, with the resources it held."""

    terms: Terms
    start: int
    end: int
    row: Row


def _periods(statement: Statement, until: int) -> Iterator[_Period]:
    """Splits a Statement into periods of unchanged plan and prices, each with the resources held in it.

    The last period is extended to `until`, as if the account kept what it holds now.
    """
    rows: list[list[Row]] = [[] for _ in statement.terms]
    for row in statement.days:
        rows[row.terms].append(row)
    starts: list[int] = []
    for terms, own in zip(statement.terms, rows, strict=True):
        # Terms that have no date began on the day of their first row.
        day = statement.month.start + (own[0].day - 1) * DAY if own and starts else statement.since
        starts.append(terms.since or max([day, *starts[-1:]]))
    if rows:
        rows[-1].append(Row(0, 0, scaled(statement.holding, until - statement.through)))
    for index, (terms, end) in enumerate(zip(statement.terms, [*starts[1:], until], strict=False)):
        sums = (total(getattr(row, column) for row in rows[index]) for column in _COLUMNS)
        yield _Period(terms, starts[index], end, Row(0, index, *sums))


def _months(statement: Statement, periods: Iterable[_Period]) -> Fraction:
    month = statement.month
    return Fraction(sum(period.end - period.start for period in periods), month.end - month.start)


def _dated(line: Line, run: list[_Period]) -> Line:
    return line._replace(
        plan=run[0].terms.plan, since=as_datetime(run[0].start), until=as_datetime(run[-1].end)
    )


def _runs(periods: list[_Period], name: str) -> Iterator[tuple[Decimal | None, list[_Period]]]:
    """Yields (price, periods) for each run of consecutive periods with one plan and one price for `name`."""

    def key(numbered: tuple[int, _Period]) -> tuple[Decimal | None, str, int]:
        number, (terms, _, _, row) = numbered
        price = terms.prices.per_month if name == SUBSCRIPTION else terms.prices.of(name)
        return price, terms.plan, row.terms - number

    for (price, _, _), run in groupby(enumerate(periods), key):
        yield price, [period for _, period in run]


def _allowances(statement: Statement, periods: list[_Period], name: str) -> dict[str, Fraction]:
    """Returns the hours of the resource `name` that each plan's subscription includes, prorated by time.

    The hours may be used in any of that plan's periods.
    """
    allowances = defaultdict[str, Fraction](Fraction)
    for period in periods:
        included = period.terms.prices.included
        monthly = included.get(name, included.get(wildcard_for(name) or name, 0))
        allowances[period.terms.plan] += Fraction(monthly) * _months(statement, [period])
    return allowances


def _priced(
    statement: Statement, periods: list[_Period], currency: str | None
) -> Iterator[tuple[Line, list[_Period]]]:
    for fee, run in _runs(periods, SUBSCRIPTION):
        if fee and (months := _months(statement, run)):
            amount = money(months * Fraction(fee), currency)
            line = Line(SUBSCRIPTION, "months", _rounded(months, QUANTITY_PLACES), fee, amount)
            yield _dated(line, run), []
    for name in in_order({name for period in periods for name in period.row.held} - {UNSIZED}):
        allowances, carried = _allowances(statement, periods, name), defaultdict[Decimal, Fraction](Fraction)
        for price, run in _runs(periods, name):
            held, used, measured = (
                sum(getattr(period.row, column).get(name, 0) for period in run) for column in _COLUMNS
            )
            if not held:
                continue
            covered = min(hours(name, held), allowances[run[0].terms.plan])
            allowances[run[0].terms.plan] -= covered
            line = Line(name, unit_of(name), quantity(name, held), price, None)
            if price is not None:
                exact = (hours(name, held) - covered) * Fraction(price) + carried[price]
                line = line._replace(amount=money(max(exact, Fraction()), currency))
                # A Statement whose terms have no dates was invoiced with one rounding for each price.
                if statement.terms[0].since is None:
                    carried[price] = exact - Fraction(line.amount or 0)
            if measured:
                # A sample stands for the time until the next, which can outlast its pod.
                line = line._replace(used=quantity(name, used), measured=quantity(name, min(measured, held)))
            if covered:
                line = line._replace(included=_rounded(covered, QUANTITY_PLACES))
            yield _dated(line, run), run


def _apportioned(whole: Decimal | None, weights: list[int]) -> list[Decimal | None]:
    """Splits `whole` by `weights` into parts that have its number of decimals, and add up to it exactly."""
    if whole is None:
        return [None] * len(weights)
    places, all_weight = -int(whole.as_tuple().exponent), sum(weights)
    units = int(Fraction(whole) * 10**places)
    shares = [divmod(units * weight, all_weight) for weight in weights]
    by_remainder = sorted(range(len(shares)), key=lambda index: -shares[index][1])
    rounded_up = set(by_remainder[: units - sum(share for share, _ in shares)])
    return [Decimal(f"{share + (index in rounded_up)}e-{places}") for index, (share, _) in enumerate(shares)]


def _split(statement: Statement, line: Line, run: list[_Period]) -> list[Line]:
    """Splits a bill's line by the namespaces that held its resource during the periods in `run`.

    The quantity, the cost and the part that the subscription covers are all divided in proportion to what
    each namespace held.
    """
    indexes, weights = {period.row.terms for period in run}, Counter[str | None]()
    for share in statement.namespaces:
        if share.terms in indexes:
            weights[share.name] += share.held.get(line.resource, 0)
    weights[None] = sum(period.row.held.get(line.resource, 0) for period in run) - weights.total()
    weights = +weights or Counter([None])
    columns = (
        _apportioned(whole, [*weights.values()]) for whole in (line.quantity, line.amount, line.included)
    )
    return [
        line._replace(
            namespace=name, quantity=held, amount=amount, included=included, used=None, measured=None
        )
        for name, held, amount, included in zip(weights, *columns, strict=True)
    ]


def currency_of(statement: Statement, terms: Terms) -> str | None:
    """Returns the currency of the prices in `terms`, else the Statement's latest currency, else None."""
    currencies = (other.prices.currency for other in (terms, *reversed(statement.terms)))
    return next(filter(None, currencies), None)


def lines(statement: Statement, until: int, *, by_namespace: bool = False) -> Mapping[str | None, list[Line]]:
    """Returns a Statement's bill lines by currency: one for each resource and period at one plan and price.

    An `until` after the Statement's `through` gives a projection, as if the account kept what it holds now.
    """
    grouped: dict[str | None, list[_Period]] = {}
    for period in _periods(statement, until):
        grouped.setdefault(currency_of(statement, period.terms), []).append(period)
    return {
        currency: [
            part
            for line, run in _priced(statement, periods, currency)
            for part in (_split(statement, line, run) if by_namespace else [line])
        ]
        for currency, periods in (grouped or {None: []}).items()
    }


def total_of(priced: Iterable[Line], currency: str | None) -> Decimal | None:
    amounts = [Fraction(line.amount) for line in priced if line.amount is not None]
    return money(sum(amounts, Fraction()), currency) if amounts or currency else None
