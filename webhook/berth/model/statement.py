"""Statement: what one account held in one calendar month. Instants are whole seconds in UTC."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, NamedTuple

from pydantic import PlainSerializer, PlainValidator

from berth.model.account import Prices
from berth.model.base import Model, Object
from berth.model.formats import format_time
from berth.model.quantity import UNIT, Amounts, Quantity

HOUR = 3600
DAY = 24 * HOUR


def instant(time: datetime) -> int:
    return int(time.timestamp())


def read_instant(time: datetime | str | None) -> int | None:
    try:
        return instant(time if isinstance(time, datetime) else datetime.fromisoformat(time or ""))
    except ValueError:
        return None


def as_datetime(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


class Month(NamedTuple):
    year: int
    number: int

    @classmethod
    def of(cls, seconds: int) -> "Month":
        time = as_datetime(seconds)
        return cls(time.year, time.month)

    @classmethod
    def parse(cls, text: str) -> "Month":
        if not (match := re.fullmatch(r"(2[0-9]{3})-(0?[1-9]|1[0-2])", text.strip())):
            raise ValueError(f"{text[:20]!r} is not a month such as 2027-01")
        return cls(int(match[1]), int(match[2]))

    def plus(self, months: int) -> "Month":
        year, index = divmod(12 * self.year + self.number - 1 + months, 12)
        return Month(year, index + 1)

    @property
    def start(self) -> int:
        return instant(datetime(self.year, self.number, 1, tzinfo=UTC))

    @property
    def end(self) -> int:
        return self.plus(1).start

    def __str__(self) -> str:
        return f"{self.year}-{self.number:02}"


Instant = Annotated[
    int,
    PlainValidator(
        lambda given: given if type(given) is int else instant(datetime.fromisoformat(str(given)))
    ),
    PlainSerializer(lambda seconds: format_time(as_datetime(seconds)), return_type=str),
]
StoredMonth = Annotated[
    Month, PlainValidator(lambda given: Month.parse(str(given))), PlainSerializer(str, return_type=str)
]


class Terms(Model):
    plan: str = ""
    prices: Prices = Prices()


class Row(NamedTuple):
    """One row of a Statement: what an account held on one day, in resource-seconds.

    A day has one row for each entry of the Statement's `terms` that applied during it.
    """

    day: int
    terms: int
    """An index into the Statement's terms."""
    held: Amounts
    used: Amounts = {}
    measured: Amounts = {}
    """The part of `held` for which `used` is known."""


def _as_units(thousandths: int) -> str:
    whole, rest = divmod(thousandths, UNIT)
    return f"{whole}.{rest:03}".rstrip("0").rstrip(".")


def _format_row(row: Row) -> str:
    """Encode a row as one string, which takes far less of the API server's memory than a map."""
    words = [str(row.day), str(row.terms)]
    for name in sorted({*row.held, *row.measured}):
        columns = (row.held, row.used, row.measured) if name in row.measured else (row.held,)
        words.append(f"{name}={','.join(_as_units(column.get(name, 0)) for column in columns)}")
    return " ".join(words)


def _parse_row(given: object) -> Row:
    if isinstance(given, Row):
        return given
    day, terms, *words = str(given).split()
    columns: tuple[dict[str, int], ...] = ({}, {}, {})
    for name, figures in (word.split("=") for word in words):
        for column, figure in zip(columns, figures.split(","), strict=False):
            whole, _, rest = figure.partition(".")
            if value := int(f"{whole}{rest:0<3.3}"):
                column[name] = value
    return Row(int(day), int(terms), *columns)


class Gap(Model):
    start: Instant
    end: Instant


class SizeGroup(Model):
    amounts: dict[str, Quantity]
    ids: str


class Statement(Object):
    account: str
    month: StoredMonth
    since: Instant
    through: Instant
    """The rows hold everything before this instant, and nothing after it."""
    terms: tuple[Terms, ...] = ()
    """In the order in which they applied. The last are in force at `through`."""
    days: tuple[Annotated[Row, PlainValidator(_parse_row), PlainSerializer(_format_row)], ...] = ()
    gaps: tuple[Gap, ...] = ()
    """When Berth was not watching. What left no trace of itself from then is not in the rows."""
    holding: dict[str, Quantity] = {}
    """The sum of what is held at `through`."""
    sizes: tuple[SizeGroup, ...] = ()
    """The parts of `holding`. A pod that is resized during an outage does not say what size it had."""

    @property
    def is_complete(self) -> bool:
        return self.through >= self.month.end

    @property
    def size_by_id(self) -> Mapping[str, Amounts]:
        return {id_: group.amounts for group in self.sizes for id_ in group.ids.split()}


def statement_name(account: str, month: Month) -> str:
    return f"{account}-{month}"


def readable_statements(account: str, now: Month) -> list[str]:
    """The Statement names that a tenant's RBAC role may read: from two years ago to ten years ahead."""
    return [statement_name(account, now.plus(months)) for months in range(-24, 121)]
