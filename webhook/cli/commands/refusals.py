"""`berth refusals`."""

from datetime import UTC, datetime

from webhook.admission.refusals import TOPIC, WOULD_REFUSE
from webhook.cli.base import AllNamespaces, Namespace, with_client
from webhook.cli.output import Output, complain, emit, table
from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.model.core import ClusterEvent
from webhook.model.formats import format_age
from webhook.model.names import EVENT_LABEL


def last_seen(event: ClusterEvent) -> datetime:
    return event.last_timestamp or datetime.fromtimestamp(0, UTC)


def since(moment: datetime) -> str:
    return format_age((datetime.now(UTC) - moment).total_seconds())


async def recent_refusals(client: Client, namespace: str) -> list[ClusterEvent]:
    """Oldest first. The API server keeps Events for an hour by default."""
    return sorted(
        await client.list(kinds.EVENTS, namespace, labelSelector=f"{EVENT_LABEL}={TOPIC}"), key=last_seen
    )


@with_client
async def refusals(
    client: Client, namespace: Namespace = None, all_namespaces: AllNamespaces = False, output: Output = None
) -> None:
    """List recent refusals, and those that observe mode held back."""
    scope = "" if all_namespaces else namespace or client.namespace
    events = await recent_refusals(client, scope)
    rows = [
        {
            "namespace": each.metadata.namespace,
            "object": f"{each.involved_object.kind}/{each.involved_object.name}",
            "verdict": "would-refuse" if each.reason == WOULD_REFUSE else "refused",
            "count": each.count,
            "lastSeen": last_seen(each).isoformat(),
            "message": each.message,
        }
        for each in events
    ]
    if output:
        emit(rows, output)
    elif rows:
        shown = [row | {"lastSeen": since(last_seen(each))} for row, each in zip(rows, events, strict=True)]
        table(
            ["namespace", "object", "verdict", "count", "last seen", "message"],
            [list(each.values()) for each in shown],
        )
    else:
        complain(
            f"No recent refusals in {f'the namespace {scope}; -A shows all' if scope else 'any namespace'}."
        )
