"""Adding and removing one finalizer, and no other."""

from typing import Any

from berth.cluster.client import Client
from berth.cluster.errors import retrying
from berth.cluster.kinds import Kind
from berth.model.base import Key, Object


async def set_finalizer(
    client: Client, kind: Kind[Any], item: Object, finalizer: str, *, present: bool
) -> None:
    others = [name for name in item.metadata.finalizers if name != finalizer]
    changes = {"metadata": {"finalizers": [*others, finalizer] if present else others}}
    await client.patch(kind, item.key, changes, if_version=item.version)


async def remove_finalizer(client: Client, kind: Kind[Any], key: Key, finalizer: str) -> None:
    async def attempt() -> None:
        item = await client.get(kind, key.name, key.namespace)
        if item and finalizer in item.metadata.finalizers:
            await set_finalizer(client, kind, item, finalizer, present=False)

    await retrying(attempt)
