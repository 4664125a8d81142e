"""The queue as the extender has it, worked out from one reading of the cluster."""

from collections.abc import Collection, Mapping, Sequence

from berth.cluster import kinds
from berth.cluster.errors import unless_forbidden
from berth.cluster.listing import Listing
from berth.model.base import Key
from berth.model.core import Node
from berth.model.pod import Pod
from berth.model.queue_record import RECORD_NAME, read_record
from berth.policy.queue.contenders import Contest, Holders, account_weights, queue_account
from berth.policy.queue.fit import Snapshot
from berth.policy.queue.nodes import placement_obstacle
from berth.policy.queue.pods import PoolPod, as_holder
from berth.policy.queue.queue import Queue, line_up
from berth.policy.queue.turns import Turns


def _usable_nodes(pods: Mapping[Key, Pod], nodes: Sequence[Node]) -> dict[Key, Collection[str]]:
    """By selectors and taints. Only the scheduler knows which of them have room."""
    by_placement: dict[str, frozenset[str]] = {}
    usable: dict[Key, Collection[str]] = {}
    for key, pod in pods.items():
        placement = pod.spec.model_dump_json(include={"node_selector", "affinity", "tolerations"})
        if placement not in by_placement:
            by_placement[placement] = frozenset(n.name for n in nodes if not placement_obstacle(pod, n))
        usable[key] = by_placement[placement]
    return usable


async def read_queue(
    listing: Listing, snapshot: Snapshot, pods: Mapping[Key, PoolPod], pending: Mapping[Key, Pod], now: float
) -> tuple[Queue, bool]:
    """And whether the reader was allowed to see all that the order depends on."""
    if not pending:
        return line_up(Contest(snapshot, (), Holders(), now)), True
    on_hosts = {key: pod for key, pod in pending.items() if pods[key].demand.keys() & snapshot.hosts.keys()}
    namespaces = await unless_forbidden(listing.all(kinds.NAMESPACES))
    accounts = await unless_forbidden(listing.all(kinds.ACCOUNTS))
    plans = await unless_forbidden(listing.all(kinds.PLANS))
    nodes = await unless_forbidden(listing.all(kinds.NODES)) if on_hosts else []
    records = await unless_forbidden(
        listing.all(
            kinds.CONFIG_MAPS, listing.client.system_namespace, fieldSelector=f"metadata.name={RECORD_NAME}"
        )
    )
    labelled = {namespace.name: namespace.account for namespace in namespaces or ()}

    def account_of(namespace: str) -> str:
        return queue_account(namespace, labelled.get(namespace))

    turns = Turns()
    for key in pending:
        turns.put(key, pods[key], now)
    turns.restore(read_record(records[0] if records else None).waiters)
    if nodes:
        for key, usable in _usable_nodes(on_hosts, nodes).items():
            turns.pending[key].nodes = usable
    holders = Holders(as_holder(key, pod, account_of(key.namespace)) for key, pod in pods.items() if pod.node)
    weights = account_weights(
        {account.name: account.spec for account in accounts or ()},
        {plan.name: plan.spec for plan in plans or ()},
    )
    queue = line_up(Contest(snapshot, list(turns.waiters(account_of, now)), holders, now, weights))
    return queue, None not in (namespaces, accounts, plans, nodes, records)
