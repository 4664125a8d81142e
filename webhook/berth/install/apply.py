"""Applying the manifests in an order that never leaves a webhook without a server behind it."""

import base64
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from berth.admission.certificates import read_certificates
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.kinds import Kind
from berth.install.enforcement import Enforcement, round_trip_fault, store_mode, switch_webhooks
from berth.install.inventory import add_to_inventory, restore_scope
from berth.install.live import Discovery, definition_fault, read_manifest, until_clear
from berth.install.manifests import DEFINITION, WEBHOOK_KINDS, Manifest, admission_settings, key_of, name_of
from berth.install.settings import TLS_DIR
from berth.model.base import Object
from berth.model.errors import Refused
from berth.model.names import API_VERSION, TLS_SECRET

Located = tuple[Kind[Object], Manifest]


def is_plan(manifest: Manifest) -> bool:
    """A Plan is created if it is missing. From then on, it is the operator's."""
    return (manifest["apiVersion"], manifest["kind"]) == (API_VERSION, kinds.PLANS.kind)


async def _locate(discovery: Discovery, manifest: Manifest) -> Located:
    if located := await discovery.locate(manifest):
        return located
    raise Refused(
        f"nothing was changed: the manifests have {name_of(manifest)}, and the cluster has no such kind in "
        f"{manifest['apiVersion']}. Install what defines it first"
    )


async def _widen_roles(client: Client, roles: Sequence[Located]) -> None:
    """The old replicas serve until the new ones are ready, so they keep their rights until then."""
    for kind, role in roles:
        earlier = await read_manifest(client, kind, key_of(role)) or {}
        kept = [rule for rule in earlier.get("rules") or () if rule not in role["rules"]]
        await client.apply(kind, role | {"rules": [*role["rules"], *kept]})


async def _create_if_missing(client: Client, kind: Kind[Object], plan: Manifest) -> None:
    if await read_manifest(client, kind, key_of(plan)) is None:
        await client.create(kind, plan, fieldValidation="Strict")


async def _apply_custom(client: Client, objects: Sequence[Located]) -> None:
    for kind, manifest in objects:
        if is_plan(manifest):
            # For a moment, the API server still judges by the schema and the policies that were replaced.
            await until_clear(name_of(manifest), partial(_create_if_missing, client, kind, manifest), 10)
        else:
            await client.apply(kind, manifest)


async def _define(client: Client, definitions: Sequence[Located], seconds: float) -> None:
    for kind, manifest in definitions:
        await client.apply(kind, manifest)
    for _, manifest in definitions:
        await until_clear("the CRDs", partial(definition_fault, client, key_of(manifest).name), seconds)


async def _register(client: Client, configurations: Sequence[Located], *, mounts_certificates: bool) -> None:
    # Berth would add the bundle itself, but calls would fail until it had.
    certificates = read_certificates(await client.get(kinds.SECRETS, TLS_SECRET, client.system_namespace))
    trust = {}
    if certificates and not mounts_certificates:
        trust["caBundle"] = base64.b64encode(certificates.bundle).decode()
    for kind, manifest in configurations:
        webhooks = [hook | {"clientConfig": hook["clientConfig"] | trust} for hook in manifest["webhooks"]]
        await client.apply(kind, manifest | {"webhooks": webhooks})
        await restore_scope(client, kind, manifest)
    await add_to_inventory(client, [manifest for _, manifest in configurations])


async def apply_in_order(
    client: Client,
    manifests: Sequence[Manifest],
    start: Callable[[], Awaitable[None]],
    progress: Callable[[str], None],
    seconds: float,
    mode: Enforcement = Enforcement.ON,
) -> None:
    """Install or upgrade. `start` returns once the servers are ready."""
    discovery = Discovery(client, manifests)
    namespaces: list[Located] = []
    definitions: list[Located] = []
    roles: list[Located] = []
    built_in: list[Located] = []
    custom: list[Located] = []
    webhooks: list[Located] = []
    for manifest in manifests:
        if manifest["kind"] == "Namespace":
            group = namespaces
        elif manifest["kind"] == DEFINITION:
            group = definitions
        elif manifest["kind"] in WEBHOOK_KINDS:
            group = webhooks
        elif manifest["kind"] in ("Role", "ClusterRole") and manifest.get("rules"):
            group = roles
        else:
            group = custom if discovery.awaits_definition(manifest) else built_in
        group.append(await _locate(discovery, manifest))

    progress("Applying definitions, roles and workloads")
    for kind, manifest in namespaces:
        await client.apply(kind, manifest)
    applied = (*namespaces, *definitions, *roles, *built_in, *custom)
    await add_to_inventory(client, [manifest for _, manifest in applied])
    await _define(client, definitions, seconds)
    await _widen_roles(client, roles)
    for kind, manifest in built_in:
        await client.apply(kind, manifest)
    await store_mode(client, mode)

    progress("Waiting for Berth to be ready")
    await _apply_custom(client, custom)
    await start()
    for kind, role in roles:
        await client.apply(kind, role)

    progress("Registering the webhooks")
    await _register(client, webhooks, mounts_certificates=TLS_DIR.variable in admission_settings(manifests))
    await switch_webhooks(client, mode)
    if mode is not Enforcement.OFF:
        await until_clear(
            "a dry run", partial(round_trip_fault, client, enforcing=mode is Enforcement.ON), seconds
        )
