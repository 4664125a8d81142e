"""Recent refusals, from the Events that admission writes."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from berth.cluster import kinds
from berth.cluster.listing import Listing
from berth.model.core import ClusterEvent
from berth.model.names import EVENT_LABEL, REFUSAL_TOPIC, WOULD_REFUSE


@dataclass(frozen=True)
class Refusal:
    namespace: str
    subject: str
    """KIND/NAME of the pod, or of its controller."""
    subject_uid: str
    observed: bool
    """Observe mode let the pod in."""
    count: int
    last_seen: datetime
    message: str

    @property
    def verdict(self) -> str:
        return "would-refuse" if self.observed else "refused"

    def to_json(self) -> dict[str, Any]:
        return {
            "namespace": self.namespace,
            "object": self.subject,
            "verdict": self.verdict,
            "count": self.count,
            "lastSeen": self.last_seen.isoformat(),
            "message": self.message,
        }


def _refusal(event: ClusterEvent) -> Refusal:
    about = event.involved_object
    return Refusal(
        namespace=event.metadata.namespace,
        subject=f"{about.kind}/{about.name}",
        subject_uid=about.uid,
        observed=event.reason == WOULD_REFUSE,
        count=event.count,
        last_seen=event.last_timestamp or datetime.fromtimestamp(0, UTC),
        message=event.message,
    )


async def recent_refusals(listing: Listing, namespace: str) -> tuple[Refusal, ...]:
    """Oldest first. The API server keeps Events for an hour by default."""
    events = await listing.all(kinds.EVENTS, namespace, labelSelector=f"{EVENT_LABEL}={REFUSAL_TOPIC}")
    return tuple(sorted(map(_refusal, events), key=lambda refusal: refusal.last_seen))
