"""The `berth resource` commands, which publish and show host and floating resources."""

import math
import shutil
from contextlib import aclosing
from typing import Annotated

from typer import Argument, Option

from berth import collector
from berth.api.berth import Berth
from berth.api.common.arguments import checked
from berth.api.resources.resources import find_destination
from berth.cli.base import even_if_incomplete, group, until_signalled, with_berth, with_client
from berth.cli.output import Format, Output, complain, say, show
from berth.cli.render.resources import print_publication, print_queue, print_snapshot
from berth.cluster.client import Client
from berth.model.errors import BadInput
from berth.model.formats import MAX_SECONDS, parse_duration
from berth.model.readings import parse_assignments
from berth.model.resource_set import MAX_VERSION

app = group("Publish and read host and floating resources.")

Host = Annotated[str | None, Option(help="A Node's name, hostname or address.")]
Floating = Annotated[str | None, Option(help="The name of a set of floating resources.")]
Address = Annotated[str | None, Option(help="Record this IP address for the host.")]
Ttl = Annotated[str | None, Option(help="Grant nothing new once the figures are this old.")]


@app.command("set")
@with_berth
async def set_values(
    berth: Berth,
    values: Annotated[
        list[str],
        Argument(
            metavar="NAME=VALUE[,outside=USED]...",
            help="Each resource's capacity, and how much of it is used outside the cluster.",
        ),
    ],
    host: Host = None,
    floating: Floating = None,
    version: Annotated[
        int | None, Option(min=0, max=MAX_VERSION, help="Instead of each entry's next one.")
    ] = None,
    ttl: Ttl = None,
    address: Address = None,
    output: Output = None,
) -> None:
    """Publish the capacities of host or floating resources. All of them are written, or none is."""
    readings = checked(parse_assignments, values)
    publication = await berth.resources.publish(
        {name: reading.value for name, reading in readings.items()},
        used_outside={name: reading.outside for name, reading in readings.items()},
        host=host,
        floating=floating,
        version=version,
        ttl_seconds=checked(parse_duration, ttl) if ttl else None,
        address=address,
    )
    show(publication, output, print_publication)


@app.command()
@with_client
async def collect(
    client: Client,
    command: Annotated[
        list[str],
        Argument(metavar="-- COMMAND...", help="The program that prints the figures, and its arguments."),
    ],
    host: Host = None,
    floating: Floating = None,
    interval: Annotated[str, Option(help="How often to run the command.")] = "30s",
    ttl: Annotated[str | None, Option(help="Three intervals unless given.")] = None,
    address: Address = None,
    keeps_running: Annotated[
        bool, Option("--keeps-running", help="The command never exits: publish from its first report on.")
    ] = False,
    output: Output = None,
) -> None:
    """Keep running a command, and publish what it prints: NAME=VALUE lines, JSON, or an elim line."""
    period = checked(parse_duration, interval)
    seconds = min(MAX_SECONDS, math.ceil(checked(parse_duration, ttl) if ttl else 3 * period))
    if seconds <= period:
        raise BadInput("--ttl must be longer than --interval, or the figures would go stale between reports")
    if not shutil.which(command[0]):
        raise BadInput(f"{command[0]!r} is not a program that can be run")
    destination = await find_destination(client, host, floating, address)
    schedule = collector.Schedule(period, seconds, keeps_running)

    async def keep_collecting() -> None:
        async with aclosing(collector.collect(client, destination, command, schedule)) as outcomes:
            async for outcome in outcomes:
                if isinstance(outcome, str):
                    complain(outcome)
                    continue
                if output is Format.YAML:
                    say("---")
                show(outcome, output, print_publication)

    await until_signalled(keep_collecting())


@app.command()
@with_berth
async def delete(
    berth: Berth,
    names: Annotated[list[str] | None, Argument(help="Without any, the whole set.")] = None,
    host: Host = None,
    floating: Floating = None,
    output: Output = None,
) -> None:
    """Withdraw resources. Pods that hold them keep running."""
    withdrawal = await berth.resources.delete(names or None, host=host, floating=floating)
    outcome = "deleted" if withdrawal.set_deleted else f"deleted {', '.join(withdrawal.resources)}"
    show(withdrawal, output, lambda _: say(f"{withdrawal.set}: {outcome}"))


@app.command()
@with_berth
async def snapshot(
    berth: Berth,
    holders: Annotated[bool, Option("--holders", help="List the pods that hold each resource.")] = False,
    waiters: Annotated[bool, Option("--waiters", help="List the pods that wait for each, in order.")] = False,
    output: Output = None,
) -> None:
    """Show all host and floating resources as they were at one moment."""
    async with even_if_incomplete(berth.resources.snapshot(holders=holders, waiters=waiters)) as found:
        show(found, output, print_snapshot)


@app.command()
@with_berth
async def queue(
    berth: Berth,
    name: Annotated[str | None, Argument(help="Without it, every resource.")] = None,
    output: Output = None,
) -> None:
    """List the pods that wait, in order, each with its reason."""
    async with even_if_incomplete(berth.resources.queue(name)) as found:
        show(found, output, print_queue)
