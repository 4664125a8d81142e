"""The resource queue's inputs: the pods that wait, the pods that hold units, and each pool's free units."""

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
    """Units have been freed for the pod, so only a pod of higher priority may now overtake it."""
    EXPECTED = auto()
    """A placeholder for the replacement of a drained pod, until the controller creates that pod."""
    STARTING = auto()
    """The pod has passed the extender's filter. Units are set aside on each node that it may go to."""
    PROVISIONING = auto()
    """The pod's volume is being provisioned on one node. Only a higher priority may take its units."""
    OUT_OF_TIME = auto()
    """The pod's account has kept units idle for too long, so the pod gets only units it can use at once."""
    PASSED_OVER = auto()
    """The pod was not bound when its turn came, so it gets only units that no other pod wants."""
    GATED = auto()


class Waiter(NamedTuple):
    """A pending pod in the queue for host or floating resources."""

    key: Key
    account: str
    priority: int
    created: float
    demand: Amounts
    nodes: Collection[str] | None = None
    """The nodes that the scheduler's own filters allow, as a hashable collection. None means any node."""
    standing: Standing = Standing.IN_LINE
    may_preempt: bool = True
    needs_new_node: bool = False
    """Whether the pod has Berth's scheduling gate, and fits no node until an autoscaler adds one."""


class Holder(NamedTuple):
    """A pod that has been granted host or floating resources."""

    key: Key
    account: str
    priority: int
    created: float
    demand: Amounts
    node: str
    deadline: float = math.inf
    """The time at which the pod's grace period ends, if the pod is terminating."""
    budgets: tuple[Key, ...] = ()
    """The PodDisruptionBudgets that select the pod."""
    is_evictable: bool = True
    granted_at: float = math.inf
    """The time at which Berth lifted the pod's scheduling gate, if the pod has no node yet."""

    def is_stuck(self, now: float) -> bool:
        return self.deadline + STUCK_SECONDS < now

    def is_leaving(self, now: float) -> bool:
        return self.deadline <= now + MAX_GRACE_SECONDS and not self.is_stuck(now)


class Holders:
    """The pods that hold host or floating resources, with a running total for each account."""

    def __init__(self, holders: Iterable[Holder] = ()) -> None:
        self.terminating: dict[Key, Holder] = {}
        self.unplaced: dict[Key, Holder] = {}
        self.held: Counter[tuple[str, str]] = Counter()
        """The units held, by account and resource."""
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
    """Everything from which the order of the waiting pods is computed, at one instant."""

    snapshot: Snapshot
    """The resource pools. Their free units already exclude what `holders` hold."""
    waiters: Collection[Waiter]
    holders: Holders
    now: float
    weights: Mapping[str, int] = field(default_factory=dict)
    """Each account's fair-share weight. An account that is left out has weight 1."""
    disruptions_allowed: Mapping[Key, int] = field(default_factory=dict)
    """How many more evictions each PodDisruptionBudget allows."""
    expected: Collection[Waiter] = ()
    """Placeholders in the queue for drained pods' replacements that have not been created yet."""


def queue_account(namespace: str, account: str | None) -> str:
    """Returns the name that a pod queues under: `account`, or `namespace/NAME` if there is no account."""
    return account or f"namespace/{namespace}"


def account_weights(accounts: Mapping[str, AccountSpec], plans: Mapping[str, PlanSpec]) -> dict[str, int]:
    unknown = PlanSpec()
    return {
        name: spec.overrides.weight or plans.get(spec.plan, unknown).weight or 1
        for name, spec in accounts.items()
    }


class Room:
    """Tracks each pool's free units while one pass over the queue sets units aside for waiting pods.

    A pool is one resource of one ResourceSet, which is called its owner. Stale pools are left out.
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
        """Returns the free units of `resource` by ResourceSet. A figure is negative if overcommitted."""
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
        """Whether the ResourceSet `owner` could give `need` units of `resource` once the pods using them end.

        Units used outside the cluster are expected to come back. Units of pods stuck terminating are not.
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
        """Returns the node that is closest to having `needs` free, or None if no node could ever supply them.

        Only `nodes` are considered, unless that is None. Units set aside for a pod stay set aside, so its
        shortfall only shrinks, even if another node becomes the best.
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
