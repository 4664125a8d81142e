"""Removing Berth, in an order that blocks no pod and leaves no finalizer or scheduling gate behind."""

import json
from collections.abc import Callable, Iterable
from functools import partial

from berth.cluster import kinds
from berth.cluster.client import STRATEGIC_PATCH, Client
from berth.cluster.errors import MISSING, ApiError, ignoring
from berth.cluster.finalizers import remove_finalizer
from berth.cluster.gating import WITHOUT_GATE
from berth.install.enforcement import read_webhooks
from berth.install.inventory import INVENTORY, read_inventory, without_repeats
from berth.install.live import Discovery, is_foreign_namespace, until_clear
from berth.install.manifests import DEFINITION, WEBHOOK_KINDS, Manifest, is_plan, key_of, name_of
from berth.install.preflight import check_not_helms
from berth.model.base import Key, Model, Object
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


class Uninstallation(Model):
    purged: bool
    removed: list[str]
    kept: list[str]
    """Installed objects that hold users' data."""
    released: list[str]
    """The objects that were already marked for deletion, and that only Berth's finalizers were holding."""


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


async def _delete_own_objects(client: Client) -> None:
    """Deletes the ConfigMaps, the TLS Secret and the Leases that Berth made at run time."""
    namespace = client.system_namespace
    for name in (ENFORCEMENT_CONFIG_MAP, INVENTORY, SETTINGS_CONFIG_MAP):
        await client.delete(kinds.CONFIG_MAPS, Key(namespace, name))
    await client.delete(kinds.SECRETS, Key(namespace, TLS_SECRET))
    for lease in await client.list(kinds.LEASES, namespace):
        if lease.name in DEPLOYMENTS or any(key.startswith(RESOURCE_PREFIX) for key in lease.metadata.labels):
            await client.delete(kinds.LEASES, lease.key)


async def _remove_finalizers(client: Client) -> list[str]:
    """Remove Berth's finalizers everywhere, and return the objects whose deletion they held up."""
    released = []
    for kind, finalizer in (
        (kinds.ACCOUNTS, ACCOUNT_FINALIZER),
        (kinds.PLANS, PLAN_FINALIZER),
        (kinds.CONFIG_MAPS, LIMIT_FINALIZER),  # All: a limit may have lost its label while Berth was down.
    ):
        headers = kind.read_as(Object)
        with ignoring(MISSING):
            for found in await client.list(headers):
                if finalizer in found.metadata.finalizers:
                    await remove_finalizer(client, headers, found.key, finalizer)
                    if found.metadata.deletion_timestamp:
                        released.append(f"{kind.kind} {found.key}")
    return released


async def _lift_gates(client: Client) -> str | None:
    """Lifts Berth's scheduling gate from every pod. Returns the first failure, or None."""
    failures = []
    for pod in await client.list(kinds.PODS, fieldSelector="spec.nodeName="):
        try:
            if pod.has_queue_gate:
                await client.patch(kinds.PODS, pod.key, WITHOUT_GATE, content_type=STRATEGIC_PATCH)
        except ApiError as error:
            if not error.is_missing:
                failures.append(f"{pod.key}: {error}")
    return failures[0] if failures else None


async def _still_allowed(client: Client) -> str | None:
    """Describe an RBAC permission that one of Berth's service accounts still has, or return None.

    Only two are checked, as samples: creating Leases, and patching Accounts, which setting a finalizer needs.
    """
    lease = {
        "group": "coordination.k8s.io",
        "resource": "leases",
        "verb": "create",
        "namespace": client.system_namespace,
    }
    accounts = {"group": "berth.mcp", "resource": "accounts", "verb": "patch"}
    for server, right in [*((name, lease) for name in DEPLOYMENTS), (CONTROLLER_DEPLOYMENT, accounts)]:
        user = f"system:serviceaccount:{client.system_namespace}:{server}"
        review = {"spec": {"user": user, "resourceAttributes": right}}
        reply = await client.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
        if json.loads(reply)["status"]["allowed"]:
            return f"a binding still lets {server} {right['verb']} {right['resource']}"
    return None


async def remove_leftovers(client: Client) -> list[str]:
    """Removes the ConfigMaps, TLS Secret, Leases, finalizers and scheduling gates that Berth leaves behind.

    Returns the objects whose deletion was waiting on those finalizers. Raises Refused if Berth is still
    installed.
    """
    if await read_webhooks(client):
        raise Refused("nothing was changed: Berth is still installed, so nothing is left over")
    # A replica that is still stopping would put finalizers and Leases back.
    await until_clear("Berth to lose its rights", partial(_still_allowed, client), 30)
    # The policies that guard the Leases and the gate hold for a moment after their deletion.
    await until_clear("Berth's own objects to be deleted", partial(_delete_own_objects, client), 30)
    released = await _remove_finalizers(client)
    await until_clear("the scheduling gates to be lifted", partial(_lift_gates, client), 30)
    return released


async def uninstall(client: Client, progress: Callable[[str], None], *, purge: bool) -> Uninstallation:
    await check_not_helms(client, "uninstall")
    own = shipped(client.system_namespace)
    if await is_foreign_namespace(client):
        own = [item for item in own if item["kind"] != "Namespace"]
    objects = without_repeats([*own, *(await read_inventory(client)).objects])[::-1]
    data = [item for item in objects if _holds_users_data(item)]
    webhooks = [item for item in objects if item["kind"] in WEBHOOK_KINDS]
    delete = partial(_delete, client, Discovery(client))

    progress("Removing the webhooks")
    removed = await delete(webhooks)

    progress("Removing workloads, roles and policies")
    removed += await delete(item for item in objects if item not in (*webhooks, *data))

    progress("Removing finalizers")
    released = await remove_leftovers(client)

    if purge:
        progress("Removing Plans, Accounts, ResourceSets, Statements, usage and the namespace")
        # A namespace or a volume that came with the operator's manifests may hold what is none of Berth's.
        names = set(map(name_of, own))
        others = [item for item in data if item["kind"] in _CONTAINERS and name_of(item) not in names]
        # Plans go with their definition: the policy that guards them outlasts its own deletion by a moment.
        removed += await delete(item for item in data if item not in others and not is_plan(item))
        data = others
    return Uninstallation(purged=purge, removed=removed, kept=list(map(name_of, data)), released=released)
