"""One coherent reading of all resources, for those who have no watch."""

from dataclasses import dataclass

from webhook.cluster import kinds
from webhook.cluster.errors import unless_forbidden
from webhook.cluster.listing import Listing
from webhook.cluster.resources import PoolPod, pool_pod, snapshot_of
from webhook.model.base import Key
from webhook.model.quantity import UNIT
from webhook.model.resource_set import ResourceSet
from webhook.policy.scheduling.fit import Pool, Snapshot


@dataclass(frozen=True)
class ClusterPools:
    sets: list[ResourceSet]
    pods: dict[Key, PoolPod] | None
    """None for a reader who may not list every pod."""
    snapshot: Snapshot

    def pool(self, owner: ResourceSet, resource: str) -> Pool:
        return (self.snapshot.floating if owner.is_floating else self.snapshot.hosts)[resource][owner.name]

    def holders(self, owner: ResourceSet, resource: str) -> dict[str, int]:
        return {
            str(key): pod.held[resource] // UNIT
            for key, pod in sorted((self.pods or {}).items())
            if resource in pod.held and (owner.is_floating or pod.node == owner.name)
        }

    def waiters(self, resource: str) -> dict[str, int]:
        """In the scheduler's order."""
        queue = sorted((self.pods or {}).items(), key=lambda item: (item[1].rank, item[0]))
        return {
            str(key): pod.demand[resource] // UNIT
            for key, pod in queue
            if resource in pod.demand and not pod.node
        }


async def read_pools(listing: Listing) -> ClusterPools:
    pages = [page async for page in listing.client.pages(kinds.RESOURCE_SETS)]
    sets = [item for page in pages for item in listing.readable(kinds.RESOURCE_SETS, page)]
    version = pages[0].metadata.resource_version

    async def pool_pods() -> dict[Key, PoolPod]:
        pods = listing.each(kinds.PODS, at=version)
        return {pod.key: found async for pod in pods if (found := pool_pod(pod))}

    pods = await unless_forbidden(pool_pods())
    return ClusterPools(sets, pods, snapshot_of(sets, pods, version))
