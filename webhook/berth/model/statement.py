"""Statement: what one account held in one calendar month. Instants are whole seconds in UTC."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import groupby
from typing import Annotated, NamedTuple, Self

from pydantic import PlainSerializer, PlainValidator

from berth.model.account import Prices
from berth.model.base import Model, Object
from berth.model.formats import format_time, in_units
from berth.model.quantity import Amounts, Quantity

HOUR = 3600
DAY = 24 * HOUR
MAX_GAPS = 100
COMPLETE_LABEL = "berth.mcp/complete"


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
    is_plan_missing: bool | None = None
    """Whether no Plan had that name. The next terms that have a Plan then take the place of these."""
    since: Instant | None = None
    """When these terms began to apply. Set only in a Statement, and not in one from an old release."""

    @property
    def is_subscription(self) -> bool:
        """Whether the prices have a monthly fee or included hours, so that even an idle account is billed."""
        return bool(self.prices.per_month or self.prices.included)


NO_TERMS = Terms()


class Row(NamedTuple):
    """One row of a Statement: what an account held on one day, in resource-seconds.

    A day has one row for each entry of the Statement's `terms` that applied during it.
    """

    day: int
    terms: int
    """The index, in the Statement's `terms`, of the plan and prices that applied."""
    held: Amounts
    used: Amounts = {}
    measured: Amounts = {}
    """The part of `held` for which usage was measured, and so `used` is known."""


def _format_row(row: Row) -> str:
    """Encode a Statement's row as one string, which takes far less of the API server's memory than a map."""
    words = [str(row.day), str(row.terms)]
    for name in sorted({*row.held, *row.measured}):
        columns = (row.held, row.used, row.measured) if name in row.measured else (row.held,)
        words.append(f"{name}={','.join(str(in_units(column.get(name, 0))) for column in columns)}")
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

    def within(self, start: int, end: int) -> Self:
        return self.but(start=max(self.start, start), end=min(self.end, end))


def merged_gaps(gaps: Iterable[Gap]) -> tuple[Gap, ...]:
    """Sort gaps in metering by time, join those that touch or overlap, and drop the empty ones.

    At most MAX_GAPS are returned: the last is stretched to cover any later ones.
    """
    merged: list[Gap] = []
    for gap in sorted((gap for gap in gaps if gap.start < gap.end), key=lambda gap: gap.start):
        if merged and (gap.start <= merged[-1].end or len(merged) == MAX_GAPS):
            merged[-1] = merged[-1].but(end=max(merged[-1].end, gap.end))
        else:
            merged.append(gap)
    return tuple(merged)


class Progress(Model):
    """How far metering has got: the times up to which its checkpoint and all Statements are complete."""

    cluster: str
    """The UID of Berth's namespace, which shows whether this record was restored from another cluster."""
    through: Instant
    """The instant before which the metering checkpoint has every change."""
    stated: Instant
    """The instant before which every change is in a Statement, except for the Statements in `behind`."""
    behind: dict[str, Instant] = {}
    """The same instant as `stated` for each of a few overdue Statements, by UID, so they delay no other."""
    gaps: tuple[Gap, ...] = ()


class Share(Model):
    """What one namespace of an account held while one plan and its prices applied.

    `held` is the namespace's part of the Statement's rows for that time, and `holding` its part of the
    Statement's `holding`.
    """

    name: str
    terms: int
    held: dict[str, Quantity] = {}
    holding: dict[str, Quantity] = {}


class StatementHead(Object):
    """A Statement's account, month and period covered, without its daily rows and prices."""

    account: str
    month: StoredMonth
    since: Instant
    through: Instant
    """The instant up to which the Statement's rows are complete. They hold nothing later."""
    deleted: Instant | None = None
    """When the Statement's account was deleted, if it was."""
    holding: dict[str, Quantity] = {}
    """The resources that the account held just before `through`."""

    @property
    def is_complete(self) -> bool:
        return self.through >= self.month.end or self.deleted is not None

    @property
    def proper_name(self) -> str:
        name = statement_name(self.account, self.month)
        return name if self.deleted is None else f"{name}.{self.deleted}"


class Statement(StatementHead):
    terms: tuple[Terms, ...] = ()
    """The plans and prices, in the order in which they applied. The last are in force at `through`."""
    days: tuple[Annotated[Row, PlainValidator(_parse_row), PlainSerializer(_format_row)], ...] = ()
    namespaces: tuple[Share, ...] = ()
    gaps: tuple[Gap, ...] = ()
    """The periods when Berth was not watching. Pods that came and went within one are not in the rows."""

    @property
    def plans(self) -> tuple[str, ...]:
        """The names of the Statement's plans, in the order in which they applied.

        A plan that the account left and returned to appears again.
        """
        return tuple(plan for plan, _ in groupby(terms.plan for terms in self.terms if terms.plan))

    @property
    def missing_plans(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(terms.plan for terms in self.terms if terms.is_plan_missing))

    @property
    def is_due(self) -> bool:
        """Whether this Statement has anything to bill: resources that the account held, or a subscription."""
        return bool(self.days) or any(terms.is_subscription for terms in self.terms)


def statement_name(account: str, month: Month) -> str:
    return f"{account}-{month}"


def readable_statements(account: str, now: Month) -> list[str]:
    """The Statement names that a tenant's RBAC role may read: from two years ago to ten years ahead."""
    return [statement_name(account, now.plus(months)) for months in range(-24, 121)]
