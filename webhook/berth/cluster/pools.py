"""Reading host and floating resources: what is published, what pods hold, and who waits."""

import math
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from berth.cluster import kinds
from berth.cluster.errors import FORBIDDEN, MISSING, ignoring, unless_forbidden
from berth.cluster.gating import says_autoscaler
from berth.cluster.listing import Listing
from berth.model.base import Key
from berth.model.core import Node
from berth.model.names import SETTINGS_CONFIG_MAP
from berth.model.pod import Pod
from berth.model.quantity import UNIT, Amounts, Totals
from berth.model.resource_names import extended_names
from berth.model.resource_set import RECORD_NAME, ResourceSet, read_record
from berth.policy.queue.contenders import Holders, QueueInputs, account_weights, queue_account
from berth.policy.queue.dead_ends import placement_obstacle
from berth.policy.queue.fit import Pool, Snapshot, advance, pools
from berth.policy.queue.idle import Idleness
from berth.policy.queue.nodes import NodeRoom, Site, SizedNode, footprint_of, site_of
from berth.policy.queue.pods import PoolPod, as_holder, pool_pod
from berth.policy.queue.queue import Queue, line_up
from berth.policy.queue.turns import Turns
from berth.policy.queue.vacancies import fill, stand_ins

_ANYWHERE = ""


class Holdings:
    """The totals of host and floating resources that pods hold, for each node and for the cluster."""

    def __init__(self, pods: Iterable[PoolPod] = ()) -> None:
        self._totals = Totals()
        for pod in pods:
            self.count(pod)

    def count(self, pod: PoolPod, sign: int = 1) -> None:
        for place in {pod.node or _ANYWHERE, _ANYWHERE} if pod.held else ():
            self._totals.add(place, pod.held, sign)

    def of(self, resource_set: ResourceSet) -> Amounts:
        return self._totals[_ANYWHERE if resource_set.is_floating else resource_set.name]


def recorded_pools(resource_set: ResourceSet) -> dict[str, Pool]:
    """Return a Pool for each resource of a ResourceSet, with the held amounts from its lagging status."""
    return pools(resource_set, resource_set.status.used)


def snapshot_of(sets: Sequence[ResourceSet], pods: Mapping[Key, PoolPod] | None, version: int) -> Snapshot:
    """Build a snapshot of the pools from ResourceSets and pods that were listed at resourceVersion `version`.

    If `pods` is None, the amounts in use come from each ResourceSet's status.
    """
    if pods is None:
        found = {owner.name: recorded_pools(owner) for owner in sets}
    else:
        holdings = Holdings(pods.values())
        found = {owner.name: pools(owner, holdings.of(owner)) for owner in sets}
    floating = {owner.name for owner in sets if owner.is_floating}
    return advance(Snapshot(0, {}, {}), version, found, floating)


def _usable_nodes(pods: Mapping[Key, Pod], nodes: Sequence[Node]) -> dict[Key, Collection[str]]:
    """For each pod, the nodes that its selectors and tolerations allow, whether or not they have room."""
    by_placement: dict[str, frozenset[str]] = {}
    usable: dict[Key, Collection[str]] = {}
    for key, pod in pods.items():
        placement = pod.spec.model_dump_json(include={"node_selector", "affinity", "tolerations"})
        if placement not in by_placement:
            by_placement[placement] = frozenset(n.name for n in nodes if not placement_obstacle(pod, n))
        usable[key] = by_placement[placement]
    return usable


async def _find_nodes(
    listing: Listing, turns: Turns, snapshot: Snapshot, room: NodeRoom, sites: Iterable[Site]
) -> None:
    client = listing.client
    for site in sites:
        room.put_node(site.node.name, site)
    with ignoring(MISSING, FORBIDDEN):
        room.set_dynamic(set(extended_names(await listing.all(kinds.DEVICE_CLASSES)).values()))
    settings = await unless_forbidden(
        client.get(kinds.CONFIG_MAPS, SETTINGS_CONFIG_MAP, client.system_namespace)
    )
    turns.find_nodes(room, snapshot, has_autoscaler=says_autoscaler(settings))


async def _read_queue(
    listing: Listing,
    snapshot: Snapshot,
    pods: Mapping[Key, PoolPod],
    pending: Mapping[Key, Pod],
    room: NodeRoom,
) -> tuple[Queue, bool]:
    """Work out the queue of pending pods, and whether RBAC let us see all that its order depends on."""
    now = time.time()
    if not pending:
        return line_up(QueueInputs(snapshot, (), Holders(), now)), True
    on_hosts = {key: pod for key, pod in pending.items() if pods[key].demand.keys() & snapshot.hosts.keys()}
    namespaces = await unless_forbidden(listing.all(kinds.NAMESPACES))
    accounts = await unless_forbidden(listing.all(kinds.ACCOUNTS))
    plans = await unless_forbidden(listing.all(kinds.PLANS))
    is_any_gated = any(pod.has_queue_gate for pod in pending.values())
    nodes = (
        await unless_forbidden(listing.all(kinds.NODES.read_as(SizedNode)))
        if on_hosts or is_any_gated
        else []
    )
    sites = [site_of(node) for node in nodes or ()]
    records = await unless_forbidden(
        listing.all(
            kinds.CONFIG_MAPS, listing.client.system_namespace, fieldSelector=f"metadata.name={RECORD_NAME}"
        )
    )
    labelled = {namespace.name: namespace.account for namespace in namespaces or ()}

    def account_of(namespace: str) -> str:
        return queue_account(namespace, labelled.get(namespace))

    turns, idleness, record = Turns(), Idleness(), read_record(records[0] if records else None)
    for key in pending:
        turns.put(key, pods[key], now)
    turns.restore(record.waiters)
    idleness.restore(record, now)
    if nodes:
        for key, usable in _usable_nodes(on_hosts, [site.node for site in sites]).items():
            turns.pending[key].nodes = usable
    if is_any_gated and nodes is not None:
        await _find_nodes(listing, turns, snapshot, room, sites)
    holders = Holders(as_holder(key, pod, account_of(key.namespace)) for key, pod in pods.items() if pod.held)
    weights = account_weights(
        {account.name: account.spec for account in accounts or ()},
        {plan.name: plan.spec for plan in plans or ()},
    )
    expected = stand_ins(fill(record.vacancies, turns, now), snapshot.floating, account_of)
    waiters = list(idleness.restrain(turns.waiters(account_of, now), snapshot, now))
    queue = line_up(QueueInputs(snapshot, waiters, holders, now, weights, expected=expected))
    return queue, None not in (namespaces, accounts, plans, nodes, records)


@dataclass(frozen=True)
class ClusterPools:
    sets: list[ResourceSet]
    pods: dict[Key, PoolPod] | None
    """The pods that hold or ask for a host or floating resource. None if the caller may not list all pods."""
    snapshot: Snapshot
    queue: Queue | None = None
    """The order of the waiting pods. None if the caller may not list all pods."""
    is_order_exact: bool = False
    """Whether the caller could also read the accounts, plans, nodes and saved state that order the queue."""

    def pool(self, owner: ResourceSet, resource: str) -> Pool:
        return (self.snapshot.floating if owner.is_floating else self.snapshot.hosts)[resource][owner.name]

    def holders(self, owner: ResourceSet, resource: str) -> dict[str, int]:
        return {
            str(key): pod.held[resource] // UNIT
            for key, pod in sorted((self.pods or {}).items())
            if resource in pod.held and (owner.is_floating or pod.node == owner.name)
        }


async def read_pools(listing: Listing) -> ClusterPools:
    pages = [page async for page in listing.client.pages(kinds.RESOURCE_SETS)]
    sets = [item for page in pages for item in listing.readable(kinds.RESOURCE_SETS, page)]
    version = pages[0].metadata.resource_version

    pending: dict[Key, Pod] = {}
    room = NodeRoom(most_tries=math.inf)

    async def pool_pods() -> dict[Key, PoolPod]:
        pods = {}
        async for pod in listing.each(kinds.PODS, at=version):
            if pod.spec.node_name and not pod.is_finished:
                room.count(footprint_of(pod))
            if found := pool_pod(pod):
                pods[pod.key] = found
                if found.is_pending:
                    pending[pod.key] = pod
        return pods

    pods = await unless_forbidden(pool_pods())
    snapshot = snapshot_of(sets, pods, version)
    if pods is None:
        return ClusterPools(sets, None, snapshot)
    return ClusterPools(sets, pods, snapshot, *await _read_queue(listing, snapshot, pods, pending, room))
