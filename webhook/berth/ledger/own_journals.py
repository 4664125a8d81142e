"""This process's journals: which intents get a place, and in which journal."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Collection
from itertools import count

from berth.cluster.client import Client
from berth.ledger.writer import JournalWriter
from berth.model.journal import JOURNAL_PREFIX, Intent
from berth.policy.ledger import has_journal_room
from berth.runtime.waiting import background

# A Lease's annotations could hold 256 KiB, but every write carries the whole journal.
JOURNAL_BYTES = 64 << 10


class OwnJournals:
    """The main journal lasts as long as the process. Spare ones take what does not fit, until they are idle.

    Other processes need not know whose a journal is: they read a spare one like any other.
    """

    def __init__(self, client: Client, topic: str) -> None:
        self._client = client
        self._topic = topic
        self._prefix = f"{JOURNAL_PREFIX}{topic}-{secrets.token_hex(5)}-"
        self._numbers = count()
        self._writers: dict[str, JournalWriter] = {}
        self._unstarted: asyncio.Queue[JournalWriter] = asyncio.Queue()
        self._main = self._open(is_spare=False)
        self._places: dict[str, JournalWriter] = {}
        """By the intent's ID."""
        self._bytes_by_scope: Counter[str] = Counter()
        self._total_bytes = 0

    @property
    def written_serial(self) -> int:
        """The highest serial that the API server has confirmed."""
        return max(writer.written_serial for writer in self._writers.values())

    def includes(self, name: str) -> bool:
        return name.startswith(self._prefix)

    def has_room(self, scope: str, line: str) -> bool:
        return has_journal_room(len(line), self._bytes_by_scope[scope], self._total_bytes)

    def add(self, intent: Intent, line: str) -> None:
        if intent.id in self._places:
            return
        # Filling the oldest journals first lets the newest run empty.
        fitting = (writer for writer in self._writers.values() if writer.size + len(line) <= JOURNAL_BYTES)
        writer = self._places[intent.id] = next(fitting, None) or self._open(is_spare=True)
        writer.add(intent.id, line)
        self._bytes_by_scope[intent.scope] += len(line)
        self._total_bytes += len(line)

    def remove(self, intent: Intent) -> None:
        if (writer := self._places.pop(intent.id, None)) is None:
            return
        size = len(writer.remove(intent.id))
        self._bytes_by_scope[intent.scope] -= size
        self._total_bytes -= size
        if not self._bytes_by_scope[intent.scope]:
            del self._bytes_by_scope[intent.scope]

    def withdraw(self, intent: Intent) -> None:
        """The withdrawal goes in the intent's own journal, so that nobody hears it before the intent."""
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

    def _open(self, *, is_spare: bool) -> JournalWriter:
        name = f"{self._prefix}{next(self._numbers)}"
        writer = self._writers[name] = JournalWriter(self._client, self._topic, name, is_spare=is_spare)
        self._unstarted.put_nowait(writer)
        return writer

    async def _write_until_idle(self, writer: JournalWriter) -> None:
        """The empty Lease is left to be deleted as a dead process's is. Any sooner would look like damage."""
        await writer.run()
        del self._writers[writer.name]
