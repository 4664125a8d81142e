"""Keeping a drained holder's floating units for its controller's next pod."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from berth.model.base import Key
from berth.model.resource_set import Vacancy
from berth.policy.queue.contenders import Standing, Waiter
from berth.policy.queue.nodes import NodeRoom
from berth.policy.queue.pods import PoolPod
from berth.policy.queue.turns import Turns

# For the controller of a drained holder to make its next pod, which some do only once the old one is gone.
SUCCESSOR_SECONDS = 10


def vacancy_of(key: Key, holder: PoolPod, room: NodeRoom, now: float) -> Vacancy | None:
    """Returns the vacancy that a holder which has just gone leaves for its successor, if it was drained.

    A holder was drained if it was evicted from a node that would no longer take it. A tenant can evict its
    own pod, but cannot close a node to it.
    """
    if not (holder.is_evicted and holder.owner) or room.allows(holder.node, holder.footprint):
        return None
    return Vacancy(
        namespace=key.namespace,
        name=key.name,
        owner=holder.owner,
        priority=holder.priority,
        demand=dict(holder.demand),
        since=now,
    )


def fill(vacancies: Iterable[Vacancy], turns: Turns, now: float) -> list[Vacancy]:
    """Gives each vacancy to a waiter of the same controller and demand, which then keeps its place.

    Returns the vacancies that are still open, and younger than SUCCESSOR_SECONDS.
    """
    alike: defaultdict[object, list[Vacancy]] = defaultdict(list)
    for vacancy in vacancies:
        if now < vacancy.since + SUCCESSOR_SECONDS:
            alike[vacancy.namespace, vacancy.owner, frozenset(vacancy.demand.items())].append(vacancy)
    for key, known in turns.pending.items() if alike else ():
        own = alike.get((key.namespace, known.pod.owner, frozenset(known.pod.demand.items())))
        if own and not known.keeps_place:
            own.pop(0)
            turns.keep_place(key)
    return [vacancy for group in alike.values() for vacancy in group]


def stand_ins(
    vacancies: Iterable[Vacancy], floating: Collection[str], account_of: Callable[[str], str]
) -> list[Waiter]:
    """Returns a waiter for the floating units of each vacancy, under the name of the holder that left it."""
    return [
        Waiter(
            Key(vacancy.namespace, vacancy.name),
            account_of(vacancy.namespace),
            vacancy.priority,
            vacancy.since,
            kept,
            standing=Standing.EXPECTED,
        )
        for vacancy in vacancies
        if (kept := {name: amount for name, amount in vacancy.demand.items() if name in floating})
    ]
