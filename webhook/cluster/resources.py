"""The ledger's book for ResourceSets, and the snapshot that scheduling reads."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from webhook.cluster import kinds
from webhook.cluster.cache import Cache, whole
from webhook.cluster.client import Client
from webhook.cluster.errors import ApiError
from webhook.cluster.ledger import Ledger
from webhook.cluster.pods import PodCache, Totals
from webhook.model.base import Key
from webhook.model.names import TOUCHED_ANNOTATION
from webhook.model.pod import Pod
from webhook.model.quantity import Amounts
from webhook.model.record import Record, Reservation
from webhook.model.resource_set import ResourceSet
from webhook.policy import ledger as rules
from webhook.policy.charge import demand
from webhook.policy.scheduling.fit import Pool, Snapshot, advance, pools

log = logging.getLogger(__name__)

_ANYWHERE = ""
# Short, since a slow webhook on one pod's updates must not hold up the others.
TOUCH_SECONDS = 1.5


class Touch(Enum):
    DONE = auto()
    MOVED_ALREADY = auto()
    FAILED = auto()


class PoolPod(NamedTuple):
    """A pod that asks for host or floating resources."""

    uid: str
    version: int
    demand: Amounts
    node: str
    is_waiting: bool
    rank: tuple[int, float]
    """Its place in the scheduler's order: by priority, then by age."""
    nominated: str = ""
    """The node on which others were evicted for it, while it waits for them to go."""

    @property
    def priority(self) -> int:
        return -self.rank[0]

    @property
    def held(self) -> Amounts:
        return self.demand if self.node else {}


def pool_pod(pod: Pod) -> PoolPod | None:
    if not (asked := demand(pod)):
        return None
    created = pod.metadata.creation_timestamp
    is_pending = not (pod.spec.node_name or pod.metadata.deletion_timestamp or pod.is_finished)
    return PoolPod(
        uid=pod.metadata.uid,
        version=pod.version,
        demand={} if pod.is_finished else asked,
        node=pod.spec.node_name,
        is_waiting=pod.is_waiting,
        rank=(-pod.spec.priority, created.timestamp() if created else 0),
        nominated=pod.status.nominated_node_name if is_pending else "",
    )


def _within(amounts: Amounts, scope: Collection[str]) -> Amounts:
    return {name: value for name, value in amounts.items() if name in scope}


def _view(
    owner: ResourceSet,
    scope: Collection[str],
    position: int,
    pods: Mapping[Key, PoolPod],
    totals: Totals,
    gone: Container[str] = (),
) -> rules.View:
    def sight(key: Key) -> rules.Sighting | None:
        if (pod := pods.get(key)) is None:
            return None
        counted = owner.is_floating or pod.node == owner.name
        return rules.Sighting(pod.uid, pod.version, _within(pod.held, scope) if counted else {})

    return rules.View(
        position, _within(totals[_ANYWHERE if owner.is_floating else owner.name], scope), sight, gone
    )


def _count(totals: Totals, pod: PoolPod, sign: int = 1) -> None:
    if pod.held:
        totals.add(pod.node, pod.held, sign)
        totals.add(_ANYWHERE, pod.held, sign)


def _totals(pods: Mapping[Key, PoolPod]) -> Totals:
    totals = Totals()
    for pod in pods.values():
        _count(totals, pod)
    return totals


def _pools(owner: ResourceSet, view: rules.View) -> dict[str, Pool]:
    """What is held is what bound pods hold, and the claims of binds that are under way."""
    claims = () if rules.is_foreign(owner) else owner.status.reservations
    return pools(owner, rules.summed(Record(reservations=claims), view).committed())


def recorded_pools(owner: ResourceSet) -> dict[str, Pool]:
    """By the set's own record, which follows the pods within seconds while an extender runs."""
    return pools(owner, {} if rules.is_foreign(owner) else rules.Balance(owner.status, None).committed())


def snapshot_of(sets: Sequence[ResourceSet], pods: Mapping[Key, PoolPod] | None, version: int) -> Snapshot:
    """For a reader that has listed both at `version`. One that may not list pods takes the records' word."""
    if pods is None:
        found = {each.name: recorded_pools(each) for each in sets}
    else:
        totals = _totals(pods)
        found = {each.name: _pools(each, _view(each, each.entries, version, pods, totals)) for each in sets}
    floating = {each.name for each in sets if each.is_floating}
    return advance(Snapshot(0, {}, {}), version, found, floating, 0)[0]


class ResourceBook:
    kind = kinds.RESOURCE_SETS
    refusals_are_final = False  # The scheduler tries again.

    def __init__(self, client: Client, tasks: asyncio.TaskGroup) -> None:
        self.pods = PodCache(client, pool_pod)
        self.sets = Cache(client, self.kind, whole)
        self.ledger = Ledger(client, self, tasks)
        self.changed = asyncio.Event()
        self._client = client
        self._totals = Totals()
        self._floating: set[str] = set()
        self._first_seen: dict[str, tuple[str, float]] = {}
        self._last_list = (-math.inf, 0)
        self._claimed: dict[str, set[Key]] = {}
        self._outdated: set[str] = set()
        self._snapshot = Snapshot(0, {}, {})
        self._rise_listeners: list[Callable[[str], None]] = []
        self.pods.listen(self._on_pod)
        self.sets.listen(self._on_set)

    def on_rise(self, listener: Callable[[str], None]) -> None:
        """Have `listener` called with a resource's name when a new snapshot has more of it to give."""
        self._rise_listeners.append(listener)

    async def touch(self, pod: Key, version: int) -> Touch:
        """Move a pod past `version`, which wakes it in the scheduler and voids any Binding made on it."""
        changes = {"metadata": {"annotations": {TOUCHED_ANNOTATION: str(version)}}}
        try:
            await self._client.patch(kinds.PODS, pod, changes, if_version=version, seconds=TOUCH_SECONDS)
        except ApiError as error:
            if error.is_conflict or error.is_missing:
                return Touch.MOVED_ALREADY
            log.warning("pod not touched", extra={"pod": str(pod), "error": str(error)})
            return Touch.FAILED
        return Touch.DONE

    def has_claim(self, pod: Key) -> bool:
        return any(pod in pods for pods in self._claimed.values())

    def snapshot(self, now: float) -> Snapshot:
        """The pools as of the caches. Only the sets that changed are recomputed."""
        if not self._outdated:
            return self._snapshot
        changes = {name: self._pools(name) for name in self._outdated}
        self._outdated = set()
        self._snapshot, risen = advance(self._snapshot, self.sets.position, changes, self._floating, now)
        for resource in risen:
            for listener in self._rise_listeners:
                listener(resource)
        return self._snapshot

    def _pools(self, name: str) -> dict[str, Pool]:
        owner = self.cached(name)
        return _pools(owner, self._view(owner, owner.entries)) if owner else {}

    def cached(self, name: str) -> ResourceSet | None:
        return self.sets.get(name)

    async def read(self, name: str) -> ResourceSet | None:
        return await self._client.get(self.kind, name)

    def scope(self, owner: ResourceSet) -> Collection[str]:
        return owner.entries

    def _view(self, owner: ResourceSet, scope: Collection[str]) -> rules.View:
        return _view(owner, scope, self.pods.position, self.pods.items, self._totals, self.pods.gone)

    def view(self, owner: ResourceSet) -> rules.View | None:
        return self._view(owner, owner.status.scope) if self.pods.is_following else None

    async def revoke(self, reservation: Reservation) -> bool:
        return await self.touch(reservation.pod, reservation.after) is not Touch.FAILED

    def _cache_can_open(self, owner: ResourceSet) -> bool:
        """A set's first record must count what an earlier set of its name granted.

        The cache has that once it is past a list made after the set, so one list serves every new host.
        """
        began, position = self._last_list
        uid, seen = self._first_seen.get(owner.name, ("", 0.0))
        return (
            uid == owner.metadata.uid
            and seen < began
            and self.pods.is_following
            and self.pods.position >= position
        )

    async def listing(self, owner: ResourceSet) -> tuple[Collection[str], rules.View]:
        if not owner.status.uid and self._cache_can_open(owner):
            return owner.entries, self._view(owner, owner.entries)
        began = time.monotonic()
        bound = "spec.nodeName!=" if owner.is_floating else f"spec.nodeName={owner.name}"
        position, pods = await self.pods.list_now([""], fieldSelector=bound)
        self._last_list = (began, position)
        return owner.entries, _view(owner, owner.entries, position, pods, _totals(pods), self.pods.gone)

    def stored(self, owner: ResourceSet, record: Record) -> Record:
        return record.but(used=dict.fromkeys(record.scope, 0) | record.used)

    def _outdate(self, name: str) -> None:
        self._outdated.add(name)
        self.changed.set()
        # A set that nothing was ever drawn from needs no record, and most hosts are such.
        if (owner := self.cached(name)) and (owner.status.uid or self._view(owner, owner.entries).used):
            self.ledger.settle_soon(name)

    def _on_set(self, key: Key, old: ResourceSet | None, new: ResourceSet | None) -> None:
        if new is None:
            del self._first_seen[key.name]
        elif old is None or old.metadata.uid != new.metadata.uid:
            self._first_seen[key.name] = (new.metadata.uid, time.monotonic())
        self._floating.discard(key.name)
        self._claimed.pop(key.name, None)
        if new and new.is_floating:
            self._floating.add(key.name)
        if new and new.status.reservations:
            self._claimed[key.name] = {each.pod for each in new.status.reservations}
        self._outdate(key.name)

    def _on_pod(self, key: Key, old: PoolPod | None, new: PoolPod | None) -> None:
        affected = {name for name, pods in self._claimed.items() if key in pods}
        if (old and (old.node, old.held)) != (new and (new.node, new.held)):
            for pod, sign in ((old, -1), (new, 1)):
                if pod and pod.held:
                    _count(self._totals, pod, sign)
                    affected |= {pod.node, *self._floating}
        for name in affected:
            self._outdate(name)
        self.changed.set()
