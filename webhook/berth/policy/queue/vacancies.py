"""Keeping the floating resources of a pod evicted by a node drain for the pod that replaces it."""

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
    """Returns a record of the units to keep for the replacement of the ended pod `holder`, if it was drained.

    A pod was drained if it was evicted from a node that would no longer take it. A tenant can evict its own
    pod, but cannot cordon a node.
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
    """Matches drained pods (`vacancies`) with their pending replacements, which move ahead in the queue.

    A replacement has the same controller and asks for the same resources. Returns the vacancies that are
    unmatched and younger than SUCCESSOR_SECONDS.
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
    """Returns a queue placeholder for each drained pod, to keep its floating units for its replacement."""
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
