"""Publishing and reading host and floating resources."""

import ipaddress
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from berth.api.common.arguments import Quantity, as_text, checked, distinct_names
from berth.api.resources.pools import ResourceQueue, ResourceSnapshot, describe_queue, describe_snapshot
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.listing import Listing
from berth.cluster.pools import read_pools
from berth.cluster.publisher import STORED_SETS, Destination, find_node, publish, read_set
from berth.model.base import Object
from berth.model.errors import BadInput, NotFound, Refused
from berth.model.formats import MAX_SECONDS
from berth.model.labels import check_object_name
from berth.model.readings import Reading, parse_assignments, resource_name
from berth.model.resource_set import MAX_VERSION
from berth.model.result import Number, Result


@dataclass(frozen=True)
class PublishedResource(Result):
    name: str
    value: Number
    used_outside: Number
    version: int
    ttl_seconds: int | None


@dataclass(frozen=True)
class Publication(Result):
    set: str
    resources: tuple[PublishedResource, ...]


@dataclass(frozen=True)
class Withdrawal(Result):
    set: str
    resources: tuple[str, ...]
    set_deleted: bool


async def find_destination(
    client: Client, host: str | None, floating: str | None, address: str | None = None
) -> Destination:
    if host and not floating:
        canonical = address and str(checked(ipaddress.ip_address, address))
        return Destination(await find_node(client, host), "Host", canonical)
    if not floating or host:
        raise BadInput("one set must be named", "give either {host=} or {floating=}")
    if address:
        raise BadInput("only a host has an address", "leave out {address=}")
    if await client.get(kinds.NODES, checked(check_object_name, floating)):
        raise Refused(
            f"{floating!r} is a Node, whose own set needs that name", "use {host=}, or another name"
        )
    return Destination(floating, "Floating")


async def publish_readings(
    client: Client,
    destination: Destination,
    readings: Mapping[str, Reading],
    version: int | None,
    ttl_seconds: int | None,
) -> Publication:
    stored = await publish(client, destination, readings, version, ttl_seconds)
    entries = {name: stored.spec.resources[name] for name in readings}
    return Publication(
        stored.name,
        tuple(
            PublishedResource(name, entry.value, entry.used_outside, entry.version, entry.ttl_seconds)
            for name, entry in entries.items()
        ),
    )


class Resources:
    """Publishes, withdraws and reads host and floating resources, as `berth.resources`.

    Methods name a ResourceSet by `host`, which is a Node's name, hostname or address, or by `floating`.
    """

    def __init__(self, client: Client) -> None:
        self._client = client

    async def publish(
        self,
        values: Mapping[str, Quantity],
        *,
        host: str | None = None,
        floating: str | None = None,
        used_outside: Mapping[str, Quantity] | None = None,
        version: int | None = None,
        ttl_seconds: float | None = None,
        address: str | None = None,
    ) -> Publication:
        """Writes the resource amounts in `values` to the ResourceSet that `host` or `floating` names.

        Either all of them are written or none is. The set's other resources are unchanged.
        """
        outside = used_outside or {}
        if strangers := sorted(outside.keys() - values.keys()):
            raise BadInput(f"used_outside names {', '.join(strangers)}, which has no value")
        if version is not None and not 0 <= version <= MAX_VERSION:
            raise BadInput(f"a version is from 0 to {MAX_VERSION}")
        if ttl_seconds is not None and not 0 < ttl_seconds <= MAX_SECONDS:
            raise BadInput(f"ttl_seconds is above 0, and at most {MAX_SECONDS}")
        words = [
            f"{name}={as_text(value)},outside={as_text(outside.get(name, 0))}"
            for name, value in values.items()
        ]
        readings = checked(parse_assignments, words)
        destination = await find_destination(self._client, host, floating, address)
        seconds = None if ttl_seconds is None else math.ceil(ttl_seconds)
        return await publish_readings(self._client, destination, readings, version, seconds)

    async def delete(
        self, names: Iterable[str] | None = None, *, host: str | None = None, floating: str | None = None
    ) -> Withdrawal:
        """Removes the resources `names` from a ResourceSet, or deletes the set if None. Pods keep running."""
        client = self._client
        if host and not floating and await client.get(kinds.RESOURCE_SETS.read_as(Object), host):
            destination = Destination(host, "Host")  # Its Node may be gone already.
        else:
            destination = await find_destination(client, host, floating)
        stored = await read_set(client, destination)
        if stored is None:
            raise NotFound(f"there is no ResourceSet {destination.name!r}")
        if names is None:
            await client.delete(STORED_SETS, stored.key)
            return Withdrawal(stored.name, tuple(stored.spec.resources), set_deleted=True)
        wanted = [checked(resource_name, name) for name in distinct_names(names, "names")]
        if absent := [name for name in wanted if name not in stored.spec.resources]:
            raise NotFound(f"{destination.name!r} does not publish {', '.join(absent)}")
        await client.patch(STORED_SETS, stored.key, {"spec": {"resources": dict.fromkeys(wanted)}})
        return Withdrawal(stored.name, tuple(wanted), set_deleted=False)

    async def snapshot(self, *, holders: bool = False, waiters: bool = False) -> ResourceSnapshot:
        """Reads all host and floating resources at one moment, and if asked, who holds or waits for each."""
        listing = Listing(self._client)
        pools = await read_pools(listing)
        if pools.pods is None and (holders or waiters):
            raise Refused("holders and waiters need the right to list pods in every namespace")
        return await listing.complete(describe_snapshot(pools, holders=holders, waiters=waiters))

    async def queue(self, name: str | None = None) -> ResourceQueue:
        """Lists the pods that wait for the resource `name`, or for any, in order and with reasons."""
        wanted, listing = name and checked(resource_name, name), Listing(self._client)
        pools = await read_pools(listing)
        if pools.queue is None or not pools.is_order_exact:
            raise Refused(
                "the whole queue needs the rights of the ClusterRole berth-admin",
                "a pod's own place is in its Events",
            )
        found = describe_queue(pools.queue, wanted)
        if wanted and not found.waiters and all(wanted not in owner.spec.resources for owner in pools.sets):
            raise NotFound(f"nobody publishes {wanted}, and no pod waits for it")
        return await listing.complete(found)
