"""Writing one of this process's journals. Nobody else writes it, so no write conflicts."""

import asyncio
import logging
import socket
import time
from collections import deque
from collections.abc import Collection

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.model.base import Object
from berth.model.journal import JOURNAL_LABEL, journal_annotations
from berth.runtime.clock import moment
from berth.runtime.metrics import LEDGER_WRITES
from berth.runtime.waiting import signalled

log = logging.getLogger(__name__)

JOURNALS = kinds.LEASES.read_as(Object)
# Only while writes fail can there be more. An intent whose withdrawal is lost is settled by a read.
MAX_WITHDRAWN = 2000
# An idle journal is written this often, which shows that its process lives and that the watch works.
HEARTBEAT_SECONDS = 10.0
# Forgotten intents leave the journal with the next write, or after this long.
TIDY_SECONDS = 1.0
WRITE_SECONDS, RETRY_SECONDS = 5.0, 0.25
# A write costs the API server as much as a pod, so under load it waits for most of the crowd that the last
# one saw. The longest wait is a multiple of the last write's time.
GATHER_SHARE, GATHER_WRITES, MAX_GATHER_SECONDS = 0.5, 2, 0.05


class JournalWriter:
    def __init__(self, client: Client, topic: str, name: str, *, is_spare: bool) -> None:
        self.name = name
        self.size = 0
        self.written_serial = 0
        """Of the last version that the API server confirmed."""
        self._client = client
        self._topic = topic
        self._is_spare = is_spare
        self._lines: dict[str, str] = {}
        self._withdrawn: deque[str] = deque(maxlen=MAX_WITHDRAWN)
        self._over: frozenset[str] = frozenset()
        self._version: int | None = 0
        """What the next write is conditional on. None when it has to be read."""
        self._unwritten = 0
        self._quorum = 0.0
        self._is_due = self._is_untidy = False
        self._wake = asyncio.Event()

    def add(self, id_: str, line: str) -> None:
        self._lines[id_] = line
        self.size += len(line)
        self._unwritten += 1
        if not self._is_due or self._unwritten >= self._quorum:
            self.write_soon()

    def remove(self, id_: str) -> str:
        line = self._lines.pop(id_)
        self.size -= len(line)
        self._is_untidy = True
        return line

    def withdraw(self, id_: str) -> None:
        self._withdrawn.append(id_)
        self.write_soon()

    def announce_over(self, ids: Collection[str]) -> None:
        if (over := frozenset(ids)) != self._over:
            self._over = over
            self.write_soon()

    def write_soon(self) -> None:
        self._is_due = True
        self._wake.set()

    async def run(self) -> None:
        """Write the journal whenever it is due. A spare one stops when it has only a heartbeat to write."""
        while True:
            began, carried = time.monotonic(), self._unwritten
            try:
                await self._write()
            except ApiError as error:
                LEDGER_WRITES.labels("conflict" if error.is_conflict else "error").inc()
                log.warning("journal not written", extra={"error": str(error)})
                self._version, self._is_due = None, True
                await asyncio.sleep(0 if error.is_conflict else RETRY_SECONDS)
                continue
            LEDGER_WRITES.labels("ok").inc()
            await self._until_due(carried + self._unwritten, time.monotonic() - began)
            if self._is_spare and not (self._lines or self._withdrawn or self._is_untidy):
                return

    async def _until_due(self, crowd: int, write_seconds: float) -> None:
        written = time.monotonic()
        self._quorum = GATHER_SHARE * crowd
        gathered = written + min(GATHER_WRITES * write_seconds, MAX_GATHER_SECONDS)
        while not self._is_due:
            await signalled(self._wake, TIDY_SECONDS)
            self._is_due |= self._is_untidy or time.monotonic() - written >= HEARTBEAT_SECONDS
        while 0 < self._unwritten < self._quorum and (left := gathered - time.monotonic()) > 0:
            await signalled(self._wake, left)

    async def _write(self) -> None:
        if self._version is None:
            stored = await self._client.get(JOURNALS, self.name, self._client.system_namespace)
            self._version = stored.version if stored else 0
        serial = moment()
        self._unwritten, self._is_due, self._is_untidy = 0, False, False
        self._wake.clear()
        withdrawn = set(self._withdrawn)
        metadata = {
            "name": self.name,
            "namespace": self._client.system_namespace,
            # So that a write which timed out cannot land after a later one. A missing Lease is created.
            "resourceVersion": str(self._version or ""),
            "labels": {JOURNAL_LABEL: self._topic},
            "annotations": journal_annotations(serial, self._lines.values(), withdrawn, self._over),
            "managedFields": [{}],  # This turns their tracking off, which would be a third of the cost.
        }
        lease = JOURNALS.manifest(metadata, spec={"holderIdentity": socket.gethostname()})
        stored = await self._client.replace(JOURNALS, lease, seconds=WRITE_SECONDS, fieldValidation="Ignore")
        self._version, self.written_serial = stored.version, serial
        self._withdrawn = deque((each for each in self._withdrawn if each not in withdrawn), MAX_WITHDRAWN)
