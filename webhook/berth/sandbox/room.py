"""The check by which a kubelet fails a pod that its node has no room for."""

from collections import defaultdict
from typing import Any, NamedTuple

from berth.cluster.cache import Cache, Store
from berth.model.base import Key
from berth.model.names import PODS
from berth.model.pod import Pod
from berth.model.quantity import UNIT, Amounts, total


class _BoundPod(NamedTuple):
    uid: str
    node: str
    requests: Amounts
    has_started: bool


def _requests(pod: Pod) -> Amounts:
    return total([{**pod.spec.requested, **pod.spec.resources.requests}, pod.spec.overhead, {PODS: UNIT}])


def _bound(pod: Pod) -> _BoundPod | None:
    if not pod.spec.node_name or pod.is_finished:
        return None
    return _BoundPod(pod.metadata.uid, pod.spec.node_name, _requests(pod), pod.status.phase != "Pending")


class NodeRoom:
    """What the admitted pods of each node request. A pod keeps its room until it has finished or is gone."""

    def __init__(self, allocatable: Store[Any, dict[str, int]], pods: Cache[Pod, Pod]) -> None:
        self._allocatable = allocatable
        self._admitted: defaultdict[str, dict[str, Amounts]] = defaultdict(dict)
        pods.also(_bound).listen(self._on_change)

    def _on_change(self, _: Key, old: _BoundPod | None, new: _BoundPod | None) -> None:
        if old:
            self._admitted[old.node].pop(old.uid, None)
        if new and new.has_started:
            self._admitted[new.node][new.uid] = new.requests

    def admit(self, pod: Pod) -> str | None:
        """Give the pod its room, or return a resource that is lacking. Only what the node lists counts."""
        node, requests = pod.spec.node_name, _requests(pod)
        needed = total((self._admitted[node] | {pod.metadata.uid: requests}).values())
        for name, allocatable in (self._allocatable.get(node) or {}).items():
            if requests.get(name) and needed[name] > allocatable:
                return name
        self._admitted[node][pod.metadata.uid] = requests
        return None
