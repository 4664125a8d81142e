"""A journal: a Lease in which one process announces what it is about to grant."""

import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, lru_cache
from typing import NamedTuple

from pydantic import TypeAdapter
from pydantic_core import to_json

from berth.model.base import Key, Object

JOURNAL_LABEL = "berth.mcp/journal"
JOURNAL_PREFIX = "berth-journal-"
_INTENTS, _WITHDRAWN, _SEAL = "berth.mcp/intents", "berth.mcp/withdrawn", "berth.mcp/seal"
# IDs that are over are listed with the withdrawn ones, which the seal covers. Release 0.2 passes over them.
_OVER_MARK = "~"


class Target(StrEnum):
    POD = "pod"
    CLAIM = "claim"
    ACCOUNT = "account"


class Intent(NamedTuple):
    """A record that Berth is about to allow a write, so that other processes count the write at once.

    The write is a new or larger pod or volume claim, a pod's binding, or a change to an Account.
    """

    id: str
    scope: str
    """The group of intents that compete for the same capacity. At admission, the account's name."""
    target: Target
    key: Key
    uid: str
    amounts: dict[str, int]
    after: int = 0
    """The resourceVersion on which the write is conditional, or 0 if the write creates the object."""
    namespace_version: int = 0
    """The resourceVersion at which the object's namespace was seen to belong to the account."""
    node: str = ""

    def to_line(self) -> str:
        return to_json(self).decode()


@cache
def _reader() -> TypeAdapter[Intent]:
    return TypeAdapter(Intent)


@lru_cache(maxsize=1024)  # A line comes back in every version until its writer forgets it.
def read_intent(line: str) -> Intent:
    return _reader().validate_json(line)


@dataclass(frozen=True)
class JournalVersion:
    version: int
    serial: int | None = None
    """A number that rises with each write by the journal's process. None if someone else changed it."""
    lines: tuple[str, ...] = ()
    withdrawn: tuple[str, ...] = ()
    """The IDs of intents that were never granted."""
    over: tuple[str, ...] = ()
    """The IDs of intents that other journals still list, though their writes have landed or never will."""

    def follows(self, earlier: "JournalVersion | None") -> bool:
        """Whether the process that owns the journal wrote this version, and did so after `earlier`."""
        return self.serial is not None and self.serial > ((earlier.serial if earlier else None) or 0)


def _seal(serial: int, intents: str, withdrawn: str) -> str:
    return f"{serial} {zlib.crc32(f'{serial} {intents} {withdrawn}'.encode()):08x}"


def journal_annotations(
    serial: int, lines: Collection[str], withdrawn: Collection[str], over: Collection[str] = ()
) -> dict[str, str]:
    intents, ids = "\n".join(lines), " ".join([*withdrawn, *(_OVER_MARK + id_ for id_ in over)])
    return {_INTENTS: intents, _WITHDRAWN: ids, _SEAL: _seal(serial, intents, ids)}


def read_journal(lease: Object) -> JournalVersion:
    """Parse a journal's Lease. If its checksum does not match, the result has no serial and no intents."""
    intents, ids, seal = (lease.metadata.annotations.get(key, "") for key in (_INTENTS, _WITHDRAWN, _SEAL))
    with suppress(ValueError):
        serial, lines = int(seal.partition(" ")[0]), tuple(intents.splitlines())
        if seal == _seal(serial, intents, ids) and all(map(read_intent, lines)):
            withdrawn = tuple(id_ for id_ in ids.split() if not id_.startswith(_OVER_MARK))
            over = tuple(id_.removeprefix(_OVER_MARK) for id_ in ids.split() if id_.startswith(_OVER_MARK))
            return JournalVersion(lease.version, serial, lines, withdrawn, over)
    return JournalVersion(lease.version)
