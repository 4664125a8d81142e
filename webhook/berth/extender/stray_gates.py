"""Taking Berth's scheduling gate off the pods that came with it, and that no turn would free."""

from berth.cluster import kinds
from berth.cluster.client import STRATEGIC_PATCH, Client
from berth.cluster.gating import WITHOUT_GATE
from berth.ledger.pools import PoolLedger
from berth.model.base import Key
from berth.policy.queue.gate import has_stray_gate
from berth.runtime.work_queue import WorkQueue

LIFTS_PER_SECOND = 20
RETRY_SECONDS = 30


class StrayGates:
    def __init__(self, client: Client, pools: PoolLedger) -> None:
        self.queue = WorkQueue(
            "stray gate not lifted", self._lift, per_second=LIFTS_PER_SECOND, retry_seconds=RETRY_SECONDS
        )
        self._client = client
        self._versions = pools.pods.also(lambda pod: pod.version if has_stray_gate(pod) else None)
        self._versions.listen(lambda key, *_: self.queue.add(key))

    async def _lift(self, key: Key) -> None:
        # The version keeps the write from a later pod of that name, whose gate may be in earnest.
        if (version := self._versions.items.get(key)) is not None:
            self.queue.count_write()
            await self._client.patch(
                kinds.PODS, key, WITHOUT_GATE, if_version=version, content_type=STRATEGIC_PATCH
            )
