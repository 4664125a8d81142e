"""Granting host and floating resources, and the snapshot that scheduling reads."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from berth.cluster import kinds
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.cluster.pools import Holdings
from berth.cluster.trimming import without_last_applied
from berth.ledger.driver import Busy, Ledger, new_id
from berth.ledger.tracked import TrackedCache
from berth.model.base import Key
from berth.model.journal import Intent, Target
from berth.model.names import TOUCHED_ANNOTATION
from berth.model.quantity import Amounts, total
from berth.model.resource_set import ResourceSet
from berth.policy.ledger import being_bound
from berth.policy.queue.fit import Snapshot, advance, bind_obstacles, demand_by_set, naming_obstacle, pools
from berth.policy.queue.pods import PoolPod, pool_pod

log = logging.getLogger(__name__)

# Any two binds may want the same floating resource, so all are in one scope.
_SCOPE = "pools"
# Short, since a slow webhook on one pod's updates must not hold up the others.
TOUCH_SECONDS = 1.5


class Touch(Enum):
    DONE = auto()
    MOVED_ALREADY = auto()
    FAILED = auto()


@dataclass(frozen=True)
class Granted:
    sets: dict[str, ResourceSet]
    """The ResourceSet that each resource comes from, as the set was when the grant was decided."""


@dataclass(frozen=True)
class Refused:
    obstacles: list[str]


class PoolLedger:
    def __init__(self, client: Client) -> None:
        self.pods = TrackedCache(client, kinds.PODS, pool_pod)
        self.sets = Cache(client, kinds.RESOURCE_SETS, without_last_applied)
        self.changed = asyncio.Event()
        self._client = client
        self._ledger = Ledger(client, _SCOPE, self)
        self.run = self._ledger.run
        self._holdings = Holdings()
        self._floating: set[str] = set()
        self._outdated: set[str] = set()
        self._snapshot = Snapshot(0, {}, {})
        self._relisting_for = 0
        self.pods.starts_after = self._ledger.journals.synced
        self.pods.listen(self._on_pod)
        self.pods.review = self._ledger.review
        self.sets.listen(self._on_set)

    @property
    def caches(self) -> list[Cache[Any, Any]]:
        return [self._ledger.journals, self.pods, self.sets]

    def binds_in_flight(self) -> list[Intent]:
        return self._ledger.in_force(_SCOPE)

    def is_being_bound(self, pod: Key) -> bool:
        return self._ledger.concerns(pod)

    def snapshot(self) -> Snapshot:
        """Return what is free in each pool, counting both bound pods and pods that are being bound.

        Only the ResourceSets affected by a change since the last call are recomputed.
        """
        if not self._outdated:
            return self._snapshot
        binds = self.binds_in_flight()
        found = {name: self.sets.get(name) for name in self._outdated}
        changes = {
            name: pools(owner, self._held(owner, binds)) if owner else {} for name, owner in found.items()
        }
        self._outdated = set()
        self._snapshot = advance(self._snapshot, self.sets.position, changes, self._floating)
        return self._snapshot

    def _held(self, resource_set: ResourceSet, binds: Iterable[Intent]) -> Amounts:
        node = None if resource_set.is_floating else resource_set.name
        return total([self._holdings.of(resource_set), being_bound(binds, node)])

    async def reserve(
        self, key: Key, pod: PoolPod, node: str, write: Callable[[Granted], Awaitable[object]] | None = None
    ) -> Granted | Refused:
        """Reserve all the host and floating resources that a pod needs to run on `node`, or none of them.

        `node` is empty for a pod at the gate. The write that makes the pod a holder must be conditional on
        `pod.version`. If it is given as `write` and the API server rejects it, the units are freed at
        once: a tenant could otherwise keep them by making its pod unwritable.
        """
        intent = Intent(new_id(), _SCOPE, Target.POD, key, pod.uid, dict(pod.demand), pod.version, node=node)
        if isinstance(outcome := self._judge(intent, self.binds_in_flight()), Refused):
            return outcome
        async with self._ledger.proposing(intent) as proposal:
            self._check_caught_up()
            outcome = self._judge(intent, proposal.earlier())
            proposal.is_granted = isinstance(outcome, Granted)
            if write and isinstance(outcome, Granted):
                try:
                    await write(outcome)
                except ApiError as error:
                    proposal.is_granted = not 400 <= error.status < 500
                    raise
            return outcome

    def _check_caught_up(self) -> None:
        """Raise Busy and relist the pods, if another process's grants may be missing from the pod cache."""
        complete_since = self._ledger.journals.complete_since
        if self.pods.listed_at < complete_since:
            if self._relisting_for != complete_since:
                self._relisting_for = complete_since
                self.pods.relist()
            raise Busy("the pods are being listed again, after a break in a watch")

    def _judge(self, intent: Intent, binds: Iterable[Intent]) -> Granted | Refused:
        now = time.time()
        snapshot = self.snapshot()
        if obstacle := naming_obstacle(snapshot, intent.amounts):
            return Refused([obstacle])
        counted = [*(bind for bind in binds if bind.uid != intent.uid), intent]
        sets: dict[str, ResourceSet] = {}
        for name, wanted in demand_by_set(snapshot, intent.amounts, intent.node).items():
            if (found := self.sets.get(name)) is None:
                return Refused([f"{resource} is not published for this node" for resource in wanted])
            if obstacles := bind_obstacles(found, wanted, self._held(found, counted), now):
                return Refused(obstacles)
            sets |= dict.fromkeys(wanted, found)
        return Granted(sets)

    async def touch(self, pod: Key, version: int) -> Touch:
        """Change a pod's resourceVersion by patching an annotation, if the pod is still at `version`.

        The scheduler then tries the pod again, and any Binding that is conditional on `version` fails.
        """
        changes = {"metadata": {"annotations": {TOUCHED_ANNOTATION: str(version)}}}
        try:
            await self._client.patch(kinds.PODS, pod, changes, if_version=version, seconds=TOUCH_SECONDS)
        except ApiError as error:
            if error.is_conflict or error.is_missing:
                return Touch.MOVED_ALREADY
            log.warning("pod not touched", extra={"pod": str(pod), "error": str(error)})
            return Touch.FAILED
        return Touch.DONE

    def _outdate(self, *names: str) -> None:
        self._outdated.update(names)
        self.changed.set()

    def _on_set(self, key: Key, _: ResourceSet | None, new: ResourceSet | None) -> None:
        self._floating.discard(key.name)
        if new and new.is_floating:
            self._floating.add(key.name)
        self._outdate(key.name)

    def _on_pod(self, _: Key, old: PoolPod | None, new: PoolPod | None) -> None:
        if (old and (old.node, old.held)) != (new and (new.node, new.held)):
            for pod, sign in ((old, -1), (new, 1)):
                if pod and pod.held:
                    self._holdings.count(pod, sign)
                    self._outdate(pod.node, *self._floating)
        self.changed.set()

    def on_heard(self, intent: Intent) -> None:
        self._outdate(intent.node, *self._floating)

    on_forgotten = on_heard

    def is_fulfilled(self, intent: Intent) -> bool:
        return self.pods.has_fulfilled(intent)

    async def revoke(self, intent: Intent) -> bool:
        return await self.touch(intent.key, intent.after) is not Touch.FAILED

    async def refresh(self, intent: Intent) -> None:
        await self.pods.refresh(intent.key.namespace)
