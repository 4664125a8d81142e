"""What `explain` says of a pod's place in the queue, and of holders that are stuck."""

import shlex
import time
from collections.abc import Mapping

from berth.api.resources.queue import describe_entry
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import unless_forbidden
from berth.cluster.pools import ClusterPools
from berth.model.base import Key
from berth.model.formats import MAX_LISTED, format_age
from berth.model.names import QUEUED
from berth.model.pod import Pod
from berth.policy.charge import demand
from berth.policy.queue.pods import PoolPod, as_holder, pool_pod
from berth.policy.queue.reasons import describe_place

Lines = list[tuple[str, str]]


def stuck_holders(pod: Pod, others: Mapping[Key, PoolPod] | None = None) -> Lines:
    """Those of `others` that hold what `pod` asks for. Without any, the pod itself."""
    if others is None:
        others = {pod.key: own} if (own := pool_pod(pod)) else {}
    now, asked, lines = time.time(), demand(pod), []
    for key, other in sorted(others.items()):
        if (names := sorted(other.held.keys() & asked)) and as_holder(key, other, "").is_stuck(now):
            release = ["kubectl", "-n", key.namespace, "delete", "pod", key.name, "--force"]
            text = (
                f"{key} is stuck terminating on {other.node}, {format_age(now - other.deadline)} past its "
                f"deadline. It keeps {', '.join(names)}, since its process may still run. "
                f"Once you know that it has stopped, run: {shlex.join(release)}"
            )
            lines.append(("Stuck", text))
    return lines[:MAX_LISTED]


async def _as_told(client: Client, pod: Pod) -> Lines:
    """For a tenant, which can see only its own namespace."""
    namespace, selector = pod.metadata.namespace, f"involvedObject.uid={pod.metadata.uid},reason={QUEUED}"
    events = await unless_forbidden(client.list(kinds.EVENTS, namespace, fieldSelector=selector)) or []
    neighbours = await unless_forbidden(client.list(kinds.PODS, namespace)) or []
    lines = [
        ("Queue", f"{event.message} (as of {format_age(time.time() - event.last_timestamp.timestamp())} ago)")
        for event in events
        if event.last_timestamp
    ]
    holders = {each.key: found for each in neighbours if (found := pool_pod(each))}
    return lines + stuck_holders(pod, holders)


async def queue_findings(client: Client, pod: Pod, pools: ClusterPools | None) -> Lines:
    if not demand(pod):
        return []
    if not (pools and pools.queue and pools.is_order_exact and pod.key in pools.queue.entries):
        return await _as_told(client, pod)
    queue, entry = pools.queue, pools.queue.entries[pod.key]
    lines = [("Queue", describe_place(queue.places.get(pod.key, {}), entry.why))]
    lines += [
        ("Set aside", f"{waiter.set_aside} of {waiter.resource} in {waiter.set_aside_in}")
        for waiter in describe_entry(queue, entry)
        if waiter.set_aside
    ]
    return lines + stuck_holders(pod, pools.pods)
