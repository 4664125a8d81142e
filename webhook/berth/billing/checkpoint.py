"""The metering checkpoint: Leases in which the leader saves billing history that is not yet in Statements."""

import base64
import logging
import zlib
from functools import cache

from pydantic import TypeAdapter

from berth.billing.history import History, Saved
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import unless_forbidden
from berth.model.base import Object
from berth.model.statement import Progress
from berth.runtime.waiting import a_few_at_a_time

log = logging.getLogger(__name__)

# Any user may read this one, which names no account.
PROGRESS_LEASE = "berth-metering"
# A Lease takes 256 KiB, and an account with ten pods about 150 bytes of it.
MAX_PART_BYTES = 250 << 10
PART_LEASES = [f"{PROGRESS_LEASE}-{number}" for number in range(16)]
# The label of all these Leases, and the annotation that holds their content.
KEY = "berth.mcp/metering"
_LEASES = kinds.LEASES.read_as(Object)


@cache
def _parts_codec() -> TypeAdapter[Saved]:
    return TypeAdapter(Saved)


def _part_of(name: str) -> int:
    return zlib.crc32(name.encode()) % len(PART_LEASES)


def _packed(part: Saved) -> str:
    """Compresses and encodes one part of the checkpoint for its Lease.

    While the result is too large, the largest namespace is removed from `part`, with a warning.
    """
    while True:
        text = base64.b64encode(zlib.compress(_parts_codec().dump_json(part, exclude_none=True))).decode()
        if len(text) <= MAX_PART_BYTES or not part.namespaces:
            return text
        largest = max(part.namespaces, key=lambda name: len(repr((part.namespaces[name], part.sizes[name]))))
        log.warning("namespace left out of the checkpoint", extra={"namespace": largest})
        del part.namespaces[largest], part.sizes[largest]


async def read_progress(client: Client) -> Progress | None:
    """Reads up to what time metering is complete. Returns None if that is not recorded, or is forbidden."""
    lease = await unless_forbidden(client.get(_LEASES, PROGRESS_LEASE, client.system_namespace))
    try:
        return Progress.model_validate_json(lease.metadata.annotations.get(KEY, "") if lease else "")
    except ValueError:
        return None


class Checkpoint:
    """Loads and saves the Leases that hold the billing history which is not yet in Statements.

    Writes are conditional, so a deposed leader cannot overwrite what a later leader saved.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._versions: dict[str, int] = {}
        self._texts: dict[str, str] = {}

    async def load(self, cluster: str) -> tuple[Progress, list[Saved]] | None:
        """Reads the saved billing history. Returns None if it is missing, damaged or from another cluster."""
        leases = await self._client.list(_LEASES, self._client.system_namespace, labelSelector=KEY)
        self._versions = {lease.name: lease.version for lease in leases}
        self._texts = texts = {lease.name: lease.metadata.annotations.get(KEY, "") for lease in leases}
        try:
            progress = Progress.model_validate_json(texts[PROGRESS_LEASE])
            packed = (base64.b64decode(texts[name]) for name in PART_LEASES)
            parts = [_parts_codec().validate_json(zlib.decompress(part)) for part in packed]
        except (KeyError, ValueError, zlib.error):
            log.log(logging.WARNING if leases else logging.INFO, "metering has no whole checkpoint")
            return None
        return (progress, parts) if progress.cluster == cluster else None

    async def save(self, history: History, progress: Progress) -> None:
        """Writes the changed parts of `history` to their Leases, and then `progress`.

        The progress goes last, so that it never claims more than the stored parts hold.
        """
        texts = dict(zip(PART_LEASES, map(_packed, history.saved(len(PART_LEASES), _part_of)), strict=True))
        changed = [name for name in texts if texts[name] != self._texts.get(name)]
        await a_few_at_a_time(lambda name: self._write(name, texts[name]), changed)
        await self._write(PROGRESS_LEASE, progress.model_dump_json())

    async def _write(self, name: str, text: str) -> None:
        version = self._versions.get(name)
        metadata = {
            "name": name,
            "namespace": self._client.system_namespace,
            "labels": {KEY: "true"},
            "annotations": {KEY: text},
            "resourceVersion": str(version or ""),
        }
        write = self._client.replace if version else self._client.create
        self._versions[name] = (await write(_LEASES, _LEASES.manifest(metadata))).version
        self._texts[name] = text
