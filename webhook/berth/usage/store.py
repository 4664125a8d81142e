"""Writing a pod's usage. It is an object beside the pod, so RBAC scopes it and it goes when the pod does."""

from typing import Any

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.model.base import Key
from berth.model.names import SIZES
from berth.model.usage import ContainerUsage, PodUsage, usage_name
from berth.usage.rules import Containers

# With the Lease's renewals, this stays under 10.
WRITES_PER_SECOND = 8


def usage_key(pod: Key, uid: str) -> Key:
    return Key(pod.namespace, usage_name(pod.name, uid))


def _differences(old: ContainerUsage, new: ContainerUsage) -> dict[str, Any]:
    """A merge patch. Hours that it does not name stay as they are, so a writer need not hold them all."""
    latest = {
        name: each.model_dump(mode="json")
        for name, each in new.latest.items()
        if each != old.latest.get(name)
    }
    history = {
        hour: each.model_dump(mode="json") | {"peaks": dict.fromkeys(SIZES) | each.peaks}
        for hour, each in new.history.items()
        if each != old.history.get(hour)
    }
    return {"latest": latest, "history": history}


async def write_usage(
    client: Client, pod: Key, uid: str, stored: PodUsage | None, containers: Containers, **fields: Any
) -> PodUsage:
    """Conditional on `stored` being what is there."""
    key = usage_key(pod, uid)
    if stored:
        changes = {
            name: _differences(stored.containers.get(name, ContainerUsage()), each)
            for name, each in containers.items()
        }
        return await client.patch(
            kinds.POD_USAGES, key, {"containers": changes, **fields}, if_version=stored.version
        )
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": uid}
    metadata = {"name": key.name, "namespace": key.namespace, "ownerReferences": [owner]}
    whole = {name: each.model_dump(mode="json", exclude_defaults=True) for name, each in containers.items()}
    return await client.create(
        kinds.POD_USAGES, kinds.POD_USAGES.manifest(metadata, containers=whole, **fields)
    )
