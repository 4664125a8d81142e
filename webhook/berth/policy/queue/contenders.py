"""What the queue is computed from: the pods that wait, those that hold, and what is left of each pool."""

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import NamedTuple

from berth.model.account import AccountSpec, PlanSpec
from berth.model.base import Key
from berth.model.quantity import Amounts
from berth.policy.queue.fit import Snapshot

# A victim gets its own grace period, up to this. Otherwise a grace period of a year would defeat preemption.
MAX_GRACE_SECONDS = 600
# A kubelet that is alive has reported a pod's end well within this time after its deadline.
STUCK_SECONDS = 30

# For a pod that can use fewer nodes than this, trying each is quicker than searching all hosts for them.
FEW_NODES = 64


class Standing(IntEnum):
    IN_LINE = auto()
    KEEPS_PLACE = auto()
    """Units have been freed for it, so only a higher priority may now overtake it."""
    EXPECTED = auto()
    """It stands in for a drained holder's successor that does not exist yet, and ranks as that will."""
    STARTING = auto()
    """It has passed the filter. Its units are set aside on each node that it may be going to."""
    PROVISIONING = auto()
    """A volume is being made for it on its one node. Only a higher priority may take its units."""
    OUT_OF_TIME = auto()
    """Its account has used up its idle time, so it gets only what it can use at once."""
    PASSED_OVER = auto()
    """It did not use its turn. It may have what nobody else wants."""
    GATED = auto()


class Waiter(NamedTuple):
    key: Key
    account: str
    priority: int
    created: float
    demand: Amounts
    nodes: Collection[str] | None = None
    """Where the scheduler's own filters let it go. Hashable. None is anywhere, for all that is known."""
    standing: Standing = Standing.IN_LINE
    may_preempt: bool = True
    needs_new_node: bool = False
    """Whether it is at the gate, and could start only once an autoscaler has added a node."""


class Holder(NamedTuple):
    key: Key
    account: str
    priority: int
    created: float
    demand: Amounts
    node: str
    deadline: float = math.inf
    """When its grace period ends, if it is terminating."""
    budgets: tuple[Key, ...] = ()
    """The PodDisruptionBudgets that cover it."""
    is_evictable: bool = True
    granted_at: float = math.inf
    """When its gate was lifted, if it has no node yet."""

    def is_stuck(self, now: float) -> bool:
        return self.deadline + STUCK_SECONDS < now

    def is_leaving(self, now: float) -> bool:
        return self.deadline <= now + MAX_GRACE_SECONDS and not self.is_stuck(now)


class Holders:
    """The pods that hold units, with each account's running sums, so that ordering waiters needs no pass over
    them.
    """

    def __init__(self, holders: Iterable[Holder] = ()) -> None:
        self.terminating: dict[Key, Holder] = {}
        self.unplaced: dict[Key, Holder] = {}
        self.held: Counter[tuple[str, str]] = Counter()
        """By account and resource."""
        self._all: dict[Key, Holder] = {}
        for holder in holders:
            self.put(holder.key, holder)

    def __iter__(self) -> Iterator[Holder]:
        return iter(self._all.values())

    def get(self, key: Key) -> Holder | None:
        return self._all.get(key)

    def put(self, key: Key, new: Holder | None) -> None:
        self.terminating.pop(key, None)
        self.unplaced.pop(key, None)
        if old := self._all.pop(key, None):
            for resource, amount in old.demand.items():
                self.held[old.account, resource] -= amount
                if not self.held[old.account, resource]:
                    del self.held[old.account, resource]
        if new:
            self._all[key] = new
            for resource, amount in new.demand.items():
                self.held[new.account, resource] += amount
            if new.deadline < math.inf:
                self.terminating[key] = new
            if new.granted_at < math.inf:
                self.unplaced[key] = new


@dataclass(frozen=True)
class QueueInputs:
    """Everything that the queue is computed from, at one instant."""

    snapshot: Snapshot
    """Its `free` has what the holders hold taken off already."""
    waiters: Collection[Waiter]
    holders: Holders
    now: float
    weights: Mapping[str, int] = field(default_factory=dict)
    """By account. One that is left out has weight 1."""
    disruptions_allowed: Mapping[Key, int] = field(default_factory=dict)
    """By PodDisruptionBudget."""
    expected: Collection[Waiter] = ()
    """The waiters whose standing is EXPECTED. They are no pods, so they are kept apart from the others."""


def queue_account(namespace: str, account: str | None) -> str:
    """Returns the name that a pod queues under: its account, or `namespace/NAME` if its namespace has no
    account.
    """
    return account or f"namespace/{namespace}"


def account_weights(accounts: Mapping[str, AccountSpec], plans: Mapping[str, PlanSpec]) -> dict[str, int]:
    unknown = PlanSpec()
    return {
        name: spec.overrides.weight or plans.get(spec.plan, unknown).weight or 1
        for name, spec in accounts.items()
    }


class Room:
    """What is left of each pool while the queue sets units aside. Stale pools are left out.

    A pool is named by its resource and its owner, which is a floating set or a host.
    """

    def __init__(self, inputs: QueueInputs, gone: Iterable[Holder] = ()) -> None:
        self._snapshot = inputs.snapshot
        self.pools = inputs.snapshot.pools
        self.owner = inputs.snapshot.owner
        self._now = inputs.now
        self._free: dict[str, dict[str, int]] = {}
        self._ranked: dict[str, list[str]] = {}
        self._totals: dict[str, int] = {}
        self._largest: dict[str, int] = {}
        self._stuck: Counter[tuple[str, str]] = Counter()
        for holder in inputs.holders.terminating.values():
            if holder.is_stuck(inputs.now):
                for resource, amount in holder.demand.items():
                    self._stuck[resource, self.owner(resource, holder.node)] += amount
        for holder in gone:
            for resource, amount in holder.demand.items():
                self.take(resource, self.owner(resource, holder.node), -amount)

    def is_on_hosts(self, resource: str) -> bool:
        return resource in self._snapshot.hosts

    def free(self, resource: str) -> dict[str, int]:
        """The free units of a resource, by owner. Negative where more is held or set aside than exists."""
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
            self._largest[resource] = max(
                [pool.capacity + pool.outside for pool in self.pools(resource).values()]
            )
        return self._largest[resource]

    def can_ever_serve(self, resource: str, owner: str, need: int) -> bool:
        """Whether the ResourceSet `owner` could give `need` units of `resource` once its present holders end.

        Units that are used outside the cluster are expected to come back. Those of stuck holders are not.
        """
        if owner not in self.free(resource):
            return False
        pool = self.pools(resource)[owner]
        return pool.capacity + pool.outside - self._stuck.get((resource, owner), 0) >= need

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
        """Returns the host that is closest to having `needs` free, among the `nodes` that could ever serve
        them, or None.

        All hosts are considered if `nodes` is None. Units set aside for a waiter stay set aside, so its
        shortfall only shrinks, even if another host becomes the best.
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
