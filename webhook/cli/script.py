"""Running a site's collector script, and telling its reports from its failures."""

import asyncio
import codecs
import os
import signal
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress

from webhook.model.readings import Reading, Unfinished, parse_output

MAX_OUTPUT_BYTES = 1 << 20
# Lines that follow each other this closely are one report, and a script that then fails takes it back.
QUIET_SECONDS = 0.15
# A script that corrects itself sooner than this may yet be about to exit.
SETTLED_SECONDS = 0.8


class ScriptFault(Exception):
    pass


class _Output:
    """What a script printed since it was last read."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self.text = ""
        self.has_ended = False

    async def gather(self) -> None:
        """Read until the script pauses, or ends."""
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

    def take(self) -> dict[str, Reading]:
        whole = self.text if self.has_ended else self.text[: self.text.rfind("\n") + 1]
        try:
            report = parse_output(whole)
        except ValueError as error:
            if isinstance(error, Unfinished) and not self.has_ended:
                return {}
            raise ScriptFault(f"its output cannot be read: {error}") from None
        self.text = self.text[len(whole) :]
        return report


async def reports(command: Sequence[str], patience: float) -> AsyncGenerator[dict[str, Reading]]:
    """Run `command` once.

    Its output is one report, which counts if it exits with 0. Once it repeats a name it has shown itself to
    be a script that keeps running, and each report counts as it comes.
    """
    process = await asyncio.create_subprocess_exec(
        *command, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE, start_new_session=True
    )
    output, started = _Output(process), time.monotonic()
    deadline = started + patience
    held: dict[str, Reading] = {}
    keeps_running = False
    try:
        while not output.has_ended:
            if time.monotonic() > deadline:
                raise ScriptFault(f"it neither finished nor reported anew within {patience:g} s")
            await output.gather()
            if output.has_ended and process.returncode:
                raise ScriptFault(f"it exited with status {process.returncode}")
            report = output.take()
            keeps_running |= (
                bool(held.keys() & report.keys()) and time.monotonic() - started > SETTLED_SECONDS
            )
            held |= report
            if held and (keeps_running or output.has_ended):
                yield held
                held, deadline = {}, time.monotonic() + patience
            elif output.has_ended and not keeps_running:
                raise ScriptFault("it printed no resource")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        # Its pipe must be drained, or waiting for it would never end.
        with suppress(TimeoutError):
            await asyncio.wait_for(process.communicate(), 1)
