"""Bringing a Statement up to date. Only the time after its `through` is added, so nothing counts twice."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from berth.billing.recorder import History, Recorder, Span, smaller
from berth.model.names import PODS, SIZES, STORAGE, VOLUME_CLAIMS
from berth.model.quantity import Amounts, total
from berth.model.statement import DAY, Gap, Month, Row, SizeGroup, Statement, Terms

# These keep a Statement far below the size that etcd takes, whatever a tenant does.
MAX_UNPRICED_NAMES = 32
MAX_SIZES, MAX_SIZE_GROUPS = 2000, 50
MAX_GAPS = 100
ID_LENGTH = 8


class Measurement(NamedTuple):
    """What an account's containers used from `start` to `end`, and the limits of those that were measured."""

    start: int
    end: int
    used: Amounts
    limits: Amounts


def opening(account: str, since: int) -> Statement:
    return Statement(account=account, month=Month.of(since), since=since, through=since)


def following(complete: Statement) -> Statement:
    carried = {"terms": complete.terms[-1:], "holding": complete.holding, "sizes": complete.sizes}
    return opening(complete.account, complete.through).but(**carried)


def _terms_in_force(statement: Statement, history: History) -> list[tuple[int, Terms]]:
    """Lists the plans and prices that apply to the time not yet billed, as (start time, terms) in order.

    That time begins at `statement.through`.
    """
    start = statement.through
    earlier = [terms for time, terms in history.terms if time <= start]
    later = [(time, terms) for time, terms in history.terms if time > start]
    if statement.terms and (start < history.watched_from or not earlier):
        # The objects' times miss some changes, such as a field that was removed.
        unstamped = [(history.watched_from, earlier[-1])] if earlier else []
        return sorted([(start, statement.terms[-1]), *unstamped, *later], key=lambda change: change[0])
    return [(start, next(iter([*earlier[-1:], *(terms for _, terms in later)]), Terms())), *later]


def _before_resizes(statement: Statement, history: History) -> Iterator[Span]:
    """Yields the spans to bill for pods and claims that may have been resized while the controller was down.

    Each span ends when the present size is known to have applied, and has the smaller of the old and new
    sizes.
    """
    sizes = statement.size_by_id if statement.through < history.watched_from else {}
    for found in history.found:
        if before := sizes.get(found.uid[:ID_LENGTH]):
            yield Span(found.joined, found.sized, smaller(before, found.amounts))


def _merged_gaps(gaps: Iterable[Gap]) -> tuple[Gap, ...]:
    merged: list[Gap] = []
    for gap in sorted(gaps, key=lambda gap: gap.start):
        if merged and (gap.start <= merged[-1].end or len(merged) == MAX_GAPS):
            merged[-1] = merged[-1].but(end=max(merged[-1].end, gap.end))
        else:
            merged.append(gap)
    return tuple(merged)


def _size_groups(holdings: Mapping[str, Amounts]) -> tuple[SizeGroup, ...]:
    groups: dict[tuple[tuple[str, int], ...], list[str]] = {}
    for uid, amounts in islice(holdings.items(), MAX_SIZES):
        groups.setdefault(tuple(amounts.items()), []).append(uid[:ID_LENGTH])
    return tuple(
        SizeGroup.model_construct(amounts=dict(amounts), ids=" ".join(ids))
        for amounts, ids in islice(groups.items(), MAX_SIZE_GROUPS)
    )


class _Rows:
    """A working copy of a Statement's daily rows, to which the time from `statement.through` to `end` is
    added.
    """

    def __init__(self, statement: Statement, in_force: Sequence[tuple[int, Terms]], end: int) -> None:
        self.terms = list(statement.terms)
        self.rows = {(row.day, row.terms): row for row in statement.days}
        self._names = {name for row in statement.days for name in row.held}
        self._month = statement.month
        self._start, self._end = statement.through, end
        self._changes: list[int] = []
        self._indexes: list[int] = []
        for time, terms in in_force:
            if time <= end:
                if terms not in self.terms[-1:]:
                    self.terms.append(terms)
                self._changes.append(time)
                self._indexes.append(len(self.terms) - 1)

    def metered(self, amounts: Amounts, terms: Terms) -> dict[str, int]:
        """Filters `amounts` down to the resources that the Statement records.

        CPU, memory, disk, storage and anything with a price are always kept. Other resources are kept only
        while the Statement has fewer than MAX_UNPRICED_NAMES names, or if it has them already.
        """
        for name in amounts.keys() - self._names - {PODS, VOLUME_CLAIMS}:
            if len(self._names) < MAX_UNPRICED_NAMES:
                self._names.add(name)
        always = {*SIZES, STORAGE, *terms.prices.per_hour}
        return {
            name: value for name, value in amounts.items() if name in always or name in self._names - {PODS}
        }

    def add(self, span: Span, column: str) -> None:
        start, end = max(span.start, self._start), min(span.end, self._end)
        while start < end and span.amounts:
            position = bisect_right(self._changes, start)
            stop = min(end, start - start % DAY + DAY, *self._changes[position : position + 1])
            key = ((start - self._month.start) // DAY + 1, self._indexes[position - 1])
            row = self.rows.get(key, Row(*key, {}))
            amounts = self.metered(span.amounts, self.terms[row.terms])
            added = {name: value * (stop - start) for name, value in amounts.items()}
            self.rows[key] = row._replace(**{column: total([getattr(row, column), added])})  # type: ignore[arg-type]
            start = stop


def advanced(statement: Statement, recorder: Recorder, measurements: Iterable[Measurement] = ()) -> Statement:
    """Returns the Statement with what its account has held and used since `statement.through` added.

    It stops at `recorder.settled`, up to which the recorder's history is final, or at the month's end if
    sooner.
    """
    start, end = statement.through, min(recorder.settled, statement.month.end)
    if end <= start:
        return statement
    history = recorder.history(statement.account, start)
    rows = _Rows(statement, _terms_in_force(statement, history), end)
    for span in (*history.spans(start, end), *_before_resizes(statement, history)):
        rows.add(span, "held")
    for measurement in measurements:
        rows.add(Span(measurement.start, measurement.end, measurement.used), "used")
        rows.add(Span(measurement.start, measurement.end, measurement.limits), "measured")
    gaps = [
        Gap(start=max(gap.start, start), end=min(gap.end, end))
        for gap in (Gap(start=0, end=history.watched_from), *recorder.gaps)
        if gap.start < end and gap.end > start
    ]
    changed = statement.but(
        through=end,
        terms=tuple(rows.terms),
        days=tuple(row for _, row in sorted(rows.rows.items())),
        gaps=_merged_gaps([*statement.gaps, *gaps]),
    )
    if end < recorder.settled:
        # The recorder's holdings are those of the next month. The old sizes hold only if nobody has watched.
        return changed if end <= history.watched_from else changed.but(sizes=())
    holdings = recorder.holdings(statement.account)
    return changed.but(
        holding=rows.metered(total(holdings.values()), rows.terms[-1]), sizes=_size_groups(holdings)
    )
