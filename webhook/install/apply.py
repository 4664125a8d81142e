"""Applying the manifests in an order that never leaves a webhook without a server behind it."""

import asyncio
import base64
import json
import time
from collections.abc import Awaitable, Callable, Sequence

from webhook.admission.certificates import read_certificates
from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.cluster.errors import ApiError
from webhook.install.enforcement import Enforcement, store_mode, switch_webhooks
from webhook.install.manifests import Manifest, key_of, kind_of, settings_of
from webhook.install.probe import round_trip_fault
from webhook.model.names import SYSTEM_NAMESPACE, TLS_SECRET

POLL_SECONDS = 0.2
WEBHOOK_KINDS = tuple(each.kind for each in kinds.WEBHOOK_CONFIGURATIONS)


class NotReady(Exception):
    pass


async def until_clear(what: str, fault: Callable[[], Awaitable[str | None]], seconds: float) -> None:
    """Wait until `fault` has nothing to report. If time runs out, its last report is the error."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            found = await fault()
        except ApiError as error:
            found = str(error)
        if not found:
            return
        if time.monotonic() > deadline:
            raise NotReady(f"gave up waiting for {what} after {seconds:g} s: {found}")
        await asyncio.sleep(POLL_SECONDS)


async def _create_unless_present(client: Client, manifest: Manifest) -> None:
    try:
        await client.create(kind_of(manifest), manifest)
    except ApiError as error:
        if not error.is_conflict:
            raise


async def _unestablished(client: Client, definitions: Sequence[Manifest]) -> str | None:
    for each in definitions:
        status = json.loads(await client.request("GET", kind_of(each).path(*key_of(each))))["status"]
        if not any(
            (c["type"], c["status"]) == ("Established", "True") for c in status.get("conditions") or ()
        ):
            return f"{key_of(each)} is not established"
    return None


async def install(
    client: Client,
    manifests: Sequence[Manifest],
    start: Callable[[], Awaitable[None]],
    progress: Callable[[str], None],
    seconds: float,
    mode: Enforcement = Enforcement.ON,
) -> None:
    """Install or upgrade. `start` returns once the servers are ready."""
    progress("Applying definitions, roles and workloads")
    for each in manifests:
        if each["kind"] not in (*WEBHOOK_KINDS, kinds.PLANS.kind):
            await client.apply(kind_of(each), each)
    definitions = [each for each in manifests if each["kind"] == "CustomResourceDefinition"]
    await until_clear("the CRDs", lambda: _unestablished(client, definitions), seconds)
    for each in manifests:
        if each["kind"] == kinds.PLANS.kind:
            await _create_unless_present(client, each)  # From then on, a plan is the operator's.

    await store_mode(client, mode)

    progress("Waiting for Berth to be ready")
    await start()

    progress("Registering the webhooks")
    # Berth would add the bundle itself, but calls would fail until it had.
    certificates = read_certificates(await client.get(kinds.SECRETS, TLS_SECRET, SYSTEM_NAMESPACE))
    is_own = certificates and "BERTH_TLS_DIR" not in settings_of(manifests)
    trust = {"caBundle": base64.b64encode(certificates.bundle).decode()} if certificates and is_own else {}
    for each in manifests:
        if each["kind"] in WEBHOOK_KINDS:
            webhooks = [hook | {"clientConfig": hook["clientConfig"] | trust} for hook in each["webhooks"]]
            await client.apply(kind_of(each), each | {"webhooks": webhooks})
    await switch_webhooks(client, mode)
    if mode is not Enforcement.OFF:
        await until_clear(
            "a dry run", lambda: round_trip_fault(client, enforcing=mode is Enforcement.ON), seconds
        )
