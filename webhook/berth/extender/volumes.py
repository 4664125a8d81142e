"""Keeping a pod's units on the node for which its volume is being made.

The scheduler provisions a WaitForFirstConsumer volume between filter and bind, and the volume then pins the
pod to that node. It names the node in an annotation on the claim.
"""

import time
from collections.abc import Callable

from berth.cluster import kinds
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.trimming import MAX_NAME_LENGTH
from berth.model.base import Key
from berth.model.core import VolumeClaim
from berth.policy.queue.turns import Turns

SELECTED_NODE = "volume.kubernetes.io/selected-node"


def _node_being_provisioned(claim: VolumeClaim) -> str | None:
    node = claim.metadata.annotations.get(SELECTED_NODE)
    return node[:MAX_NAME_LENGTH] if node and not claim.spec.volume_name else None


class Volumes:
    def __init__(self, client: Client, turns: Turns) -> None:
        self.cache = Cache(client, kinds.VOLUME_CLAIMS, _node_being_provisioned)
        self.on_provision: Callable[[Key], None] = lambda _: None
        self._turns = turns
        self.cache.listen(self._on_claim)

    def _node_for(self, key: Key) -> str | None:
        nodes = (self.cache.get(name, key.namespace) for name in self._turns.pending[key].pod.claims)
        return next(filter(None, nodes), None)

    def look_at(self, key: Key) -> None:
        if node := self._node_for(key):
            self._turns.provision(key, node, time.time())
            self.on_provision(key)

    def release_unless_awaited(self, key: Key) -> None:
        """The scheduler starts over when provisioning fails, and may then choose another node."""
        if self._turns.pending[key].volume_node and not self._node_for(key):
            self._turns.stop(key)

    def _on_claim(self, claim: Key, _: str | None, node: str | None) -> None:
        for waiter in self._turns.on_their_way(time.time()):
            if node and waiter.key.namespace == claim.namespace:
                self.look_at(waiter.key)
