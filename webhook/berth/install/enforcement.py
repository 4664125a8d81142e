"""The cluster-wide switch. It works through the API server alone, so it works while Berth is down."""

from enum import StrEnum
from functools import partial
from typing import Any

from berth.cluster import kinds
from berth.cluster.client import STRATEGIC_PATCH, Client
from berth.cluster.errors import ApiError
from berth.cluster.resolve import MATCHES_NOTHING, enforcement_mode, lets_pods_by
from berth.install.live import NotReady, until_clear
from berth.model.core import Webhook
from berth.model.errors import Refused
from berth.model.names import (
    APPLIED_ANNOTATION,
    DEFAULT_SCHEDULER,
    ENFORCEMENT_CONFIG_MAP,
    RESOURCE_PREFIX,
    WEBHOOK_CONFIGURATION,
)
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


NOT_INSTALLED = "Berth is not installed: its webhooks are not registered"


class Enforcement(StrEnum):
    ON = "on"
    OBSERVE = "observe"
    OFF = "off"


def _can_block(webhook: Webhook) -> bool:
    return webhook.name.endswith(("-pods.berth.mcp", "-claims.berth.mcp"))


def is_switched_off(webhook: dict[str, Any]) -> bool:
    return webhook.get("objectSelector") == MATCHES_NOTHING.to_json()


async def is_registered(client: Client) -> bool:
    """Installing registers the webhooks last, and uninstalling removes them first."""
    return any([await client.get(kind, WEBHOOK_CONFIGURATION) for kind in kinds.WEBHOOK_CONFIGURATIONS])


async def read_enforcement(client: Client) -> Enforcement:
    for kind in kinds.WEBHOOK_CONFIGURATIONS:
        found = await client.get(kind, WEBHOOK_CONFIGURATION)
        if found and lets_pods_by(found):
            return Enforcement.OFF
    mode = await enforcement_mode(client)
    return Enforcement(mode) if mode in list(Enforcement) else Enforcement.ON


def mode_manifest(mode: Enforcement, namespace: str) -> dict[str, Any]:
    metadata = {"name": ENFORCEMENT_CONFIG_MAP, "namespace": namespace}
    return kinds.CONFIG_MAPS.manifest(metadata, data={"mode": mode.value})


async def store_mode(client: Client, mode: Enforcement) -> None:
    await client.apply(kinds.CONFIG_MAPS, mode_manifest(mode, client.system_namespace))


async def switch_webhooks(client: Client, mode: Enforcement) -> None:
    """Validation goes off first and on last, so that it never meets a pod that was not injected."""
    is_off = mode is Enforcement.OFF
    selector = MATCHES_NOTHING.to_json() if is_off else None
    for kind in reversed(kinds.WEBHOOK_CONFIGURATIONS) if is_off else kinds.WEBHOOK_CONFIGURATIONS:
        found = await client.get(kind, WEBHOOK_CONFIGURATION)
        webhooks = [
            {"name": each.name, "objectSelector": selector}
            for each in (found.webhooks if found else ())
            if _can_block(each) and (each.object_selector == MATCHES_NOTHING) != is_off
        ]
        if found and webhooks:
            await client.patch(kind, found.key, {"webhooks": webhooks}, content_type=STRATEGIC_PATCH)


async def installed_enforcement(client: Client) -> Enforcement:
    if not await is_registered(client):
        raise Refused(NOT_INSTALLED)
    return await read_enforcement(client)


async def set_enforcement(client: Client, mode: Enforcement) -> None:
    """Returns once the API server acts on it."""
    if not await is_registered(client):
        raise Refused(NOT_INSTALLED)
    await store_mode(client, mode)
    await switch_webhooks(client, mode)
    if mode is Enforcement.OFF:
        await until_clear("the API server to stop calling Berth", partial(still_called, client), 30)
        return
    try:
        await until_clear("Berth", partial(round_trip_fault, client, enforcing=mode is Enforcement.ON), 5)
    except NotReady as error:
        raise Refused(f"enforcement is {mode}, but governed pods may now fail: {error}") from None
