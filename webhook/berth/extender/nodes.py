"""Sending waiters back to the scheduler when a node may have opened to them.

Kubernetes 1.31 retries a pod for a changed node only if the node advertises all that the pod asks for, which
no node does for Berth's resources. Later versions retry it unasked.
"""

import asyncio
import time
from typing import NoReturn

from berth.cluster import kinds
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.extender.state import QueueState
from berth.extender.waker import Waker
from berth.model.base import Key
from berth.model.core import Node

RECHECKS_PER_SECOND = 5


def _placement_digest(node: Node) -> int:
    return hash((frozenset(node.metadata.labels.items()), node.spec.model_dump_json()))


class NodeChanges:
    def __init__(self, client: Client, state: QueueState, waker: Waker) -> None:
        self.cache = Cache(client, kinds.NODES, _placement_digest)
        self._state = state
        self._waker = waker
        self._changed_at = 0.0
        self.cache.listen(self._on_node)

    def _on_node(self, _: Key, __: int | None, new: int | None) -> None:
        if new is not None:
            self._changed_at = time.time()

    async def run(self) -> NoReturn:
        turns = self._state.turns
        while True:
            changed_at = self._changed_at
            await asyncio.sleep(1)  # A scheduler that retries unasked does so meanwhile.
            if not self._state.is_active:
                continue
            for key in turns.take_outdated(changed_at, RECHECKS_PER_SECOND, time.time()):
                if key in turns.pending:
                    await self._waker.wake(key)
