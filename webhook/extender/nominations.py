"""Following which pods the scheduler has nominated for a node."""

import asyncio
from collections.abc import Callable, Collection

from webhook.cluster.resources import PoolPod
from webhook.ledger.pools import PoolLedger
from webhook.model.base import Key
from webhook.model.pod import Pod
from webhook.policy.charge import demand
from webhook.policy.scheduling.fit import Snapshot
from webhook.policy.scheduling.nominees import Nominee, ahead_of, set_aside

# The scheduler turns to its next pod before a nomination reaches the watch. This is ample for that.
EXPECT_SECONDS = 5


class Nominations:
    def __init__(self, pools: PoolLedger, on_release: Callable[[str], None]) -> None:
        self._pools = pools
        self._on_release = on_release
        self._nominees: dict[Key, Nominee] = {}
        self._expected: dict[Key, asyncio.TimerHandle] = {}
        pools.pods.listen(self._on_pod)

    def snapshot_for(self, pod: Pod, now: float) -> Snapshot:
        return set_aside(self._pools.snapshot(now), ahead_of(pod.key, pod.spec.priority, self._nominees))

    def expect(self, pod: Pod, nodes: Collection[str]) -> None:
        """The scheduler is about to evict for `pod`, on one of `nodes`."""
        if nodes and (asked := demand(pod)):
            self._set(pod.key, Nominee(pod.spec.priority, asked, nodes))
            loop = asyncio.get_running_loop()
            self._expected[pod.key] = loop.call_later(EXPECT_SECONDS, self._follow_cache, pod.key)

    def _on_pod(self, key: Key, old: PoolPod | None, new: PoolPod | None) -> None:
        is_undecided = new and not new.node and new.nominated == (old.nominated if old else "")
        if not (key in self._expected and is_undecided):
            self._follow_cache(key)

    def _follow_cache(self, key: Key) -> None:
        pod = self._pools.pods.items.get(key)
        self._set(key, Nominee(pod.priority, pod.demand, [pod.nominated]) if pod and pod.nominated else None)

    def _set(self, key: Key, new: Nominee | None) -> None:
        if timer := self._expected.pop(key, None):
            timer.cancel()
        old = self._nominees.pop(key, None)
        if new:
            self._nominees[key] = new
        for resource in old.demand if old and old != new else ():
            self._on_release(resource)
