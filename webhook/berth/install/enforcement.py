"""Switching enforcement on, off or to observe. Only the API server is needed, so Berth may be down."""

from enum import StrEnum
from functools import partial
from typing import Any

from berth.cluster import kinds
from berth.cluster.client import STRATEGIC_PATCH, Client
from berth.cluster.errors import ApiError
from berth.cluster.resolve import MATCHES_NOTHING, enforcement_mode, lets_pods_by
from berth.install.live import NotReady, until_clear
from berth.model.core import WebhookConfiguration
from berth.model.errors import Refused
from berth.model.names import (
    APPLIED_ANNOTATION,
    DEFAULT_SCHEDULER,
    ENFORCEMENT_CONFIG_MAP,
    RESOURCE_PREFIX,
    WEBHOOK_CONFIGURATION,
)
from berth.model.pod import Pod

_BLOCKING_WEBHOOKS = ("-pods.berth.mcp", "-claims.berth.mcp")
_DENIED_BY_BERTH = '.berth.mcp" denied the request'
NOT_INSTALLED = "Berth is not installed: its webhooks are not registered"


class Enforcement(StrEnum):
    ON = "on"
    OBSERVE = "observe"
    OFF = "off"


def _probe_pod(client: Client, **spec: Any) -> dict[str, Any]:
    """Build the manifest of a pod whose dry-run creation tests whether the API server calls Berth.

    The pod asks for a Berth resource, so that the webhooks match it, and it passes Pod Security.
    """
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
    """Test that the API server calls Berth's webhooks, by creating pods as a dry run.

    Return what went wrong, or None. If `enforcing`, the validating webhook must refuse an invalid pod.
    """
    try:
        answered = await client.create(kinds.PODS, _probe_pod(client), dryRun="All")
        if not _was_mutated(answered):
            return "the API server did not call the mutating webhook"
        await client.create(kinds.PODS, _probe_pod(client, nodeName="probe"), dryRun="All")
    except ApiError as error:
        return None if error.status == 403 and _DENIED_BY_BERTH in str(error) else str(error)
    return "the API server did not call the validating webhook" if enforcing else None


async def _still_called(client: Client) -> str | None:
    """Create a pod as a dry run, and return a message if the API server still calls Berth's webhooks."""
    try:
        # A webhook that is down makes the call hang.
        answered = await client.create(kinds.PODS, _probe_pod(client), dryRun="All", seconds=1)
    except ApiError as error:
        return str(error) if error.is_unanswered or ".berth.mcp" in str(error) else None
    return "it still does" if _was_mutated(answered) else None


async def read_webhooks(client: Client) -> list[WebhookConfiguration]:
    """Read Berth's mutating and validating webhook configurations, leaving out any that does not exist.

    An install creates them last, and an uninstall removes them first.
    """
    found = [await client.get(kind, WEBHOOK_CONFIGURATION) for kind in kinds.WEBHOOK_CONFIGURATIONS]
    return list(filter(None, found))


async def read_enforcement(client: Client) -> Enforcement:
    if any(map(lets_pods_by, await read_webhooks(client))):
        return Enforcement.OFF
    mode = await enforcement_mode(client)
    return Enforcement(mode) if mode in list(Enforcement) else Enforcement.ON


def mode_manifest(mode: Enforcement, namespace: str) -> dict[str, Any]:
    metadata = {"name": ENFORCEMENT_CONFIG_MAP, "namespace": namespace}
    return kinds.CONFIG_MAPS.manifest(metadata, data={"mode": mode.value})


async def switch_webhooks(client: Client, mode: Enforcement) -> None:
    """Patch the webhooks for pods and volume claims to match nothing if `mode` is off, or else undo that.

    The validating webhook is switched off first and on last, so that it never sees an unmutated pod.
    """
    is_off = mode is Enforcement.OFF
    selector = MATCHES_NOTHING.to_json() if is_off else None
    for kind in reversed(kinds.WEBHOOK_CONFIGURATIONS) if is_off else kinds.WEBHOOK_CONFIGURATIONS:
        found = await client.get(kind, WEBHOOK_CONFIGURATION)
        webhooks = [
            {"name": hook.name, "objectSelector": selector}
            for hook in (found.webhooks if found else ())
            if hook.name.endswith(_BLOCKING_WEBHOOKS) and (hook.object_selector == MATCHES_NOTHING) != is_off
        ]
        if found and webhooks:
            await client.patch(kind, found.key, {"webhooks": webhooks}, content_type=STRATEGIC_PATCH)


async def check_registered(client: Client) -> None:
    if not await read_webhooks(client):
        raise Refused(NOT_INSTALLED)


async def set_enforcement(client: Client, mode: Enforcement) -> None:
    """Set the cluster's enforcement to `mode`, and wait until a dry run shows that it is in effect."""
    await client.apply(kinds.CONFIG_MAPS, mode_manifest(mode, client.system_namespace))
    await switch_webhooks(client, mode)
    if mode is Enforcement.OFF:
        await until_clear("the API server to stop calling Berth", partial(_still_called, client), 30)
        return
    try:
        await until_clear("Berth", partial(round_trip_fault, client, enforcing=mode is Enforcement.ON), 5)
    except NotReady as error:
        raise Refused(f"enforcement is {mode}, but governed pods may now fail: {error}") from None
