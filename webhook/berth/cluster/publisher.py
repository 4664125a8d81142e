"""Writing a collector's readings into a ResourceSet."""

import asyncio
import random
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pydantic import ValidationError, model_validator

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.model.base import Metadata
from berth.model.errors import Refused
from berth.model.labels import is_object_name
from berth.model.readings import Reading
from berth.model.resource_set import Entry, ResourceSet, ResourceSetSpec, SetType
from berth.policy.queue.fit import name_conflicts
from berth.policy.queue.publishing import identify_host, next_entries

ATTEMPTS = 100


class _StoredSet(ResourceSet):
    """A ResourceSet whose unreadable entries read as zero, so that they can be replaced or deleted."""

    @model_validator(mode="before")
    @classmethod
    def _with_readable_entries(cls, given: Any) -> Any:
        spec = given.get("spec", {})
        entries = {name: _readable(entry) for name, entry in spec.get("resources", {}).items()}
        return {"metadata": given.get("metadata"), "spec": spec | {"resources": entries}}


def _readable(entry: dict[str, Any]) -> Entry | dict[str, Any]:
    try:
        return Entry.model_validate(entry)
    except ValidationError:
        return {"value": 0, "version": entry.get("version")}


STORED_SETS = kinds.RESOURCE_SETS.read_as(_StoredSet)


@dataclass(frozen=True)
class Destination:
    name: str
    type: SetType
    address: str | None = None
    goes_with_node: bool = False
    """Whether a set that has to be created is owned by its Node, so that Kubernetes deletes both together."""


async def find_node(client: Client, host: str) -> str:
    if is_object_name(host) and await client.get(kinds.NODES, host):
        return host
    return identify_host(host, await client.list(kinds.NODES), await client.list(STORED_SETS))


async def read_set(client: Client, destination: Destination) -> ResourceSet | None:
    found = await client.get(STORED_SETS, destination.name)
    if found and found.spec.type != destination.type:
        raise Refused(f"{destination.name!r} is a {found.spec.type} set, not a {destination.type} one")
    return found


def _stored_form(entry: Entry) -> dict[str, Any]:
    """Return a ResourceSet's entry as JSON for a merge patch. Unset fields are null, to remove old values."""
    return entry.model_dump(mode="json") | ({} if entry.used_outside else {"usedOutside": None})


async def _check_new_names(client: Client, destination: Destination, added: Mapping[str, Entry]) -> None:
    spec = ResourceSetSpec(type=destination.type, resources=dict(added))
    candidate = ResourceSet(metadata=Metadata(name=destination.name), spec=spec)
    # Hosts share names freely, and thousands of them may each make their first report at once.
    # Version 0 is the API server's cache. Otherwise it would read every set from etcd to apply the selector.
    rivals = {} if candidate.is_floating else {"fieldSelector": "spec.type=Floating", "resourceVersion": "0"}
    if conflicts := name_conflicts(candidate, await client.list(STORED_SETS, **rivals)):
        raise Refused("; ".join(conflicts))


async def _new_metadata(client: Client, destination: Destination) -> dict[str, Any]:
    name = destination.name
    if not destination.goes_with_node:
        return {"name": name}
    if (node := await client.get(kinds.NODES, name)) is None:
        raise Refused(f"the Node {name!r} is gone")
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.metadata.uid}
    return {"name": name, "ownerReferences": [owner]}


async def publish(
    client: Client,
    destination: Destination,
    report: Mapping[str, Reading],
    version: int | None,
    ttl: int | None,
) -> ResourceSet:
    """Write all of a collector's readings to a ResourceSet at once, leaving the set's other entries alone.

    The write is not conditional on the whole object, which other collectors and the ledger keep changing. The
    API server's rule that a changed entry's version must rise settles any race for one entry.
    """
    stored = await read_set(client, destination)
    for attempt in range(ATTEMPTS):
        had = stored.spec.resources if stored else {}
        entries = next_entries(had, report, version, ttl, datetime.now(UTC))
        if stored and not entries and destination.address in (None, stored.spec.address):
            return stored
        if added := {name: entry for name, entry in entries.items() if name not in had}:
            await _check_new_names(client, destination, added)
        spec: dict[str, Any] = {
            "type": destination.type,
            "resources": {name: _stored_form(entry) for name, entry in entries.items()},
        } | ({"address": destination.address} if destination.address else {})
        try:
            if stored:
                return await client.patch(STORED_SETS, stored.key, {"spec": spec})
            metadata = await _new_metadata(client, destination)
            return await client.create(STORED_SETS, STORED_SETS.manifest(metadata, spec=spec))
        except ApiError as error:
            if error.status not in (404, 409, 422):
                raise
            await asyncio.sleep(random.uniform(0, min(0.01 * attempt, 0.2)))
            before, stored = stored, await read_set(client, destination)
            if (before and before.spec) == (stored and stored.spec) and not error.is_conflict:
                raise  # Nobody got in between, so the write itself is at fault.
    raise Refused(f"other writers changed {destination.name!r} {ATTEMPTS} times in a row; try again")
