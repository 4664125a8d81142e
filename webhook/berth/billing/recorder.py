"""Putting what the watches report in the order in which it happened.

Reports wait until the caller knows that the watches are complete up to some instant, and whether they ran
without a break. After a break, a change may have come at any time since the last such instant. Unless its
object says when, what it took away goes at the earliest time, and what it added comes at the latest. So
doubt goes in the tenant's favour.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from berth.billing.holdings import Holding, Membership
from berth.model.quantity import Amounts, total
from berth.model.statement import Gap, Terms


def smaller(one: Amounts, other: Amounts) -> Amounts:
    return {name: min(value, other[name]) for name, value in one.items() if name in other}


def negative(amounts: Amounts) -> Amounts:
    return {name: -value for name, value in amounts.items()}


class Span(NamedTuple):
    start: int
    end: int
    amounts: Amounts


class Found(NamedTuple):
    """A pod or claim that was already there when watching began."""

    uid: str
    amounts: Amounts
    joined: int
    """From when its namespace is known to have been the account's."""
    sized: int
    """From when it is known to have had these amounts."""


@dataclass
class History:
    watched_from: int
    """Of the time before this, it has only what the objects that were still there said of themselves."""
    steps: dict[int, Amounts] = field(default_factory=dict)
    """By how much the account's total changed at each instant. However many pods come, a second has one."""
    terms: list[tuple[int, Terms]] = field(default_factory=list)
    found: list[Found] = field(default_factory=list)
    _times: list[int] = field(default_factory=list)
    """The keys of `steps`, in order."""
    _level: Amounts = field(default_factory=dict)
    """The sum of `steps`."""

    def change(self, time: int, amounts: Amounts) -> None:
        if time not in self.steps:
            insort(self._times, time)
        self.steps[time] = total([self.steps.get(time, {}), amounts])
        self._level = total([self._level, amounts])

    def spans(self, start: int, end: int) -> list[Span]:
        """Splits the account's history into periods in which its total holdings did not change, oldest first.

        The first period is the one that contains `start`, and the last stops at `end`.
        """
        spans, level = [], self._level
        for time in reversed(self._times):
            spans.append(Span(time, end, level))
            if time <= start:
                break
            end, level = time, total([level, negative(self.steps[time])])
        return spans[::-1]

    def forget_before(self, horizon: int) -> None:
        old = bisect_left(self._times, horizon)
        folded = total(map(self.steps.pop, self._times[:old]))
        del self._times[:old]
        self._level = total([self._level, negative(folded)])
        self.change(horizon, folded)
        while len(self.terms) > 1 and self.terms[1][0] <= horizon:
            del self.terms[0]
        self.found = []


class _Step(NamedTuple):
    time: int
    take: Callable[[int], None]


class _Counted(NamedTuple):
    amounts: Amounts
    since: int


class Recorder:
    def __init__(self) -> None:
        self.settled = 0
        """The histories are final up to this instant."""
        self.gaps: list[Gap] = []
        self.shrunk: dict[str, None] = {}
        """The accounts that have given something up, which only this process may now remember."""
        self.watched_from = 0
        self._horizon = 0
        self._was_blind = True
        self._reports: list[tuple[Callable[[int], Iterator[_Step]], int]] = []
        self._steps: list[_Step] = []
        # What was last reported, with the time of its last step.
        self._reported: dict[str, tuple[Holding, int]] = {}
        self._ending: dict[str, int] = {}
        self._moved_at: dict[str, int] = {}
        # The state at `settled`.
        self._counted: dict[str, dict[str, _Counted]] = {}
        self._account_of: dict[str, str] = {}
        self._joined: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._histories: dict[str, History] = {}

    def saw(self, holding: Holding, now: int) -> None:
        self._reports.append((partial(self._steps_of_holding, holding), now))

    def saw_gone(self, uid: str, now: int) -> None:
        self._reports.append((partial(self._steps_of_end, uid), now))

    def saw_namespace(self, namespace: str, membership: Membership | None, now: int) -> None:
        self._reports.append((partial(self._steps_of_move, namespace, membership), now))

    def saw_terms(self, account: str, terms: Terms, written: int, now: int) -> None:
        self._reports.append((partial(self._steps_of_terms, account, terms, written), now))

    def settle(self, through: int, *, was_blind: bool) -> None:
        """Applies the pending changes up to the time `through` to the accounts' histories, which become
        final.

        `was_blind` says that changes may have been missed since the last call, which is recorded as a gap.
        """
        through, self._was_blind = max(through, self.settled), was_blind or not self.settled
        self.watched_from = self.watched_from or through
        reports, self._reports = self._reports, []
        for steps_of, seen in reports:
            self._steps += steps_of(seen)
        for uid in [uid for uid, until in self._ending.items() if until <= through]:
            self._steps.append(self._end(uid, through))
        due = sorted((step for step in self._steps if step.time <= through), key=lambda step: step.time)
        self._steps = [step for step in self._steps if step.time > through]
        for step in due:
            step.take(step.time)
        if not self.settled:
            for account in list(self._joined):
                self._history(account).found = self._found(account)
        elif was_blind:
            self.gaps.append(Gap(start=self.settled, end=max([through, *(seen for _, seen in reports)])))
        self.settled = through
        self._moved_at = {name: time for name, time in self._moved_at.items() if time > through}

    def history(self, account: str, since: int) -> History:
        """Returns the history of what an account has held, for billing from the time `since`.

        If history that old has been dropped, it is rebuilt from the pods and claims that exist now, as after
        a restart.
        """
        known = self._history(account)
        if since >= self._horizon:
            return known
        history = History(self.settled, terms=known.terms[-1:], found=self._found(account))
        for found in history.found:
            history.change(max(found.joined, found.sized), found.amounts)
        return history

    def holdings(self, account: str) -> dict[str, Amounts]:
        return {found.uid: found.amounts for found in self._found(account)}

    def forget_before(self, horizon: int, is_wanted: Callable[[str], bool]) -> None:
        self._horizon = horizon
        self.gaps = [gap for gap in self.gaps if gap.end > horizon]
        for account, history in list(self._histories.items()):
            history.forget_before(horizon)
            if not (is_wanted(account) or account in self._joined or any(history.steps.values())):
                del self._histories[account]
                self.shrunk.pop(account, None)

    def _history(self, account: str) -> History:
        return self._histories.setdefault(account, History(self.watched_from))

    def _found(self, account: str) -> list[Found]:
        return [
            Found(uid, counted.amounts, joined, counted.since)
            for namespace, joined in self._joined.get(account, {}).items()
            for uid, counted in self._counted.get(namespace, {}).items()
        ]

    def _when(self, stated: int | None, seen: int) -> int:
        """When a change took effect: the object's `stated` time if that is plausible, else when `seen`."""
        return stated if stated is not None and self.settled <= stated <= seen else max(seen, self.settled)

    def _steps_of_holding(self, holding: Holding, seen: int) -> Iterator[_Step]:
        count = partial(self._count, holding.namespace, holding.uid)
        if holding.uid not in self._reported:
            last = self._when(holding.since, seen)
            if holding.until is not None and holding.until <= last:
                return
            yield _Step(last, partial(count, holding.amounts))
        else:
            old, last = self._reported[holding.uid]
            if holding.until is not None and holding.until <= seen:
                holding = holding._replace(amounts=old.amounts)
            if holding.amounts != old.amounts:
                if self._was_blind:
                    yield _Step(
                        max(last, self.settled), partial(count, smaller(old.amounts, holding.amounts))
                    )
                last = max(last, self._when(holding.since if self._was_blind else None, seen))
                yield _Step(last, partial(count, holding.amounts))
        self._reported[holding.uid] = (holding, last)
        if holding.until is not None:
            self._ending[holding.uid] = holding.until

    def _steps_of_end(self, uid: str, seen: int) -> Iterator[_Step]:
        if uid in self._reported:
            holding, _ = self._reported[uid]
            is_known = not self._was_blind or self._ending.get(uid, seen + 1) <= seen
            yield self._end(uid, seen if is_known else min(holding.alive_at, seen))

    def _end(self, uid: str, at_latest: int) -> _Step:
        holding, last = self._reported.pop(uid)
        time = max(min(self._ending.pop(uid, at_latest), at_latest), last, self.settled)
        return _Step(time, partial(self._count, holding.namespace, uid, {}))

    def _steps_of_move(self, namespace: str, membership: Membership | None, seen: int) -> Iterator[_Step]:
        last = self._moved_at.get(namespace, self.settled)
        if self._was_blind:
            yield _Step(last, partial(self._move, namespace, None))
        self._moved_at[namespace] = last = max(
            last, self._when(membership.since if membership else None, seen)
        )
        yield _Step(last, partial(self._move, namespace, membership.account if membership else None))

    def _steps_of_terms(self, account: str, terms: Terms, written: int, seen: int) -> Iterator[_Step]:
        time = self._when(written if self._was_blind else None, seen)
        yield _Step(time, lambda time: self._history(account).terms.append((time, terms)))

    def _count(self, namespace: str, uid: str, amounts: Amounts, time: int) -> None:
        counted = self._counted.setdefault(namespace, {})
        old = counted.pop(uid, None)
        if amounts:
            counted[uid] = _Counted(amounts, time)
        elif not counted:
            del self._counted[namespace]
        if (account := self._account_of.get(namespace)) is not None:
            self._history(account).change(time, total([amounts, negative(old.amounts if old else {})]))
            if old:
                self.shrunk[account] = None

    def _move(self, namespace: str, account: str | None, time: int) -> None:
        held = total(counted.amounts for counted in self._counted.get(namespace, {}).values())
        if (old := self._account_of.pop(namespace, None)) is not None:
            self._history(old).change(time, negative(held))
            self.shrunk[old] = None
            del self._joined[old][namespace]
            if not self._joined[old]:
                del self._joined[old]
        if account is not None:
            self._account_of[namespace] = account
            self._joined[account][namespace] = time
            self._history(account).change(time, held)
