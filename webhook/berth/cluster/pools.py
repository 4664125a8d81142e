"""One coherent reading of all resources, for those who have no watch."""

import time
from dataclasses import dataclass

from berth.cluster import kinds
from berth.cluster.errors import unless_forbidden
from berth.cluster.listing import Listing
from berth.cluster.queue import read_queue
from berth.cluster.resources import snapshot_of
from berth.model.base import Key
from berth.model.pod import Pod
from berth.model.quantity import UNIT
from berth.model.resource_set import ResourceSet
from berth.policy.queue.fit import Pool, Snapshot
from berth.policy.queue.pods import PoolPod, pool_pod
from berth.policy.queue.queue import Queue


@dataclass(frozen=True)
class ClusterPools:
    sets: list[ResourceSet]
    pods: dict[Key, PoolPod] | None
    """None for a reader who may not list every pod."""
    snapshot: Snapshot
    queue: Queue | None = None
    """None as for `pods`."""
    is_order_exact: bool = False
    """Whether the reader may also see the accounts, their weights, the nodes and the extender's record."""

    def pool(self, owner: ResourceSet, resource: str) -> Pool:
        return (self.snapshot.floating if owner.is_floating else self.snapshot.hosts)[resource][owner.name]

    def holders(self, owner: ResourceSet, resource: str) -> dict[str, int]:
        return {
            str(key): pod.held[resource] // UNIT
            for key, pod in sorted((self.pods or {}).items())
            if resource in pod.held and (owner.is_floating or pod.node == owner.name)
        }


async def read_pools(listing: Listing) -> ClusterPools:
    pages = [page async for page in listing.client.pages(kinds.RESOURCE_SETS)]
    sets = [item for page in pages for item in listing.readable(kinds.RESOURCE_SETS, page)]
    version = pages[0].metadata.resource_version

    pending: dict[Key, Pod] = {}

    async def pool_pods() -> dict[Key, PoolPod]:
        pods = {}
        async for pod in listing.each(kinds.PODS, at=version):
            if found := pool_pod(pod):
                pods[pod.key] = found
                if found.is_pending:
                    pending[pod.key] = pod
        return pods

    pods = await unless_forbidden(pool_pods())
    snapshot = snapshot_of(sets, pods, version)
    if pods is None:
        return ClusterPools(sets, None, snapshot)
    return ClusterPools(
        sets, pods, snapshot, *await read_queue(listing, snapshot, pods, pending, time.time())
    )
