"""Announcing what this process is about to grant, and tracking what all processes have announced."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import NoReturn, Protocol
from weakref import WeakValueDictionary

from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.ledger.journals import INTENT_SECONDS, Journals
from berth.ledger.own_journals import OwnJournals
from berth.model.base import Key
from berth.model.journal import Intent, JournalVersion, Target, read_intent
from berth.runtime.waiting import a_few_at_a_time, first, moment, signalled

log = logging.getLogger(__name__)

# A granted write lands within this time, unless something else has refused it or is slow.
YOUNG_SECONDS = 1.5
TICK_SECONDS = 1.0
# Counted in ticks and not in seconds, so that a process that was frozen first gets to read its socket.
ECHO_TICKS = 5
# The most intents that one process announces as over. Any more are left to expire.
MAX_OVER = 2000


class Busy(Exception):
    """The ledger cannot answer now. Asking again later may work."""


def new_id() -> str:
    return secrets.token_hex(6)


class Evidence(Protocol):
    """The interface through which a Ledger learns whether an intent's write has happened, or prevents it."""

    def on_heard(self, intent: Intent) -> None: ...

    def on_forgotten(self, intent: Intent) -> None: ...

    def is_fulfilled(self, intent: Intent) -> bool: ...

    async def revoke(self, intent: Intent) -> bool:
        """Prevent the write that an overdue intent announced, and return whether that worked."""

    async def refresh(self, intent: Intent) -> None:
        """Read the object that the intent is about from the API server into the cache."""


@dataclass(slots=True)
class _Entry:
    intent: Intent
    line: str
    order: int = field(default_factory=moment)
    heard_at: float = field(default_factory=lambda: time.monotonic())
    term: float = field(default_factory=lambda: INTENT_SECONDS)
    """The seconds after `heard_at` at which the intent is overdue, and is revoked."""
    is_dropped: bool = False
    """Whether the intent left another process's journal, so its write has landed or never will."""
    forgotten: asyncio.Future[None] | None = None


@dataclass
class Proposal:
    ledger: "Ledger"
    scope: str
    order: int
    is_granted: bool = False

    def earlier(self) -> list[Intent]:
        return self.ledger.in_force(self.scope, before=self.order)


class Ledger:
    """Announces this process's intents (writes it is about to allow), and tracks those of all processes.

    `topic` names the set of journals to use: "accounts" or "pools". Every process sees intents in the same
    order.
    """

    def __init__(self, client: Client, topic: str, evidence: Evidence) -> None:
        self._own = OwnJournals(client, topic)
        self.journals = Journals(client, topic, self._own.includes, self)
        self._evidence = evidence
        self._by_line: dict[str, _Entry] = {}
        self._by_id: dict[str, _Entry] = {}
        self._by_scope: dict[str, dict[str, _Entry]] = {}
        self._by_key: dict[Key, dict[str, _Entry]] = {}
        self._unheard: dict[str, tuple[Intent, asyncio.Future[int]]] = {}
        """This process's intents that the watch has not yet delivered, by their line in the journal."""
        self._heard_serial = 0
        self._waiting: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._room_freed: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        """An event for each scope that waits for journal space, so that one account wakes no other."""

    def in_force(self, scope: str, before: float = float("inf")) -> list[Intent]:
        return [entry.intent for entry in self._by_scope.get(scope, {}).values() if entry.order < before]

    def concerns(self, key: Key) -> bool:
        return key in self._by_key

    @asynccontextmanager
    async def proposing(self, intent: Intent) -> AsyncIterator[Proposal]:
        """Write `intent` to this process's journal, wait for the watch to deliver it, and yield a Proposal.

        The intent is withdrawn on exit unless the `with` block has set the proposal's `is_granted`.
        """
        line = intent.to_line()
        # An administrator's change does not depend on what the tenant has left of its share.
        if intent.target is not Target.ACCOUNT and not self._own.has_room(intent.scope, line):
            await self._until_room(intent.scope, line)
        heard: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._unheard[line] = (intent, heard)
        self._own.add(intent, line)
        proposal = None
        try:
            proposal = Proposal(self, intent.scope, await heard)
            await self.journals.is_complete.wait()
            yield proposal
        finally:
            self._unheard.pop(line, None)
            if not (proposal and proposal.is_granted):
                self._own.withdraw(intent)
                self._forget(intent.id)

    async def _until_room(self, scope: str, line: str) -> None:
        """Wait until the journals have space for the intent `line`, within the share of the account `scope`.

        Raise Busy if the share is full and the scope has no recent or unconfirmed intent that might free
        some. Requests queue on a lock and only the first checks for space, so the cost of a flood is linear
        in its size.
        """
        async with self._waiting.setdefault(scope, asyncio.Lock()):
            while not self._own.has_room(scope, line):
                latest = next(reversed(self._by_scope.get(scope, {}).values()), None)
                is_young = latest and time.monotonic() - latest.heard_at < YOUNG_SECONDS
                if not (is_young or any(intent.scope == scope for intent, _ in self._unheard.values())):
                    raise Busy("too many requests are in flight, or were admitted and then failed elsewhere")
                await signalled(self._room_freed.setdefault(scope, asyncio.Event()), YOUNG_SECONDS)

    async def wait_for_young(self, scope: str, until: float) -> bool:
        """Wait for the scope's recent intents to be fulfilled or withdrawn, at most until the time `until`.

        An intent is recent for YOUNG_SECONDS, and the wait ends when none is. Return False, without waiting,
        if there is no recent intent or `until` has passed.
        """
        now = time.monotonic()
        young = [
            entry for entry in self._by_scope.get(scope, {}).values() if now - entry.heard_at < YOUNG_SECONDS
        ]
        if not young or now >= until:
            return False
        for entry in young:
            entry.forgotten = entry.forgotten or asyncio.get_running_loop().create_future()
        seconds = min(until, young[-1].heard_at + YOUNG_SECONDS) - now
        await asyncio.wait(
            [entry.forgotten for entry in young if entry.forgotten], timeout=max(seconds, 0.001)
        )
        return True

    def on_written(self, name: str, old: JournalVersion | None, new: JournalVersion) -> None:
        if self._own.includes(name):
            self._heard_serial = max(self._heard_serial, new.serial or 0)
            for line in filter(self._unheard.__contains__, new.lines):
                intent, heard = self._unheard.pop(line)
                if not heard.done():
                    heard.set_result(self._hear(intent, line))
            return
        had = set(old.lines if old else ())
        for line in new.lines:
            if line not in had and line not in self._by_line:
                self._hear(read_intent(line), line)
        for id_ in new.withdrawn:
            self._forget(id_)
        for line in had.difference(new.lines) & self._by_line.keys():
            self._by_line[line].is_dropped = True

    def on_damaged(self, name: str, lost: Iterable[str]) -> None:
        """Keep the intents of the journal `name` in force after an outsider has edited or deleted its Lease.

        `lost` are the lines that the journal had, one for each intent. Those still in force are copied to
        this process's journals, since their writer may be dead. A damaged journal of this process is written
        again.
        """
        for line in filter(self._by_line.__contains__, lost):
            self._own.add(self._by_line[line].intent, line)
        self._own.mend(name)

    def _hear(self, intent: Intent, line: str) -> int:
        entry = self._by_line[line] = self._by_id[intent.id] = _Entry(intent, line)
        self._by_scope.setdefault(intent.scope, {})[intent.id] = entry
        self._by_key.setdefault(intent.key, {})[intent.id] = entry
        self._evidence.on_heard(intent)
        if self._evidence.is_fulfilled(intent):
            self._forget(intent.id)
        return entry.order

    def review(self, key: Key) -> None:
        """Stop counting each intent for the object `key` whose write the cache now shows to have happened."""
        for entry in list(self._by_key.get(key, {}).values()):
            if self._evidence.is_fulfilled(entry.intent):
                self._forget(entry.intent.id)

    def _forget(self, id_: str) -> None:
        if (entry := self._by_id.pop(id_, None)) is None:
            return
        intent = entry.intent
        del self._by_line[entry.line], self._by_scope[intent.scope][id_], self._by_key[intent.key][id_]
        if not self._by_scope[intent.scope]:
            del self._by_scope[intent.scope]
        if not self._by_key[intent.key]:
            del self._by_key[intent.key]
        self._own.remove(intent)
        self._evidence.on_forgotten(intent)
        if entry.forgotten:
            entry.forgotten.set_result(None)
        if room_freed := self._room_freed.pop(intent.scope, None):
            room_freed.set()

    async def settle(self, scope: str) -> None:
        """Stop counting the scope's intents that have expired, or that another process has finished with.

        Each intent's object is first read from the API server, so a pod that was stored is counted from the
        cache.
        """
        await self._settle(self._by_scope.get(scope, {}).values(), dropped_for=0)

    async def _settle(self, entries: Iterable[_Entry], dropped_for: float) -> None:
        now, over = time.monotonic(), self.journals.announced_over()
        by_namespace: dict[str, list[_Entry]] = {}
        for entry in entries:
            entry.is_dropped |= entry.intent.id in over
            if now - entry.heard_at >= (dropped_for if entry.is_dropped else entry.term):
                by_namespace.setdefault(entry.intent.key.namespace, []).append(entry)
        # Those of one namespace go together, and so share one read.
        await a_few_at_a_time(lambda group: asyncio.gather(*map(self._expire, group)), by_namespace.values())

    async def _expire(self, entry: _Entry) -> None:
        if not (entry.is_dropped or await self._evidence.revoke(entry.intent)):
            # It keeps its room. The pauses between attempts double, since a tenant can make all of them fail.
            age = time.monotonic() - entry.heard_at
            entry.term = age + min(age - INTENT_SECONDS, INTENT_SECONDS)
            return
        await self._evidence.refresh(entry.intent)
        self._forget(entry.intent.id)

    async def run(self) -> None:
        await first(self._own.run(), self._keep_hearing(), self._keep_announcing(), self._keep_tidy())

    async def _keep_hearing(self) -> NoReturn:
        """Keep checking that the watch delivers this process's journal writes, and relist if it stalls."""
        ticks, awaited = 0, 0
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self.journals.expire_damage()
            if self._heard_serial >= awaited:
                ticks, awaited = 0, self._own.written_serial
            elif (ticks := ticks + 1) % ECHO_TICKS == 0:
                log.warning("journal did not echo")
                self.journals.relist()

    async def _keep_announcing(self) -> NoReturn:
        """Keep announcing which intents are finished, though another process's journal still lists them.

        A dead process cannot remove its intents, so a process that starts later would otherwise hold room for
        pods that came and went.
        """
        ids_by_line: dict[str, str] = {}
        while True:
            await asyncio.sleep(TICK_SECONDS)
            stale = (line for line in self.journals.lines_of_others() if line not in self._by_line)
            earlier = ids_by_line
            ids_by_line = {
                line: earlier.get(line) or read_intent(line).id for line in islice(stale, MAX_OVER)
            }
            # A process that lives drops a line within a tick, so waiting for one saves a write.
            self._own.announce_over([id_ for line, id_ in ids_by_line.items() if line in earlier])

    async def _keep_tidy(self) -> NoReturn:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            try:
                await self._settle(self._by_id.values(), dropped_for=2 * YOUNG_SECONDS)
            except ApiError as error:
                log.warning("intents not settled", extra={"error": str(error)})
            for key, journal in self.journals.dead().items():
                if self._by_line.keys().isdisjoint(journal.lines):
                    await self.journals.delete(key, journal.version)
