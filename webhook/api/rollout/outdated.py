"""The running pods that have an earlier version of their ResourceLimit."""

from collections.abc import Iterable
from typing import TypeVar

from webhook.api.overlay import Overlay
from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.cluster.kinds import Kind
from webhook.cluster.resolve import Settings, limit_in_force
from webhook.model.base import Key, Object
from webhook.model.resource_limit import ResourceLimit
from webhook.policy.injection.applied import applied_limit

T = TypeVar("T", bound=Object)

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


def reach_of(namespace: str, settings: Settings) -> str:
    """Where the pods are that can get a limit of this namespace. Empty is everywhere."""
    return "" if namespace in settings.shared_namespaces else namespace


async def outdated_among(overlay: Overlay, settings: Settings, pods: Iterable[T]) -> dict[Key, list[T]]:
    """By the limit's ConfigMap. `pods` have not finished."""
    limits: dict[tuple[str, str], ResourceLimit | None] = {}
    found: dict[Key, list[T]] = {}
    for pod in pods:
        (name, digest), namespace = applied_limit(pod), pod.metadata.namespace
        if not name or pod.metadata.deletion_timestamp:
            continue
        if (namespace, name) not in limits:
            limits[namespace, name] = await limit_in_force(overlay, name, namespace, settings)
        if (limit := limits[namespace, name]) and limit.digest != digest:
            found.setdefault(limit.source, []).append(pod)
    return found


async def read_outdated(client: Client, settings: Settings, kind: Kind[T], reach: str) -> dict[Key, list[T]]:
    pods = [
        pod async for pod in client.each(kind, reach, fieldSelector=_UNFINISHED) if applied_limit(pod).name
    ]
    return await outdated_among(Overlay(client, in_bulk=not reach), settings, pods)


async def count_outdated(client: Client, settings: Settings, reach: str) -> dict[Key, int]:
    found = await read_outdated(client, settings, kinds.PODS.read_as(Object), reach)
    return {source: len(pods) for source, pods in found.items()}
