"""Which waiters to tell their place, when only a few can be told each second."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from berth.model.base import Key
from berth.policy.queue.queue import Queue, Why

# Most waits are shorter than this, and cost no write.
QUIET_SECONDS = 3
# An Event lasts an hour by default.
REPEAT_SECONDS = 1800

_UNDER_WAY = (Why.STARTING, Why.TURN)


class Notice(NamedTuple):
    places: Mapping[str, int]
    why: Why
    at: float


def _is_news(told: Notice, notice: Notice) -> bool:
    """Each hand-over moves every waiter up. Far down the queue, only a move of a tenth is worth a write."""
    if (told.why, told.places.keys()) != (notice.why, notice.places.keys()):
        return True
    has_moved = any(10 * abs(told.places[name] - place) >= place for name, place in notice.places.items())
    return has_moved or notice.at - told.at > REPEAT_SECONDS


def due_notices(
    queue: Queue, told: Mapping[Key, Notice], served: Mapping[str, float], most: int
) -> dict[Key, Notice]:
    """Accounts take turns, by when each was last `served`. In an account, the longest untold goes first."""
    now = queue.contest.now
    by_account: dict[str, list[tuple[float, Key, Notice]]] = {}
    for key, (waiter, why, _) in queue.entries.items():
        if why in _UNDER_WAY or now - waiter.created < QUIET_SECONDS:
            continue
        notice, before = Notice(queue.places.get(key, {}), why, now), told.get(key)
        if before is None or _is_news(before, notice):
            by_account.setdefault(waiter.account, []).append(
                (before.at if before else -math.inf, key, notice)
            )
    ranked = [
        ((turn, served.get(account, -math.inf)), key, notice)
        for account, due in by_account.items()
        for turn, (_, key, notice) in enumerate(sorted(due, key=lambda each: each[0])[:most])
    ]
    return {key: notice for _, key, notice in sorted(ranked, key=lambda each: each[0])[:most]}
