"""What the extender knows about waiters and cannot read off the pods. A ConfigMap keeps it."""

from pydantic import ValidationError

from berth.model.base import Model
from berth.model.core import ConfigMap

RECORD_NAME = "berth-queue"
RECORD_KEY = "record.json"
# About 100 KiB.
MAX_RECORDED = 1000


class Remembered(Model):
    keeps_place: bool = False
    passed_over_until: float = 0
    volume_node: str = ""
    volume_until: float = 0


class QueueRecord(Model):
    writer: str = ""
    waiters: dict[str, Remembered] = {}
    """By the pod's UID."""


def read_record(stored: ConfigMap | None) -> QueueRecord:
    """A damaged record costs some waiters their head start, and no more."""
    try:
        return QueueRecord.model_validate_json(stored.data.get(RECORD_KEY, "{}") if stored else "{}")
    except ValidationError:
        return QueueRecord()
