"""What an object's own fields and times say about the bill."""

import sys
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from berth.model.base import Key, Object
from berth.model.charged import Charged, Claimed
from berth.model.core import Namespace, VolumeClaim
from berth.model.names import STORAGE
from berth.model.pod import Pod
from berth.model.quantity import Amounts
from berth.model.statement import instant, read_instant
from berth.policy.charge import charge, charged_until, claimed, storage_charge


class Holding(NamedTuple):
    """A pod or a volume claim that is billed."""

    uid: str
    namespace: str
    amounts: Amounts
    since: int
    """From when it has had at least these amounts."""
    until: int | None = None
    """When it ended, or will stop counting if it is still terminating then."""
    alive_at: int = 0
    """When its deletion was asked for, so that it lasted at least this long."""


class Membership(NamedTuple):
    account: str
    since: int | None


def _latest(times: Iterable[datetime | str | None]) -> int | None:
    return max(filter(None, map(read_instant, times)), default=None)


@lru_cache(maxsize=4096)
def _shared(amounts: tuple[tuple[str, int], ...]) -> Amounts:
    return dict(amounts)


def spec_written(item: Object) -> int:
    """Returns the latest time at which the object's spec can have changed, according to its managedFields."""
    writes = (write.time for write in item.metadata.managed_fields if write.spec is not None)
    return _latest([item.metadata.creation_timestamp, *writes]) or 0


def resized(pod: Pod) -> int:
    """When a resize of the pod was last asked for, or zero if none was."""
    return _latest(write.time for write in pod.metadata.managed_fields if write.subresource == "resize") or 0


def membership(namespace: Namespace) -> Membership | None:
    """A namespace's account, and the latest time at which its account label can have been set."""
    if namespace.account is None:
        return None
    metadata = namespace.metadata
    writes = [write.time for write in metadata.managed_fields if write.account_label is not None]
    return Membership(namespace.account, _latest([metadata.creation_timestamp, *writes]) if writes else None)


def pod_holding(pod: Pod) -> Holding | None:
    """What a pod is billed for. None if it has no node, or has finished and does not say when."""
    if not pod.spec.node_name:
        return None
    metadata, status = pod.metadata, pod.status
    ends = [int(lapse)] if (lapse := charged_until(pod)) < float("inf") else []
    if pod.is_finished:
        containers = status.container_statuses + status.init_container_statuses
        if not (
            finished := _latest(
                container.terminated.finished_at for container in containers if container.terminated
            )
        ):
            return None
        ends.append(finished)
    scheduled = (
        condition.last_transition_time for condition in status.conditions if condition.type == "PodScheduled"
    )
    since = _latest([metadata.creation_timestamp, *scheduled])
    deadline = metadata.deletion_timestamp
    amounts = charge(pod.but(status=status.but(phase="Running")))
    amounts.pop(STORAGE, None)  # Its ephemeral claims are billed once, as disk.
    return Holding(
        uid=metadata.uid,
        namespace=sys.intern(metadata.namespace),
        amounts=_shared(tuple(amounts.items())),
        since=max(since or 0, resized(pod)),
        until=min(ends, default=None),
        alive_at=instant(deadline) - (metadata.deletion_grace_period_seconds or 0) if deadline else 0,
    )


class Volume(NamedTuple):
    claimed: Claimed
    since: int


def bound_volume(claim: VolumeClaim) -> Volume | None:
    """A claim's size and since when it has had it. None if it has no volume yet, which costs nothing."""
    return Volume(claimed(claim)._replace(version=0), spec_written(claim)) if claim.spec.volume_name else None


def claim_holding(key: Key, volume: Volume, pod: Charged | None, now: int) -> Holding | None:
    """Returns the storage to bill for a bound volume claim, or None if there is none.

    `pod` is the billed pod that owns the claim, if any. Storage already charged to that pod is left out.
    """
    amounts = storage_charge(key.name, volume.claimed, pod)
    since = now if volume.claimed.pod else volume.since
    return Holding(volume.claimed.uid, key.namespace, amounts, since) if amounts else None
