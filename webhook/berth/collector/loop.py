"""Running a script again and again, and publishing each of its reports."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from berth.api.resources.resources import Publication, publish_readings
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import unless_forbidden
from berth.cluster.publisher import Destination
from berth.collector.script import Report, Script, ScriptFault
from berth.model.errors import BerthError
from berth.model.quantity import Amounts, total
from berth.model.resource_set import MAX_RESOURCES
from berth.policy.queue.checkouts import HeldByHost, held_by, hostname, without_counted


@dataclass(frozen=True)
class Schedule:
    interval: float
    ttl_seconds: int
    keeps_running: bool


@dataclass(frozen=True)
class Failure:
    cause: str


@dataclass(frozen=True)
class Notice:
    """Something that an operator should know of a report that was published all the same."""

    text: str


async def _held_by_host(client: Client, destination: Destination) -> HeldByHost:
    selector = f"spec.nodeName={destination.name}" if destination.type == "Host" else "spec.nodeName!="
    held: dict[str, Amounts] = {}
    async for pod in client.each(kinds.PODS, fieldSelector=selector):
        if amounts := held_by(pod):
            held[hostname(pod)] = total([held.get(hostname(pod), {}), amounts])
    return held


async def _settled(
    client: Client, destination: Destination, report: Report, notify: Callable[[str], None]
) -> Report:
    """Pods are read after the licence server was, so one that ended in between counts as outside use."""
    if not any(reading.checkouts for reading in report.values()):
        return report
    held = await unless_forbidden(_held_by_host(client, destination))
    if held is None:
        notify("pods' checkouts count twice, because this collector may not list pods in every namespace")
    return {name: without_counted(name, reading, held or {}) for name, reading in report.items()}


async def collect(
    client: Client, destination: Destination, command: Sequence[str], schedule: Schedule
) -> AsyncGenerator[Publication | Failure | Notice]:
    """Never ends. After a failure the last good figures stay, until they go stale."""
    # The script is given up on soon enough for another try before then.
    patience = max(schedule.ttl_seconds - schedule.interval, 3)
    script = Script(command, schedule.interval, patience, schedule.keeps_running)
    notices: dict[str, None] = {}

    def notify(text: str) -> None:
        if len(notices) < MAX_RESOURCES:
            notices[text] = None

    while True:
        started = time.monotonic()
        try:
            async with aclosing(script.run(lambda cause: notify(f"left out: {cause}"))) as reports:
                async for report in reports:
                    settled = await _settled(client, destination, report, notify)
                    yield await publish_readings(client, destination, settled, None, schedule.ttl_seconds)
                    for text in notices:
                        yield Notice(text)
                    notices.clear()
        except (ScriptFault, OSError) as error:
            yield Failure("; ".join([f"{command[0]} failed: {error}", *notices]))
        except BerthError as error:
            yield Failure(str(error))
        notices.clear()
        await asyncio.sleep(started + schedule.interval - time.monotonic())
