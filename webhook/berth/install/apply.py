"""Applying the manifests in an order that never leaves a webhook without a server behind it."""

import base64
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Literal, get_args

from berth.admission.certificates import read_certificates
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.kinds import Kind
from berth.install.enforcement import Enforcement, mode_manifest, round_trip_fault, switch_webhooks
from berth.install.inventory import add_to_inventory, restore_scope
from berth.install.live import Discovery, definition_fault, read_manifest, until_clear
from berth.install.manifests import (
    DEFINITION,
    WEBHOOK_KINDS,
    Manifest,
    admission_settings,
    is_plan,
    key_of,
    name_of,
)
from berth.install.settings import TLS_DIR
from berth.model.base import Object
from berth.model.errors import Refused
from berth.model.names import TLS_SECRET

Located = tuple[Kind[Object], Manifest]
_Stage = Literal["namespaces", "definitions", "roles", "built-in", "custom", "webhooks"]


def _stage_of(manifest: Manifest, discovery: Discovery) -> _Stage:
    if manifest["kind"] == "Namespace":
        return "namespaces"
    if manifest["kind"] == DEFINITION:
        return "definitions"
    if manifest["kind"] in WEBHOOK_KINDS:
        return "webhooks"
    if manifest["kind"] in ("Role", "ClusterRole") and manifest.get("rules"):
        return "roles"
    return "custom" if discovery.awaits_definition(manifest) else "built-in"


async def _widen_roles(client: Client, roles: Sequence[Located]) -> None:
    """Apply RBAC roles, keeping the rules that each has in the cluster beside the new ones.

    During an upgrade, the old replicas need the old rules until the new replicas are ready.
    """
    for kind, role in roles:
        earlier = await read_manifest(client, kind, key_of(role)) or {}
        kept = [rule for rule in earlier.get("rules") or () if rule not in role["rules"]]
        await client.apply(kind, role | {"rules": [*role["rules"], *kept]})


async def _create_if_missing(client: Client, plan: Manifest) -> None:
    """Create a Plan unless it exists, since the operator may have edited the stored one."""
    if await read_manifest(client, kinds.PLANS, key_of(plan)) is None:
        await client.create(kinds.PLANS.read_as(Object), plan, fieldValidation="Strict")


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
    """Apply the manifests in stages, and register the webhooks last.

    `start` is awaited before the webhooks are registered, and must return once Berth's servers are ready.
    """
    discovery = Discovery(client, manifests)
    stages: defaultdict[_Stage, list[Located]] = defaultdict(list)
    for manifest in manifests:
        if not (located := await discovery.locate(manifest)):
            raise Refused(
                f"nothing was changed: the manifests have {name_of(manifest)}, and the cluster has no such "
                f"kind in {manifest['apiVersion']}. Install what defines it first"
            )
        stages[_stage_of(manifest, discovery)].append(located)

    progress("Applying definitions, roles and workloads")
    for kind, manifest in stages["namespaces"]:
        await client.apply(kind, manifest)
    applied = [manifest for stage in get_args(_Stage) if stage != "webhooks" for _, manifest in stages[stage]]
    await add_to_inventory(client, applied)
    for kind, manifest in stages["definitions"]:
        await client.apply(kind, manifest)
    for _, manifest in stages["definitions"]:
        await until_clear("the CRDs", partial(definition_fault, client, key_of(manifest).name), seconds)
    await _widen_roles(client, stages["roles"])
    for kind, manifest in stages["built-in"]:
        await client.apply(kind, manifest)
    await client.apply(kinds.CONFIG_MAPS, mode_manifest(mode, client.system_namespace))

    progress("Waiting for Berth to be ready")
    for kind, manifest in stages["custom"]:
        if is_plan(manifest):
            # For a moment, the API server still judges by the schema and the policies that were replaced.
            await until_clear(name_of(manifest), partial(_create_if_missing, client, manifest), 10)
        else:
            await client.apply(kind, manifest)
    await start()
    for kind, role in stages["roles"]:
        await client.apply(kind, role)

    progress("Registering the webhooks")
    mounts_certificates = TLS_DIR.variable in admission_settings(manifests)
    await _register(client, stages["webhooks"], mounts_certificates=mounts_certificates)
    await switch_webhooks(client, mode)
    if mode is not Enforcement.OFF:
        await until_clear(
            "a dry run", partial(round_trip_fault, client, enforcing=mode is Enforcement.ON), seconds
        )
