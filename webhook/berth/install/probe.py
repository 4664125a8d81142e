"""A real round trip through the API server to both webhooks, by dry runs that create nothing."""

from typing import Any

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.model.names import APPLIED_ANNOTATION, DEFAULT_SCHEDULER, RESOURCE_PREFIX
from berth.model.pod import Pod

_DENIED_BY_BERTH = '.berth.mcp" denied the request'


def _pod(client: Client, **spec: Any) -> dict[str, Any]:
    """Asks for a resource, so that it is sent to Berth, and is tame enough for other admission checks."""
    container = {
        "name": "probe",
        "image": "probe",
        "resources": {"limits": {"cpu": "100m", "memory": "64Mi", f"{RESOURCE_PREFIX}probe": "1"}},
        "securityContext": {
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    metadata = {
        "generateName": "berth-probe-",
        # Pods in Berth's own namespace are never sent to it.
        "namespace": "kube-public" if client.system_namespace == "default" else "default",
        "annotations": {APPLIED_ANNOTATION: "probe"},
    }
    return kinds.PODS.manifest(metadata, spec={"containers": [container], **spec})


def _was_mutated(pod: Pod) -> bool:
    return pod.spec.scheduler_name != DEFAULT_SCHEDULER or APPLIED_ANNOTATION not in pod.metadata.annotations


async def round_trip_fault(client: Client, *, enforcing: bool) -> str | None:
    """What is wrong with the path from the API server to Berth, if anything is."""
    try:
        answered = await client.create(kinds.PODS, _pod(client), dryRun="All")
        if not _was_mutated(answered):
            return "the API server did not call the mutating webhook"
        await client.create(kinds.PODS, _pod(client, nodeName="probe"), dryRun="All")
    except ApiError as error:
        return None if error.status == 403 and _DENIED_BY_BERTH in str(error) else str(error)
    return "the API server did not call the validating webhook" if enforcing else None


async def still_called(client: Client) -> str | None:
    """For after switching off. A webhook that is down makes a call hang, so this does not wait long."""
    try:
        answered = await client.create(kinds.PODS, _pod(client), dryRun="All", seconds=1)
    except ApiError as error:
        return str(error) if error.is_unanswered or ".berth.mcp" in str(error) else None
    return "it still does" if _was_mutated(answered) else None
