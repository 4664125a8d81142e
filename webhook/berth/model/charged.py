"""The servers' summaries of pods and volume claims. They are small, since every one is kept in memory."""

import math
from typing import NamedTuple

from berth.model.quantity import Amounts


class Sized(NamedTuple):
    """The name of the ResourceLimit that a pod was given, and the resource limits of its server container."""

    limit: str
    server: Amounts


class Charged(NamedTuple):
    uid: str
    version: int
    amounts: Amounts
    """What the pod is charged. Empty once the pod no longer counts against its plan."""
    until: float
    """The time at which a terminating pod stops being charged. Infinite for any other pod."""
    workload: str
    revision: str
    claims: tuple[tuple[str, int], ...]
    """The name and size of each of the pod's ephemeral volume claims."""
    grace_seconds: int = 0
    """The grace period of the pod's deletion, or if it is not being deleted, the one in its spec."""
    sized: Sized | None = None
    is_ready: bool = False
    largest_limits: Amounts = {}
    """The largest CPU, memory and disk limit of any one of the pod's containers."""

    @property
    def is_terminating(self) -> bool:
        return self.until < math.inf

    @property
    def is_live(self) -> bool:
        return bool(self.amounts) and not self.is_terminating


class Claimed(NamedTuple):
    uid: str
    version: int
    size: int
    pod: str
    """The name of the pod that owns this claim as an ephemeral volume, if the claim names one."""
    pod_uid: str
