"""Choosing which pods to evict so that a waiting pod gets its host or floating resources."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from berth.model.base import Key
from berth.model.quantity import Amounts
from berth.policy.queue.contenders import Holder, QueueInputs, Waiter
from berth.policy.queue.fit import Snapshot
from berth.policy.queue.queue import Allocation, Queue, Why

# Each trial is a pass down the whole queue.
MAX_TRIALS = 8
# Each search is a pass over the holders. Waiters that are alike share one.
MAX_SEARCHES = 64
# Of the hosts where room is cheapest to make, this many are tried with the waiter's floating resources too.
MAX_HOSTS = 4

_Lack = dict[tuple[str, str], int]
"""The units that a waiting pod is short of, by resource and ResourceSet."""


@dataclass(frozen=True)
class Preemption:
    waiter: Waiter
    victims: tuple[Holder, ...]
    host: str
    """The node on which the waiting pod will run afterwards. Empty if it asks for no host resource."""


class _FairShares:
    """Computes each account's fair share of a resource, by weight among those that hold or await it."""

    def __init__(self, queue: Queue, allocation: Allocation) -> None:
        self._weights = queue.inputs.weights
        self._total = allocation.room.total
        self._held = allocation.shares.held.copy()
        accounts = set(queue.inputs.holders.held)
        for entry in queue.entries.values():
            if entry.why in (Why.STARTING, Why.VOLUME, Why.TURN, Why.NEXT, Why.BEHIND):
                accounts.update((entry.waiter.account, resource) for resource in entry.waiter.demand)
        self._sums: Counter[str] = Counter()
        for account, resource in accounts:
            self._sums[resource] += self._weights.get(account, 1)

    def share(self, account: str, resource: str) -> Fraction:
        weight = self._weights.get(account, 1)
        return Fraction(self._total(resource) * weight, self._sums[resource] or weight)

    def surplus(self, account: str, resource: str) -> Fraction:
        """Returns the units that the account holds above its fair share, ignoring pods that will soon end."""
        return self._held[account, resource] - self.share(account, resource)


class _Search:
    """A search for the pods whose eviction would free enough resources for one waiting pod."""

    def __init__(
        self, inputs: QueueInputs, allocation: Allocation, fair: _FairShares, waiter: Waiter
    ) -> None:
        self._inputs = inputs
        self._room = allocation.room
        self._fair = fair
        self._waiter = waiter
        self._within_share = {
            name
            for name, need in waiter.demand.items()
            if allocation.shares.held[waiter.account, name] + need <= fair.share(waiter.account, name)
        }

    def _policy(self, resource: str, host: str) -> str:
        pool = self._room.pools(resource).get(self._room.owner(resource, host))
        return pool.preemption if pool else "Never"

    def _relief(self, holder: Holder, lack: _Lack) -> _Lack:
        """Returns how many of the missing units in `lack` evicting the pod `holder` would free."""
        freed = {
            (name, self._room.owner(name, holder.node)): amount for name, amount in holder.demand.items()
        }
        return {pool: min(amount, lack[pool]) for pool, amount in freed.items() if pool in lack}

    def _less(self, lack: _Lack, victims: Sequence[Holder]) -> _Lack:
        for victim in victims:
            relief = self._relief(victim, lack)
            lack = {pool: left for pool, amount in lack.items() if (left := amount - relief.get(pool, 0))}
        return lack

    def _may_evict(self, holder: Holder, lack: _Lack, chosen: Sequence[Holder]) -> bool:
        """Whether the pod `holder` may be evicted for the waiting pod, besides the victims in `chosen`.

        The eviction must free some of the missing units in `lack`. A pod of equal priority may be evicted
        only if its account keeps its fair share and the waiting pod's account stays within its own, so that
        neither account can preempt the other in return.
        """
        relieved = [resource for resource, _ in self._relief(holder, lack)]
        going = [other for other in (*chosen, holder) if other.account == holder.account]
        if not relieved or all(other.priority < self._waiter.priority for other in going):
            return bool(relieved)
        shared = [name for name in holder.demand if self._policy(name, holder.node) == "FairShare"]
        return all(name in shared and name in self._within_share for name in relieved) and all(
            self._fair.surplus(holder.account, name) >= sum(other.demand.get(name, 0) for other in going)
            for name in shared
        )

    def _breaches(self, victims: Sequence[Holder]) -> int:
        evicted = Counter(budget for victim in victims for budget in victim.budgets)
        allowed = self._inputs.disruptions_allowed
        return sum(max(0, count - allowed.get(budget, 0)) for budget, count in evicted.items())

    def _cost(self, victims: Sequence[Holder]) -> tuple[float, ...]:
        priorities = [victim.priority for victim in victims]
        return (
            self._breaches(victims),
            max(priorities, default=-(2**32)),
            len(victims),
            sum(priorities),
            -sum(victim.created for victim in victims),
        )

    def _greedily(
        self, lack: _Lack, candidates: Sequence[Holder], chosen: list[Holder], spare_budgets: bool
    ) -> list[Holder] | None:
        def merit(holder: Holder) -> tuple[object, ...]:
            relief = self._relief(holder, left)
            return (
                self._breaches([*chosen, holder]) if spare_budgets else 0,
                -sum(amount / left[pool] for pool, amount in relief.items()),
                holder.priority,
                sum(holder.demand[resource] for resource, _ in relief),
                -max(self._fair.surplus(holder.account, resource) for resource, _ in relief),
                -holder.created,
                holder.key,
            )

        while left := self._less(lack, chosen):
            candidates = [h for h in candidates if h not in chosen and self._may_evict(h, left, chosen)]
            if not candidates:
                return None
            chosen = [*chosen, min(candidates, key=merit)]
        for victim in reversed(chosen):
            others = [other for other in chosen if other is not victim]
            if not self._less(lack, others):
                chosen = others
        return chosen

    def _cover(self, lack: _Lack, candidates: Sequence[Holder], chosen: list[Holder]) -> list[Holder] | None:
        """Returns the least disruptive pods to evict to free the missing units in `lack`, or None if none do.

        The search starts from the victims already `chosen`, and adds from `candidates`.
        """
        options = []
        for ceiling in sorted({holder.priority for holder in candidates}) or [0]:
            below = [holder for holder in candidates if holder.priority <= ceiling]
            found = self._greedily(lack, below, chosen, spare_budgets=False)
            if found is None:
                continue
            if not self._breaches(found):
                return found
            sparing = self._greedily(lack, below, chosen, spare_budgets=True)
            options += [found, sparing or found]
            if not self._breaches(options[-1]):
                break
        return min(options, key=self._cost, default=None)

    def _lack(self, resources: Sequence[str], host: str) -> _Lack | None:
        """Returns the units that must be freed for the waiting pod to run on `host`, by resource and set.

        Returns None if a ResourceSet could never give enough, or is short and forbids preemption.
        """
        lack = {}
        for resource in resources:
            owner, need = self._room.owner(resource, host), self._waiter.demand[resource]
            if not self._room.can_ever_serve(resource, owner, need):
                return None
            if (missing := need - self._room.free(resource)[owner]) > 0:
                if self._policy(resource, host) == "Never":
                    return None
                lack[resource, owner] = missing
        return lack

    def _host_options(
        self, on_host: list[str], holders: Sequence[Holder]
    ) -> Iterator[tuple[str, list[Holder]]]:
        by_node = defaultdict(list)
        for holder in holders:
            by_node[holder.node].append(holder)
        nodes = self._waiter.nodes
        emptiest = self._room.best_host({name: self._waiter.demand[name] for name in on_host}, nodes)
        for host in sorted({*by_node, emptiest or ""}):
            lack = self._lack(on_host, host) if nodes is None or host in nodes else None
            if lack is not None and (victims := self._cover(lack, by_node[host], [])) is not None:
                yield host, victims

    def _best_among(self, holders: Sequence[Holder]) -> Preemption | None:
        waiter = self._waiter
        on_host = [resource for resource in waiter.demand if resource in self._inputs.snapshot.hosts]
        starts = self._host_options(on_host, holders) if on_host else iter([("", [])])
        options = []
        for host, chosen in sorted(starts, key=lambda start: self._cost(start[1]))[:MAX_HOSTS]:
            lack = self._lack(list(waiter.demand), host)
            if lack and (victims := self._cover(lack, holders, chosen)):
                options.append(Preemption(waiter, tuple(victims), host))
        return min(options, key=lambda option: self._cost(option.victims), default=None)

    def run(self, evictable: Sequence[Holder]) -> Preemption | None:
        waiter = self._waiter
        holders = [
            holder
            for holder in evictable
            if holder.priority < waiter.priority
            or (
                holder.priority == waiter.priority and self._within_share and holder.account != waiter.account
            )
        ]
        holders = [holder for holder in holders if not holder.demand.keys().isdisjoint(waiter.demand)]
        found = self._best_among(holders)
        # Those chosen for a floating resource may leave room on their own host, and make others needless.
        return found and (self._best_among(found.victims) or found)


def _runs(inputs: QueueInputs, key: Key, gone: Sequence[Holder]) -> bool:
    return next((why for waiter, why, _ in Allocation(inputs, gone) if waiter.key == key), None) is Why.TURN


def _leaving(inputs: QueueInputs) -> list[Holder]:
    return [holder for holder in inputs.holders.terminating.values() if holder.is_leaving(inputs.now)]


def is_worthwhile(inputs: QueueInputs, found: Preemption) -> bool:
    """Whether the evictions in `found` are both necessary and enough for its waiting pod to run.

    They may not be enough, since a pod that is earlier in the queue may take the freed units.
    """
    key, leaving = found.waiter.key, _leaving(inputs)
    return (
        all(inputs.holders.get(victim.key) == victim for victim in found.victims)
        and _runs(inputs, key, [*leaving, *found.victims])
        and not _runs(inputs, key, leaving)
    )


def preemptible(snapshot: Snapshot, demands: Iterable[Amounts]) -> set[str]:
    """Returns the resources in `demands` for which at least one ResourceSet allows preemption."""
    asked = {resource for demand in demands for resource in demand}
    return {
        name for name in asked if any(pool.preemption != "Never" for pool in snapshot.pools(name).values())
    }


def searches(queue: Queue) -> Iterator[Preemption | None]:
    """Yields a plan of evictions for each waiting pod that could run only by preempting other pods.

    A search that finds nothing yields None, so that the caller can do other work in between. Pods that will
    end soon count as gone, so once one pod's victims are terminating, a new call plans for the next.
    """
    inputs = queue.inputs
    resources = preemptible(inputs.snapshot, (waiter.demand for waiter in inputs.waiters))
    leaving = _leaving(inputs)
    evictable = [
        holder
        for holder in inputs.holders
        if holder.is_evictable
        and not (holder.is_leaving(inputs.now) or holder.is_stuck(inputs.now))
        and not resources.isdisjoint(holder.demand)
    ]
    allocation = Allocation(inputs, leaving)
    fair, searched, trials = _FairShares(queue, allocation), set(), 0
    for waiter, why, _ in allocation:
        shape = (waiter.account, waiter.priority, waiter.nodes, *waiter.demand.items())
        if why not in (Why.NEXT, Why.BEHIND) or not waiter.may_preempt or shape in searched:
            continue
        if resources.isdisjoint(waiter.demand):
            continue
        searched.add(shape)
        found = _Search(inputs, allocation, fair, waiter).run(evictable)
        yield found if found and is_worthwhile(inputs, found) else None
        trials += bool(found)
        if trials == MAX_TRIALS or len(searched) == MAX_SEARCHES:
            break
