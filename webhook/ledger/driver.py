"""The intents that are in force: announcing one, hearing it back, and forgetting each on evidence."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import NoReturn, Protocol

from webhook.cluster.client import Client
from webhook.cluster.errors import ApiError
from webhook.ledger.journals import INTENT_SECONDS, Journals
from webhook.ledger.writer import JournalWriter
from webhook.model.base import Key
from webhook.model.journal import Intent, JournalVersion, Target, read_intent
from webhook.runtime.clock import moment
from webhook.runtime.waiting import a_few_at_a_time, first

log = logging.getLogger(__name__)

# A granted write lands within this time, unless something else has refused it or is slow.
YOUNG_SECONDS = 1.5
TICK_SECONDS = 1.0
# Counted in ticks and not in seconds, so that a process that was frozen first gets to read its socket.
ECHO_TICKS = 5


class Busy(Exception):
    """The ledger cannot answer now. Asking again later may work."""


def new_id() -> str:
    return secrets.token_hex(6)


class Evidence(Protocol):
    """The caches that intents are checked against."""

    def on_heard(self, intent: Intent) -> None: ...

    def on_forgotten(self, intent: Intent) -> None: ...

    def is_fulfilled(self, intent: Intent) -> bool: ...

    async def revoke(self, intent: Intent) -> bool:
        """Make sure that an overdue intent can no longer be used. False if that failed."""

    async def refresh(self, intent: Intent) -> None:
        """Bring the cache up to date where the intent's object would be."""


@dataclass(slots=True)
class _Entry:
    intent: Intent
    line: str
    order: int = field(default_factory=moment)
    heard_at: float = field(default_factory=lambda: time.monotonic())
    is_dropped: bool = False
    """A journal has left it out, so its write has landed or never will. Our own cache may still lack it."""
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
    def __init__(self, client: Client, topic: str, evidence: Evidence) -> None:
        self._writer = JournalWriter(client, topic)
        self.journals = Journals(client, topic, self._writer.name, self)
        self._evidence = evidence
        self._by_line: dict[str, _Entry] = {}
        self._by_id: dict[str, _Entry] = {}
        self._by_scope: dict[str, dict[str, _Entry]] = {}
        self._by_key: dict[Key, dict[str, _Entry]] = {}
        self._unheard: dict[str, tuple[Intent, asyncio.Future[int]]] = {}
        """Our own intents, by their line, until they come back."""
        self._heard_serial = 0
        self._progress: asyncio.Future[None] | None = None

    def in_force(self, scope: str, before: float = float("inf")) -> list[Intent]:
        return [each.intent for each in self._by_scope.get(scope, {}).values() if each.order < before]

    def concerns(self, key: Key) -> bool:
        return key in self._by_key

    @asynccontextmanager
    async def proposing(self, intent: Intent) -> AsyncIterator[Proposal]:
        """Write `intent` and hear it back. Unless the block then sets `is_granted`, it is withdrawn."""
        line = intent.to_line()
        # An administrator's change does not depend on what the tenant has left of its share.
        await self._until_room("" if intent.target is Target.ACCOUNT else intent.scope, line)
        heard: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._unheard[line] = (intent, heard)
        self._writer.add(intent, line)
        proposal = None
        try:
            proposal = Proposal(self, intent.scope, await heard)
            await self.journals.is_complete.wait()
            yield proposal
        finally:
            self._unheard.pop(line, None)
            if not (proposal and proposal.is_granted):
                self._forget(intent.id)
                self._writer.withdraw(intent.id)

    async def _until_room(self, scope: str, line: str) -> None:
        while not self._writer.has_room(scope, line):
            latest = next(reversed(self._by_scope.get(scope, {}).values()), None)
            is_young = latest and time.monotonic() - latest.heard_at < YOUNG_SECONDS
            # What others have in flight gives no hope to a scope that is full of its own failures.
            unheard = (each for each, _ in self._unheard.values() if latest is None or each.scope == scope)
            if not (is_young or any(unheard)):
                raise Busy("too many requests are in flight, or were admitted and then failed elsewhere")
            self._progress = self._progress or asyncio.get_running_loop().create_future()
            await asyncio.wait([self._progress], timeout=YOUNG_SECONDS)

    async def wait_for_young(self, scope: str, until: float) -> bool:
        """Wait to learn what becomes of the intents that may still be in flight. False if there are none."""
        now = time.monotonic()
        young = [
            each for each in self._by_scope.get(scope, {}).values() if now - each.heard_at < YOUNG_SECONDS
        ]
        if not young or now >= until:
            return False
        for each in young:
            each.forgotten = each.forgotten or asyncio.get_running_loop().create_future()
        seconds = min(until, young[-1].heard_at + YOUNG_SECONDS) - now
        await asyncio.wait([each.forgotten for each in young if each.forgotten], timeout=max(seconds, 0.001))
        return True

    def on_written(self, name: str, old: JournalVersion | None, new: JournalVersion) -> None:
        if name == self._writer.name:
            self._heard_serial = new.serial or 0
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
        """Its process may be dead, so we carry its intents for any process that starts now."""
        for line in filter(self._by_line.__contains__, lost):
            self._writer.add(self._by_line[line].intent, line)
        if name == self._writer.name:
            self._writer.write_soon()

    def _hear(self, intent: Intent, line: str) -> int:
        entry = self._by_line[line] = self._by_id[intent.id] = _Entry(intent, line)
        self._by_scope.setdefault(intent.scope, {})[intent.id] = entry
        self._by_key.setdefault(intent.key, {})[intent.id] = entry
        self._evidence.on_heard(intent)
        if self._evidence.is_fulfilled(intent):
            self._forget(intent.id)
        return entry.order

    def review(self, key: Key) -> None:
        """Call it when the cache has learnt something about the object."""
        if entries := self._by_key.get(key):
            for each in [
                each.intent for each in entries.values() if self._evidence.is_fulfilled(each.intent)
            ]:
                self._forget(each.id)

    def _forget(self, id_: str) -> None:
        if (entry := self._by_id.pop(id_, None)) is None:
            return
        intent = entry.intent
        del self._by_line[entry.line], self._by_scope[intent.scope][id_], self._by_key[intent.key][id_]
        if not self._by_scope[intent.scope]:
            del self._by_scope[intent.scope]
        if not self._by_key[intent.key]:
            del self._by_key[intent.key]
        self._writer.remove(id_)
        self._evidence.on_forgotten(intent)
        for waiting in filter(None, (entry.forgotten, self._progress)):
            waiting.set_result(None)
        self._progress = None

    async def settle(self, scope: str) -> None:
        """Forget the scope's intents that are over, once a consistent read has shown what came of them."""
        await self._settle(self._by_scope.get(scope, {}).values(), dropped_for=0)

    async def _settle(self, entries: Iterable[_Entry], dropped_for: float) -> None:
        now = time.monotonic()
        by_namespace: dict[str, list[_Entry]] = {}
        for each in entries:
            if now - each.heard_at >= (dropped_for if each.is_dropped else INTENT_SECONDS):
                by_namespace.setdefault(each.intent.key.namespace, []).append(each)
        # Those of one namespace go together, and so share one read.
        await a_few_at_a_time(lambda group: asyncio.gather(*map(self._expire, group)), by_namespace.values())

    async def _expire(self, entry: _Entry) -> None:
        if not (entry.is_dropped or await self._evidence.revoke(entry.intent)):
            entry.heard_at = time.monotonic()  # It keeps its room for another term.
            return
        await self._evidence.refresh(entry.intent)
        self._forget(entry.intent.id)

    async def run(self) -> None:
        await first(self._writer.run(), self._keep_hearing(), self._keep_tidy())

    async def _keep_hearing(self) -> NoReturn:
        """A journal that does not echo is a broken watch."""
        ticks, awaited = 0, 0
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self.journals.expire_damage()
            if self._heard_serial >= awaited:
                ticks, awaited = 0, self._writer.written_serial
            elif (ticks := ticks + 1) % ECHO_TICKS == 0:
                log.warning("journal did not echo")
                self.journals.relist()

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
