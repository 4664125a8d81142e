"""Writing Kubernetes Events."""

import hashlib
from datetime import UTC, datetime
from typing import Any

from webhook.cluster import kinds
from webhook.model.core import ObjectReference
from webhook.model.names import EVENT_LABEL

MAX_MESSAGE_LENGTH = 2000


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def event_manifest(
    about: ObjectReference, reason: str, message: str, *, topic: str, identity: str, is_warning: bool = True
) -> dict[str, Any]:
    """The name follows from `identity`, so that replicas which report the same thing write one Event."""
    digest = hashlib.sha256(f"{about.kind}/{about.name}/{reason}/{identity}".encode()).hexdigest()[:20]
    now = timestamp(datetime.now(UTC))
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
