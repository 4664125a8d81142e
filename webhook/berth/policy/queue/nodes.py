"""Why a node cannot take a pod, as far as that can be told without the scheduler."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from berth.model.affinity import Taint
from berth.model.core import Node
from berth.model.pod import Pod
from berth.policy.charge import demand
from berth.policy.queue.fit import Snapshot, filter_nodes

_CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


@dataclass(frozen=True)
class Qualification:
    passed: list[str]
    failures: Counter[str]
    """How many nodes fail for each reason. A node counts under its first."""


def placement_obstacle(pod: Pod, node: Node) -> str | None:
    spec, labels = pod.spec, node.metadata.labels
    if spec.node_name not in ("", node.name):
        return "the pod names another node"
    for taint in (_CORDON, *node.spec.taints) if node.spec.unschedulable else node.spec.taints:
        if taint.effect != "PreferNoSchedule" and not any(each.tolerates(taint) for each in spec.tolerations):
            return "cordoned" if taint == _CORDON else f"the taint {taint.key} is not tolerated"
    if not spec.node_selector.items() <= labels.items():
        return "the nodeSelector does not match"
    required = spec.affinity.node_affinity.required
    return (
        "the node affinity does not match" if required and not required.matches(node.name, labels) else None
    )


def qualify(
    pod: Pod, nodes: Sequence[Node], snapshot: Snapshot | None = None, now: float = 0
) -> Qualification:
    obstacles = {node.name: placement_obstacle(pod, node) for node in nodes}
    passed = sorted(name for name, obstacle in obstacles.items() if not obstacle)
    failures = Counter(filter(None, obstacles.values()))
    if snapshot:
        passed, lacking = filter_nodes(snapshot, demand(pod), passed, now)
        failures.update(lacking.values())
    return Qualification(passed, failures)
