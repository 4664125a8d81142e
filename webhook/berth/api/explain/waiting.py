"""Why a pod has no node."""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from berth.api.common.wording import describe_nodes, describe_pods
from berth.api.explain.findings import Finding, Reader
from berth.api.explain.waits import queue_findings
from berth.api.resources.pools import describe_pool
from berth.cluster import kinds
from berth.cluster.errors import unless_forbidden
from berth.cluster.pools import ClusterPools, read_pools
from berth.model.core import Node
from berth.model.formats import MAX_LISTED, format_age, format_count, listed
from berth.model.pod import Pod
from berth.model.quantity import format_quantity
from berth.policy.charge import demand
from berth.policy.queue.nodes import qualify


def _needs(pod: Pod, pools: ClusterPools, nodes: Sequence[Node] | None) -> Iterator[Finding]:
    names, now = None if nodes is None else {node.name for node in nodes}, datetime.now(UTC)
    for resource, need in sorted(demand(pod).items()):
        asked = f"{format_quantity(need)} of {resource}"
        owners = sorted(
            (owner for owner in pools.sets if resource in owner.entries),
            key=lambda owner: -pools.pool(owner, resource).free,
        )
        if not owners:
            yield Finding("Needs", f"{asked}, which nobody publishes")
        for owner in owners[:MAX_LISTED]:
            pool = describe_pool(pools, owner, resource, now)
            figures = f"{format_count(pool.free)} of {format_count(pool.capacity)} free"
            if pool.used_outside:
                figures += f", {format_count(pool.used_outside)} used outside"
            state = f"version {pool.version}, age {format_age(pool.age_seconds)}"
            if pool.stale:
                state += ", stale"
            if not (owner.is_floating or names is None or owner.name in names):
                state += ", no such Node"
            holders = describe_pods(pools.holders(owner, resource))
            held = f", held by {listed(holders)}" if holders else ""
            yield Finding("Needs", f"{asked}: {owner.name} has {figures} ({state}){held}")


async def explain_waiting(reader: Reader, pod: Pod) -> list[Finding]:
    nodes = await reader.overlay.visible(kinds.NODES)
    pools = await unless_forbidden(read_pools(reader.listing)) if demand(pod) else None
    findings = []
    if nodes is not None:
        found = qualify(pod, nodes, pools.snapshot if pools else None, time.time())
        findings.append(Finding("Nodes", describe_nodes(found.passed, dict(found.failures.most_common()))))
    if pools:
        findings += _needs(pod, pools, nodes)
    findings += (Finding(*line) for line in await queue_findings(reader.client, pod, pools))
    said = next(
        (condition.message for condition in pod.status.conditions if condition.type == "PodScheduled"), ""
    )
    silent = f"{pod.spec.scheduler_name!r} has not looked at it; is that scheduler running?"
    return [*findings, Finding("Scheduler", said or silent)]
