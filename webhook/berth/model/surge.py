"""An account's surge record: the Lease that holds its replacements, back-offs and budget."""

from contextlib import suppress
from typing import Any

from pydantic import Field, ValidationError

from berth.model.base import Key, Model, Object

SURGE_LABEL = "berth.mcp/surge"
SURGE_PREFIX = "berth-surge-"
_RECORD = "berth.mcp/replacements"


class Lineage(Model):
    """Where a pod comes from, by its owner reference and labels. A tenant can forge all of it."""

    namespace: str
    workload: str
    revision: str

    @property
    def owner(self) -> str:
        """The UID of the pod's controller, taken from the start of `revision`."""
        return self.revision.partition("/")[0]


class Pair(Model):
    """A replacement pod that surge admitted, and the old pods of which one must end to make room for it.

    There may be several old pods, because a ReplicaSet that is scaled down chooses for itself which to stop.
    """

    lineage: Lineage
    name: str
    uid: str
    old_uids: tuple[str, ...]
    pods_version: int
    """A pod cache that has reached this version has heard of all the old pods."""
    journals_version: int = 0
    """Likewise for the journals, and the intent of the last pod that was admitted on this pair."""
    failing_uid: str = ""
    """An old pod that has not been Ready since the replacement came, if this is its revision's first try."""
    admitted_at: float
    lent_at: float = 0
    """When another pod was last admitted to the room that this pair will free."""
    deadline: float
    cost: float = 0
    """How long the account's budget takes to refill after one second of this pair."""
    paid_until: float = 0
    """The budget pays ahead, and gets back what is left when the pair closes."""

    @property
    def key(self) -> Key:
        return Key(self.lineage.namespace, self.name)


class BackOff(Model):
    """A period in which a workload's controller gets no surge, because one of its replacements ran out of
    time.
    """

    lineage: Lineage
    failures: int
    until: float
    stamp: str = ""
    """The controller's `Workload.stamp`, from when it was first seen waiting."""

    def holds_for(self, lineage: Lineage) -> bool:
        return (self.lineage.namespace, self.lineage.owner) == (lineage.namespace, lineage.owner)


class SurgeRecord(Model):
    pairs: tuple[Pair, ...] = ()
    back_offs: tuple[BackOff, ...] = ()
    full_at: float = 0
    """When the budget will have refilled. That one instant says how much of it is left."""
    version: int = Field(default=0, exclude=True)
    """The Lease's, or 0 if there is none."""

    def is_blank(self, now: float) -> bool:
        """Whether the record has no pairs, no back-offs and a full budget, and so need not be stored."""
        return not (self.pairs or self.back_offs) and self.full_at <= now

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
