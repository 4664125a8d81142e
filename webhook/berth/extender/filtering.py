"""Deciding on which nodes the resource queue lets a pod run now, for the filter, preempt and bind calls."""

import asyncio
import time
from collections.abc import Callable, Sequence

from berth.cluster import kinds
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.trimming import MAX_NAME_LENGTH
from berth.extender.state import REST, TICK_SECONDS, QueueState
from berth.model.base import Key
from berth.model.core import VolumeClaim
from berth.model.pod import Pod
from berth.policy.charge import demand_in_spec
from berth.policy.queue.contenders import Standing
from berth.policy.queue.fit import filter_nodes, shortage
from berth.policy.queue.passage import NodeSets, has_turn_on, kept_for_others
from berth.policy.queue.pods import PoolPod
from berth.policy.queue.queue import Queue, Why

SELECTED_NODE = "volume.kubernetes.io/selected-node"
# The scheduler asks about its next pod just as it calls bind for the last. This is ample for that call.
CHOICE_SECONDS = 0.1

Verdict = tuple[Sequence[str], dict[str, str]]
"""The nodes that pass the extender's filter, and a reason for each node that does not."""


def _node_being_provisioned(claim: VolumeClaim) -> str | None:
    node = claim.metadata.annotations.get(SELECTED_NODE)
    return node[:MAX_NAME_LENGTH] if node and not claim.spec.volume_name else None


class Volumes:
    """Watches volume claims, to set a pod's units aside on the node where its volume is being provisioned."""

    def __init__(self, client: Client, state: QueueState) -> None:
        self.cache = Cache(client, kinds.VOLUME_CLAIMS, _node_being_provisioned)
        self.on_provision: Callable[[Key], None] = lambda _: None
        self._pools = state.pools
        self._turns = state.turns
        self.cache.listen(self._on_claim)

    def _node_for(self, key: Key) -> str | None:
        nodes = (self.cache.get(name, key.namespace) for name in self._turns.pending[key].pod.claims)
        return next(filter(None, nodes), None)

    def look_at(self, key: Key) -> None:
        if node := self._node_for(key):
            seconds = self._pools.snapshot().reserve_seconds(self._turns.pending[key].pod.demand, node)
            self._turns.provision(key, node, time.time(), seconds)
            self.on_provision(key)

    def release_unless_awaited(self, key: Key) -> None:
        """Frees the units set aside for a pod whose volume is no longer being provisioned."""
        if self._turns.pending[key].volume_node and not self._node_for(key):
            self._turns.stop(key)

    def _on_claim(self, claim: Key, _: str | None, node: str | None) -> None:
        for waiter in self._turns.on_their_way(time.time()):
            if node and waiter.key.namespace == claim.namespace:
                self.look_at(waiter.key)


class QueueFilter:
    def __init__(self, state: QueueState, volumes: Volumes) -> None:
        self._state = state
        self._turns = state.turns
        self._volumes = volumes
        self._node_sets = NodeSets()
        self._choosing: Key | None = None
        self._has_chosen = asyncio.Event()
        volumes.on_provision = self._chose

    async def admit(self, pod: Pod, nodes: Sequence[str], *, by_eviction: bool = False) -> Verdict:
        """Returns the `nodes` where the queue lets the pod run now, and a reason for each of the others.

        `by_eviction` is true for the scheduler's preempt call, and false for its filter call.
        """
        self._state.is_active = True
        if self._choosing != pod.key and not await self.until_chosen():
            self._choosing = None
        now = time.time()
        if (known := self._state.hear_of(pod, now)) is None:
            asked = demand_in_spec(pod)
            return ([], dict.fromkeys(nodes, shortage(min(asked)))) if asked else (nodes, {})
        self._volumes.release_unless_awaited(pod.key)
        offered = None
        if not known.pod.demand.keys() <= self._state.pools.snapshot().floating.keys():
            usable = self._turns.just_offered(pod.key, now) if by_eviction else ()
            offered = self._node_sets.of([*nodes, *usable] if usable else nodes)
        self._turns.offer(pod.key, offered, now, by_eviction=by_eviction)
        passed, failed = self._judge(pod.key, nodes, now)
        if passed:
            self._turns.start(pod.key, tuple(passed), now)
            self._volumes.look_at(pod.key)
            if offered is not None and len(passed) > 1:
                self._choosing = pod.key
                self._has_chosen.clear()
        return passed, failed

    def enter(self, key: Key, pod: PoolPod, node: str, seconds: float) -> str | None:
        """Sets the pod's units aside on `node` for `seconds`, ahead of a bind. Returns why not, or None.

        The pod must have its turn in the queue, unless it has just passed this process's filter or is already
        being bound.
        """
        now = time.time()
        self._chose(key)
        self._turns.put(key, pod, now)
        if key not in self._turns.pending:
            return "the pod is being deleted"
        if not (self._turns.is_going_to(key, node, now) or self._state.pools.is_being_bound(key)):
            self._turns.offer(key, (node,), now)
            if reason := self._judge(key, [node], now)[1].get(node):
                return reason
        self._turns.start(key, (node,), now, seconds)
        return None

    def _chose(self, key: Key) -> None:
        if key == self._choosing:
            self._choosing = None
            self._has_chosen.set()

    async def until_chosen(self) -> bool:
        """Waits briefly for the scheduler to pick a node for the last pod that passed the filter.

        Returns False on timeout. Until the choice, that pod's units are set aside on every node that passed,
        which slows the queue.
        """
        if self._choosing is not None:
            try:
                await asyncio.wait_for(self._has_chosen.wait(), CHOICE_SECONDS)
            except TimeoutError:
                return False
        return True

    def _judge(self, key: Key, nodes: Sequence[str], now: float) -> Verdict:
        asked = self._turns.pending[key].pod.demand
        self._state.pools.changed.set()
        # Each deletion sends every waiter back here. While their pool is full, the queue is not needed.
        passed, failed = filter_nodes(self._state.snapshot_for(key, now), asked, nodes, now)
        if not passed:
            return passed, failed
        queue = self._queue_for(key, passed, now)
        if entry := queue.entries.get(key):
            kept = kept_for_others(queue, entry, passed)
        else:  # An earlier bind of it is still in flight.
            kept = dict.fromkeys(passed, shortage(min(asked)))
        passed = [node for node in passed if node not in kept] if kept else passed
        # A pod that may take what is set aside for another's volume does so only if it has no other node.
        if any(other.standing is Standing.PROVISIONING for other in self._turns.on_their_way(now)):
            _, short = filter_nodes(
                self._state.snapshot_for(key, now, spares_volumes=True), asked, passed, now
            )
            if len(short) < len(passed):
                passed, kept = [node for node in passed if node not in short], kept | short
        return passed, failed | kept

    def _queue_for(self, key: Key, nodes: Sequence[str], now: float) -> Queue:
        """Returns the queue by which to judge the pod `key`, reusing the last one where that is safe.

        A recent queue is reused if it gives the pod its turn on `nodes`, or if it puts the pod behind others
        and the pools have not changed. A pod that is wrongly refused as a result is sent back to the
        scheduler later.
        """
        latest = self._state.latest
        entry, age = latest.entries.get(key), now - latest.inputs.now
        if entry and age < min(4 * REST * self._state.cost, TICK_SECONDS):
            if entry.why is Why.BEHIND and latest.inputs.snapshot is self._state.pools.snapshot():
                return latest
            if has_turn_on(latest, entry, nodes):
                return latest
        return self._state.current(now)
