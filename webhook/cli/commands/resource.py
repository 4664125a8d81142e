"""`berth resource`."""

import asyncio
import ipaddress
import math
import shutil
import time
from collections.abc import Mapping
from contextlib import aclosing
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any

from typer import Argument, Option

from webhook.cli.base import BadInput, Refused, checked, group, until_signalled, with_client
from webhook.cli.output import Output, age, complain, emit, say, table
from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.cluster.errors import ApiError
from webhook.cluster.publisher import Destination, find_node, publish, read_set
from webhook.cluster.survey import Survey, survey
from webhook.collector.script import Script, ScriptFault
from webhook.model.duration import MAX_SECONDS, parse_duration
from webhook.model.labels import check_object_name
from webhook.model.names import RESOURCE_PREFIX
from webhook.model.quantity import UNIT, format_quantity
from webhook.model.readings import Reading, parse_assignments, resource_name
from webhook.model.resource_set import MAX_VERSION, ResourceSet
from webhook.policy.scheduling.publishing import Rejected

app = group("Publish and read host and floating resources.")

Host = Annotated[str | None, Option(help="A Node's name, hostname or address.", show_default=False)]
Floating = Annotated[str | None, Option(help="The name of a set of floating resources.", show_default=False)]
Address = Annotated[str | None, Option(help="Record this IP address for the host.", show_default=False)]
Ttl = Annotated[
    str | None, Option(help="Grant nothing new once the figures are this old.", show_default=False)
]


async def _destination(
    client: Client, host: str | None, floating: str | None, address: str | None = None
) -> Destination:
    if host and not floating:
        canonical = address and str(checked(ipaddress.ip_address, address))
        return Destination(await find_node(client, host), "Host", canonical)
    if not floating or host:
        raise BadInput("give either --host or --floating")
    if address:
        raise BadInput("only a host has an --address")
    if await client.get(kinds.NODES, checked(check_object_name, floating)):
        raise Refused(f"{floating!r} is a Node, whose own set needs that name; use --host, or another name")
    return Destination(floating, "Floating")


def number(value: float) -> str:
    """Fractions as decimals, and large figures with their suffix."""
    return format_quantity(int(value) * UNIT) if value == int(value) else f"{Decimal(str(value)):f}"


def _confirm(stored: ResourceSet, report: Mapping[str, Reading]) -> None:
    """With all of each entry, since a report replaces all of it."""
    for name in report:
        entry = stored.spec.resources[name]
        figures = f"{name}={number(float(entry.value))},outside={number(float(entry.used_outside))}"
        life = f"stale after {entry.ttl_seconds} s" if entry.ttl_seconds else "never stale"
        say(f"{stored.name}: {figures} (version {entry.version}, {life})")


@app.command("set")
@with_client
async def set_values(
    client: Client,
    values: Annotated[list[str], Argument(metavar="NAME=VALUE[,outside=USED]...", show_default=False)],
    host: Host = None,
    floating: Floating = None,
    version: Annotated[
        int | None, Option(min=0, max=MAX_VERSION, help="Instead of each entry's next one.")
    ] = None,
    ttl: Ttl = None,
    address: Address = None,
) -> None:
    """Publish figures. They all change, or none does."""
    report = checked(parse_assignments, values)
    seconds = math.ceil(checked(parse_duration, ttl)) if ttl else None
    destination = await _destination(client, host, floating, address)
    _confirm(await publish(client, destination, report, version, seconds), report)


@app.command()
@with_client
async def collect(
    client: Client,
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", show_default=False)],
    host: Host = None,
    floating: Floating = None,
    interval: Annotated[str, Option(help="How often to run the command.")] = "30s",
    ttl: Annotated[str | None, Option(help="Three intervals unless given.", show_default=False)] = None,
    address: Address = None,
    keeps_running: Annotated[
        bool, Option("--keeps-running", help="The command never exits: publish from its first report on.")
    ] = False,
) -> None:
    """Keep running a command, and publish what it prints: NAME=VALUE lines, JSON, or an elim line."""
    period = checked(parse_duration, interval)
    seconds = min(MAX_SECONDS, math.ceil(checked(parse_duration, ttl) if ttl else 3 * period))
    if seconds <= period:
        raise BadInput("--ttl must be longer than --interval, or the figures would go stale between reports")
    if not shutil.which(command[0]):
        raise BadInput(f"{command[0]!r} is not a program that can be run")
    destination = await _destination(client, host, floating, address)
    # Patience ends soon enough for another try before the last good figures go stale.
    script = Script(command, period, patience=max(seconds - period, 3), keeps_running=keeps_running)

    async def keep_collecting() -> None:
        while True:
            started = time.monotonic()
            try:
                async with aclosing(script.run()) as stream:
                    async for report in stream:
                        _confirm(await publish(client, destination, report, None, seconds), report)
            except (ScriptFault, OSError) as error:
                complain(f"nothing new published: {command[0]} failed: {error}")
            except (ApiError, Rejected) as error:
                complain(f"nothing new published: {error}")
            await asyncio.sleep(started + period - time.monotonic())

    await until_signalled(keep_collecting())


@app.command()
@with_client
async def delete(
    client: Client,
    names: Annotated[
        list[str] | None, Argument(help="Without any, the whole set.", show_default=False)
    ] = None,
    host: Host = None,
    floating: Floating = None,
) -> None:
    """Withdraw resources. Pods that hold them keep running."""
    if host and not floating and await client.get(kinds.RESOURCE_SETS, host):
        destination = Destination(host, "Host")  # Its Node may be gone already.
    else:
        destination = await _destination(client, host, floating)
    stored = await read_set(client, destination)
    if stored is None:
        raise Refused(f"there is no ResourceSet {destination.name!r}")
    wanted = [checked(resource_name, each) for each in names or ()]
    if absent := [each for each in wanted if each not in stored.spec.resources]:
        raise Refused(f"{destination.name!r} does not publish {', '.join(absent)}")
    if wanted:
        await client.patch(kinds.RESOURCE_SETS, stored.key, {"spec": {"resources": dict.fromkeys(wanted)}})
    else:
        await client.delete(kinds.RESOURCE_SETS, stored.key)
    say(f"{destination.name}: deleted {', '.join(wanted)}".rstrip())


def _plain(value: float) -> float:
    return int(value) if value == int(value) else value


def describe_pool(found: Survey, owner: ResourceSet, resource: str, now: datetime) -> dict[str, Any]:
    entry, pool = owner.entries[resource], found.pool(owner, resource)
    seconds = entry.age(now)
    return {
        "name": resource.removeprefix(RESOURCE_PREFIX),
        "type": owner.spec.type,
        "set": owner.name,
        "capacity": _plain(float(entry.value)),
        "held": _plain((pool.capacity - pool.free) / UNIT),
        "usedOutside": _plain(float(entry.used_outside)),
        "free": _plain(max(0, pool.free) / UNIT),
        "version": entry.version,
        "ageSeconds": None if seconds is None else round(seconds, 1),
        "stale": pool.is_stale(now.timestamp()),
    }


def describe_pools(found: Survey) -> list[dict[str, Any]]:
    now = datetime.now(UTC)
    rows = [describe_pool(found, owner, resource, now) for owner in found.sets for resource in owner.entries]
    return sorted(rows, key=lambda row: (row["name"], row["set"]))


def list_pods(pods: Mapping[str, int]) -> list[str]:
    return [name if count == 1 else f"{name} ({number(count)})" for name, count in pods.items()]


def print_pools(rows: list[dict[str, Any]]) -> None:
    extra = [each for each in ("holders", "waiters") if each in rows[0]]
    table(
        ["resource", "type", "set", "capacity", "held", "outside", "free", "version", "age", "stale", *extra],
        (
            [
                *(row[each] for each in ("name", "type", "set")),
                *(number(row[each]) for each in ("capacity", "held", "usedOutside", "free")),
                *(row["version"], age(row["ageSeconds"]), "yes" if row["stale"] else "no"),
                *(", ".join(list_pods(row[each])) or "-" for each in extra),
            ]
            for row in rows
        ),
    )


@app.command()
@with_client
async def snapshot(
    client: Client,
    holders: Annotated[bool, Option("--holders", help="List the pods that hold each resource.")] = False,
    waiters: Annotated[bool, Option("--waiters", help="List the pods that wait for each, in order.")] = False,
    output: Output = None,
) -> None:
    """Show every resource as of one version."""
    found = await survey(client)
    if found.pods is None and (holders or waiters):
        raise Refused("--holders and --waiters need the right to list pods in every namespace")
    rows, sets = describe_pools(found), {each.name: each for each in found.sets}
    asked = {resource for pod in (found.pods or {}).values() for resource in pod.demand} if waiters else set()
    queues = {resource.removeprefix(RESOURCE_PREFIX): found.waiters(resource) for resource in sorted(asked)}
    for row in rows:
        if holders:
            row["holders"] = found.holders(sets[row["set"]], RESOURCE_PREFIX + row["name"])
        if waiters:
            row["waiters"] = queues.get(row["name"], {})
    unpublished = {
        name: queue for name, queue in queues.items() if queue and all(row["name"] != name for row in rows)
    }
    if output:
        extra = {"unpublished": unpublished} if waiters else {}
        emit({"version": str(found.snapshot.version), "resources": rows, **extra}, output)
        return
    say(f"Snapshot at version {found.snapshot.version}" + ("" if rows else ": nothing is published"))
    if rows:
        print_pools(rows)
    for name, queue in unpublished.items():
        say(f"Nobody publishes {name}. Waiting for it: {', '.join(list_pods(queue))}")
