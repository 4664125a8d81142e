"""Running a script again and again, and publishing each of its reports."""

import asyncio
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from webhook.api.resources import Publication, publish_readings
from webhook.cluster.client import Client
from webhook.cluster.publisher import Destination
from webhook.collector.script import Script, ScriptFault
from webhook.model.errors import BerthError


@dataclass(frozen=True)
class Schedule:
    interval: float
    ttl_seconds: int
    keeps_running: bool


@dataclass(frozen=True)
class Failure:
    cause: str


async def collect(
    client: Client, destination: Destination, command: Sequence[str], schedule: Schedule
) -> AsyncGenerator[Publication | Failure]:
    """Never ends. After a failure the last good figures stay, until they go stale."""
    # The script is given up on soon enough for another try before then.
    patience = max(schedule.ttl_seconds - schedule.interval, 3)
    script = Script(command, schedule.interval, patience, schedule.keeps_running)
    while True:
        started = time.monotonic()
        try:
            async with aclosing(script.run()) as reports:
                async for report in reports:
                    yield await publish_readings(client, destination, report, None, schedule.ttl_seconds)
        except (ScriptFault, OSError) as error:
            yield Failure(f"{command[0]} failed: {error}")
        except BerthError as error:
            yield Failure(str(error))
        await asyncio.sleep(started + schedule.interval - time.monotonic())
