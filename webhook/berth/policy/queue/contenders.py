"""What the queue is computed from: the pods that wait for resources, and those that hold them."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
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


class Standing(IntEnum):
    IN_LINE = auto()
    KEEPS_PLACE = auto()
    """Units have been freed for it, so only a higher priority may now overtake it."""
    STARTING = auto()
    """It has passed the filter. Its units are set aside on each node that it may be going to."""
    PROVISIONING = auto()
    """Starting, once a volume has been made for it on its one node."""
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

    def is_stuck(self, now: float) -> bool:
        return self.deadline + STUCK_SECONDS < now

    def is_leaving(self, now: float) -> bool:
        return self.deadline <= now + MAX_GRACE_SECONDS and not self.is_stuck(now)


class Holders:
    """With running sums, so that ordering the waiters does not take a pass over every holder."""

    def __init__(self, holders: Iterable[Holder] = ()) -> None:
        self.terminating: dict[Key, Holder] = {}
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


@dataclass(frozen=True)
class Contest:
    snapshot: Snapshot
    """Its `free` has what the holders hold taken off already."""
    waiters: Collection[Waiter]
    holders: Holders
    now: float
    weights: Mapping[str, int] = field(default_factory=dict)
    """By account. One that is left out has weight 1."""
    disruptions_allowed: Mapping[Key, int] = field(default_factory=dict)
    """By PodDisruptionBudget."""


def queue_account(namespace: str, account: str | None) -> str:
    """A namespace outside accounts counts as an account, under a name that no Account can have."""
    return account or f"namespace/{namespace}"


def account_weights(accounts: Mapping[str, AccountSpec], plans: Mapping[str, PlanSpec]) -> dict[str, int]:
    unknown = PlanSpec()
    return {
        name: spec.overrides.weight or plans.get(spec.plan, unknown).weight or 1
        for name, spec in accounts.items()
    }
