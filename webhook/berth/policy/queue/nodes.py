"""Which nodes have enough CPU, memory and other allocatable resources for a pod, by Berth's own count."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from berth.model.base import Metadata, Model, Object
from berth.model.core import Node, NodeSpec
from berth.model.names import PODS, RESOURCE_PREFIX
from berth.model.pod import Pod, PodSpec
from berth.model.quantity import UNIT, Amounts, Quantity, total
from berth.model.resource_names import CLASS_PREFIX
from berth.policy.queue.dead_ends import eligible_nodes, placement_obstacle

# Longer rules would be slow to match and costly to keep, so such a pod is taken to match every node.
MAX_RULES_LENGTH = 4096
MAX_REQUEST_NAMES = 40
# Once this many nodes have been tried in one call, the pods that are left keep their last answer.
MAX_TRIES = 2000
_RULES = {"node_selector": True, "tolerations": True, "affinity": {"node_affinity": {"required"}}}


class _Sizes(Model):
    allocatable: dict[str, Quantity] = {}


class SizedNode(Object):
    spec: NodeSpec = NodeSpec()
    status: _Sizes = _Sizes()


class Site(NamedTuple):
    """A node's name, labels and taints, with its allocatable resources."""

    node: Node
    allocatable: Amounts


def site_of(node: SizedNode) -> Site:
    metadata = Metadata(name=node.name, labels=node.metadata.labels)
    return Site(Node(metadata=metadata, spec=node.spec), node.status.allocatable)


class Footprint(NamedTuple):
    """A pod's requests, priority and node, or its scheduler and placement rules while it has no node.

    It has no name or UID, so pods that are alike compare equal and can share one result.
    """

    node: str
    priority: int
    requests: tuple[tuple[str, int], ...]
    scheduler: str = ""
    rules: str = ""
    """The node selector, affinity and tolerations as JSON, for a pod that has no node or is being evicted."""


def requests_of(pod: Pod) -> Amounts:
    """Returns the resources that the scheduler reserves for the pod on a node, including its overhead."""
    return total([{**pod.spec.requested, **pod.spec.resources.requests}, pod.spec.overhead, {PODS: UNIT}])


@lru_cache(maxsize=4096)
def _shared(requests: tuple[tuple[str, int], ...]) -> tuple[tuple[str, int], ...]:
    return requests


def rules_of(pod: Pod) -> str:
    """Returns the pod's node selector, required node affinity and tolerations as JSON, or "" if too long."""
    rules = pod.spec.model_dump_json(include=_RULES, exclude_defaults=True)  # type: ignore[arg-type]
    return rules if len(rules) <= MAX_RULES_LENGTH else ""


def footprint_of(pod: Pod) -> Footprint:
    spec = pod.spec
    on_nodes = (request for request in requests_of(pod).items() if not request[0].startswith(RESOURCE_PREFIX))
    built_in_first = sorted(on_nodes, key=lambda request: ("/" in request[0], request))
    requests = _shared(tuple(built_in_first[:MAX_REQUEST_NAMES]))
    if spec.node_name:
        return Footprint(sys.intern(spec.node_name), spec.priority, requests)
    return Footprint("", spec.priority, requests, spec.scheduler_name[:253], rules_of(pod))


def present_footprint(pod: Pod) -> Footprint | None:
    """Returns the pod's requests and placement, or None if it has finished or cannot be scheduled now."""
    is_kept_off = not pod.spec.node_name and (pod.spec.scheduling_gates or pod.metadata.deletion_timestamp)
    return None if pod.is_finished or is_kept_off else footprint_of(pod)


@lru_cache(maxsize=1024)
def _with_rules(rules: str) -> Pod:
    anywhere = '{"tolerations": [{"operator": "Exists"}]}'
    return Pod(spec=PodSpec.model_validate_json(rules or anywhere))


class _Search(NamedTuple):
    """The remembered result of the last search for a node that takes pods of one size and placement."""

    found: str | None = None
    after: int = 0
    """If no node was found, the number of the last change then. Only nodes changed later need a try."""


class NodeRoom:
    """Tracks each node's free allocatable resources, and the requests of pods that are not scheduled yet."""

    def __init__(self, most_tries: float = MAX_TRIES) -> None:
        self._most_tries = most_tries
        self._sites: dict[str, Site] = {}
        self._used: defaultdict[str, Counter[tuple[str, int]]] = defaultdict(Counter)
        """The sum of the bound pods' requests, by node and then by resource and priority."""
        self._waiting: Counter[Footprint] = Counter()
        self._dynamic: Collection[str] = ()
        self._changes = 0
        self._opened: dict[str, int] = {}
        """For each node, the number of the last change that may have made room on it, in rising order."""
        self._searches: dict[Footprint, _Search] = {}

    def _open(self, node: str) -> None:
        self._opened.pop(node, None)
        if node in self._sites:
            self._changes += 1
            self._opened[node] = self._changes

    def set_dynamic(self, names: Collection[str]) -> None:
        """Notes the extended resources that DeviceClasses provide, and that nodes therefore need not list."""
        self._dynamic, self._searches = names, {}

    def put_node(self, name: str, site: Site | None) -> None:
        self._sites.pop(name, None)
        if site:
            self._sites[name] = site
        self._open(name)

    def count(self, pod: Footprint, sign: int = 1) -> None:
        if not pod.node:
            self._waiting[pod] += sign
            if not self._waiting[pod]:
                del self._waiting[pod]
            return
        self._used[pod.node].update({(name, pod.priority): sign * amount for name, amount in pod.requests})
        if sign < 0:
            self._open(pod.node)
            self._used[pod.node] = +self._used[pod.node]
            if not self._used[pod.node]:
                del self._used[pod.node]

    def _used_on(self, node: str, least_priority: float = -math.inf) -> Counter[str]:
        used: Counter[str] = Counter()
        for (name, priority), amount in self._used.get(node, {}).items():
            if priority >= least_priority:
                used[name] += amount
        return used

    def lacking(self, node: str, pod: Footprint, others: Iterable[Amounts]) -> str | None:
        """Returns a resource of which `node` has too little for `pod` and `others` together, or None.

        Resources that the node does not list are ignored.
        """
        allocatable, used = self._sites[node].allocatable if node in self._sites else {}, total(others)
        return next(
            (
                name
                for name, need in pod.requests
                if used.get(name, 0) + need > allocatable.get(name, math.inf)
            ),
            None,
        )

    def rivals(self, node: str, pod: Footprint) -> list[Amounts]:
        """Returns the requests of other schedulers' unscheduled pods that could go to `node`.

        A pod counts if it would fit the empty node, since its scheduler may learn before Berth that room has
        come free.
        """
        site = self._sites.get(node)
        return [
            {name: count * amount for name, amount in rival.requests}
            for rival, count in self._waiting.items()
            if rival.scheduler != pod.scheduler
            and not self.lacking(node, rival, ())
            and (site is None or any(eligible_nodes(_with_rules(rival.rules), [site.node])))
        ]

    def is_contested(self, node: str, pod: Footprint, coming: Collection[Amounts]) -> bool:
        """Whether `node` may be too full for `pod` if pods with the requests `coming` are bound first."""
        if node not in self._sites:
            return bool(coming)
        return bool(self.lacking(node, pod, [self._used_on(node), *coming]))

    def _opened_since(self, change: int) -> Iterable[str]:
        return takewhile(lambda node: self._opened[node] > change, reversed(self._opened))

    def allows(self, node: str, pod: Footprint) -> bool:
        """Whether `node` exists, and the pod's selector, affinity and tolerations allow that node."""
        return node in self._sites and not placement_obstacle(_with_rules(pod.rules), self._sites[node].node)

    def _takes(self, node: str, pod: Footprint) -> bool:
        if (site := self._sites.get(node)) is None:
            return False
        used = self._used_on(node, pod.priority)
        return all(
            used[name] + need <= site.allocatable.get(name, 0)
            or name in self._dynamic
            or name.startswith(CLASS_PREFIX)
            for name, need in pod.requests
        ) and self.allows(node, pod)

    def placeable(self, pods: Iterable[Footprint]) -> set[Footprint]:
        """Returns those of `pods` that fit on some node, by selectors, taints and free room.

        The room of pods with a lower priority counts as free, since the scheduler would preempt them.
        """
        earlier, self._searches, tries = self._searches, {}, 0
        for pod in dict.fromkeys(pods):
            search = earlier.get(pod, _Search())
            if tries < self._most_tries and not (search.found and self._takes(search.found, pod)):
                after, search = 0 if search.found else search.after, _Search(None, self._changes)
                for node in self._opened_since(after):
                    tries += 1
                    if self._takes(node, pod):
                        search = _Search(node)
                        break
            self._searches[pod] = search
        return {pod for pod, search in self._searches.items() if search.found}
