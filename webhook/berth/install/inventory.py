"""The record of what `berth install` applied, and comparing the live webhooks with that record."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import Json

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.kinds import Kind
from berth.cluster.resolve import MATCHES_NOTHING
from berth.install.live import read_manifest
from berth.install.manifests import WEBHOOK_KINDS, Manifest, key_of
from berth.model.base import Model

INVENTORY = "berth-inventory"
# The fields of a webhook that decide which requests it is sent.
_SCOPE_FIELDS = ("namespaceSelector", "objectSelector", "matchConditions", "rules")


class Inventory(Model):
    objects: Json[list[Manifest]] = []
    """The kind, name and labels of every object that any install has applied. An upgrade deletes none."""
    webhook_configurations: Json[list[Manifest]] = []
    """The webhook configurations as the latest install registered them."""


async def read_inventory(client: Client) -> Inventory:
    """Read the record of what `berth install` has applied. It is empty if Berth was installed otherwise."""
    found = await client.get(kinds.CONFIG_MAPS, INVENTORY, client.system_namespace)
    return Inventory.model_validate(found.data if found else {})


def _reference(manifest: Manifest) -> Manifest:
    metadata = {
        key: value for key, value in manifest["metadata"].items() if key in ("name", "namespace", "labels")
    }
    return {"apiVersion": manifest["apiVersion"], "kind": manifest["kind"], "metadata": metadata}


def without_repeats(manifests: Sequence[Manifest]) -> list[Manifest]:
    return list({(item["apiVersion"], item["kind"], key_of(item)): item for item in manifests}.values())


async def add_to_inventory(client: Client, manifests: Sequence[Manifest]) -> None:
    earlier = await read_inventory(client)
    registered = [manifest for manifest in manifests if manifest["kind"] in WEBHOOK_KINDS]
    data = {
        "objects": json.dumps(without_repeats([*earlier.objects, *map(_reference, manifests)])),
        "webhookConfigurations": json.dumps(registered or earlier.webhook_configurations),
    }
    metadata = {"name": INVENTORY, "namespace": client.system_namespace}
    await client.apply(kinds.CONFIG_MAPS, kinds.CONFIG_MAPS.manifest(metadata, data=data))


def _canonical(value: Any) -> Any:
    """Normalise a webhook's field for comparison: sort it, and drop empty values and the default scope."""
    if isinstance(value, list):
        return sorted((_canonical(item) for item in value), key=json.dumps)
    if isinstance(value, dict):
        return {
            key: _canonical(item)
            for key, item in sorted(value.items())
            if item not in (None, [], {}) and (key, item) != ("scope", "*")
        }
    return value


def _changed_fields(wanted: Manifest, found: Manifest) -> Iterator[tuple[int, str, Any]]:
    """Yield the selectors, match conditions and rules in which the live webhooks differ from `wanted`.

    Each item is the webhook's index in the live configuration `found`, the field's name and its wanted value.
    """
    by_name = {webhook["name"]: webhook for webhook in wanted.get("webhooks", ())}
    for index, webhook in enumerate(found.get("webhooks", ())):
        if webhook["name"] not in by_name:
            continue
        for field in _SCOPE_FIELDS:
            value = by_name[webhook["name"]].get(field)
            if field == "objectSelector" and webhook.get(field) == MATCHES_NOTHING.to_json():
                continue  # Enforcement is off.
            if (_canonical(value) or None) != (_canonical(webhook.get(field)) or None):
                yield index, field, value


def scope_changes(wanted: Manifest, found: Manifest | None) -> Sequence[str]:
    role = wanted["kind"].removesuffix("WebhookConfiguration").lower()
    if found is None:
        return [f"the {role} webhooks are missing"]
    names = [webhook["name"] for webhook in found.get("webhooks", ())]
    missing = [webhook["name"] for webhook in wanted.get("webhooks", ()) if webhook["name"] not in names]
    return [
        *(f"the {role} webhook {name} is missing" for name in missing),
        *(
            f"the {role} webhook {names[index]} has had its {field} changed"
            for index, field, _ in _changed_fields(wanted, found)
        ),
    ]


async def restore_scope(client: Client, kind: Kind[Any], wanted: Manifest) -> None:
    """Patch the selectors, conditions and rules of registered webhooks back to those of `wanted`.

    Server-side apply leaves alone what someone else has added, such as a selector where there was none.
    """
    key = key_of(wanted)
    found = await read_manifest(client, kind, key) or {}
    steps = []
    for index, field, value in _changed_fields(wanted, found):
        steps += [
            {"op": "test", "path": f"/webhooks/{index}/name", "value": found["webhooks"][index]["name"]},
            {"op": "add", "path": f"/webhooks/{index}/{field}", "value": value},
        ]
    if steps:
        await client.request("PATCH", kind.path(*key), steps, content_type="application/json-patch+json")
