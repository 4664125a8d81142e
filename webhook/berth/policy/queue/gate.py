"""Judging the pods at Berth's scheduling gate, which no scheduler looks at."""

from berth.model.pod import Pod
from berth.policy.charge import demand_in_spec
from berth.policy.queue.fit import Snapshot
from berth.policy.queue.nodes import Footprint, NodeRoom
from berth.policy.queue.pods import PoolPod
from berth.policy.queue.turns import NOWHERE, Turns

_LOWEST_PRIORITY = -(2**31)


def has_stray_gate(pod: Pod) -> bool:
    """Whether the pod has Berth's gate although lifting it would grant nothing, as in a copied manifest.

    The gate holds back only a pod whose whole request is in its annotation.
    """
    return pod.has_queue_gate and (not pod.asks or bool(demand_in_spec(pod)))


def _footprint(pod: PoolPod) -> Footprint:
    return pod.footprint if pod.may_preempt else pod.footprint._replace(priority=_LOWEST_PRIORITY)


def find_nodes(turns: Turns, room: NodeRoom, snapshot: Snapshot, *, has_autoscaler: bool) -> None:
    """Records for each pod at the gate whether a present node fits it, and whether it may have a turn.

    With an autoscaler it may have one without such a node. One that asks for a host resource never may.
    """
    gated = [(known, _footprint(known.pod)) for known in turns.pending.values() if known.is_at_gate]
    placeable = room.placeable(shape for _, shape in gated)
    for known, shape in gated:
        has_node = shape in placeable
        # Only the extender can give out a host's units.
        can_start = (has_node or has_autoscaler) and snapshot.hosts.keys().isdisjoint(known.pod.demand)
        found = (None if can_start else NOWHERE, has_node)
        turns.revision += found != (known.nodes, known.has_node)
        known.nodes, known.has_node = found
