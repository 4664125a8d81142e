"""Whether each webhook is still sent the requests that it was installed for."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from berth.cluster.client import Client
from berth.cluster.kinds import Kind
from berth.install.enforcement import is_switched_off
from berth.install.live import read_manifest
from berth.install.manifests import Manifest, key_of

SCOPE_FIELDS = ("namespaceSelector", "objectSelector", "matchConditions", "rules")
JSON_PATCH = "application/json-patch+json"


def _canonical(value: Any) -> Any:
    """Without order, which means nothing in these fields, nor what the API server fills in or leaves out."""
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
    """The webhook's place in `found`, the field, and its value in `wanted`."""
    by_name = {webhook["name"]: webhook for webhook in wanted.get("webhooks", ())}
    for index, webhook in enumerate(found.get("webhooks", ())):
        if webhook["name"] not in by_name:
            continue
        for field in SCOPE_FIELDS:
            value = by_name[webhook["name"]].get(field)
            if field == "objectSelector" and is_switched_off(webhook):
                continue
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
    """Server-side apply leaves alone what someone else has added, such as a selector where there was none."""
    key = key_of(wanted)
    found = await read_manifest(client, kind, key) or {}
    steps = []
    for index, field, value in _changed_fields(wanted, found):
        steps += [
            {"op": "test", "path": f"/webhooks/{index}/name", "value": found["webhooks"][index]["name"]},
            {"op": "add", "path": f"/webhooks/{index}/{field}", "value": value},
        ]
    if steps:
        await client.request("PATCH", kind.path(*key), steps, content_type=JSON_PATCH)
