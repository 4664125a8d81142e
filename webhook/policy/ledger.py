"""The ledger's rules. One mechanism serves Accounts, at admission, and ResourceSets, at bind.

A record holds `used`, the sum over pods at position `as_of` of the pod watch, and a reservation for each
grant that this sum may not hold yet. The invariant: every pod that was ever granted, and still exists or may
yet come to exist, is in one or the other. A grant is answered only once the record that holds it was written
conditionally, which is the only coordination between replicas.
"""

import math
from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass

from webhook.model.base import Key
from webhook.model.quantity import Amounts, excess, largest, total
from webhook.model.record import Owner, Record, Reservation

# The API server abandons a create after 34 s. The rest is margin for a slow write to etcd.
RESERVATION_SECONDS = 45.0


@dataclass(frozen=True, slots=True)
class Sighting:
    """A pod as a view shows it. `amounts` is its part of that view's `used`."""

    uid: str
    version: int
    amounts: Amounts


@dataclass(frozen=True)
class View:
    """The pods at one position: a replica's cache, or a consistent list."""

    position: int
    used: Amounts
    pod: Callable[[Key], Sighting | None]
    gone: Container[str]
    """UIDs of pods known to be deleted. A pod that is merely absent may still be on its way."""


@dataclass(frozen=True)
class Balance:
    record: Record
    view: View | None
    """The view that `record.used` was summed from. Without it, nobody knows which pods are in that sum."""

    def credit(self, pod: Key) -> Amounts:
        seen = self.view.pod(pod) if self.view else None
        return seen.amounts if seen else {}

    def pending(self) -> dict[Key, Amounts]:
        """What each reserved name needs on top of `used`.

        Only one pod of a name can exist, so a name counts once: at the largest of its pod and its
        reservations. That covers retries, duplicates and resizes.
        """
        wanted: dict[Key, list[Amounts]] = {}
        for each in self.record.reservations:
            wanted.setdefault(each.pod, []).append(each.amounts)
        return {pod: excess(largest(amounts), self.credit(pod)) for pod, amounts in wanted.items()}

    def committed(self) -> Amounts:
        return total([self.record.used, *self.pending().values()])


def is_fulfilled(reservation: Reservation, view: View) -> bool:
    """Whether the granted write is in `view`, or can no longer happen."""
    if reservation.uid in view.gone:
        return True
    pod = view.pod(reservation.pod)
    if pod is None:
        return False
    # A resize or a Binding is conditional on the pod's version: once that moved, it has landed or never will.
    return pod.version > reservation.after if reservation.after else pod.uid == reservation.uid


def is_behind(view: View, record: Record) -> bool:
    return view.position < record.as_of


def is_foreign(owner: Owner) -> bool:
    """Whether the record was never written, or was written for another object and restored into this one."""
    return not owner.status.uid or owner.status.uid != owner.metadata.uid


def needs_recount(owner: Owner, scope: Collection[str]) -> bool:
    return is_foreign(owner) or set(scope) != set(owner.status.scope)


def overdue(first_seen: Mapping[str, float], now: float) -> set[str]:
    """The reservations to expire, by this replica's own monotonic clock. Ask before listing the pods."""
    return {id_ for id_, seen in first_seen.items() if now - seen >= RESERVATION_SECONDS}


def _unfulfilled(record: Record, view: View) -> tuple[Reservation, ...]:
    return tuple(each for each in record.reservations if not is_fulfilled(each, view))


def summed(record: Record, view: View) -> Balance:
    return Balance(
        record.but(used=dict(view.used), as_of=view.position, reservations=_unfulfilled(record, view)), view
    )


def refreshed(record: Record, cache: View | None) -> Balance:
    """Bring a record up to a replica's cache, which must be a view of *the record's* scope.

    A cache that is behind lacks pods whose reservations were already dropped, so `used` stands as it is. But
    what that cache has seen fulfilled happened before `as_of`, and so is in `used`.
    """
    if cache is None:
        return Balance(record, None)
    if is_behind(cache, record):
        return Balance(record.but(reservations=_unfulfilled(record, cache)), None)
    return summed(record, cache)


def recounted(owner: Owner, scope: Collection[str], listing: View) -> Balance:
    """Rebuild the record from a consistent list of the pods in `scope`, made after `owner` was read."""
    kept = () if is_foreign(owner) else owner.status.reservations
    return summed(Record(uid=owner.metadata.uid, scope=tuple(sorted(scope)), reservations=kept), listing)


def swept(balance: Balance, expired: Mapping[str, int]) -> Balance:
    """Drop overdue reservations, each given with the position of a list that was made once it was overdue.

    Its pod is in that list or will never be, so any sum from that position on accounts for it. Remembering
    the position lets an expiry succeed although the recount's own write lost a race.
    """
    record = balance.record
    kept = tuple(each for each in record.reservations if expired.get(each.id, math.inf) > record.as_of)
    return Balance(record.but(reservations=kept), balance.view)


def is_worth_writing(old: Record, new: Record) -> bool:
    """A position that moved and changed nothing is not."""
    return old.but(as_of=new.as_of) != new


class Tab:
    """A running total over one batch of requests, which then share one write."""

    def __init__(self, balance: Balance) -> None:
        self._balance = balance
        self._pending = balance.pending()
        self._reservations = {each.id: each for each in balance.record.reservations}
        self.committed: Amounts = total([balance.record.used, *self._pending.values()])

    def _needed(self, reservation: Reservation) -> dict[str, int]:
        return excess(reservation.amounts, self._balance.credit(reservation.pod))

    def _growth(self, reservation: Reservation) -> dict[str, int]:
        needed, pending = self._needed(reservation), self._pending.get(reservation.pod)
        return excess(needed, pending) if pending else needed

    def committed_with(self, reservation: Reservation) -> Amounts:
        return total([self.committed, self._growth(reservation)])

    def used_with(self, reservation: Reservation) -> Amounts:
        """The total if every other reservation came to nothing."""
        return total([self._balance.record.used, self._needed(reservation)])

    def add(self, reservation: Reservation) -> None:
        growth, pod = self._growth(reservation), reservation.pod
        self.committed = total([self.committed, growth])
        self._pending[pod] = total([self._pending[pod], growth]) if pod in self._pending else growth
        self._reservations[reservation.id] = reservation

    def __len__(self) -> int:
        return len(self._reservations)

    def record(self) -> Record:
        return self._balance.record.but(reservations=tuple(self._reservations.values()))
