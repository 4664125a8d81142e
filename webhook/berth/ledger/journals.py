"""Following every process's journal through one watch, which gives all of them the same order: etcd's."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.ledger.own_journals import JOURNALS
from berth.model.base import Key, Object
from berth.model.journal import JOURNAL_LABEL, JournalVersion, read_journal
from berth.runtime.waiting import moment

log = logging.getLogger(__name__)

# The API server abandons a request after 34 s. The rest is margin for a slow write to etcd.
INTENT_SECONDS = 45.0
# A journal that has not changed for this long is a dead process's, or a spare one that was closed.
DEAD_SECONDS = 90.0
# One that vanishes sooner than this after a change was not deleted by Berth, on any process's clock.
ALIVE_SECONDS = 60.0


class Reader(Protocol):
    def on_written(self, name: str, old: JournalVersion | None, new: JournalVersion) -> None:
        """Handle a normal write to the journal `name`: its owner has replaced version `old` with `new`."""

    def on_damaged(self, name: str, lost: Iterable[str]) -> None:
        """Keep counting the intents of the journal `name`, which an outsider has edited or deleted.

        `lost` are the lines that the journal had before, one for each intent.
        """


class Journals(Cache[Object, JournalVersion]):
    """A cache of the journals of one ledger, "accounts" or "pools", which reports changes to `reader`.

    It tells a write by a journal's owner from damage, which is an edit or deletion by anyone else.
    """

    def __init__(self, client: Client, topic: str, is_own: Callable[[str], bool], reader: Reader) -> None:
        selector = f"{JOURNAL_LABEL}={topic}"
        super().__init__(
            client,
            JOURNALS,
            read_journal,
            name="journals",
            namespace=client.system_namespace,
            labelSelector=selector,
        )
        self.is_complete = asyncio.Event()
        """Set unless a journal may hold intents that this process has not seen."""
        self.complete_since = 0
        """The `moment` since which no intent was missed. A later read finds the pods of any missed before."""
        self._is_own = is_own
        self._reader = reader
        self._changed_at: dict[Key, float] = {}
        self._unheard_since: dict[Key, float] = {}
        self.listen(self._on_change)

    def _on_change(self, key: Key, old: JournalVersion | None, new: JournalVersion | None) -> None:
        if new is None:
            del self._changed_at[key]
        else:
            self._changed_at[key] = time.monotonic()
        if new and new.follows(old):
            self._reader.on_written(key.name, old, new)
            self._give_up_on([key])
        else:
            self._reader.on_damaged(key.name, old.lines if old else ())

    def end_list(self, listed: dict[Key, JournalVersion]) -> None:
        """Replace the cached journals with the freshly `listed` ones, and check those for tampering.

        If another process's journal was edited or deleted while the watch was down, intents may have been
        missed. `is_complete` then stays clear until that process rewrites its journal, or those intents have
        expired.
        """
        now = time.monotonic()
        own = {key for key in {*self.items, *listed} if self._is_own(key.name)}
        for key in {*self.items, *listed} - own:
            old, new = self.items.get(key), listed.get(key)
            was_alive = key in self._changed_at and now - self._changed_at[key] < ALIVE_SECONDS
            is_damaged = was_alive if new is None else new != old and not new.follows(old)
            if is_damaged:
                log.warning(
                    "journal damaged; waiting for its process to mend it", extra={"journal": key.name}
                )
                self._unheard_since[key] = now
        for key in own & listed.keys():
            listed[key] = listed.pop(key)  # A list has no order, so our own intents go last.
        self.is_complete.clear()
        super().end_list(listed)
        self._update_completeness()

    def _give_up_on(self, keys: Iterable[Key]) -> None:
        if [self._unheard_since.pop(key) for key in keys if key in self._unheard_since]:
            self._update_completeness()

    def _update_completeness(self) -> None:
        self.complete_since = moment()
        if not self._unheard_since:
            self.is_complete.set()

    def expire_damage(self) -> None:
        """Let grants go on, INTENT_SECONDS after an outsider edited or deleted another replica's journal.

        Grants wait since the journal may have reserved room for pods. By now each exists, or never will.
        """
        now = time.monotonic()
        self._give_up_on([key for key, since in self._unheard_since.items() if now - since >= INTENT_SECONDS])

    def lines_of_others(self) -> Iterator[str]:
        for key, journal in self.items.items():
            if not self._is_own(key.name):
                yield from journal.lines

    def announced_over(self) -> set[str]:
        return {id_ for journal in self.items.values() for id_ in journal.over}

    def dead(self) -> dict[Key, JournalVersion]:
        now = time.monotonic()
        return {
            key: journal for key, journal in self.items.items() if now - self._changed_at[key] >= DEAD_SECONDS
        }

    async def delete(self, key: Key, version: int) -> None:
        try:
            await self._client.delete(JOURNALS, key, preconditions={"resourceVersion": str(version)})
        except ApiError as error:
            if not error.is_conflict:
                log.warning("dead journal not deleted", extra={"journal": key.name, "error": str(error)})
