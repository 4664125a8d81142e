"""Why a node cannot take a pod, and warnings for pods that would stay pending until the cluster changes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TypeAlias

from berth.model.affinity import Taint, Toleration
from berth.model.core import Node
from berth.model.formats import did_you_mean
from berth.model.names import RESOURCE_PREFIX
from berth.model.pod import Pod
from berth.model.quantity import UNIT, Amounts, format_quantity
from berth.model.resource_set import ResourceSet
from berth.model.workload import Workload
from berth.policy.charge import demand
from berth.policy.queue.fit import Snapshot, filter_nodes

_CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")

# Enough to match ten rules against 5,000 nodes.
MAX_MATCHING_STEPS = 50_000
# Looking for the name that was meant is slow, and a pod may ask for thousands.
MAX_UNSERVABLE = 5

# Kubernetes gives a DaemonSet's pods these. They are also the taints that pass by themselves.
_PASSING_TAINTS = tuple(
    Toleration(key=f"node.kubernetes.io/{name}", operator="Exists")
    for name in (
        "unschedulable",
        "not-ready",
        "unreachable",
        "disk-pressure",
        "memory-pressure",
        "pid-pressure",
    )
)


@dataclass(frozen=True)
class Qualification:
    passed: list[str]
    failures: Counter[str]
    """The number of nodes rejected for each reason. A node counts only under its first reason."""


def placement_obstacle(pod: Pod, node: Node) -> str | None:
    spec, labels = pod.spec, node.metadata.labels
    if spec.node_name not in ("", node.name):
        return "the pod names another node"
    for taint in (_CORDON, *node.spec.taints) if node.spec.unschedulable else node.spec.taints:
        if taint.effect != "PreferNoSchedule" and not any(
            toleration.tolerates(taint) for toleration in spec.tolerations
        ):
            return "cordoned" if taint == _CORDON else f"the taint {taint.key} is not tolerated"
    if not spec.node_selector.items() <= labels.items():
        return "the nodeSelector does not match"
    required = spec.affinity.node_affinity.required
    if required and not required.matches(node.name, labels):
        return "the node affinity does not match"
    return None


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


class Offer(NamedTuple):
    """The total amount of a resource that one ResourceSet publishes, whether in use or not."""

    amount: int
    is_floating: bool


Offers: TypeAlias = Mapping[str, Mapping[str, Offer]]
"""The published totals, by resource and then by ResourceSet."""


def offers_in(resource_set: ResourceSet) -> dict[str, Offer]:
    return {
        name: Offer(int(entry.value * UNIT), resource_set.is_floating)
        for name, entry in resource_set.entries.items()
    }


def offers_of(sets: Iterable[ResourceSet]) -> Offers:
    offers: dict[str, dict[str, Offer]] = {}
    for resource_set in sets:
        for name, offer in offers_in(resource_set).items():
            offers.setdefault(name, {})[resource_set.name] = offer
    return offers


def despite_passing_taints(pod: Pod) -> Pod:
    return pod.with_spec(tolerations=pod.spec.tolerations + _PASSING_TAINTS)


def eligible_nodes(pod: Pod, nodes: Iterable[Node]) -> Iterator[Node]:
    """Yields the nodes that the pod's placement rules allow, even those that are cordoned or unhealthy."""
    patient = despite_passing_taints(pod)
    return (node for node in nodes if not placement_obstacle(patient, node))


def unmatched(pod: Pod, nodes: Sequence[Node]) -> str | None:
    """Returns a warning if there are `nodes`, and the pod's placement rules allow none of them. Else None."""
    if not nodes or any(eligible_nodes(pod, nodes)):
        return None
    patient = despite_passing_taints(pod)
    [(obstacle, _)] = Counter(placement_obstacle(patient, node) for node in nodes).most_common(1)
    selector = ", ".join(f"{key}={value}" for key, value in pod.spec.node_selector.items())
    shown = f" (nodeSelector {selector[:200]})" if selector else ""
    return f"No node can take the pod, so it will wait until one joins: {obstacle}{shown}"


def is_quick_to_match(pod: Pod, nodes: Sequence[Node]) -> bool:
    """Whether the pod's node affinity and tolerations are small enough to check against all `nodes`.

    A tenant could write rules that take minutes to check.
    """
    required = pod.spec.affinity.node_affinity.required
    terms = required.node_selector_terms if required else ()
    rules = [rule for term in terms for rule in term.match_expressions + term.match_fields]
    steps = len(pod.spec.tolerations) + len(terms) + sum(1 + len(rule.values) // 20 for rule in rules)
    return steps * len(nodes) <= MAX_MATCHING_STEPS


def unservable(demand: Amounts, offers: Offers) -> list[str]:
    """Returns warnings for the first few resources in `demand` of which no ResourceSet publishes enough."""
    return list(islice(_unservable(demand, offers), MAX_UNSERVABLE))


def _unservable(demand: Amounts, offers: Offers) -> Iterator[str]:
    for name, need in sorted(demand.items()):
        if not (found := offers.get(name)):
            known = (other.removeprefix(RESOURCE_PREFIX) for other in offers)
            question = did_you_mean(name.removeprefix(RESOURCE_PREFIX), known, likeness=0.8)
            unpublished = f"Nobody publishes {name}, so the pod will wait until a ResourceSet does"
            yield f"{unpublished}; {question}" if question else unpublished
        elif all(offer.amount < need for offer in found.values()):
            most = max(found.values())
            exist = "only {} exist" if most.is_floating else "no host has more than {}"
            yield (
                f"The pod asks for {format_quantity(need)} of {name}, and "
                f"{exist.format(format_quantity(most.amount))}, so it will wait until more are published"
            )


def daemon_warnings(workload: Workload, pod: Pod) -> list[str]:
    """Returns a warning if `workload` is a DaemonSet whose `pod` asks for a host or floating resource."""
    if workload.kind != "DaemonSet" or not (asked := demand(pod)):
        return []
    return [
        f"{workload.title} asks for {min(asked)} on every node. A node autoscaler may count that into what "
        "each new node needs, and then add none for any pod"
    ]


def most_at_once(pod: Pod, demand: Amounts, offers: Offers, nodes: Sequence[Node]) -> tuple[int, str]:
    """Returns how many copies of `pod` the published resources could run at once, and the limiting resource.

    What other pods hold is ignored. A pod gets all of its host resources from one node.
    """
    hosts = {node.name for node in eligible_nodes(pod, nodes)} if nodes else None
    served = {
        name: {
            owner: offer.amount // need
            for owner, offer in offers.get(name, {}).items()
            if offer.is_floating or hosts is None or owner in hosts
        }
        for name, need in demand.items()
    }
    limits = sorted((sum(pods.values()), name) for name, pods in served.items())
    on_hosts = [
        name for _, name in limits if not any(offer.is_floating for offer in offers.get(name, {}).values())
    ]
    if len(on_hosts) > 1:
        together = sum(min(served[name].get(host, 0) for name in on_hosts) for host in served[on_hosts[0]])
        limits.append((together, f"{' with '.join(sorted(on_hosts))} on one host"))
    return min(limits, key=lambda limit: limit[0])
