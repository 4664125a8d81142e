"""Replacements: pods that are admitted over the plan because a pod of their own workload is about to go."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

from webhook.model.account import PlanSpec
from webhook.model.charged import Charged
from webhook.model.pod import Pod
from webhook.model.quantity import Amounts, excess, total
from webhook.model.surge import Lineage, Pair, SurgeRecord
from webhook.policy.quota.caps import shortfalls

# With at most 32 pairs, these keep a record inside a Lease's annotations.
MAX_OLD_PODS, MAX_BARRED = 128, 32
# Twice the usual grace period, after which a pod has stopped counting whatever its kubelet does.
STOPPING_SECONDS = 60
# Other controllers do not start a new revision beside the old: two Jobs of a CronJob are two runs.
_ROLLING_KINDS = ("ReplicaSet", "DaemonSet")
BARRED = (
    "one revision gets no more surge, since a pod that it was to replace did not end in time. "
    "Change its template, or leave room for one more pod"
)

Counted: TypeAlias = Mapping[str, Charged]
"""By UID, the pods that count."""


class NoSurge(Enum):
    """Why a pod that has a pod to replace is refused all the same."""

    IN_USE = "The plan's surge is in use until another pod has been replaced"
    BARRED = "This revision gets no more surge, since a pod that it was to replace did not end in time"
    TOO_LARGE = "It would not fit even in place of the pod that it replaces"
    SLOW = "It gets no surge, since the old pod's grace period is longer than the plan's surge lasts"


@dataclass(frozen=True)
class Newcomer:
    lineage: Lineage
    rolls: bool
    """Whether its controller goes on to stop the pods of other revisions."""
    name: str
    uid: str
    amounts: Amounts


def newcomer_of(pod: Pod, lineage: Lineage, amounts: Amounts) -> Newcomer:
    rolls = (owner := pod.controller) is not None and owner.kind in _ROLLING_KINDS
    return Newcomer(lineage, rolls, pod.name, pod.metadata.uid, amounts)


def has_surge(allowance: PlanSpec | None) -> bool:
    return allowance is not None and allowance.surge.pods > 0


def stops_in_time(allowance: PlanSpec, grace_seconds: int) -> bool:
    """A rollout stops the old pod. If that outlasted the surge, the workload would lose the new one too."""
    return grace_seconds <= max(allowance.surge.seconds, STOPPING_SECONDS)


def fits_in_place_of(
    allowance: PlanSpec, used: Amounts, old: Amounts, new: Amounts, *, may_stay_over: bool = True
) -> bool:
    """`used` includes `old`. In a total that is over already, the new pod need only be no larger."""
    without = excess(used, old)
    return not shortfalls(allowance, used if may_stay_over else without, total([without, new]))


def still_open(
    pairs: Iterable[Pair],
    counted: Counted,
    is_late: Callable[[Pair], bool],
    is_coming: Callable[[Pair], bool],
) -> tuple[Pair, ...]:
    """A pair closes when its replacement or one of its old pods has ended. Each old pod closes one pair.

    `is_late` says that the cache may not have heard of the old pods, and `is_coming` that a replacement
    which it lacks may yet be stored.
    """
    kept: list[Pair] = []
    spent: set[str] = set()
    for pair in pairs:
        ended = [uid for uid in pair.old_uids if uid not in counted and uid not in spent]
        if pair.uid not in counted and not is_coming(pair):
            continue
        if ended and not is_late(pair):
            spent.add(ended[0])
        else:
            kept.append(pair)
    return tuple(pair.but(old_uids=tuple(uid for uid in pair.old_uids if uid not in spent)) for pair in kept)


def overlap(pairs: Iterable[Pair], counted: Counted) -> dict[str, int]:
    """The least that these pairs give back as they close, whichever of their pods end."""

    def least(pair: Pair) -> Amounts:
        new, *old = (counted[uid].amounts if uid in counted else {} for uid in (pair.uid, *pair.old_uids))
        return {name: min(each.get(name, 0) for each in (new, *old)) for name in new}

    return total(map(least, pairs))


def replaceable(newcomer: Newcomer, siblings: Iterable[Charged], deadline: float) -> list[Charged]:
    """Of the workload's pods, those that are expected to end by `deadline`. The terminating come first."""

    def will_go(pod: Charged) -> bool:
        if pod.grace_ends < math.inf:
            return pod.grace_ends <= deadline
        return newcomer.rolls and pod.revision != newcomer.lineage.revision

    return sorted((pod for pod in siblings if pod.amounts and will_go(pod)), key=lambda pod: pod.grace_ends)


def pair_up(
    newcomer: Newcomer,
    old: Collection[Charged],
    record: SurgeRecord,
    allowance: PlanSpec,
    used: Amounts,
    *,
    may_stay_over: bool,
    now: float,
) -> Pair | NoSurge:
    """`old` is what `replaceable` gave, `record` has only open pairs, and `used` is less their overlap."""
    if newcomer.lineage in record.barred:
        return NoSurge.BARRED
    if len(record.pairs) >= allowance.surge.pods:
        return NoSurge.IN_USE
    old = [pod for pod in old if pod.grace_ends < math.inf or stops_in_time(allowance, pod.grace_seconds)]
    if not old:
        return NoSurge.SLOW
    fitting = [
        pod
        for pod in old
        if fits_in_place_of(allowance, used, pod.amounts, newcomer.amounts, may_stay_over=may_stay_over)
    ]
    if not fitting:
        return NoSurge.TOO_LARGE
    replacements = {pair.uid for pair in record.pairs}
    chosen = {pod.uid: pod for pod in fitting[:MAX_OLD_PODS] if pod.uid not in replacements}
    # Each earlier pair may close on one of these pods, and one must be left for this.
    if len(chosen) <= sum(not chosen.keys().isdisjoint(pair.old_uids) for pair in record.pairs):
        return NoSurge.IN_USE
    return Pair(
        lineage=newcomer.lineage,
        name=newcomer.name,
        uid=newcomer.uid,
        old_uids=tuple(chosen),
        pods_version=max(pod.version for pod in chosen.values()),
        admitted_at=now,
        deadline=now + allowance.surge.seconds,
    )


def unless_repaid(record: SurgeRecord, allowance: PlanSpec, held: Amounts) -> SurgeRecord:
    """An account that has room for all it holds owes nothing, although no pair may have closed.

    Its plan has grown, or the pods that ended were others than the pairs name, as beyond MAX_OLD_PODS.
    """
    return record if shortfalls(allowance, {}, held) else record.but(pairs=())


def due_at(pair: Pair, counted: Counted) -> float:
    """To delete the replacement of a pod that is about to end would leave its workload with neither."""
    latest = pair.deadline + STOPPING_SECONDS
    is_ending = any(uid in counted and counted[uid].grace_ends <= latest for uid in pair.old_uids)
    return latest if is_ending else pair.deadline


def is_over_plan(
    pair: Pair, record: SurgeRecord, counted: Counted, allowance: PlanSpec, used: Amounts
) -> bool:
    """False once the account has room for the replacement, whatever becomes of the other pairs."""
    rest = excess(used, overlap((each for each in record.pairs if each != pair), counted))
    return bool(shortfalls(allowance, excess(rest, counted[pair.uid].amounts), rest))


def barring(record: SurgeRecord, lineage: Lineage) -> SurgeRecord:
    barred = tuple(dict.fromkeys([*record.barred, lineage]))
    return record.but(barred=barred[-MAX_BARRED:])
