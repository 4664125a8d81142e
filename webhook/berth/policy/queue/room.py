"""What is left of each pool while units are set aside, one waiter after another."""

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Collection, Iterable

from berth.model.quantity import Amounts
from berth.policy.queue.contenders import Contest, Holder

# For a pod that can use fewer nodes than this, trying each is quicker than searching all hosts for them.
FEW_NODES = 64


class Room:
    """A pool is named by its resource and its owner: a floating set or a host. Stale pools are left out."""

    def __init__(self, contest: Contest, gone: Iterable[Holder] = ()) -> None:
        self._snapshot = contest.snapshot
        self.pools = contest.snapshot.pools
        self._now = contest.now
        self._free: dict[str, dict[str, int]] = {}
        self._ranked: dict[str, list[str]] = {}
        self._totals: dict[str, int] = {}
        self._largest: dict[str, int] = {}
        self._stuck: Counter[tuple[str, str]] = Counter()
        for holder in contest.holders.terminating.values():
            if holder.is_stuck(contest.now):
                for resource, amount in holder.demand.items():
                    self._stuck[resource, self.owner(resource, holder.node)] += amount
        for holder in gone:
            for resource, amount in holder.demand.items():
                self.take(resource, self.owner(resource, holder.node), -amount)

    def owner(self, resource: str, host: str) -> str:
        """The pool from which a pod on `host` draws."""
        return next(iter(self._snapshot.floating.get(resource, ())), host)

    def free(self, resource: str) -> dict[str, int]:
        """By owner. Negative where more is held or set aside than exists."""
        if resource not in self._free:
            self._free[resource] = {
                owner: pool.free
                for owner, pool in self.pools(resource).items()
                if pool.fresh_from <= self._now <= pool.fresh_until
            }
        return self._free[resource]

    def total(self, resource: str) -> int:
        if resource not in self._totals:
            pools = self.pools(resource).values()
            self._totals[resource] = sum([pool.capacity for pool in pools if pool.capacity > 0])
        return self._totals[resource]

    def largest(self, resource: str) -> int:
        if resource not in self._largest:
            self._largest[resource] = max([pool.capacity for pool in self.pools(resource).values()])
        return self._largest[resource]

    def can_ever_serve(self, resource: str, owner: str, need: int) -> bool:
        """What a holder on a lost node has does not come back by waiting."""
        return (
            owner in self.free(resource)
            and self.pools(resource)[owner].capacity - self._stuck.get((resource, owner), 0) >= need
        )

    def available(self, resource: str, owner: str, need: int) -> int:
        return max(0, min(need, self.free(resource)[owner]))

    def take(self, resource: str, owner: str, amount: int) -> None:
        free = self.free(resource)
        if owner not in free:
            return
        if ranked := self._ranked.get(resource):
            rank = self._rank(resource)
            del ranked[bisect_left(ranked, rank(owner), key=rank)]
            free[owner] -= amount
            insort(ranked, owner, key=rank)
        else:
            free[owner] -= amount

    def _rank(self, resource: str) -> Callable[[str], tuple[int, str]]:
        free = self.free(resource)
        return lambda host: (-free[host], host)

    def _emptiest_first(self, resource: str) -> list[str]:
        if resource not in self._ranked:
            free = self.free(resource)
            self._ranked[resource] = sorted(sorted(free), key=free.__getitem__, reverse=True)
        return self._ranked[resource]

    def _lacking(self, resource: str, host: str, need: int) -> float:
        return max(0, need - self.free(resource)[host]) / need

    def best_host(self, needs: Amounts, nodes: Collection[str] | None) -> str | None:
        """The host on which least of `needs` is lacking, among those that could ever serve them.

        What is set aside there stays, so the lack only shrinks, even if another host becomes the best.
        """
        if any(need > self.largest(name) or not self.free(name) for name, need in needs.items()):
            return None
        scarcest = min(needs, key=lambda name: self.free(name)[self._emptiest_first(name)[0]] / needs[name])
        hosts = self._emptiest_first(scarcest)
        if nodes is not None and len(nodes) < FEW_NODES:
            hosts = sorted(self.free(scarcest).keys() & nodes, key=self._rank(scarcest))
        best, least = None, math.inf
        for host in hosts:
            if nodes is not None and host not in nodes:
                continue
            if self._lacking(scarcest, host, needs[scarcest]) >= least:
                break
            if all(self.can_ever_serve(name, host, need) for name, need in needs.items()):
                lacking = sum(self._lacking(name, host, need) for name, need in needs.items())
                if lacking < least:
                    best, least = host, lacking
        return best
