"""Keeping Berth's scheduler from binding a pod to a node that another scheduler is filling.

One event, such as a pod's end, makes both schedulers retry their pods, and each decides from its own cache.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.model.base import Key
from berth.model.pod import UNFINISHED
from berth.model.quantity import Amounts
from berth.policy.queue.nodes import Footprint, NodeRoom, requests_of

# Ample for the other scheduler to bind a pod that the same event woke.
YIELD_SECONDS = 1
POLL_SECONDS = 0.05


class Yielding:
    def __init__(self, client: Client, room: NodeRoom) -> None:
        self._client = client
        self._room = room
        self._arriving: defaultdict[str, dict[Key, Amounts]] = defaultdict(dict)
        """The requests of the pods that this process is binding, by node."""

    @asynccontextmanager
    async def to_others(self, key: Key, pod: Footprint, node: str) -> AsyncIterator[str | None]:
        """Waits briefly for other schedulers to bind pods to `node`, then checks that `pod` still fits.

        Yields the name of a resource that the node lacks, or None. During the block, this process's other
        binds count the pod as on the node.
        """
        arriving = self._arriving[node]
        arriving[key] = dict(pod.requests)
        try:
            yield await self._lacking(key, pod, node)
        finally:
            arriving.pop(key, None)
            if not self._arriving[node]:
                del self._arriving[node]

    def _beside(self, key: Key, node: str) -> dict[Key, Amounts]:
        return {other: requests for other, requests in self._arriving[node].items() if other != key}

    async def _lacking(self, key: Key, pod: Footprint, node: str) -> str | None:
        room, deadline = self._room, time.monotonic() + YIELD_SECONDS
        if not room.is_contested(node, pod, [*room.rivals(node, pod), *self._beside(key, node).values()]):
            return None
        while time.monotonic() < deadline and room.rivals(node, pod):  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)
        others = self._beside(key, node)
        async for found in self._client.each(kinds.PODS, fieldSelector=f"spec.nodeName={node},{UNFINISHED}"):
            others[found.key] = requests_of(found)
        others.pop(key, None)
        return room.lacking(node, pod, others.values())
