"""Adding elapsed time to a Statement. Only time after its `through` is added, so nothing is billed twice."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from berth.billing.history import History, Span
from berth.billing.holdings import ALWAYS_METERED, COUNTS, metered
from berth.billing.timeline import Timeline, periods, put
from berth.model.account import PlanSpec
from berth.model.quantity import Amounts, excess, scaled, total
from berth.model.statement import (
    DAY,
    NO_TERMS,
    Gap,
    Month,
    Progress,
    Row,
    Share,
    Statement,
    Terms,
    merged_gaps,
)

# This keeps a Statement far below the size that etcd takes. What is beyond it is billed, but not split.
MAX_SHARE_FIGURES = 2000
# Of one account, whose Statement can go unwritten for hours.
MAX_MEASUREMENTS = 8


class Measurement(NamedTuple):
    """An account's measured usage from `start` to `end`, with the limits of the measured containers."""

    start: int
    end: int
    used: Amounts
    limits: Amounts


def compact(kept: list[Measurement]) -> list[Measurement]:
    """Returns the measurements with room for one more, by averaging two adjacent ones if the list is full.

    The pair that spans the least time is chosen.
    """
    if len(kept) < MAX_MEASUREMENTS:
        return kept
    seconds, at = min((later.end - one.start, at) for at, (one, later) in enumerate(pairwise(kept)))
    one, later = kept[at : at + 2]

    def mean(first: Amounts, second: Amounts) -> Amounts:
        sums = total([scaled(first, one.end - one.start), scaled(second, later.end - later.start)])
        return {name: round(value / max(seconds, 1)) for name, value in sums.items()}

    joined = Measurement(one.start, later.end, mean(one.used, later.used), mean(one.limits, later.limits))
    return [*kept[:at], joined, *kept[at + 2 :]]


def opening(account: str, since: int) -> Statement:
    return Statement(account=account, month=Month.of(since), since=since, through=since)


def following(complete: Statement) -> Statement:
    terms = tuple(terms.but(since=complete.through) for terms in complete.terms[-1:])
    return opening(complete.account, complete.through).but(terms=terms)


class _Draft:
    """A working copy of a Statement, to which the time from its `through` to `end` is added."""

    def __init__(self, statement: Statement, in_force: Timeline[Terms], end: int) -> None:
        self._statement, self._end = statement, end
        self._terms = list(statement.terms)
        self._rows = {(row.day, row.terms): row for row in statement.days}
        self._shares = {(share.name, share.terms): share.but(holding={}) for share in statement.namespaces}
        self._room = MAX_SHARE_FIGURES - sum(len(share.held) for share in statement.namespaces)
        self._holding: Amounts = {}
        self._names = {name for row in statement.days for name in row.held} - ALWAYS_METERED - COUNTS
        self._indexes: Timeline[int] = []
        for time, _, terms in periods(in_force, statement.through, end):
            self._change_terms(time, terms)

    def _change_terms(self, time: int, terms: Terms) -> None:
        if terms.is_plan_missing and self._terms:
            # The pods still run, and the month can close before any Plan comes.
            before, overrides = PlanSpec(prices=self._terms[-1].prices), PlanSpec(prices=terms.prices)
            terms = terms.but(prices=before.merged(overrides).prices)
        if not self._terms or self._terms[-1].but(since=None) != terms:
            if terms.plan and not terms.is_plan_missing:
                self._terms = [
                    terms.but(since=old.since) if old.is_plan_missing else old for old in self._terms
                ]
            self._terms.append(terms.but(since=time))
        put(self._indexes, time, len(self._terms) - 1)

    def add(self, span: Span, column: str = "held") -> None:
        start, end = max(span.start, self._statement.through), min(span.end, self._end)
        while start < end and span.amounts:
            _, stop, index = next(periods(self._indexes, start, min(end, start - start % DAY + DAY)))
            day = (start - self._statement.month.start) // DAY + 1
            amounts = metered(span.amounts, self._terms[index].prices.per_hour, self._names)
            row = self._rows.get((day, index), Row(day, index, {}))
            added = total([getattr(row, column), scaled(amounts, stop - start)])
            self._rows[day, index] = row._replace(**{column: added})  # type: ignore[arg-type]
            is_last = column == "held" and stop == self._end
            if is_last:
                self._holding = total([self._holding, amounts])
            if span.namespace:
                self._add_share(span.namespace, index, amounts, stop - start, is_last)
            start = stop

    def _add_share(self, namespace: str, index: int, amounts: Amounts, seconds: int, is_last: bool) -> None:
        share = self._shares.get((namespace, index)) or Share(name=namespace, terms=index)
        prices = self._terms[index].prices
        kept = {name: value for name, value in amounts.items() if name in ALWAYS_METERED or prices.of(name)}
        if (new_figures := len(kept.keys() - share.held.keys())) > self._room:
            kept, new_figures = {name: value for name, value in kept.items() if name in share.held}, 0
        if kept:
            self._room -= new_figures
            self._shares[namespace, index] = share.but(
                held=total([share.held, scaled(kept, seconds)]),
                holding=total([share.holding, kept]) if is_last else share.holding,
            )

    def finished(self, gaps: Iterable[Gap]) -> Statement:
        statement = self._statement
        return statement.but(
            through=self._end,
            terms=tuple(self._terms),
            days=tuple(row for _, row in sorted(self._rows.items())),
            namespaces=tuple(share for _, share in sorted(self._shares.items())),
            holding=self._holding,
            gaps=merged_gaps([*statement.gaps, *(gap.within(statement.through, self._end) for gap in gaps)]),
        )


def advanced(
    statement: Statement, history: History, until: int, measurements: Iterable[Measurement] = ()
) -> Statement:
    """Returns the Statement with what its account has held and used since `statement.through` added.

    It stops at `until`, at the month's end or at the account's deletion, whichever comes first.
    """
    account = history.account(statement.account)
    start, end = statement.through, min(until, statement.month.end, *account.deletions[:1])
    if end <= start:
        return statement
    in_force = [(start, NO_TERMS)]
    if start < account.known_from and statement.terms and account.terms:
        put(in_force, start, statement.terms[-1].but(since=None))
    for time, _, terms in periods(account.terms, max(start, account.known_from), end):
        put(in_force, time, terms)
    draft = _Draft(statement, in_force, end)
    for span in history.spans(statement.account, start, end):
        draft.add(span)
    for measurement in measurements:
        draft.add(Span(measurement.start, measurement.end, measurement.used), "used")
        draft.add(Span(measurement.start, measurement.end, measurement.limits), "measured")
    return draft.finished([Gap(start=0, end=account.known_from), *history.gaps])


def current(statement: Statement, progress: Progress | None) -> Statement:
    """Returns the Statement extended to the latest time up to which metering saw no change for its account.

    `progress` gives that time. A Statement that is complete, or whose month has ended by then, is returned
    unchanged.
    """
    if not (progress and statement.terms) or statement.is_complete:
        return statement
    start, end = statement.through, progress.behind.get(statement.metadata.uid, progress.stated)
    if not start < end < statement.month.end:
        return statement
    draft = _Draft(statement, [(start, statement.terms[-1].but(since=None))], end)
    for share in statement.namespaces:
        draft.add(Span(start, end, share.holding, share.name))
    draft.add(
        Span(start, end, excess(statement.holding, total(share.holding for share in statement.namespaces)))
    )
    return draft.finished(progress.gaps)
