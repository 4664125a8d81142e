"""The rules of surge, which lets a replacement pod exceed the plan until the old pod that it replaces ends.

A replacement and its old pods are a pair. Each account has a time budget for pairs, stored as the time that
the budget would take to refill. A replacement that exceeds the plan by a whole cap for `surge.seconds` adds
an hour to that time, and a smaller one adds less.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from berth.model.account import PlanSpec, Surge
from berth.model.charged import Charged
from berth.model.formats import format_age
from berth.model.pod import Pod
from berth.model.quantity import Amounts, excess, total
from berth.model.statement import HOUR
from berth.model.surge import BackOff, Lineage, Pair, SurgeRecord
from berth.policy.quota.caps import shortfalls

# An empty budget refills in this time, so it holds twice `surge.seconds`.
REFILL_SECONDS = 2 * HOUR
# Of `surge.seconds`: a replacement with less time than this would only be deleted again.
LEAST_SHARE = 0.1
# The longest back-off. A controller that has not failed for as long again starts afresh.
MAX_BACK_OFF_SECONDS = 24 * HOUR
# With at most 32 pairs, these keep a record inside a Lease's annotations.
MAX_OLD_PODS, MAX_BACK_OFFS = 128, 32
# Other controllers do not start a new revision beside the old: two Jobs of a CronJob are two runs.
_ROLLING_KINDS = ("ReplicaSet", "DaemonSet")

Counted: TypeAlias = Mapping[str, Charged]
"""The pods that are still charged to the account, by UID."""


@dataclass(frozen=True)
class NoSurge:
    """The reason why a new pod may not exceed the plan to replace an old pod of its workload."""

    cause: str
    until: float = math.inf
    """The Unix time at which the reason stops applying. Infinite if waiting does not help."""


IN_USE = NoSurge("The plan's surge is in use until another pod has been replaced")
OVER_PLAN = NoSurge("The account is over its plan, so it gets no surge")
TOO_LARGE = NoSurge("It would not fit even in place of the pod that it replaces")
MOVES_TRAFFIC = NoSurge(
    "It gets no surge, since its Rollout moves traffic to new pods before it stops old ones, "
    "and Berth could not then tell which pod is safe to delete"
)


@dataclass(frozen=True)
class Successor:
    """A workload's new pod, which may be allowed to exceed the plan if it replaces one of the old pods."""

    lineage: Lineage
    name: str
    uid: str
    amounts: Amounts
    rolls: bool = True
    """Whether the pod's controller will go on to stop the pods of other revisions, as in a rolling update."""
    moves_traffic: bool = False


def workload_of(pod: Pod) -> str:
    """Returns the pod's workload as KIND/NAME, cut to 320 characters, or "" if the pod has no controller."""
    return pod.workload[:320] if pod.controller else ""


def successor_of(pod: Pod, namespace: str, amounts: Amounts, moves_traffic: bool = False) -> Successor | None:
    if (owner := pod.controller) is None:
        return None
    lineage = Lineage(namespace=namespace, workload=workload_of(pod), revision=pod.revision)
    return Successor(
        lineage, pod.name, pod.metadata.uid, amounts, owner.kind in _ROLLING_KINDS, moves_traffic
    )


def has_surge(allowance: PlanSpec | None) -> bool:
    return allowance is not None and allowance.surge.pods > 0


def is_within(allowance: PlanSpec, used: Amounts) -> bool:
    return not shortfalls(allowance, {}, used)


def refill_seconds(record: SurgeRecord, now: float) -> float:
    """Returns the seconds until an account's surge budget would be full, if all replacements finished now."""
    return max(0, keeping(record, (), now).full_at - now)


def budget_left(record: SurgeRecord, surge: Surge, now: float) -> float:
    """Returns the seconds left in an account's surge budget if all replacement pods finished now.

    The budget limits how long pods may run over the plan. The result is negative if it is overdrawn.
    """
    return (REFILL_SECONDS - refill_seconds(record, now)) * surge.seconds / HOUR


def _unspent(record: SurgeRecord, now: float) -> float:
    return REFILL_SECONDS - max(0, record.full_at - now)


def _paying(record: SurgeRecord, pair: Pair, until: float, now: float) -> SurgeRecord:
    """Returns `record` with the replacement `pair` added or updated, and its time up to `until` deducted.

    The time comes out of the account's surge budget, which limits how long pods may run over the plan.
    """
    paid = pair.but(paid_until=until)
    pairs = {other.uid: other for other in (*record.pairs, paid)}
    full_at = max(record.full_at, now) + (until - max(pair.paid_until, now)) * pair.cost
    return record.but(pairs=tuple(pairs.values()), full_at=full_at)


def keeping(record: SurgeRecord, pairs: tuple[Pair, ...], now: float) -> SurgeRecord:
    """Returns an account's surge record with only the replacements in `pairs` left.

    The time that the dropped replacements had paid for but not used is refunded to the surge budget.
    """
    kept = {pair.uid for pair in pairs}
    unused = sum(max(0, pair.paid_until - now) * pair.cost for pair in record.pairs if pair.uid not in kept)
    return record.but(pairs=pairs, full_at=record.full_at - unused)


def still_open(
    pairs: Iterable[Pair],
    counted: Counted,
    is_late: Callable[[Pair], bool],
    is_coming: Callable[[Pair], bool],
) -> tuple[Pair, ...]:
    """Returns the `pairs` in which the replacement pod still exists and no old pod has ended yet.

    `counted` has the pods that are still charged, by UID. An old pod that has ended closes only one pair.

    A pod missing from `counted` is taken to have ended, with two exceptions: old pods if `is_late(pair)`, as
    the cache may not have seen them yet, and the replacement if `is_coming(pair)`, as it may yet be created.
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


def _overlap(pairs: Iterable[Pair], counted: Counted) -> dict[str, int]:
    """Returns the quota that is sure to be freed once one pod ends in each pair of replacement and old pods.

    For each pair and resource, that is the smallest charge of any of the pair's pods.
    """

    def least(pair: Pair) -> Amounts:
        new, *old = (counted[uid].amounts if uid in counted else {} for uid in (pair.uid, *pair.old_uids))
        return {name: min(amounts.get(name, 0) for amounts in (new, *old)) for name in new}

    return total(map(least, pairs))


def _cost(allowance: PlanSpec, used: Amounts, pod: Amounts) -> float:
    """Returns the seconds that the surge budget needs to refill for each second that a replacement pod runs.

    `pod` is the replacement's charge, and `used` the account's charge including it. The cost is proportional
    to the largest share of a cap by which that pod puts the account over its plan.
    """
    caps = {name: cap for name in pod if (cap := allowance.cap(name)) is not None}
    shares = (min(pod[name], used.get(name, 0) - cap) / (cap or 1) for name, cap in caps.items())
    return min(1, max(shares, default=0)) * HOUR / allowance.surge.seconds


def _lent_on(record: SurgeRecord, paired: Counted, plan: PlanSpec, used: Amounts, now: float) -> SurgeRecord:
    """Recomputes the cost and deadline of each replacement pod in `record`, after the charge rose to `used`.

    A replacement that was only a little over the plan is now further over. So it spends the account's surge
    budget faster, and may have less time.
    """
    for pair in record.pairs:
        record = keeping(record, tuple(other for other in record.pairs if other.uid != pair.uid), now)
        cost = max(pair.cost, _cost(plan, used, _overlap([pair], paired)))
        deadline = pair.deadline
        if cost > pair.cost:
            deadline = min(deadline, now + max(0, _unspent(record, now)) / cost)
        until = deadline if now < pair.deadline else max(now, pair.paid_until)
        record = _paying(
            record, pair.but(cost=cost, deadline=deadline, lent_at=now, paid_until=0), until, now
        )
    return record


def _old_pods(
    new: Successor, pods: Iterable[Charged], record: SurgeRecord, allowance: PlanSpec, used: Amounts
) -> list[Charged] | NoSurge | None:
    """Returns the terminating or outdated pods that `new` could replace, with the account then in its plan.

    Returns a NoSurge with the reason if `new` may replace none, and None if no pod is about to be stopped.
    """
    siblings = [pod for pod in pods if pod.amounts and pod.grace_seconds <= allowance.max_grace_seconds]
    stopping = [pod for pod in siblings if pod.is_terminating]
    outdated = [pod for pod in siblings if not pod.is_terminating and pod.revision != new.lineage.revision]
    if not (stopping or (new.rolls and outdated)):
        return None
    if len(record.pairs) >= allowance.surge.pods:
        return IN_USE
    if not is_within(allowance, used):
        return IN_USE if record.pairs else OVER_PLAN

    def makes_room(pod: Charged) -> bool:
        return is_within(allowance, total([excess(used, pod.amounts), new.amounts]))

    old = list(filter(makes_room, stopping))
    # The controller chooses which outdated pod to stop. So each of them must make room.
    if new.rolls and not new.moves_traffic and all(map(makes_room, outdated)):
        old += outdated
    return old or (MOVES_TRAFFIC if new.moves_traffic and outdated else TOO_LARGE)


def pair_up(
    new: Successor,
    siblings: Iterable[Charged],
    record: SurgeRecord,
    paired: Counted,
    allowance: PlanSpec,
    used: Amounts,
    now: float,
    is_repaid: bool = False,
) -> SurgeRecord | NoSurge | None:
    """Tries to admit the pod `new` over a full account's plan, as the replacement of a pod that will end.

    A replacement and its old pods are a pair. `new` may take the room that open pairs will free, so that one
    workload's update never keeps out another's pods. Otherwise it may open a pair with some of `siblings`,
    the pods of its workload.

    Returns the surge record to store, a NoSurge with the reason for a refusal, or None if the plan has no
    surge or there is no old pod to replace.

    `record` has only open pairs, and `paired` has their pods. `is_repaid` says that those pods now all fit
    within the account's totals, so the pairs may be closed.
    """
    if not has_surge(allowance):
        return None
    if not is_within(allowance, used):
        record, overdue = at_deadlines(record, paired, allowance.surge, now)
        if overdue:  # A write now could keep the controller from ending that pair.
            return IN_USE
    after = total([used, new.amounts])
    settled: Amounts = excess(used, _overlap(record.pairs, paired))
    if is_within(allowance, total([settled, new.amounts])):
        return _lent_on(record, paired, allowance, after, now)
    if is_repaid:
        record, settled = keeping(record, (), now), used
    old = _old_pods(new, siblings, record, allowance, settled)
    if not isinstance(old, list):
        return old
    replacements = {pair.uid for pair in record.pairs}
    chosen = {pod.uid: pod for pod in old[:MAX_OLD_PODS] if pod.uid not in replacements}
    # Each earlier pair may close on one of these pods, and one must be left for this.
    if len(chosen) <= sum(not chosen.keys().isdisjoint(pair.old_uids) for pair in record.pairs):
        return IN_USE

    surge, back_off = allowance.surge, _back_off_of(record, new.lineage)
    if back_off and now < back_off.until:
        return NoSurge(
            f"This revision {describe_back_off(back_off.failures, back_off.until - now)}", back_off.until
        )
    record, cost = _lent_on(record, paired, allowance, after, now), _cost(allowance, after, new.amounts)
    # A revision that has failed may use half of what is left, so that its mended successor finds some too.
    price = 2 * cost if back_off else cost
    left = _unspent(record, now)
    if (lacking := LEAST_SHARE * surge.seconds * price - left) > 0:
        cause = f"The account has spent its surge budget, and has enough again in {format_age(lacking)}"
        return NoSurge(cause, now + lacking)
    pair = Pair(
        lineage=new.lineage,
        name=new.name,
        uid=new.uid,
        old_uids=tuple(chosen),
        pods_version=max(pod.version for pod in chosen.values()),
        failing_uid=next((uid for uid, pod in chosen.items() if not (pod.is_ready or back_off)), ""),
        admitted_at=now,
        deadline=now + min(surge.seconds, left / price),
        cost=cost,
    )
    return _paying(record, pair, pair.deadline, now)


def _back_off_of(record: SurgeRecord, lineage: Lineage) -> BackOff | None:
    return next((back_off for back_off in record.back_offs if back_off.holds_for(lineage)), None)


def describe_back_off(failures: int, seconds_left: float) -> str:
    return (
        f"backs off, having run out of time {failures} time(s). It gets surge again in "
        f"{format_age(seconds_left)}, or as soon as its workload's template or replicas change"
    )


def at_deadlines(
    record: SurgeRecord, counted: Counted, surge: Surge, now: float
) -> tuple[SurgeRecord, tuple[Pair, str] | None]:
    """Gives more time to each replacement pod that is past its deadline, or chooses a pod to delete.

    Returns the updated surge record and, if a pod must be deleted, its pair (the replacement with its old
    pods) and its UID.

    A pair with a terminating pod loses no pod, and the surge budget pays until that pod is due to end. In any
    other pair, a pod that is not Ready is chosen first, so that the workload keeps its Ready pods. In a tie
    the replacement is chosen, unless an old pod has been failing for all of the replacement's first try.
    """
    ready = {uid for uid, pod in counted.items() if pod.is_ready}
    pairs = (pair.but(failing_uid="") if pair.failing_uid in ready else pair for pair in record.pairs)
    record = record.but(pairs=tuple(pairs))
    for pair in record.pairs:
        if now < pair.deadline or pair.uid not in counted:
            continue
        members = [counted[uid] for uid in (pair.uid, *pair.old_uids) if uid in counted]
        if (ends := min(pod.until for pod in members)) == math.inf:
            victim = min(members, key=lambda pod: (pod.is_ready, pod.uid != pair.failing_uid))
            lineage = pair.lineage.but(revision=victim.revision or pair.lineage.revision)
            return _backing_off(record, lineage, surge, now), (pair, victim.uid)
        if ends > pair.paid_until:
            record = _paying(record, pair, ends, now)
    return record, None


def _backing_off(record: SurgeRecord, lineage: Lineage, surge: Surge, now: float) -> SurgeRecord:
    """Returns `record` with a back-off: a period in which the revision `lineage` may not exceed the plan.

    Each back-off is twice as long as the last, up to a maximum. One that is still running is left as it is.
    """
    last = _back_off_of(record, lineage)
    if last and now < last.until:
        return record
    failures = last.failures + 1 if last else 1
    until = now + min(surge.seconds * 2.0 ** (min(failures, 32) - 2), MAX_BACK_OFF_SECONDS)
    back_off = BackOff(lineage=lineage, failures=failures, until=until, stamp=last.stamp if last else "")
    others = (other for other in record.back_offs if other is not last)
    return record.but(back_offs=(*others, back_off)[-MAX_BACK_OFFS:])


def with_back_offs_reviewed(
    record: SurgeRecord, stamp_of: Callable[[Lineage], str | None], now: float
) -> SurgeRecord:
    """Returns `record` without the back-offs that ended long ago, or whose workload has changed since.

    A back-off is a period in which a workload may not exceed the plan. `stamp_of` returns a string that
    changes with a workload's pod template or replica count, or None if the workload lacks no pods.
    """
    kept = []
    for back_off in record.back_offs:
        stamp = stamp_of(back_off.lineage) or back_off.stamp
        if back_off.stamp in ("", stamp) and now < back_off.until + MAX_BACK_OFF_SECONDS:
            kept.append(back_off.but(stamp=stamp))
    return record.but(back_offs=tuple(kept))
