"""What `berth install` applied, kept in a ConfigMap for `berth status` and `berth uninstall`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.install.manifests import WEBHOOK_KINDS, Manifest, key_of

INVENTORY = "berth-inventory"


@dataclass(frozen=True)
class Inventory:
    objects: list[Manifest]
    """The kind, name and labels of all that any install has applied, since an upgrade deletes nothing."""
    webhook_configurations: list[Manifest]
    """Those that were registered last."""


async def read_inventory(client: Client) -> Inventory:
    """Empty for an installation that was made with kubectl."""
    found = await client.get(kinds.CONFIG_MAPS, INVENTORY, client.system_namespace)
    data = found.data if found else {}
    return Inventory(
        json.loads(data.get("objects", "[]")), json.loads(data.get("webhookConfigurations", "[]"))
    )


def _reference(manifest: Manifest) -> Manifest:
    metadata = {
        key: value for key, value in manifest["metadata"].items() if key in ("name", "namespace", "labels")
    }
    return {"apiVersion": manifest["apiVersion"], "kind": manifest["kind"], "metadata": metadata}


def without_repeats(manifests: Sequence[Manifest]) -> list[Manifest]:
    return list({(each["apiVersion"], each["kind"], key_of(each)): each for each in manifests}.values())


async def add_to_inventory(client: Client, manifests: Sequence[Manifest]) -> None:
    earlier = await read_inventory(client)
    registered = [each for each in manifests if each["kind"] in WEBHOOK_KINDS]
    data = {
        "objects": json.dumps(without_repeats([*earlier.objects, *map(_reference, manifests)])),
        "webhookConfigurations": json.dumps(registered or earlier.webhook_configurations),
    }
    metadata = {"name": INVENTORY, "namespace": client.system_namespace}
    await client.apply(kinds.CONFIG_MAPS, kinds.CONFIG_MAPS.manifest(metadata, data=data))
