"""The ledger's arithmetic, for accounts at admission and for pools at bind."""

from collections.abc import Callable, Container, Iterable
from typing import Protocol, TypeAlias

from berth.model.base import Key
from berth.model.journal import Intent, Target
from berth.model.quantity import Amounts, excess, largest, total

ChargeOf: TypeAlias = Callable[[Target, Key], Amounts]

# Of one process's journals: what all scopes share, and what each is sure of. A pod's intent is about 200.
SHARED_BYTES, ASSURED_BYTES = 192 << 10, 2 << 10


class Seen(Protocol):
    """The identity and version of an object in a cache."""

    @property
    def uid(self) -> str: ...

    @property
    def version(self) -> int: ...


def is_fulfilled(intent: Intent, seen: Seen | None, gone: Container[str]) -> bool:
    """Whether an intent can be dropped, because the cache shows its write or the write can no longer happen.

    `seen` is the cached object that the intent is about, if there is one.

    `gone` has the UIDs that are known to have ended. An object that is merely absent may be on its way.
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
    """What an account holds or has intents for, leaving out the pod or claim that is named `own`.

    Only one object of a name can exist, so a name counts once, at the largest of its object and its intents.
    That covers retries, duplicates and resizes.
    """
    wanted: dict[tuple[Target, Key], list[Amounts]] = {}
    for intent in intents:
        if (name := (intent.target, intent.key)) != own:
            wanted.setdefault(name, []).append(intent.amounts)
    growth = (excess(largest(amounts), charge_of(*name)) for name, amounts in wanted.items())
    return total([excess(used, charge_of(*own) if own else {}), *growth])


def being_bound(intents: Iterable[Intent], node: str | None) -> dict[str, int]:
    """Sums the units in the intents of pods that are being bound to `node`, or to any node if `node` is None.

    A pod with several intents counts once.
    """
    return total({intent.uid: intent.amounts for intent in intents if node in (None, intent.node)}.values())


def has_journal_room(size: int, own_bytes: int, total_bytes: int) -> bool:
    """Whether a scope that has `own_bytes` of intents in a process's journals may add an intent of `size`
    bytes.

    The scope may hold a quarter of what `total_bytes` leaves of SHARED_BYTES, and at least ASSURED_BYTES. A
    scope with no intents may add one of any size.
    """
    share = max((SHARED_BYTES - total_bytes) // 4, ASSURED_BYTES)
    return not own_bytes or own_bytes + size <= share
