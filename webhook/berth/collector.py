"""Running a site's collector script again and again, and publishing each of its reports."""

import asyncio
import codecs
import os
import signal
import time
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

from berth.api.resources.resources import Publication, publish_readings
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import unless_forbidden
from berth.cluster.publisher import Destination
from berth.model.errors import BerthError
from berth.model.quantity import Amounts, total
from berth.model.readings import Reading, Unfinished, parse_output
from berth.model.resource_set import MAX_RESOURCES
from berth.policy import charge
from berth.policy.queue.publishing import HeldByHost, hostname, without_counted

MAX_OUTPUT_BYTES = 1 << 20
# Lines that follow each other this closely are one report, and a script that then fails takes it back.
QUIET_SECONDS = 0.15
# A script that corrects itself sooner than this may yet be about to exit.
SETTLED_SECONDS = 0.8
# How long part of a round waits for the names that came with it last time.
ROUND_SECONDS = 2.0

Report = dict[str, Reading]


@dataclass(frozen=True)
class Schedule:
    interval: float
    ttl_seconds: int
    keeps_running: bool


class ScriptFault(Exception):
    """A run of the collector script failed, or printed nothing that can be published."""


class _Output:
    """Reads a running script's standard output, and parses the complete lines."""

    def __init__(self, process: asyncio.subprocess.Process, on_skip: Callable[[str], None]) -> None:
        self._process = process
        self._on_skip = on_skip
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self.text = ""
        self.has_ended = False

    async def gather(self) -> None:
        """Read the script's output into `text`, until the script pauses or ends."""
        assert self._process.stdout
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline:
            # Noted before reading, so that nothing it printed before it ended is missed.
            had_exited = self._process.returncode is not None
            try:
                async with asyncio.timeout(QUIET_SECONDS):
                    chunk = await self._process.stdout.read(65536)
                    if not chunk:
                        await self._process.wait()
            except TimeoutError:
                self.has_ended = had_exited  # A child that it left behind may hold the pipe open.
                return
            if not chunk:
                self.has_ended = True
                return
            self.text += self._decoder.decode(chunk)
            if len(self.text) > MAX_OUTPUT_BYTES:
                raise ScriptFault("it printed more than 1 MiB at once")

    def take(self) -> Report:
        whole = self.text if self.has_ended else self.text[: self.text.rfind("\n") + 1]
        try:
            report = parse_output(whole, self._on_skip)
        except ValueError as error:
            if isinstance(error, Unfinished) and not self.has_ended:
                return {}
            raise ScriptFault(f"its output cannot be read: {error}") from None
        self.text = self.text[len(whole) :]
        return report


class Rounds:
    """Groups the output of a collector script that never exits into reports.

    A round is one pass over the script's resources. Its figures are published together.
    """

    def __init__(self, begun: Report, now: float) -> None:
        self._held, self._since = dict(begun), now
        self._usual = set(begun)

    def add(self, lines: Report, now: float) -> Iterator[Report]:
        if lines.keys() & self._held.keys() and self._held.keys() - lines.keys():
            yield self.take()  # The next round has begun.
        if not self._held:
            self._since = now
        self._held |= lines
        if self._held and (self._held.keys() >= self._usual or now - self._since > ROUND_SECONDS):
            yield self.take()

    def take(self) -> Report:
        report, self._held, self._usual = self._held, {}, set(self._held)
        return report


class Script:
    """Runs a collector script, and yields its reports.

    Normally a run's whole output is one report, yielded only if the script exits with 0. With
    `keeps_running`, or once a running script prints a resource's name again, each round of figures is yielded
    as it arrives.
    """

    def __init__(self, command: Sequence[str], interval: float, patience: float, keeps_running: bool) -> None:
        self._command = command
        self._interval = interval
        self._patience = patience
        self._keeps_running = keeps_running
        self._has_exited = False

    async def run(self, on_skip: Callable[[str], None] = lambda _: None) -> AsyncGenerator[Report]:
        process = await asyncio.create_subprocess_exec(
            *self._command,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        output, started = _Output(process, on_skip), time.monotonic()
        deadline = started + self._patience
        # One that exited last time is given until its next run is due to do so again.
        settled = started + (self._interval if self._has_exited else SETTLED_SECONDS)
        held: Report = {}
        rounds = Rounds({}, started) if self._keeps_running else None
        try:
            while not output.has_ended:
                if time.monotonic() > deadline:
                    raise self._silence(has_printed=bool(held) and rounds is None)
                await output.gather()
                if output.has_ended and process.returncode:
                    raise ScriptFault(f"it exited with status {process.returncode}")
                lines, now = output.take(), time.monotonic()
                if rounds is None and held.keys() & lines.keys() and now > settled and not output.has_ended:
                    rounds = Rounds(held, now)
                held |= lines
                for report in rounds.add(lines, now) if rounds else ():
                    yield report
                    deadline = time.monotonic() + self._patience
            if not held:
                raise ScriptFault("it printed no resource")
            if rest := rounds.take() if rounds else held:
                yield rest
        finally:
            self._has_exited = output.has_ended and time.monotonic() - started < self._interval
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            # Its pipe must be drained, or waiting for it would never end.
            with suppress(TimeoutError):
                await asyncio.wait_for(process.communicate(), 1)

    def _silence(self, *, has_printed: bool) -> ScriptFault:
        message = f"it neither finished nor reported anew within {self._patience:g} s"
        if has_printed:
            message += (
                "; if it is meant to keep running, pass --keeps-running and its own period as --interval"
            )
        return ScriptFault(message)


async def _held_by_host(client: Client, destination: Destination) -> HeldByHost:
    selector = f"spec.nodeName={destination.name}" if destination.type == "Host" else "spec.nodeName!="
    held: dict[str, Amounts] = {}
    async for pod in client.each(kinds.PODS, fieldSelector=selector):
        if amounts := charge.held(pod):
            held[hostname(pod)] = total([held.get(hostname(pod), {}), amounts])
    return held


async def _without_pods_checkouts(
    client: Client, destination: Destination, report: Report, notify: Callable[[str], None]
) -> Report:
    """Return a licence report in which the seats used outside the cluster exclude those that pods hold.

    Pods are read after the licence server was, so one that ended in between counts as outside use.
    """
    if not any(reading.checkouts for reading in report.values()):
        return report
    held = await unless_forbidden(_held_by_host(client, destination))
    if held is None:
        notify("pods' checkouts count twice, because this collector may not list pods in every namespace")
    return {name: without_counted(name, reading, held or {}) for name, reading in report.items()}


async def collect(
    client: Client, destination: Destination, command: Sequence[str], schedule: Schedule
) -> AsyncGenerator[Publication | str]:
    """Run the collector `command` on its schedule for ever, and publish each report that it prints.

    Yield each publication, and a message for each failure or warning. After a failure the last good figures
    stay, until they go stale.
    """
    destination = replace(destination, goes_with_node=destination.type == "Host")
    # The script is given up on soon enough for another try before its figures go stale.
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
                    figures = await _without_pods_checkouts(client, destination, report, notify)
                    yield await publish_readings(client, destination, figures, None, schedule.ttl_seconds)
                    for text in notices:
                        yield text
                    notices.clear()
        except (ScriptFault, OSError) as error:
            yield "; ".join([f"nothing new published: {command[0]} failed: {error}", *notices])
        except BerthError as error:
            yield f"nothing new published: {error}"
        notices.clear()
        await asyncio.sleep(started + schedule.interval - time.monotonic())
