"""Writing Kubernetes Events. Each caller limits its own rate of writes."""

import hashlib
from datetime import UTC, datetime
from typing import Any

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import CONFLICT, ignoring, retrying
from berth.model.base import Key
from berth.model.core import ObjectReference
from berth.model.formats import format_time
from berth.model.names import EVENT_LABEL

MAX_MESSAGE_LENGTH = 2000


def pod_reference(key: Key, uid: str) -> ObjectReference:
    return ObjectReference(api_version="v1", kind="Pod", namespace=key.namespace, name=key.name, uid=uid)


def event_manifest(
    about: ObjectReference, reason: str, message: str, *, topic: str, identity: str, is_warning: bool = True
) -> dict[str, Any]:
    """Build an Event about an object. Events with the same object, reason and `identity` share a name.

    Replicas that report one thing therefore write one Event.
    """
    digest = hashlib.sha256(f"{about.kind}/{about.name}/{reason}/{identity}".encode()).hexdigest()[:20]
    now = format_time(datetime.now(UTC))
    return kinds.EVENTS.manifest(
        # Events about cluster-scoped objects live in `default`.
        {
            "name": f"berth.{digest}",
            "namespace": about.namespace or "default",
            "labels": {EVENT_LABEL: topic},
        },
        involvedObject=about.model_dump(exclude_defaults=True),
        reason=reason,
        message=message[:MAX_MESSAGE_LENGTH],
        type="Warning" if is_warning else "Normal",
        source={"component": "berth"},
        firstTimestamp=now,
        lastTimestamp=now,
        count=1,
    )


async def write_event(client: Client, event: dict[str, Any]) -> None:
    """Create the Event, or add its count to the stored Event of the same name."""
    name, namespace = event["metadata"]["name"], event["metadata"]["namespace"]

    async def count_again() -> None:
        if stored := await client.get(kinds.EVENTS, name, namespace):
            latest = {key: event[key] for key in ("message", "lastTimestamp")}
            latest["metadata"] = {"annotations": event["metadata"].get("annotations", {})}
            changes = latest | {"count": stored.count + event["count"]}
            await client.patch(kinds.EVENTS, stored.key, changes, if_version=stored.version)

    with ignoring(CONFLICT):
        await client.create(kinds.EVENTS, event)
        return
    await retrying(count_again)
