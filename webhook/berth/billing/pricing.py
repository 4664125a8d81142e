"""From a Statement to money. The arithmetic is exact, and each line is rounded once."""

import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from berth.model.account import Prices
from berth.model.names import CPU, DISK, MEMORY, PODS, STORAGE
from berth.model.quantity import UNIT, Amounts, total
from berth.model.resource_names import is_bytes
from berth.model.statement import HOUR, Row, Statement

# A twelfth of a year, by which cloud providers quote a month too.
HOURS_A_MONTH = 730
QUANTITY_PLACES = 6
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
    """What was really used, in the same unit, where that is known."""
    measured: Decimal | None = None
    """The part of `quantity` for which it is known."""


def unit_of(resource: str) -> str:
    if resource == CPU:
        return "core-hours"
    return "GiB-hours" if is_bytes(resource) else "unit-hours"


def hours(resource: str, held: int) -> Fraction:
    return Fraction(held, UNIT * HOUR * (2**30 if is_bytes(resource) else 1))


def _rounded(value: Fraction, places: int) -> Decimal:
    """`value` rounded to `places` decimals, half away from zero, with no limit on the digits."""
    digits = math.floor(abs(value) * 10**places + Fraction(1, 2))
    return Decimal(f"{-digits if value < 0 else digits}e-{places}")


def money(value: Fraction, currency: str | None) -> Decimal:
    return _rounded(value, _PLACES.get(currency or "", 2))


def quantity(resource: str, held: int) -> Decimal:
    return _rounded(hours(resource, held), QUANTITY_PLACES)


def cost(held: Amounts, prices: Prices) -> Fraction:
    """The exact price of `held`, whose amounts are already multiplied by seconds."""
    return sum(
        (hours(name, value) * Fraction(prices.of(name) or 0) for name, value in held.items()), Fraction()
    )


def times(amounts: Amounts, seconds: int) -> Amounts:
    return {name: value * seconds for name, value in amounts.items()}


class MonthlyCost(NamedTuple):
    amount: Decimal
    currency: str | None

    def __str__(self) -> str:
        return f"{self.amount:,f} {self.currency or ''}".rstrip()

    def to_json(self) -> dict[str, str | None]:
        return {"amount": f"{self.amount:f}", "currency": self.currency}


def monthly_cost(amounts: Amounts, pods: int, prices: Prices) -> MonthlyCost | None:
    """What `pods` pods of this size cost if they run for a month, or None if nothing has a price."""
    if not prices.per_hour:
        return None
    return MonthlyCost(
        money(cost(times(amounts, pods * HOURS_A_MONTH * HOUR), prices), prices.currency), prices.currency
    )


def in_order(resources: Iterable[str]) -> list[str]:
    return sorted(resources, key=lambda name: (_ORDER.index(name) if name in _ORDER else len(_ORDER), name))


def rows_by_currency(statement: Statement, rows: Iterable[Row]) -> Mapping[str | None, list[Row]]:
    """Groups `rows` by currency. A row whose plan names no currency goes under the Statement's latest one."""
    currencies = [terms.prices.currency for terms in statement.terms]
    last = next(filter(None, reversed(currencies)), None)
    grouped: dict[str | None, list[Row]] = {}
    for row in rows:
        grouped.setdefault(currencies[row.terms] or last, []).append(row)
    return grouped or {last: []}


def lines(statement: Statement, rows: Iterable[Row], currency: str | None) -> list[Line]:
    """The lines of a bill: one for each resource and each price that it had."""
    grouped: dict[str, dict[Decimal | None, list[Row]]] = {}
    for row in rows:
        for name in row.held:
            grouped.setdefault(name, {}).setdefault(statement.terms[row.terms].prices.of(name), []).append(
                row
            )
    return [
        _line(name, price, priced, currency)
        for name in in_order(grouped)
        for price, priced in grouped[name].items()
    ]


def _line(name: str, price: Decimal | None, rows: list[Row], currency: str | None) -> Line:
    held = sum(row.held[name] for row in rows)
    used = sum(row.used.get(name, 0) for row in rows)
    measured = sum(row.measured.get(name, 0) for row in rows)
    return Line(
        resource=name,
        unit=unit_of(name),
        quantity=quantity(name, held),
        price=price,
        amount=None if price is None else money(hours(name, held) * Fraction(price), currency),
        used=quantity(name, used) if measured else None,
        # A sample stands for the time until the next, which can outlast its pod.
        measured=quantity(name, min(measured, held)) if measured else None,
    )


def total_of(priced: Iterable[Line], currency: str | None) -> Decimal | None:
    amounts = [Fraction(line.amount) for line in priced if line.amount is not None]
    return money(sum(amounts, Fraction()), currency) if amounts or currency else None


def projected_rows(statement: Statement) -> list[Row]:
    """The Statement's rows so far, and one for the rest of the month if what is held now stays."""
    rest = total([times(statement.holding, statement.month.end - statement.through)])
    return [*statement.days, Row(0, len(statement.terms) - 1, rest)] if rest else list(statement.days)
