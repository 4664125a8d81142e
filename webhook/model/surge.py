"""An account's surge record: the Lease that lists its pods that were admitted as replacements."""

from contextlib import suppress
from typing import Any

from pydantic import Field, ValidationError

from webhook.model.base import Key, Model, Object

SURGE_LABEL = "berth.mcp/surge"
SURGE_PREFIX = "berth-surge-"
_RECORD = "berth.mcp/replacements"


class Lineage(Model):
    """Where a pod comes from, by its owner reference and labels. A tenant can forge all of it."""

    namespace: str
    workload: str
    revision: str


class Pair(Model):
    """A replacement, and the pods of which one must end to make room for it.

    There are several because a ReplicaSet that is scaled down chooses for itself which pod to stop.
    """

    lineage: Lineage
    name: str
    uid: str
    old_uids: tuple[str, ...]
    pods_version: int
    """A pod cache that has reached this version has heard of all the old pods."""
    journals_version: int = 0
    """Likewise for the journals, and the replacement's intent."""
    admitted_at: float
    deadline: float

    @property
    def key(self) -> Key:
        return Key(self.lineage.namespace, self.name)


class SurgeRecord(Model):
    pairs: tuple[Pair, ...] = ()
    barred: tuple[Lineage, ...] = ()
    """The revisions whose replacement outstayed its deadline."""
    version: int = Field(default=0, exclude=True)
    """The Lease's, or 0 if there is none."""

    def metadata(self, account: str) -> dict[str, Any]:
        return {
            "name": SURGE_PREFIX + account,
            "resourceVersion": str(self.version or ""),
            "labels": {SURGE_LABEL: "true"},
            "annotations": {_RECORD: self.model_dump_json()},
        }


def read_surge_record(lease: Object) -> SurgeRecord:
    record = SurgeRecord()
    with suppress(ValidationError):  # The next write replaces junk.
        record = SurgeRecord.model_validate_json(lease.metadata.annotations.get(_RECORD, ""))
    return record.but(version=lease.version)
