"""Arithmetic for the ledger, which reserves account quota and pool units for writes that are in flight."""

from collections.abc import Callable, Container, Iterable
from typing import Protocol, TypeAlias

from berth.model.base import Key
from berth.model.journal import Intent, Target
from berth.model.quantity import Amounts, excess, largest, total

ChargeOf: TypeAlias = Callable[[Target, Key], Amounts]

# Of one process's journals: what all scopes share, and what each is sure of. A pod's intent is about 200.
SHARED_BYTES, ASSURED_BYTES = 192 << 10, 2 << 10


class Seen(Protocol):
    """An object in a cache, of which only the UID and the resourceVersion are needed."""

    @property
    def uid(self) -> str: ...

    @property
    def version(self) -> int: ...


def is_fulfilled(intent: Intent, seen: Seen | None, gone: Container[str]) -> bool:
    """Whether a reservation (`intent`) can be dropped, because its write is in the cache or cannot happen.

    `seen` is the cached object that the reservation is for, if any. `gone` has the UIDs that are known to
    have ended. An object that is merely absent may still be on its way.
    """
    if intent.uid in gone:
        return True
    if seen is None:
        return False
    # A conditional write has landed, or never will, once the object's version has moved.
    return seen.version > intent.after if intent.after else seen.uid == intent.uid


def held_by_others(
    used: Amounts, charge_of: ChargeOf, intents: Iterable[Intent], own: tuple[Target, Key] | None = None
) -> dict[str, int]:
    """Returns an account's charge `used` plus its reservations (`intents`), without the object named `own`.

    Only one pod or volume claim of a name can exist, so a name counts once, at the largest of its object and
    its reservations. That covers retries, duplicates and resizes.
    """
    wanted: dict[tuple[Target, Key], list[Amounts]] = {}
    for intent in intents:
        if (name := (intent.target, intent.key)) != own:
            wanted.setdefault(name, []).append(intent.amounts)
    growth = (excess(largest(amounts), charge_of(*name)) for name, amounts in wanted.items())
    return total([excess(used, charge_of(*own) if own else {}), *growth])


def being_bound(intents: Iterable[Intent], node: str | None) -> dict[str, int]:
    """Sums the resources reserved for pods that are being bound to `node`, or to any node if that is None.

    A pod with several reservations (`intents`) counts once.
    """
    return total({intent.uid: intent.amounts for intent in intents if node in (None, intent.node)}.values())


def has_journal_room(size: int, own_bytes: int, total_bytes: int) -> bool:
    """Whether an account or a pool may add a reservation of `size` bytes to this process's journal Leases.

    It already has `own_bytes` of the `total_bytes` in use. It may have a quarter of the free space, and at
    least ASSURED_BYTES. A first reservation may have any size.
    """
    share = max((SHARED_BYTES - total_bytes) // 4, ASSURED_BYTES)
    return not own_bytes or own_bytes + size <= share
