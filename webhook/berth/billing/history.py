"""The recent billing history: what each namespace held, which account owned it, and that account's prices.

The history covers the time that Statements may still lack. The leader saves it in the checkpoint, and the
next leader merges that with its own history.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from berth.billing.timeline import Timeline, forget_before, next_change, periods, put, spliced, value_at
from berth.model.quantity import Amounts, total
from berth.model.statement import DAY, NO_TERMS, Gap, Month, Terms, merged_gaps

# Of one namespace. With these the checkpoint stays small, whatever a tenant does.
MAX_SIZES, MAX_SIZE_GROUPS = 2000, 50
ID_LENGTH = 8
# An account that holds nothing takes in the gaps of a month only once that month has ended.
GAP_SECONDS_KEPT = 40 * DAY


def smaller(one: Amounts, other: Amounts) -> Amounts:
    return {name: min(value, other[name]) for name, value in one.items() if name in other}


class Span(NamedTuple):
    start: int
    end: int
    amounts: Amounts
    namespace: str = ""


class Counted(NamedTuple):
    """The billed amounts of one pod or volume claim, and the time since which it has had them."""

    amounts: Amounts
    since: int


@dataclass
class NamespaceHistory:
    owners: Timeline[str] = field(default_factory=list)
    """The name of the namespace's account over time, or "" while it had none."""
    levels: Timeline[Amounts] = field(default_factory=list)
    """The total billed amounts of the namespace's pods and volume claims over time."""

    def add(self, span: Span) -> None:
        times = sorted({span.start, span.end, *(time for time, _ in self.levels)})
        before, self.levels = self.levels, []
        for time in times:
            added = span.amounts if span.start <= time < span.end else {}
            put(self.levels, time, total([value_at(before, time, {}), added]))


@dataclass
class AccountHistory:
    known_from: int
    """The time from which the account's history is complete. Earlier time is in Statements, or was missed."""
    uid: str | None = None
    """The Account's UID. Empty if only a namespace's label names the account, and None if nothing does."""
    terms: Timeline[Terms] = field(default_factory=list)
    edited: int = 0
    """When the Account or its Plan was last edited, as of when this replica first saw the account."""
    deletions: list[int] = field(default_factory=list)
    """The times at which accounts of this name were deleted, until their Statements are closed."""

    def is_ended_by(self, uid: str | None) -> bool:
        """Whether this account has been deleted, given that the Account of its name now has the UID `uid`.

        `uid` is None if nothing has the name, and "" if only a namespace's label does. An account known only
        by a label is not ended when its real Account is created.
        """
        return self.uid is not None and (uid is None or self.uid not in ("", uid))


@dataclass
class Saved:
    """The billing history, or one part of it, in the form that the checkpoint stores."""

    accounts: dict[str, AccountHistory] = field(default_factory=dict)
    namespaces: dict[str, NamespaceHistory] = field(default_factory=dict)
    sizes: dict[str, list[tuple[Amounts, str]]] = field(default_factory=dict)
    """By namespace, each billed size with the UID prefixes of its pods, since a resize hides the old size."""


def _size_groups(counted: Mapping[str, Counted]) -> list[tuple[Amounts, str]]:
    groups: defaultdict[tuple[tuple[str, int], ...], list[str]] = defaultdict(list)
    for uid, (amounts, _) in islice(counted.items(), MAX_SIZES):
        groups[tuple(amounts.items())].append(uid[:ID_LENGTH])
    return [(dict(amounts), " ".join(ids)) for amounts, ids in islice(groups.items(), MAX_SIZE_GROUPS)]


class History:
    def __init__(self) -> None:
        self.settled = 0
        """The time before which the billing history is final."""
        self.watched_from = 0
        """When this replica began to watch. Earlier history comes only from objects' timestamps."""
        self.gaps: tuple[Gap, ...] = ()
        self.accounts: dict[str, AccountHistory] = {}
        self.namespaces: defaultdict[str, NamespaceHistory] = defaultdict(NamespaceHistory)
        self.counted: dict[str, dict[str, Counted]] = {}
        """The pods and volume claims being billed at the time `settled`, by namespace and UID."""
        self._members: defaultdict[str, set[str]] = defaultdict(set)
        """The namespaces that each account has owned at any time in this history."""

    def move(self, namespace: str, account: str, time: int) -> None:
        put(self.namespaces[namespace].owners, time, account)
        self._members[account].add(namespace)

    def account(self, name: str) -> AccountHistory:
        """Returns the billing history of the account `name`, or an empty history if there is none."""
        return self.accounts.get(name) or AccountHistory(self.settled)

    def spans(self, account: str, start: int, end: int) -> Iterator[Span]:
        """Yields what the account's namespaces held from `start` to `end`."""
        for name in sorted(self._members.get(account, ())):
            levels = self.namespaces[name].levels
            for joined, left, owner in periods(self.namespaces[name].owners, start, end):
                if owner != account or not levels:
                    continue
                yield from (Span(*period, name) for period in periods(levels, joined, left))
                # A restored Statement needs time that is forgotten. What still runs says since when it has.
                if joined < (remembered := min(levels[0][0], left)):
                    for amounts, since in self.counted.get(name, {}).values():
                        yield Span(max(since, joined), remembered, amounts, name)

    def first_change(self, account: str, since: int) -> int | None:
        """Returns the first time from `since` on at which anything on the account's bill changed, or None."""
        found = self.account(account)
        changes = [*found.deletions, *next_change(found.terms, since)]
        for name in self._members.get(account, ()):
            namespace = self.namespaces[name]
            changes += next_change(namespace.owners, since)
            for joined, left, owner in periods(namespace.owners, since, self.settled):
                if owner == account:
                    changes += (time for time in next_change(namespace.levels, joined) if time < left)
        return min((time for time in changes if time < self.settled), default=None)

    def first_unstated(self, name: str, stated: int, *, has_statement: bool = True) -> int | None:
        """Returns the time of the first change that an account's Statement, written up to `stated`, lacks.

        The month's last second counts as a change. The result is `stated` if the Statement is already behind,
        and None if the final part of the history has no such change.
        """
        account = self.account(name)
        if has_statement:
            is_behind = stated < account.known_from
        else:
            is_subscribed = value_at(account.terms, stated, NO_TERMS).is_subscription
            is_behind = is_subscribed or any(span.amounts for span in self.spans(name, stated, stated + 1))
        change = stated if is_behind else self.first_change(name, stated)
        times = (time for time in (change, Month.of(stated).end - 1) if time is not None)
        return min((time for time in times if time < self.settled), default=None)

    def note_stated(self, name: str, through: int, deleted: int | None) -> None:
        """Records that the account's Statements cover all time before `through`.

        `deleted` is the time of the account's deletion, if the Statements now record that too.
        """
        account = self.accounts.setdefault(name, AccountHistory(through))
        account.deletions = [time for time in account.deletions if time != deleted]
        # If nothing has changed, no history can be dropped, and the checkpoint need not be written again.
        if deleted or self.first_unstated(name, account.known_from) is not None:
            account.known_from = max(account.known_from, through)

    def forget(self, horizon_of: Callable[[str], int], with_statements: Container[str] = ()) -> None:
        """Drops each account's billing history from before the time `horizon_of(account)`.

        `horizon_of("")` gives that time for namespaces without an account. A deleted account with no later
        change is dropped altogether, unless it is in `with_statements`.
        """
        for name, account in list(self.accounts.items()):
            forget_before(account.terms, horizon := horizon_of(name))
            is_gone = account.uid is None and not account.deletions and name not in with_statements
            if is_gone and self.first_change(name, horizon) is None:
                del self.accounts[name]
        self._members.clear()
        for name, namespace in list(self.namespaces.items()):
            owners = {owner for _, owner in namespace.owners}
            horizon = min(map(horizon_of, {"", *owners}))
            forget_before(namespace.owners, horizon)
            forget_before(namespace.levels, horizon)
            for owner in owners:
                self._members[owner].add(name)
            if not any(value for _, value in (*namespace.owners, *namespace.levels)):
                del self.namespaces[name]
        self.gaps = tuple(gap for gap in self.gaps if gap.end > self.settled - GAP_SECONDS_KEPT)

    def forget_all_before(self, horizon: int) -> None:
        """Drops the history of all accounts before the time `horizon`.

        A replica that is not the leader calls this, since the leader's checkpoint keeps that history.
        """
        self.watched_from = max(self.watched_from, horizon)
        for account in self.accounts.values():
            account.deletions = [time for time in account.deletions if time >= horizon]
        self.forget(lambda _: horizon)

    def saved(self, parts: int, part_of: Callable[[str], int]) -> list[Saved]:
        """Splits the history into `parts` pieces for the checkpoint. `part_of` maps a name to its piece."""
        saved = [Saved() for _ in range(parts)]
        for name, account in self.accounts.items():
            saved[part_of(name)].accounts[name] = account
        for name, namespace in self.namespaces.items():
            if any(owner for _, owner in namespace.owners):
                part = saved[part_of(name)]
                part.namespaces[name] = namespace
                part.sizes[name] = _size_groups(self.counted.get(name, {}))
        return saved

    def begin(self) -> None:
        """Starts billing without a checkpoint, from the time at which this replica began to watch.

        Earlier time is billed only to an account that already has a Statement.
        """
        for account in self.accounts.values():
            account.known_from = max(account.known_from, self.watched_from)

    def resume(self, parts: Iterable[Saved], through: int, gaps: Iterable[Gap]) -> None:
        """Replaces this replica's billing history before `through` with the `parts` of a saved checkpoint.

        Any time from `through` until this replica began to watch is recorded as a gap in metering.
        """
        for account in self.accounts.values():
            account.known_from = max(account.known_from, through)
            account.deletions = [time for time in account.deletions if time >= through]
        for part in parts:
            for name, account in part.accounts.items():
                self.accounts[name] = self._resumed(account, self.account(name), through)
            for name, namespace in part.namespaces.items():
                self._resume_namespace(name, namespace, part.sizes[name], through)
        own = (Gap(start=0, end=self.watched_from), *self.gaps)
        self.gaps = merged_gaps([*gaps, *(gap.within(through, gap.end) for gap in own)])
        self.watched_from = min(self.watched_from, through)

    def _resumed(self, saved: AccountHistory, own: AccountHistory, through: int) -> AccountHistory:
        deletions, changed = own.deletions, through
        if through < self.watched_from:
            if saved.is_ended_by(own.uid) and not deletions:
                deletions = [through]
            elif saved.uid is not None:
                # The objects' times miss some changes, such as a field that was removed.
                changed = own.edited if through <= own.edited <= self.watched_from else self.watched_from
        terms = spliced(saved.terms, changed, own.terms, NO_TERMS)
        deletions = sorted({*saved.deletions, *deletions})
        return AccountHistory(saved.known_from, own.uid, terms, own.edited, deletions)

    def _resume_namespace(
        self, name: str, saved: NamespaceHistory, sizes: Iterable[tuple[Amounts, str]], through: int
    ) -> None:
        own, watched = self.namespaces[name], max(through, self.watched_from)
        # The label's own time is that of the namespace's last edit, so it dates only a move that took place.
        has_stayed = saved.owners[-1][1] == value_at(own.owners, watched, "")
        own.owners = spliced(saved.owners, watched if has_stayed else through, own.owners, "")
        own.levels = spliced(saved.levels, through, own.levels, {})
        for _, owner in own.owners:
            self._members[owner].add(name)
        size_by_id = {id_: amounts for amounts, ids in sizes for id_ in ids.split()}
        for uid, (amounts, since) in self.counted.get(name, {}).items():
            if through < since <= watched and (before := size_by_id.get(uid[:ID_LENGTH])):
                own.add(Span(through, since, smaller(before, amounts)))
