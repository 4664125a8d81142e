"""Taking Berth out, in an order that blocks nothing and strands nothing."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.cluster.finalizers import remove_finalizer
from berth.install.enforcement import is_registered
from berth.install.inventory import INVENTORY, read_inventory, without_repeats
from berth.install.live import Discovery, is_allowed, is_foreign_namespace, until_clear
from berth.install.manifests import DEFINITION, WEBHOOK_KINDS, Manifest, key_of, name_of
from berth.install.preflight import check_not_helms
from berth.model.base import Key, Object
from berth.model.errors import Refused
from berth.model.names import (
    ACCOUNT_FINALIZER,
    API_VERSION,
    CONTROLLER_DEPLOYMENT,
    DEPLOYMENTS,
    ENFORCEMENT_CONFIG_MAP,
    LIMIT_FINALIZER,
    ORCHESTRATOR_TYPE_LABEL,
    PLAIN_TYPE_LABEL,
    PLAN_FINALIZER,
    RESOURCE_PREFIX,
    SETTINGS_CONFIG_MAP,
    TLS_SECRET,
)
from berth.runtime.shipped import shipped

# Deleting one of these deletes what is in it.
_CONTAINERS = ("Namespace", DEFINITION, "PersistentVolume", "PersistentVolumeClaim")


@dataclass(frozen=True)
class Uninstallation:
    purged: bool
    removed: list[str]
    kept: list[str]
    """Installed objects that hold users' data."""
    released: list[str]
    """What was marked for deletion, and was held back by Berth until now."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def _holds_users_data(manifest: Manifest) -> bool:
    labels = manifest["metadata"].get("labels", {})
    is_limit = PLAIN_TYPE_LABEL in labels or ORCHESTRATOR_TYPE_LABEL in labels
    return is_limit or manifest["kind"] in _CONTAINERS or manifest["apiVersion"] == API_VERSION


async def _delete(client: Client, discovery: Discovery, manifests: Iterable[Manifest]) -> list[str]:
    deleted = []
    for manifest in manifests:
        located = await discovery.locate(manifest)
        if located and await client.delete(located[0], key_of(located[1]), propagationPolicy="Background"):
            deleted.append(name_of(manifest))
    return deleted


async def _remove_finalizers(client: Client) -> list[str]:
    """Of all ConfigMaps, not only labelled ones: a limit may have lost its label while Berth was down."""
    released = []
    for kind, finalizer in (
        (kinds.ACCOUNTS, ACCOUNT_FINALIZER),
        (kinds.PLANS, PLAN_FINALIZER),
        (kinds.CONFIG_MAPS, LIMIT_FINALIZER),
    ):
        headers = kind.read_as(Object)
        try:
            for each in await client.list(headers):
                if finalizer in each.metadata.finalizers:
                    await remove_finalizer(client, headers, each.key, finalizer)
                    if each.metadata.deletion_timestamp:
                        released.append(f"{kind.kind} {each.key}")
        except ApiError as error:
            if not error.is_missing:
                raise
    return released


async def _still_allowed(client: Client) -> str | None:
    """Each server's own Lease, and the controller's finalizers, stand for all."""
    lease = {
        "group": "coordination.k8s.io",
        "resource": "leases",
        "verb": "create",
        "namespace": client.system_namespace,
    }
    accounts = {"group": "berth.mcp", "resource": "accounts", "verb": "patch"}
    for server, right in [*((name, lease) for name in DEPLOYMENTS), (CONTROLLER_DEPLOYMENT, accounts)]:
        if await is_allowed(client, server, right):
            return f"a binding still lets {server} {right['verb']} {right['resource']}"
    return None


async def remove_leftovers(client: Client) -> list[str]:
    """What the servers made while they ran, which no manifest lists. Returns what that released."""
    if await is_registered(client):
        raise Refused("nothing was changed: Berth is still installed, so nothing is left over")
    # A replica that is still stopping would put finalizers and Leases back.
    await until_clear("Berth to lose its rights", partial(_still_allowed, client), 30)
    namespace = client.system_namespace
    for name in (ENFORCEMENT_CONFIG_MAP, INVENTORY, SETTINGS_CONFIG_MAP):
        await client.delete(kinds.CONFIG_MAPS, Key(namespace, name))
    await client.delete(kinds.SECRETS, Key(namespace, TLS_SECRET))
    for lease in await client.list(kinds.LEASES, namespace):
        if lease.name in DEPLOYMENTS or any(key.startswith(RESOURCE_PREFIX) for key in lease.metadata.labels):
            await client.delete(kinds.LEASES, lease.key)
    return await _remove_finalizers(client)


async def uninstall(client: Client, progress: Callable[[str], None], *, purge: bool) -> Uninstallation:
    await check_not_helms(client, "uninstall")
    own = shipped(client.system_namespace)
    if await is_foreign_namespace(client):
        own = [each for each in own if each["kind"] != "Namespace"]
    objects = without_repeats([*own, *(await read_inventory(client)).objects])[::-1]
    data = [each for each in objects if _holds_users_data(each)]
    webhooks = [each for each in objects if each["kind"] in WEBHOOK_KINDS]
    delete = partial(_delete, client, Discovery(client))

    progress("Removing the webhooks")
    removed = await delete(webhooks)

    progress("Removing workloads, roles and policies")
    removed += await delete(each for each in objects if each not in (*webhooks, *data))

    progress("Removing finalizers")
    released = await remove_leftovers(client)

    if purge:
        progress("Removing Plans, Accounts, ResourceSets, Statements, usage and the namespace")
        # A namespace or a volume that came with the operator's manifests may hold what is none of Berth's.
        names = set(map(name_of, own))
        others = [each for each in data if each["kind"] in _CONTAINERS and name_of(each) not in names]
        removed += await delete(each for each in data if each not in others)
        data = others
    return Uninstallation(purge, removed, list(map(name_of, data)), released)
