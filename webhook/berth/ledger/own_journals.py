"""This process's journals: which intents get a place in which journal, and when each is written."""

import asyncio
import logging
import secrets
import socket
import time
from collections import Counter, deque
from collections.abc import Collection
from itertools import count

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.model.base import Object
from berth.model.journal import JOURNAL_LABEL, JOURNAL_PREFIX, Intent, journal_annotations
from berth.policy.ledger import has_journal_room
from berth.runtime.telemetry import LEDGER_WRITES
from berth.runtime.waiting import background, moment, signalled

log = logging.getLogger(__name__)

JOURNALS = kinds.LEASES.read_as(Object)
# A Lease's annotations could hold 256 KiB, but every write carries the whole journal.
JOURNAL_BYTES = 64 << 10
# Only while writes fail can there be more. An intent whose withdrawal is lost is settled by a read.
MAX_WITHDRAWN = 2000
# An idle journal is written this often, which shows that its process lives and that the watch works.
HEARTBEAT_SECONDS = 10.0
# Forgotten intents leave the journal with the next write, or after this long.
TIDY_SECONDS = 1.0
WRITE_SECONDS, RETRY_SECONDS = 5.0, 0.25
# Under load, a write waits until half as many intents are queued as the last write had, since it costs the
# API server as much as a pod. The longest wait is a multiple of the last write's time.
GATHER_SHARE, GATHER_WRITES, MAX_GATHER_SECONDS = 0.5, 2, 0.05


class _JournalWriter:
    def __init__(self, client: Client, topic: str, name: str, *, is_spare: bool) -> None:
        self.name = name
        self.size = 0
        self.written_serial = 0
        """The serial number of this journal's last write that the API server confirmed."""
        self._client = client
        self._topic = topic
        self._is_spare = is_spare
        self._lines: dict[str, str] = {}
        self._withdrawn: deque[str] = deque(maxlen=MAX_WITHDRAWN)
        self._over: frozenset[str] = frozenset()
        self._version: int | None = 0
        """The resourceVersion on which the next write is conditional. None when it has to be read first."""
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
        """Write the journal's Lease whenever its content changes, and at intervals as a heartbeat.

        The writer of a spare (overflow) journal returns once that journal is empty and idle.
        """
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

    async def _until_due(self, last_batch: int, write_seconds: float) -> None:
        written = time.monotonic()
        self._quorum = GATHER_SHARE * last_batch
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
        self._withdrawn = deque((id_ for id_ in self._withdrawn if id_ not in withdrawn), MAX_WITHDRAWN)


class OwnJournals:
    """The journals that this process writes: a main one, and temporary spares for intents that overflow it.

    Other processes need not know whose a journal is: they read a spare one like any other.
    """

    def __init__(self, client: Client, topic: str) -> None:
        self._client = client
        self._topic = topic
        self._prefix = f"{JOURNAL_PREFIX}{topic}-{secrets.token_hex(5)}-"
        self._numbers = count()
        self._writers: dict[str, _JournalWriter] = {}
        self._unstarted: asyncio.Queue[_JournalWriter] = asyncio.Queue()
        self._main = self._open(is_spare=False)
        self._places: dict[str, _JournalWriter] = {}
        """The journal that holds each intent, by the intent's ID."""
        self._bytes_by_scope: Counter[str] = Counter()

    @property
    def written_serial(self) -> int:
        """The sequence number of this process's latest journal write that the API server has confirmed."""
        return max(writer.written_serial for writer in self._writers.values())

    def includes(self, name: str) -> bool:
        return name.startswith(self._prefix)

    def has_room(self, scope: str, line: str) -> bool:
        total = sum(writer.size for writer in self._writers.values())
        return has_journal_room(len(line), self._bytes_by_scope[scope], total)

    def add(self, intent: Intent, line: str) -> None:
        if intent.id in self._places:
            return
        # Filling the oldest journals first lets the newest run empty.
        fitting = (writer for writer in self._writers.values() if writer.size + len(line) <= JOURNAL_BYTES)
        writer = self._places[intent.id] = next(fitting, None) or self._open(is_spare=True)
        writer.add(intent.id, line)
        self._bytes_by_scope[intent.scope] += len(line)

    def remove(self, intent: Intent) -> None:
        if (writer := self._places.pop(intent.id, None)) is None:
            return
        self._bytes_by_scope[intent.scope] -= len(writer.remove(intent.id))
        if not self._bytes_by_scope[intent.scope]:
            del self._bytes_by_scope[intent.scope]

    def withdraw(self, intent: Intent) -> None:
        """Announce that an intent is cancelled, and remove it from this process's journals.

        The withdrawal goes into the journal that held the intent, so no process sees it before the intent.
        """
        self._places.get(intent.id, self._main).withdraw(intent.id)
        self.remove(intent)

    def announce_over(self, ids: Collection[str]) -> None:
        self._main.announce_over(ids)

    def mend(self, name: str) -> None:
        if writer := self._writers.get(name):
            writer.write_soon()

    async def run(self) -> None:
        async with background() as tasks:
            while True:
                tasks.create_task(self._write_until_idle(await self._unstarted.get()))

    def _open(self, *, is_spare: bool) -> _JournalWriter:
        name = f"{self._prefix}{next(self._numbers)}"
        writer = self._writers[name] = _JournalWriter(self._client, self._topic, name, is_spare=is_spare)
        self._unstarted.put_nowait(writer)
        return writer

    async def _write_until_idle(self, writer: _JournalWriter) -> None:
        """Run a journal's writer until it stops for lack of work, and then discard the writer.

        The Lease is left in place, since other processes would take its deletion for tampering.
        """
        await writer.run()
        del self._writers[writer.name]
