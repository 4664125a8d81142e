"""Explaining why a pod has no node: the nodes that it cannot use, and its place in the resource queue."""

import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from berth.api.common.wording import describe_nodes, describe_pods
from berth.api.explain.findings import Finding, Reader
from berth.api.resources.pools import Waiter, describe_entry, describe_pool
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import unless_forbidden
from berth.cluster.pools import ClusterPools, read_pools
from berth.model.base import Key
from berth.model.core import Node
from berth.model.formats import MAX_LISTED, format_age, format_count, format_since, listed
from berth.model.names import GRANT_ANNOTATION, QUEUED, RESOURCE_PREFIX
from berth.model.pod import Pod
from berth.model.quantity import format_quantity
from berth.policy.charge import demand, held
from berth.policy.queue.dead_ends import qualify
from berth.policy.queue.pods import PoolPod, as_holder, pool_pod
from berth.policy.queue.reasons import describe_place


def stuck_holders(pod: Pod, others: Mapping[Key, PoolPod] | None = None) -> list[Finding]:
    """Returns a finding for each pod that is stuck terminating while holding a resource that `pod` asks for.

    `others` are the pods to examine. If it is None, only `pod` itself is examined.
    """
    if others is None:
        others = {pod.key: own} if (own := pool_pod(pod)) else {}
    now, asked, findings = time.time(), demand(pod), []
    for key, other in sorted(others.items()):
        if (names := sorted(other.held.keys() & asked)) and as_holder(key, other, "").is_stuck(now):
            release = ["kubectl", "-n", key.namespace, "delete", "pod", key.name, "--force"]
            text = (
                f"{key} is stuck terminating on {other.node}, {format_age(now - other.deadline)} past its "
                f"deadline. It keeps {', '.join(names)}, since its process may still run. "
                f"Once you know that it has stopped, run: {shlex.join(release)}"
            )
            findings.append(Finding("Stuck", text))
    return findings[:MAX_LISTED]


async def _as_told(client: Client, pod: Pod) -> list[Finding]:
    """Returns findings on why a pod waits, using only what its tenant may read.

    Those are the pod's queue Events, and the pods in its namespace that are stuck terminating.
    """
    namespace, selector = pod.metadata.namespace, f"involvedObject.uid={pod.metadata.uid},reason={QUEUED}"
    events = await unless_forbidden(client.list(kinds.EVENTS, namespace, fieldSelector=selector)) or []
    neighbours = await unless_forbidden(client.list(kinds.PODS, namespace)) or []
    findings = [
        Finding("Queue", f"{event.message} (as of {format_since(event.last_timestamp)} ago)")
        for event in events
        if event.last_timestamp
    ]
    holders = {other.key: found for other in neighbours if (found := pool_pod(other))}
    return findings + stuck_holders(pod, holders)


def _units(waiter: Waiter) -> str:
    return f"{waiter.set_aside} of {waiter.resource} in {waiter.set_aside_in}"


async def _queue_findings(client: Client, pod: Pod, pools: ClusterPools | None) -> list[Finding]:
    if not (pools and pools.queue and pools.is_order_exact and pod.key in pools.queue.entries):
        return await _as_told(client, pod)
    queue, entry = pools.queue, pools.queue.entries[pod.key]
    findings = [Finding("Queue", describe_place(queue.places.get(pod.key, {}), entry.why))]
    findings += [
        Finding("Set aside", _units(waiter)) for waiter in describe_entry(queue, entry) if waiter.set_aside
    ]
    kept = [
        Finding("Kept", f"{_units(other)}, for the successor of {other.pod}")
        for vacancy in queue.kept
        for other in describe_entry(queue, vacancy)
        if other.set_aside and RESOURCE_PREFIX + other.resource in entry.waiter.demand
    ]
    return findings + kept[:MAX_LISTED] + stuck_holders(pod, pools.pods)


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
            held_by = f", held by {listed(holders)}" if holders else ""
            yield Finding("Needs", f"{asked}: {owner.name} has {figures} ({state}){held_by}")


async def explain_waiting(reader: Reader, pod: Pod) -> list[Finding]:
    nodes = await reader.overlay.visible(kinds.NODES)
    is_queued = bool(demand(pod)) and not held(pod)
    pools = await unless_forbidden(read_pools(reader.listing)) if is_queued else None
    grant = pod.metadata.annotations.get(GRANT_ANNOTATION)
    findings = [Finding("Granted", grant)] if grant and held(pod) else []
    if nodes is not None:
        found = qualify(pod, nodes, pools.snapshot if pools else None, time.time())
        findings.append(Finding("Nodes", describe_nodes(found.passed, dict(found.failures.most_common()))))
    if pools:
        findings += _needs(pod, pools, nodes)
    if is_queued:
        findings += await _queue_findings(reader.client, pod, pools)
    said = next(
        (condition.message for condition in pod.status.conditions if condition.type == "PodScheduled"), ""
    )
    silent = f"{pod.spec.scheduler_name!r} has not looked at it; is that scheduler running?"
    return [*findings, Finding("Scheduler", said or silent)]
