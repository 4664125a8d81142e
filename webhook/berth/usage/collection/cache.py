"""The stored usage of the pods that are watched.

A tenant's own daemon may write any number of PodUsage objects, of a megabyte each. So this keeps a record of
a fixed size for each running container, and nothing else.
"""

from collections.abc import Callable
from datetime import UTC, datetime

from berth.cluster import kinds
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.model.base import Key, Metadata, OwnerReference
from berth.model.names import SIZES
from berth.model.usage import ContainerUsage, PodUsage
from berth.usage.collection.sources import Watched
from berth.usage.prediction import due_warnings
from berth.usage.store import usage_key

# Longer than any that Berth writes.
MAX_PROBLEM_LENGTH = 400


def _trimmed_container(usage: ContainerUsage, *, is_rising: bool) -> ContainerUsage:
    """Only the newest hour can still change, so the other 23 are held only as grounds for a warning."""
    newest = sorted(usage.history.items(), key=lambda item: item[1].time)[-24 if is_rising else -1 :]
    return ContainerUsage(
        latest={
            name: gauge.but(problem=gauge.problem[:MAX_PROBLEM_LENGTH])
            for name, gauge in usage.latest.items()
            if name in SIZES
        },
        history={
            hour[:2]: point.but(peaks={name: peak for name, peak in point.peaks.items() if name in SIZES})
            for hour, point in newest
        },
    )


def _trimmed(usage: PodUsage, key: Key, pod: Watched) -> PodUsage:
    metadata = Metadata(
        name=usage.name,
        namespace=key.namespace,
        resource_version=usage.version,
        owner_references=(OwnerReference(name=key.name),),
    )
    rising = {
        each.container for each in due_warnings(usage.containers, pod.running.limits, datetime.now(UTC))
    }
    containers = {
        name: _trimmed_container(each, is_rising=name in rising)
        for name, each in usage.containers.items()
        if name in pod.running.limits
    }
    return PodUsage(metadata=metadata, threshold=usage.threshold, containers=containers)


class UsageCache(Cache[PodUsage, PodUsage]):
    def __init__(self, client: Client, watched: Callable[[Key], Watched | None]) -> None:
        super().__init__(client, kinds.POD_USAGES, self._if_watched)
        self._watched = watched

    def _pod_of(self, usage: PodUsage) -> tuple[Key, Watched] | None:
        for owner in usage.metadata.owner_references:
            key = Key(usage.metadata.namespace, owner.name)
            if (pod := self._watched(key)) and usage_key(key, pod.uid) == usage.key:
                return key, pod
        return None

    def _if_watched(self, usage: PodUsage) -> PodUsage | None:
        found = self._pod_of(usage)
        return _trimmed(usage, *found) if found else None

    async def read_again(self, key: Key, pod: Watched) -> None:
        """For usage that was left out, because it was stored before its pod was watched."""
        stored_at = usage_key(key, pod.uid)
        before = self.items.get(stored_at)
        usage = await self._client.get(kinds.POD_USAGES, stored_at.name, stored_at.namespace)
        if self.items.get(stored_at) is before:
            self.put(stored_at, usage and _trimmed(usage, key, pod))

    def drop_unwatched(self) -> None:
        """A finalizer can keep a PodUsage long after its pod."""
        for key in [key for key, usage in self.items.items() if not self._pod_of(usage)]:
            self.put(key, None)
