"""The cluster-wide switch. It works through the API server alone, so it works while Berth is down."""

from enum import StrEnum
from functools import partial
from typing import Any

from berth.cluster import kinds
from berth.cluster.client import STRATEGIC_PATCH, Client
from berth.cluster.enforcement import MATCHES_NOTHING, lets_pods_by
from berth.cluster.resolve import enforcement_mode
from berth.install.live import NotReady, until_clear
from berth.install.probe import round_trip_fault, still_called
from berth.model.core import Webhook
from berth.model.errors import Refused
from berth.model.names import ENFORCEMENT_CONFIG_MAP, WEBHOOK_CONFIGURATION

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
