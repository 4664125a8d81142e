"""Tracks the workloads that lack pods, and predicts whether admission would now accept their next pod."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

from berth.cluster import kinds
from berth.cluster.budgeted import BudgetedCache
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.policy_cache import PolicyCache
from berth.cluster.resolve import Settings, resolve_pod, resolve_successor
from berth.cluster.trimming import trimmed_workload
from berth.ledger.replacements import Replacements
from berth.ledger.usage import AccountUsage
from berth.model.base import Key
from berth.model.core import PriorityClass
from berth.model.quantity import Amounts, total
from berth.model.surge import Lineage, SurgeRecord
from berth.model.workload import RuntimeClass, Workload
from berth.policy.forecast.forecast import with_claim_templates, with_classes
from berth.policy.forecast.replica_claims import claim_names, judge_replica
from berth.policy.forecast.waking import (
    POD_MAKERS,
    FitState,
    Wait,
    is_rolling,
    missing_pods,
    next_pod,
    next_replica,
)
from berth.policy.quota.judge import judge_template
from berth.policy.quota.surge import NoSurge, is_within

# For each kind in each namespace: about 250 workloads. Only a resume wakes the rest.
NAMESPACE_BYTES = 2 << 20


@dataclass
class Waiter:
    workload: Workload
    wait: Wait

    @property
    def age(self) -> tuple[float, str, Key]:
        """Returns a sort key that puts first the workload that has lacked pods for longest.

        Workloads that already lacked pods when the controller started are ordered by creation time.
        """
        return self.wait.since, str(self.workload.metadata.creation_timestamp), self.workload.key


def _if_unsettled(kind: str, workload: Workload) -> Workload | None:
    workload = workload.but(kind=kind)  # The items of a list have none.
    is_starting = kind == "StatefulSet" and workload.status.ready_replicas < workload.spec.replicas
    return trimmed_workload(workload) if missing_pods(workload) or is_starting else None


class Waiters:
    def __init__(self, client: Client, on_change: Callable[[str], None]) -> None:
        self.caches = [
            BudgetedCache(
                client, kinds.WORKLOADS[kind], partial(_if_unsettled, kind), lambda _: NAMESPACE_BYTES
            )
            for kind in POD_MAKERS
        ]
        self._client = client
        self._on_change = on_change
        self._by_namespace: dict[str, dict[str, Waiter]] = {}
        for cache in self.caches:
            cache.listen(partial(self._on_workload, cache))

    @property
    def namespaces(self) -> list[str]:
        return list(self._by_namespace)

    def oldest_first(self, namespaces: Iterable[str]) -> list[Waiter]:
        found = [waiter for name in namespaces for waiter in self._by_namespace.get(name, {}).values()]
        return sorted(found, key=lambda waiter: waiter.age)

    async def left_out(self, namespace: str) -> list[tuple[str, Key]]:
        """Lists the kind and key of each workload in `namespace` that lacks pods but overflowed the cache."""
        return [
            (kind, workload.key)
            for kind, cache in zip(POD_MAKERS, self.caches, strict=True)
            if not cache.is_complete(namespace)
            async for workload in self._client.each(kinds.WORKLOADS[kind], namespace)
            if workload.key not in cache.items and missing_pods(workload.but(kind=kind))
        ]

    def has_more_to_start(self, workload: Key, pods: int) -> bool:
        """Whether `workload`, a namespace and KIND/NAME, is a StatefulSet that may want over `pods` pods.

        An uncached one may: the status that would show a lost pod can be late.
        """
        kind, _, name = workload.name.partition("/")
        if kind != "StatefulSet":
            return False
        stateful = self.caches[POD_MAKERS.index(kind)].get(name, workload.namespace)
        return stateful is None or pods < stateful.spec.replicas

    def stamp_of(self, lineage: Lineage) -> str | None:
        """Returns a string that changes with the pod template or replica count of the workload `lineage`.

        Returns None if that workload lacks no pods.
        """
        waiter = self._by_namespace.get(lineage.namespace, {}).get(lineage.owner)
        return waiter.workload.stamp if waiter else None

    def _on_workload(
        self, cache: BudgetedCache[Workload, Workload], key: Key, old: Workload | None, new: Workload | None
    ) -> None:
        by_uid = self._by_namespace.setdefault(key.namespace, {})
        earlier = by_uid.pop(old.metadata.uid, None) if old else None
        if new and missing_pods(new):
            if earlier and earlier.workload.metadata.uid == new.metadata.uid:
                wait = earlier.wait
            else:
                wait = Wait(time.monotonic() if cache.synced.is_set() else 0)
            by_uid[new.metadata.uid] = Waiter(new, wait)
        elif not by_uid:
            del self._by_namespace[key.namespace]
        self._on_change(key.namespace)


@dataclass
class NextPodJudge:
    policies: PolicyCache
    usage: AccountUsage
    replacements: Replacements
    settings: Settings
    runtimes: Cache[RuntimeClass, RuntimeClass]
    priorities: Cache[PriorityClass, PriorityClass]

    async def judge(self, workload: Workload, set_aside: Amounts) -> FitState | NoSurge | None:
        """Predicts whether the workload's next pod would be admitted, leaving `set_aside` free for others.

        Returns a FitState if the pod would be admitted. Otherwise returns None, or a NoSurge that says why
        the pod cannot run over the plan as a replacement.
        """
        namespace, pod = workload.metadata.namespace, next_pod(workload)
        policy = with_claim_templates(
            workload, await resolve_pod(self.policies, pod, namespace, self.settings)
        )
        tenant, allowance, missing = policy.tenant, policy.allowance, missing_pods(workload)
        if policy.observe:
            return FitState(None, {}, {}, missing)
        # Outside accounts a ResourceQuota's refusal is not Berth's, and so not Berth's to wake from.
        quotas = self.policies.quotas.cached(namespace) if tenant else ()
        pod, faults = with_classes(pod, self.runtimes.items.values(), self.priorities.items.values())
        injection, verdict = judge_template(pod, policy, quotas)
        if faults or verdict.violations:
            return None
        if tenant is None or allowance is None or verdict.charge is None:
            return FitState(None, {}, {}, missing)

        used, pod = self.usage.used(tenant.name), injection.pod
        before = total([used, set_aside])
        replica = next_replica(workload, lambda name: bool(self.usage.pods.get(name, namespace)))
        existing = [name for name in claim_names(workload, replica) if self.usage.claims.get(name, namespace)]
        claims = judge_replica(workload, replica, policy, existing)
        if claims.against_totals(allowance, before, total([before, claims.charge or {}])).violations:
            return None
        needed = total([verdict.charge, claims.charge or {}])
        fit = FitState(allowance, used, needed, missing)
        if not verdict.against_totals(allowance, before, total([before, needed])).violations:
            return fit
        # Room that is only set aside would not make it a replacement: admission would give it that room.
        if not verdict.against_totals(allowance, used, total([used, verdict.charge])).violations:
            return None
        successor = await resolve_successor(self.policies, pod, namespace, verdict.charge)
        assert successor, "the workload is its controller"
        record = self.replacements.cached(tenant.name)
        record = self.replacements.settled(tenant.name, record, self.replacements.may_be_coming)
        successor = replace(successor, rolls=is_rolling(workload))
        is_repaid = is_within(allowance, before)
        paired = self.replacements.pair_up(tenant.name, allowance, successor, before, record, is_repaid)
        return fit if isinstance(paired, SurgeRecord) else paired
