"""Decides which workloads lack pods, and when Berth should make their controllers retry."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from berth.model.account import PlanSpec
from berth.model.base import Key, OwnerReference
from berth.model.charged import Charged
from berth.model.pod import Pod
from berth.model.quantity import Amounts, excess, total
from berth.model.workload import Workload

# A replica whose cache is behind ours refuses the pod again. So does one that holds room for a create that
# failed elsewhere, which can last 45 s.
RETRY_SECONDS = (1, 2, 4, 8, 16, 32)
LEAST_GAP_SECONDS = 0.5
# A controller that nothing holds up usually makes its pods within this.
CREATE_SECONDS = 1.0

# How long the room that a workload has freed stays its own, and the most while its other pods stop or start.
KEPT_SECONDS, MAX_KEPT_SECONDS = 5.0, 3600.0


def _missing_from_job(job: Workload) -> int:
    spec, status = job.spec, job.status
    if job.is_suspended or job.is_finished or (spec.completions is None and status.succeeded):
        return 0
    remaining = spec.parallelism if spec.completions is None else spec.completions - status.succeeded
    return min(spec.parallelism, remaining) - status.active


def _missing_from_daemon_set(daemons: Workload) -> int:
    status = daemons.status
    surges = daemons.spec.update_strategy.rolling_update.max_surge not in (None, 0, "0%")
    is_updating = surges and status.updated_number_scheduled < status.desired_number_scheduled
    return max(status.desired_number_scheduled - status.current_number_scheduled, is_updating)


def _missing_from_stateful_set(stateful: Workload) -> int:
    missing = stateful.spec.replicas - stateful.status.replicas
    if stateful.spec.pod_management_policy == "Parallel":
        return missing
    return min(missing, stateful.status.ready_replicas >= stateful.status.replicas)


def _missing_from_replica_set(replicas: Workload) -> int:
    has_failed = any(condition.type == "ReplicaFailure" for condition in replicas.status.conditions)
    return replicas.spec.replicas - replicas.status.replicas if has_failed else 0


_MISSING = {
    "ReplicaSet": _missing_from_replica_set,
    "StatefulSet": _missing_from_stateful_set,
    "DaemonSet": _missing_from_daemon_set,
    "Job": _missing_from_job,
}
POD_MAKERS = tuple(_MISSING)


def missing_pods(workload: Workload) -> int:
    """Returns how many pods the workload's controller would create now, judging by the workload's status."""
    return 0 if workload.metadata.deletion_timestamp else max(0, _MISSING[workload.kind](workload))


def next_pod(workload: Workload) -> Pod:
    """Returns the pod that the workload's controller would submit next: its template, with an owner."""
    pod, metadata = workload.pod, workload.metadata
    owner = OwnerReference(kind=workload.kind, name=workload.name, uid=metadata.uid, controller=True)
    return pod.but(
        metadata=pod.metadata.but(owner_references=(owner,), creation_timestamp=metadata.creation_timestamp)
    )


def is_rolling(workload: Workload) -> bool:
    """Whether the workload's next pod may be part of a rolling update, and so replace an older pod."""
    status = workload.status
    return workload.kind == "ReplicaSet" or status.updated_number_scheduled < status.current_number_scheduled


def next_replica(workload: Workload, has_pod: Callable[[str], bool]) -> int:
    """Returns the index of a StatefulSet's first replica that has no pod."""
    first = workload.spec.ordinals.start
    return next(index for index in count() if not has_pod(f"{workload.name}-{first + index}"))


@dataclass(frozen=True)
class FitState:
    """The account's plan and total charge, and the workload's needs, when its next pod was found to fit.

    The controller compares two of these to decide whether enough has changed to retry the workload.
    """

    allowance: PlanSpec | None
    used: Amounts
    charge: Amounts
    missing: int

    def is_news_after(self, earlier: "FitState") -> bool:
        """Whether the plan or the workload's needs have changed since `earlier`, or any charge has fallen."""
        return replace(earlier, used=self.used) != self or bool(excess(earlier.used, self.used))


@dataclass
class Wait:
    """Tracks Berth's attempts to make a workload create its missing pods, and when the next is due.

    Other webhooks may make a pod larger than its template, so an attempt can fail although the template fits.
    While nothing changes, attempts therefore come ever more rarely, and then stop.
    """

    since: float
    is_refused: bool = False
    """Whether Berth is known to have refused the workload's pods. If not, an attempt first checks Events."""
    _tries: int = 0
    _tried_at: float = -math.inf
    _tried_on: FitState | None = None

    def does_not_fit(self) -> None:
        self.is_refused, self._tries = True, 0

    def _tries_on(self, fit: FitState) -> int:
        return 0 if self._tried_on and fit.is_news_after(self._tried_on) else self._tries

    def due(self, fit: FitState) -> float:
        tries = self._tries_on(fit)
        if tries > len(RETRY_SECONDS):
            return math.inf
        if tries:
            return self._tried_at + RETRY_SECONDS[tries - 1]
        return max(
            self._tried_at + LEAST_GAP_SECONDS, self.since + (0 if self.is_refused else CREATE_SECONDS)
        )

    def note_try(self, fit: FitState, now: float) -> None:
        self._tries = self._tries_on(fit) + 1
        self._tried_at, self._tried_on = now, fit

    def keeps_room(self, fit: FitState) -> bool:
        """Whether quota should be kept for this refused workload, ahead of workloads that came later.

        Quota is no longer kept once more than two retries have brought no pod.
        """
        return self.is_refused and self._tries_on(fit) <= 2


class _Kept(NamedTuple):
    amounts: Amounts = {}
    freed_at: float = 0
    busy_at: float = 0


@dataclass
class FreedRoom:
    """Tracks the quota that each workload's ended pods have just freed, to keep it for that workload.

    Berth wakes no other workload to use that quota, since a Recreate update, a StatefulSet and an eviction
    all end a pod before they start the next. A workload is keyed by its namespace and KIND/NAME.
    """

    _rooms: dict[Key, _Kept] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self._rooms)

    def note(self, namespace: str, old: Charged | None, new: Charged | None, now: float) -> None:
        """Records a pod's change: an ended pod adds to the quota kept for its workload, a new pod uses it."""
        if old and old.workload and old.amounts and not (new and new.amounts and new.uid == old.uid):
            kept = self._rooms.get(key := Key(namespace, old.workload), _Kept())
            self._rooms[key] = _Kept(total([kept.amounts, old.amounts]), now, now)
        if new and not (old and old.uid == new.uid) and (key := Key(namespace, new.workload)) in self._rooms:
            self._rooms[key] = self._rooms[key]._replace(
                amounts=excess(self._rooms[key].amounts, new.amounts)
            )

    def lapse(self, is_under_way: Callable[[Key], bool], now: float) -> None:
        """Releases the quota kept for each workload that has not used it within KEPT_SECONDS.

        The timer restarts while `is_under_way` says that the workload is still stopping or starting pods.
        """
        for key, kept in list(self._rooms.items()):
            if kept.amounts and now < kept.freed_at + MAX_KEPT_SECONDS and is_under_way(key):
                self._rooms[key] = kept._replace(busy_at=now)
            elif now >= kept.busy_at + KEPT_SECONDS:
                del self._rooms[key]

    def kept_from(self, workload: Key | None) -> Amounts:
        return total(kept.amounts for key, kept in self._rooms.items() if key != workload)
