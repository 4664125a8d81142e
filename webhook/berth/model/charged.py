"""What the servers keep of each pod and volume claim: little, since they keep every one in the cluster."""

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
    """Empty once the pod has stopped counting."""
    until: float
    """Finite for a terminating pod that still counts."""
    workload: str
    revision: str
    claims: tuple[tuple[str, int], ...]
    """The name and size of each ephemeral claim."""
    grace_seconds: int = 0
    """The grace period that has begun, or else its own."""
    sized: Sized | None = None
    is_ready: bool = False
    largest_limits: Amounts = {}
    """The largest limit of any one container, for each size that a Plan's `perContainer` can cap."""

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
    """The pod whose ephemeral claim this says it is, if any."""
    pod_uid: str
