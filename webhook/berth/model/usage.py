"""PodUsage: what one pod's containers really use. CPU is in millicores; memory and disk are in bytes."""

from pydantic import AwareDatetime

from berth.model.base import Model, Object

DEFAULT_THRESHOLD = 80.0


class Gauge(Model):
    """The latest sample of one resource."""

    value: int | None = None
    time: AwareDatetime | None = None
    until: AwareDatetime | None = None
    """When it is too old to show. That depends on how often its writer can afford to store one."""
    pushed: bool = False
    problem: str = ""
    """Why the last collection brought no sample."""
    alerting: bool = False
    warned_at: AwareDatetime | None = None
    """When an Event last said that it is on course for its limit."""


class Point(Model):
    """The highest samples of the hour that begins at `time`."""

    time: AwareDatetime
    peaks: dict[str, int] = {}


class ContainerUsage(Model):
    latest: dict[str, Gauge] = {}
    history: dict[str, Point] = {}
    """By hour of the day in UTC, so that each hour replaces the day before's and nothing needs pruning."""


class PodUsage(Object):
    threshold: float = DEFAULT_THRESHOLD
    containers: dict[str, ContainerUsage] = {}


def usage_name(pod_name: str, pod_uid: str) -> str:
    """With part of the UID, so that a new pod of an old name never inherits its samples."""
    return f"{pod_name[:240].rstrip('.-')}-{pod_uid[:8]}"
