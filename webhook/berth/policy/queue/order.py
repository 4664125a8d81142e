"""The order of waiters: by priority, then by their accounts' shares, then by age."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import attrgetter

from berth.model.base import Key
from berth.model.quantity import Amounts
from berth.policy.queue.contenders import Standing, Waiter

_Rank = tuple[bool, int, bool, float, float, Key]


class Shares:
    """What each account holds of each resource, and is about to."""

    def __init__(
        self, held: Counter[tuple[str, str]], weights: Mapping[str, int], total: Callable[[str], int]
    ) -> None:
        self.held = held.copy()
        self._weights = weights
        self._total = total

    def add(self, account: str, amounts: Amounts, sign: int = 1) -> None:
        for resource, amount in amounts.items():
            self.held[account, resource] += sign * amount

    def of(self, waiter: Waiter) -> float:
        """The largest part that its account has of a resource that it asks for, for each unit of weight.

        One figure for all resources gives one order for all, so two waiters never each wait behind the other.
        """
        weight = self._weights.get(waiter.account, 1)
        return max(
            [self.held[waiter.account, name] / (weight * (self._total(name) or 1)) for name in waiter.demand]
        )


def in_order(waiters: Iterable[Waiter], shares: Shares) -> Iterator[Waiter]:
    """What the caller adds to `shares` for one waiter counts when the next is chosen."""

    def rank(waiter: Waiter) -> _Rank:
        return (
            waiter.standing is Standing.PASSED_OVER,
            -waiter.priority,
            waiter.standing is not Standing.KEEPS_PLACE,
            shares.of(waiter),
            waiter.created,
            waiter.key,
        )

    # Waiters that differ only in age form one line, with the oldest at its end.
    lines: defaultdict[object, list[Waiter]] = defaultdict(list)
    for waiter in waiters:
        lines[waiter.account, waiter.priority, waiter.standing, *waiter.demand].append(waiter)
    for line in lines.values():
        line.sort(key=attrgetter("created", "key"), reverse=True)
    heads = [(rank(line[-1]), line) for line in lines.values()]
    heapq.heapify(heads)
    while heads:
        known, line = heads[0]
        # Shares only rise, so a rank that is out of date can only be too good.
        if len(heads) == 1 or known == rank(line[-1]):
            yield line.pop()
        if not line:
            heapq.heappop(heads)
        elif len(heads) > 1:
            heapq.heapreplace(heads, (rank(line[-1]), line))
