"""The plan that would have let an account's refused pods in."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from berth.model.account import AccountSpec, Plan, PlanSpec
from berth.model.names import PODS, SIZES
from berth.model.quantity import CEILING, Amounts, largest, parse_quantity

# A refusal's Event has only its message. These two sentences are part of the contract with users.
_QUANTITY = r"([0-9]{1,30}(?:[KMGTPE]i|[mkMGTPE])?)"
_OVER_TOTAL = re.compile(rf"Insufficient ([\w./-]+) quota\. Available: \w+, Requested: {_QUANTITY}")
_OVER_CONTAINER = re.compile(rf"(CPU|Memory|Disk) limit \({_QUANTITY}\) exceeds per-container max")
_RESOURCES = {"CPU": "cpu", "pod": PODS}


class Need(NamedTuple):
    total: Amounts
    per_container: Amounts


def _asked(pattern: re.Pattern[str], messages: Iterable[str]) -> Iterator[Amounts]:
    for message in messages:
        for noun, quantity in pattern.findall(message):
            yield {_RESOURCES.get(noun, noun if "/" in noun else noun.lower()): parse_quantity(quantity)}


def is_about_the_plan(message: str) -> bool:
    return bool(_OVER_TOTAL.search(message) or _OVER_CONTAINER.search(message))


def need(used: Amounts, messages: list[str]) -> Need:
    """What the account holds, and the largest pod that it was refused."""
    per_container = largest(_asked(_OVER_CONTAINER, messages))
    asked = largest([per_container, *_asked(_OVER_TOTAL, messages)])
    return Need({name: used.get(name, 0) + asked.get(name, 0) for name in {**used, **asked}}, per_container)


def unmet(allowance: PlanSpec, needed: Need) -> Need:
    return Need(
        {
            name: value
            for name, value in needed.total.items()
            if (cap := allowance.cap(name)) is not None and value > cap
        },
        {
            name: value
            for name, value in needed.per_container.items()
            if value > allowance.per_container.get(name, value)
        },
    )


def smallest_plan(account: AccountSpec, needed: Need, plans: Iterable[Plan]) -> str | None:
    fitting = [plan for plan in plans if not any(unmet(account.allowance(plan), needed))]
    fitting.sort(key=lambda plan: ([plan.spec.total.get(name, CEILING) for name in SIZES], plan.name))
    return fitting[0].name if fitting else None
