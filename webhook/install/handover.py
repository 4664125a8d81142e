"""Upgrading from release 0.1, whose servers grant by writing a status and know nothing of journals.

An old and a new replica would give away the same room. So the new ones start without their new rights, which
keeps them from becoming ready, and the roles change only once one runs. An image that cannot start then costs
nothing, and creates are held up for no longer than a replica takes to fill its caches. The CRDs change after
the roles: the new ones drop the fields in which an old replica keeps its grants.
"""

import json
from typing import Any

from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.install.live import is_allowed, read_deployment
from webhook.install.manifests import Manifest
from webhook.model.names import ADMISSION_SERVICE, SCHEDULER_DEPLOYMENT


def grants_by_status(rule: dict[str, Any]) -> bool:
    resources = {"accounts/status", "resourcesets/status"}
    return "update" in rule["verbs"] and not resources.isdisjoint(rule.get("resources", ()))


async def predecessor_fault(client: Client) -> str | None:
    for server, resource in ((ADMISSION_SERVICE, "accounts"), (SCHEDULER_DEPLOYMENT, "resourcesets")):
        right = {"group": "berth.mcp", "resource": resource, "subresource": "status", "verb": "update"}
        if await is_allowed(client, server, right):
            return f"a binding still lets {server} update {resource}/status"
    return None


async def successor_fault(client: Client) -> str | None:
    """Why no admission pod of the new version is running yet."""
    deployment = await read_deployment(client, ADMISSION_SERVICE) or {}
    status = deployment.get("status", {})
    if (
        not status.get("updatedReplicas")
        or status["observedGeneration"] != deployment["metadata"]["generation"]
    ):
        return "it has no pod yet. The earlier release is still serving"
    selector = f"app.kubernetes.io/name={ADMISSION_SERVICE}"
    listed = await client.request("GET", kinds.PODS.path(client.system_namespace), labelSelector=selector)
    pods: list[Manifest] = json.loads(listed)["items"]
    newest = max(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])
    containers = newest["status"].get("containerStatuses")
    if containers and all(container.get("started") for container in containers):
        return None
    return f"the pod {newest['metadata']['name']} has not started. The earlier release is still serving"
