"""An account's surge record: the Lease that tracks the pods admitted above its plan during rollouts."""

from contextlib import suppress
from typing import Any

from pydantic import Field, ValidationError

from berth.model.base import Key, Model, Object

SURGE_LABEL = "berth.mcp/surge"
SURGE_PREFIX = "berth-surge-"
_RECORD = "berth.mcp/replacements"


class Lineage(Model):
    """A pod's namespace, workload and revision, by its owner and labels. A tenant can forge the last two."""

    namespace: str
    workload: str
    revision: str

    @property
    def owner(self) -> str:
        """The UID of the pod's controller, taken from the start of `revision`."""
        return self.revision.partition("/")[0]


class Pair(Model):
    """A replacement pod that was admitted above the plan, and the old pods of which one must end for it.

    There may be several old pods, because a ReplicaSet that is scaled down chooses for itself which to stop.
    """

    lineage: Lineage
    name: str
    uid: str
    old_uids: tuple[str, ...]
    pods_version: int
    """The resourceVersion from which a pod cache has seen all the old pods."""
    journals_version: int = 0
    """The resourceVersion from which a journal cache has seen the intent of this pair's latest pod."""
    failing_uid: str = ""
    """An old pod that has not been Ready since the replacement came, if this is its revision's first try."""
    admitted_at: float
    lent_at: float = 0
    """When another pod was last admitted to the room that this pair will free."""
    deadline: float
    cost: float = 0
    """The seconds that the account's surge budget takes to refill for each second that this pair is open."""
    paid_until: float = 0
    """The time up to which the surge budget has paid for this pair. The rest is refunded when it closes."""

    @property
    def key(self) -> Key:
        return Key(self.lineage.namespace, self.name)


class BackOff(Model):
    """A period in which a workload may not exceed its plan, because a replacement pod missed its deadline."""

    lineage: Lineage
    failures: int
    until: float
    stamp: str = ""
    """The `Workload.stamp` of the pods' controller, from when that controller was first seen waiting."""

    def holds_for(self, lineage: Lineage) -> bool:
        return (self.lineage.namespace, self.lineage.owner) == (lineage.namespace, lineage.owner)


class SurgeRecord(Model):
    pairs: tuple[Pair, ...] = ()
    back_offs: tuple[BackOff, ...] = ()
    full_at: float = 0
    """When the account's surge budget will have refilled, which also says how much of it is left."""
    version: int = Field(default=0, exclude=True)
    """The resourceVersion of the record's Lease, or 0 if there is no Lease."""

    def is_blank(self, now: float) -> bool:
        """Whether the record need not be stored: no replacements, no back-offs, and a full surge budget."""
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
