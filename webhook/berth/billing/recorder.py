"""Building the billing history from watch events, in the order in which the changes happened.

Events wait until the caller knows that the watches are complete up to some instant, and whether they ran
without a break. After a break, a change may have come at any time since the last such instant. Unless its
object says when, a decrease is dated at the earliest time and an increase at the latest, in the tenant's
favour.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from berth.billing.history import AccountHistory, Counted, History, smaller
from berth.billing.holdings import Contract, Holding, Membership, metered
from berth.billing.timeline import put
from berth.model.quantity import Amounts, Totals
from berth.model.statement import NO_TERMS, Gap, Terms, merged_gaps


class _Step(NamedTuple):
    time: int
    take: Callable[[int], None]


class Recorder:
    def __init__(self) -> None:
        self.history = History()
        self._was_blind = True
        self._reports: list[tuple[Callable[[int], Iterator[_Step]], int]] = []
        self._steps: list[_Step] = []
        # What was last reported, with the time of its last step.
        self._reported: dict[str, tuple[Holding, int]] = {}
        self._ending: dict[str, int] = {}
        self._moved_at: dict[str, int] = {}
        self._signed_at: dict[str, int] = {}
        self._totals = Totals()
        """The total billed amounts of each namespace's pods and volume claims."""
        self._priced: set[str] = set()
        """The resource names for which any account has a price."""

    @property
    def settled(self) -> int:
        return self.history.settled

    def saw(self, holding: Holding, now: int) -> None:
        self._reports.append((partial(self._steps_of_holding, holding), now))

    def saw_gone(self, uid: str, now: int) -> None:
        self._reports.append((partial(self._steps_of_end, uid), now))

    def saw_namespace(self, namespace: str, membership: Membership | None, now: int) -> None:
        self._reports.append((partial(self._steps_of_move, namespace, membership), now))

    def saw_account(self, account: str, contract: Contract | None, now: int) -> None:
        self._reports.append((partial(self._steps_of_contract, account, contract), now))

    def settle(self, through: int, *, was_blind: bool) -> None:
        """Applies the pending changes up to the time `through` to the history, which becomes final.

        `was_blind` says that changes may have been missed since the last call, which is recorded as a gap.
        """
        through, self._was_blind = max(through, self.settled), was_blind or not self.settled
        history = self.history
        history.watched_from = history.watched_from or through
        reports, self._reports = self._reports, []
        for steps_of, seen in reports:
            self._steps += steps_of(seen)
        for uid in [uid for uid, until in self._ending.items() if until <= through]:
            self._steps.append(self._end(uid, through))
        due = sorted((step for step in self._steps if step.time <= through), key=lambda step: step.time)
        self._steps = [step for step in self._steps if step.time > through]
        for step in due:
            step.take(step.time)
        if was_blind and self.settled:
            gap = Gap(start=self.settled, end=max([through, *(seen for _, seen in reports)]))
            history.gaps = merged_gaps([*history.gaps, gap])
        history.settled = through
        self._moved_at = {name: time for name, time in self._moved_at.items() if time > through}
        self._signed_at = {name: time for name, time in self._signed_at.items() if time > through}

    def _when(self, stated: int | None, seen: int) -> int:
        """Returns when a change took effect: the object's own time, `stated`, if plausible, else `seen`."""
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
            yield _Step(last, partial(self.history.move, namespace, ""))
        account, since = membership or ("", None)
        self._moved_at[namespace] = last = max(last, self._when(since, seen))
        yield _Step(last, partial(self.history.move, namespace, account))

    def _steps_of_contract(self, name: str, contract: Contract | None, seen: int) -> Iterator[_Step]:
        account = self.history.accounts.get(name)
        last = self._signed_at.get(name, self.settled)
        if account is None:
            account = self.history.accounts[name] = AccountHistory(
                seen, edited=contract.edited if contract else 0
            )
        if account.is_ended_by(contract and contract.uid):
            last = max(last, self.settled if self._was_blind else seen)
            account.deletions.append(last)
            account.uid = None
            yield _Step(last, partial(self._sign, name, NO_TERMS))
        if contract:
            stated = contract.created if account.uid is None else contract.edited if self._was_blind else None
            last = max(last, self._when(stated, seen))
            account.uid, account.known_from = contract.uid, min(account.known_from, last)
            yield _Step(last, partial(self._sign, name, contract.terms))
        self._signed_at[name] = last

    def _sign(self, account: str, terms: Terms, time: int) -> None:
        put(self.history.account(account).terms, time, terms)
        if not terms.prices.per_hour.keys() <= self._priced:
            self._priced.update(terms.prices.per_hour)
            for namespace in self.history.counted:
                self._note_level(namespace, time)

    def _count(self, namespace: str, uid: str, amounts: Amounts, time: int) -> None:
        counted = self.history.counted.setdefault(namespace, {})
        if old := counted.pop(uid, None):
            self._totals.add(namespace, old.amounts, -1)
        if amounts:
            counted[uid] = Counted(amounts, time)
            self._totals.add(namespace, amounts)
        elif not counted:
            del self.history.counted[namespace]
        self._note_level(namespace, time)

    def _note_level(self, namespace: str, time: int) -> None:
        level = metered(self._totals[namespace], self._priced, set())
        put(self.history.namespaces[namespace].levels, time, level)
