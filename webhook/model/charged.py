"""What the servers keep of each pod and volume claim: little, since they keep every one in the cluster."""

from typing import NamedTuple

from webhook.model.quantity import Amounts


class Sized(NamedTuple):
    """The ResourceLimit that a pod was given, and its server's limits."""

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
    grace_ends: float
    """Finite for a terminating pod."""
    claims: tuple[tuple[str, int], ...]
    """The name and size of each ephemeral claim."""
    grace_seconds: int = 0
    sized: Sized | None = None


class Claimed(NamedTuple):
    uid: str
    version: int
    size: int
    pod: str
    """The pod whose ephemeral claim this says it is, if any."""
    pod_uid: str
