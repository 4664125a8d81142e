"""Taking Berth out, in an order that blocks nothing and strands nothing."""

import json
from collections.abc import Callable, Iterable, Sequence

from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.cluster.errors import ApiError
from webhook.cluster.finalizers import remove_finalizer
from webhook.install.apply import WEBHOOK_KINDS, until_clear
from webhook.install.manifests import Manifest, key_of, kind_of
from webhook.model.base import Key, Object
from webhook.model.names import (
    ACCOUNT_FINALIZER,
    CONTROLLER_DEPLOYMENT,
    ENFORCEMENT_CONFIG_MAP,
    LIMIT_FINALIZER,
    SYSTEM_NAMESPACE,
    TLS_SECRET,
)

# The namespace holds the shared ResourceLimits.
_HOLD_USERS_DATA = ("Namespace", "CustomResourceDefinition", kinds.PLANS.kind)


async def _delete(client: Client, manifests: Iterable[Manifest]) -> None:
    for each in manifests:
        await client.delete(kind_of(each), key_of(each), propagationPolicy="Background")


async def _remove_finalizers(client: Client) -> list[str]:
    """Of all ConfigMaps, not only labelled ones: a limit may have lost its label while Berth was down."""
    released = []
    for kind, finalizer in ((kinds.ACCOUNTS, ACCOUNT_FINALIZER), (kinds.CONFIG_MAPS, LIMIT_FINALIZER)):
        headers = kind.read_as(Object)
        try:
            for each in await client.list(headers):
                if finalizer in each.metadata.finalizers:
                    await remove_finalizer(client, headers, each.key, finalizer)
                    released += [f"{kind.kind} {each.key}"] if each.metadata.deletion_timestamp else []
        except ApiError as error:
            if not error.is_missing:
                raise
    return released


async def _still_allowed(client: Client) -> str | None:
    review = {
        "user": f"system:serviceaccount:{SYSTEM_NAMESPACE}:{CONTROLLER_DEPLOYMENT}",
        "resourceAttributes": {"group": "berth.mcp", "resource": "accounts", "verb": "patch"},
    }
    reply = await client.request(
        "POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": review}
    )
    return "another binding lets it write Accounts" if json.loads(reply)["status"]["allowed"] else None


async def uninstall(
    client: Client, manifests: Sequence[Manifest], progress: Callable[[str], None], *, purge: bool
) -> list[str]:
    """Returns what was marked for deletion, and was held back by Berth until now."""
    progress("Removing the webhooks")
    await _delete(client, reversed([each for each in manifests if each["kind"] in WEBHOOK_KINDS]))

    progress("Removing workloads, roles and policies")
    await _delete(
        client,
        reversed([each for each in manifests if each["kind"] not in (*WEBHOOK_KINDS, *_HOLD_USERS_DATA)]),
    )
    # A replica that is still stopping would put the finalizers back.
    await until_clear("Berth to lose its rights", lambda: _still_allowed(client), 30)

    progress("Removing finalizers")
    released = await _remove_finalizers(client)
    await client.delete(kinds.CONFIG_MAPS, Key(SYSTEM_NAMESPACE, ENFORCEMENT_CONFIG_MAP))
    await client.delete(kinds.SECRETS, Key(SYSTEM_NAMESPACE, TLS_SECRET))

    if purge:
        progress("Removing Plans, Accounts, ResourceSets, usage and the namespace")
        await _delete(client, reversed([each for each in manifests if each["kind"] in _HOLD_USERS_DATA]))
    return released
