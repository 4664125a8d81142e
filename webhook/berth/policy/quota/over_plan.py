"""Finds whether an account is over its plan, builds its status conditions, and chooses pods to evict."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from berth.model.account import Account, PlanSpec, StatusCondition
from berth.model.base import Key
from berth.model.charged import Charged
from berth.model.formats import MAX_LISTED, format_limit
from berth.model.names import OVER_PLAN_CONDITION, SUSPENDED_CONDITION
from berth.model.pod import Pod
from berth.model.quantity import Amounts, excess, total
from berth.model.surge import Pair
from berth.policy.quota.surge import still_open

SUSPENSION_CAUSE = "spec.suspended is set, so new pods and growing claims are refused"


@dataclass(frozen=True)
class Footprint:
    """An account's charge and pods, less terminating pods and replacements allowed over the plan."""

    used: Amounts
    pods: Mapping[Key, Charged]
    on_surge: Mapping[Key, tuple[Charged, Pair]]
    """The replacement pods that are left out, each with the pair that names its old pods."""

    @classmethod
    def of(cls, used: Amounts, pods: Mapping[Key, Charged], pairs: Iterable[Pair]) -> "Footprint":
        """Builds a Footprint from an account's whole charge `used` and all its `pods`.

        Terminating pods are subtracted, as are the replacement pods in `pairs` whose old pod has not ended.
        """
        live = {pod.uid: pod for pod in pods.values() if pod.is_live}
        lent = {pair.uid: pair for pair in still_open(pairs, live, lambda _: False, lambda _: False)}
        on_surge = {key: (pod, lent[pod.uid]) for key, pod in pods.items() if pod.uid in lent and pod.is_live}
        left_out = (key for key, pod in pods.items() if key in on_surge or not pod.is_live)
        return cls(used, pods, on_surge).without(left_out)

    def without(self, keys: Iterable[Key]) -> "Footprint":
        kept = dict(self.pods)
        return Footprint(excess(self.used, total(kept.pop(key).amounts for key in keys)), kept, self.on_surge)

    def counting(self, uids: Collection[str]) -> "Footprint":
        """Returns a Footprint that no longer leaves out the replacement pods with these UIDs."""
        added = {key: pod for key, (pod, _) in self.on_surge.items() if pod.uid in uids}
        used = total([self.used, *(pod.amounts for pod in added.values())])
        others = {key: entry for key, entry in self.on_surge.items() if key not in added}
        return Footprint(used, {**self.pods, **added}, others)


def _over_totals(allowance: PlanSpec, used: Amounts) -> dict[str, int]:
    """Returns by how much each charge in `used` exceeds the plan's cap, for the charges that do."""
    caps = {name: cap for name in used if (cap := allowance.cap(name)) is not None}
    return excess({name: used[name] for name in caps}, caps)


def _oversized(per_container: Amounts, pod: Charged) -> bool:
    return any(pod.largest_limits.get(size, 0) > most for size, most in per_container.items())


def overruns(allowance: PlanSpec, footprint: Footprint) -> list[str]:
    """Returns a phrase for each way in which the account is over its plan."""
    found = []
    for size, most in sorted(allowance.per_container.items()):
        if pods := [key for key, pod in footprint.pods.items() if _oversized({size: most}, pod)]:
            found.append(
                f"the {size} limit of {len(pods)} pod(s), such as {min(pods)}, exceeds the per-container max "
                f"({format_limit(size, most)}), so they could not be made again"
            )
    for name, over in sorted(_over_totals(allowance, footprint.used).items()):
        used = footprint.used[name]
        found.append(
            f"{name} ({format_limit(name, used)}) exceeds the total ({format_limit(name, used - over)})"
        )
    return found


def describe_overruns(found: Sequence[str]) -> str:
    """Joins the first few phrases that say how an account is over its plan, and says how many more there are.

    The list is cut short because a tenant can make it any length, by choosing its devices' names.
    """
    more = len(found) - 2 * MAX_LISTED
    return "; ".join(found[: 2 * MAX_LISTED]) + (f"; and {more} more" if more > 0 else "")


def conditions_of(
    account: Account, overruns: Sequence[str], has_pods: bool, now: datetime
) -> tuple[StatusCondition, ...]:
    """Returns the Suspended and OverPlan conditions that the Account's status should have.

    A condition whose status has not changed keeps its lastTransitionTime.
    """

    def condition(name: str, holds: bool, reason: str, message: str = "") -> StatusCondition:
        status = str(holds)
        earlier = (old for old in account.status.conditions if (old.type, old.status) == (name, status))
        return StatusCondition(
            type=name,
            status=status,
            reason=reason,
            message=message,
            last_transition_time=next((old.last_transition_time for old in earlier), now),
            observed_generation=account.metadata.generation,
        )

    progress = "PodsRemain" if has_pods else "PodsEnded"
    return (
        condition(SUSPENDED_CONDITION, True, progress, SUSPENSION_CAUSE)
        if account.spec.suspended
        else condition(SUSPENDED_CONDITION, False, "Active"),
        condition(OVER_PLAN_CONDITION, True, "PlanExceeded", describe_overruns(overruns))
        if overruns
        else condition(OVER_PLAN_CONDITION, False, "WithinPlan"),
    )


def _in_order_of_eviction(footprint: Footprint, pods: Mapping[Key, Pod], over: Amounts) -> Iterator[Key]:
    """Yields the keys of the pods to evict, in order, until together they free the amounts in `over`.

    A pod that would free none of what is still needed is skipped.
    """
    workloads = {key: (key.namespace, pods[key].workload) for key in footprint.pods}
    left, lacking = Counter(workloads.values()), over

    def freed(key: Key) -> float:
        amounts = footprint.pods[key].amounts
        return sum(min(amounts.get(name, 0), amount) / over[name] for name, amount in lacking.items())

    def rank(key: Key) -> tuple[bool, bool, int, float, float, Key]:
        pod, is_last = pods[key], left[workloads[key]] == 1
        created = pod.metadata.creation_timestamp.timestamp() if pod.metadata.creation_timestamp else 0
        return is_last, pod.is_ready, pod.spec.priority, -freed(key), -created, key

    # Each eviction can only raise the others' ranks, so an outdated rank is corrected when it comes up.
    heap = sorted(map(rank, footprint.pods))
    while lacking:
        stored = heapq.heappop(heap)
        if (current := rank(key := stored[-1])) != stored:
            heapq.heappush(heap, current)
        elif freed(key):
            yield key
            left[workloads[key]] -= 1
            lacking = excess(lacking, footprint.pods[key].amounts)


def choose_victims(allowance: PlanSpec, footprint: Footprint, pods: Mapping[Key, Pod]) -> list[Key]:
    """Chooses the pods to evict to bring the account within its plan, as far as evictions can.

    Pods above `perContainer` are always chosen. A workload's only remaining pod is chosen last. Otherwise the
    order is: not Ready, lowest priority, frees the most of the excess, youngest. No pod is chosen that the
    account could keep once the other victims are gone.
    """
    oversized = sorted(key for key, pod in footprint.pods.items() if _oversized(allowance.per_container, pod))
    footprint = footprint.without(oversized)
    beyond_mending = _over_totals(allowance, footprint.without(footprint.pods).used)
    totals = _over_totals(allowance, footprint.used)
    over = {name: amount for name, amount in totals.items() if name not in beyond_mending}
    chosen = list(_in_order_of_eviction(footprint, pods, over))
    freed, spared = total(footprint.pods[key].amounts for key in chosen), set()
    for key in reversed(chosen):
        by_others = excess(freed, footprint.pods[key].amounts)
        if not excess(over, by_others):
            freed = by_others
            spared.add(key)
    return [*oversized, *(key for key in chosen if key not in spared)]


def plan_trim(
    allowance: PlanSpec, footprint: Footprint, pods: Mapping[Key, Pod]
) -> tuple[list[Key], Footprint]:
    """Returns the pods that a trim evicts, and the account's Footprint once they are gone.

    A replacement pod is charged as soon as one of its old pods ends. So if an old pod would be evicted, the
    choice is made again with the replacement counted.
    """
    victims = choose_victims(allowance, footprint, pods)
    ended = {footprint.pods[key].uid for key in victims}
    if due := {pair.uid for _, pair in footprint.on_surge.values() if ended.intersection(pair.old_uids)}:
        return plan_trim(allowance, footprint.counting(due), pods)
    return victims, footprint.without(victims)


def still_to_go(allowance: PlanSpec, footprint: Footprint, chosen: Iterable[str]) -> Iterator[Key]:
    """Yields the pods in `chosen`, a list of UIDs, whose eviction is still needed to fit the plan.

    Since `berth account trim` chose the pods, the plan may have been raised or the tenant may have scaled
    down.
    """
    keys = {pod.uid: key for key, pod in footprint.pods.items()}
    over = _over_totals(allowance, footprint.used)
    for key in (keys[uid] for uid in chosen if uid in keys):
        pod = footprint.pods[key]
        if _oversized(allowance.per_container, pod) or any(map(pod.amounts.get, over)):
            yield key
            over = excess(over, pod.amounts)
