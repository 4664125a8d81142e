"""Which nodes can supply a pod's host and floating resources, given one snapshot of the free units."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, TypeAlias

from berth.model.quantity import UNIT, Amounts
from berth.model.resource_set import RESERVE_SECONDS, Preemption, ResourceSet

MAX_SCORE = 10


class Strategy(StrEnum):
    SPREAD = "spread"
    PACK = "pack"


class Pool(NamedTuple):
    """The capacity and the free units of one resource in one ResourceSet."""

    capacity: int
    free: int
    fresh_until: float
    fresh_from: float = -math.inf
    preemption: Preemption = "Never"
    outside: int = 0
    """The units in use outside the cluster. They are not part of `capacity`, but may come back."""
    reserve_seconds: int = RESERVE_SECONDS

    def is_stale(self, now: float) -> bool:
        return not self.fresh_from <= now <= self.fresh_until

    def less(self, units: int) -> "Pool":
        return Pool(self.capacity, self.free - units, *self[2:])


Index: TypeAlias = Mapping[str, Mapping[str, Pool]]


@dataclass(frozen=True)
class Snapshot:
    """The capacity and free units of every host and floating resource, at one moment."""

    version: int
    """The resourceVersion that the watch of ResourceSets had reached."""
    hosts: Index
    """The pools of host resources, by resource and then by node."""
    floating: Index
    """The pools of floating resources, by resource and then by set. A resource in two sets is unusable."""

    def pools(self, resource: str) -> Mapping[str, Pool]:
        return self.floating.get(resource) or self.hosts.get(resource, {})

    def owner(self, resource: str, node: str) -> str:
        """Names the ResourceSet that supplies `resource` on `node`: a floating set, else the node's own."""
        return next(iter(self.floating.get(resource, ())), node)

    def reserve_seconds(self, demand: Amounts, node: str) -> int:
        """Returns the lowest `reserveSeconds` among the ResourceSets that would supply `demand` on `node`."""
        found = (self.pools(resource).get(self.owner(resource, node)) for resource in demand)
        return min((pool.reserve_seconds for pool in found if pool), default=RESERVE_SECONDS)


def pools(resource_set: ResourceSet, held: Amounts) -> dict[str, Pool]:
    return {
        resource: Pool(
            entry.capacity,
            entry.capacity - held.get(resource, 0),
            entry.fresh_until,
            entry.fresh_from,
            resource_set.spec.preemption,
            math.floor(entry.value * UNIT) - entry.capacity,
            resource_set.spec.reserve_seconds,
        )
        for resource, entry in resource_set.entries.items()
    }


def advance(
    old: Snapshot, version: int, changes: Mapping[str, Mapping[str, Pool]], floating: Container[str]
) -> Snapshot:
    """Returns the snapshot `old` at `version`, with the pools of the changed ResourceSets replaced.

    `changes` has each changed set's new pools by resource. `floating` has the names of the floating sets.
    """

    def updated(index: Index, is_floating: bool) -> Index:
        mine = {name: found if (name in floating) == is_floating else {} for name, found in changes.items()}
        result = dict(index)
        for resource in {*index, *(candidate for found in mine.values() for candidate in found)}:
            before = index.get(resource, {})
            differing = [name for name, found in mine.items() if found.get(resource) != before.get(name)]
            if not differing:
                continue
            result[resource] = after = dict(before)
            for name in differing:
                if pool := mine[name].get(resource):
                    after[name] = pool
                else:
                    del after[name]
        return {resource: by_set for resource, by_set in result.items() if by_set}

    return Snapshot(version, updated(old.hosts, False), updated(old.floating, True))


def shortage(resource: str) -> str:
    return f"not enough {resource} is free"


def pool_obstacle(resource: str, pool: Pool | None, need: int, now: float) -> str | None:
    """Returns why `pool` cannot give `need` units of `resource`, or None if it can.

    The message has no changing figures in it, since each new wording would make the scheduler retry the pod.
    """
    if pool is None:
        return f"{resource} is not published for this node"
    if pool.is_stale(now):
        return f"the published figure for {resource} is stale"
    return shortage(resource) if pool.free < need else None


def naming_obstacle(snapshot: Snapshot, demand: Amounts) -> str | None:
    """Returns a message if no ResourceSet publishes a resource in `demand`, or conflicting sets do."""
    for resource in sorted(demand):
        homes = len(snapshot.floating.get(resource, ())) + (resource in snapshot.hosts)
        if homes != 1:
            return f"conflicting ResourceSets publish {resource}" if homes else f"nobody publishes {resource}"
    return None


def cluster_obstacle(snapshot: Snapshot, demand: Amounts, now: float) -> str | None:
    """Returns a reason why no node can serve `demand`, or None, without checking single hosts.

    The reason is a resource that nobody publishes or that conflicting sets do, or a floating resource that
    cannot supply the amount.
    """
    found = (
        pool_obstacle(resource, pool, need, now)
        for resource, need in sorted(demand.items())
        for pool in snapshot.floating.get(resource, {}).values()
    )
    return naming_obstacle(snapshot, demand) or next(filter(None, found), None)


def _host_demand(snapshot: Snapshot, demand: Amounts) -> list[tuple[str, int, Mapping[str, Pool]]]:
    return [
        (name, need, snapshot.hosts[name]) for name, need in sorted(demand.items()) if name in snapshot.hosts
    ]


def filter_nodes(
    snapshot: Snapshot, demand: Amounts, nodes: Sequence[str], now: float
) -> tuple[list[str], dict[str, str]]:
    """Returns the nodes that can supply all of `demand`, and a reason for each node that cannot."""
    if obstacle := cluster_obstacle(snapshot, demand, now):
        return [], dict.fromkeys(nodes, obstacle)
    passed = list(nodes)
    failed: dict[str, str] = {}
    for resource, need, by_node in _host_demand(snapshot, demand):
        # A call for each of thousands of nodes would be most of a filter's time, so those that pass get none.
        failed |= {
            node: obstacle
            for node in passed
            if not (
                (pool := by_node.get(node))
                and pool.free >= need
                and pool.fresh_from <= now <= pool.fresh_until
            )
            and (obstacle := pool_obstacle(resource, pool, need, now))
        }
        passed = [node for node in passed if node not in failed] if failed else passed
    return passed, failed


def score_nodes(
    snapshot: Snapshot, demand: Amounts, nodes: Sequence[str], strategy: Strategy
) -> dict[str, int]:
    """Scores `nodes` from 0 to MAX_SCORE by the share of the demanded host resources that would stay free.

    SPREAD favours the emptiest node, and PACK the fullest. The result is empty if all nodes tie.
    """
    wanted = _host_demand(snapshot, demand)
    if not wanted:
        return {}
    left = [0.0] * len(nodes)
    for _, need, by_node in wanted:
        left = [
            share + (pool.free - need) / pool.capacity if pool and pool.free > need else share
            for share, pool in zip(left, map(by_node.get, nodes), strict=True)
        ]
    shares = set(left)
    if len(shares) < 2:
        return {}
    # Stretched over the whole range: one GPU in 64 would otherwise round to no difference.
    worst, best = sorted([min(shares), max(shares)], reverse=strategy is Strategy.PACK)
    scores = {share: int(MAX_SCORE * ((share - worst) / (best - worst))) for share in shares}
    return dict(zip(nodes, map(scores.__getitem__, left), strict=True))


def demand_by_set(snapshot: Snapshot, demand: Amounts, node: str) -> dict[str, dict[str, int]]:
    """Splits a pod's `demand` by the ResourceSet that supplies each resource on `node`, sorted by set."""
    by_set: dict[str, dict[str, int]] = {}
    for resource, need in demand.items():
        by_set.setdefault(snapshot.owner(resource, node), {})[resource] = need
    return dict(sorted(by_set.items()))


def bind_obstacles(resource_set: ResourceSet, demand: Amounts, committed: Amounts, now: float) -> list[str]:
    """Lists the reasons why a ResourceSet cannot supply `demand` to a pod that is about to be bound.

    `committed` is all that is taken from the set, with `demand` already included.
    """
    available = pools(resource_set, committed)
    return [
        found for resource in demand if (found := pool_obstacle(resource, available.get(resource), 0, now))
    ]


def name_conflicts(candidate: ResourceSet, others: Iterable[ResourceSet]) -> list[str]:
    """Returns an error for each resource name in the ResourceSet `candidate` that clashes with another set.

    A name is either host or floating, and a floating name may be in only one set.
    """
    conflicts: dict[str, str] = {}
    for other in others:
        if other.name != candidate.name and (other.is_floating or candidate.is_floating):
            both = other.is_floating and candidate.is_floating
            rule = "a floating name lives in one set" if both else "a name is either host or floating"
            for name in candidate.spec.resources.keys() & other.spec.resources.keys():
                kind = other.spec.type.lower()
                conflicts.setdefault(name, f"{name} is already a {kind} resource in {other.name!r}: {rule}")
    return [conflicts[name] for name in sorted(conflicts)]
