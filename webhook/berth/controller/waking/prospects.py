"""Whether admission would let a workload's next pod in, by the controller's caches."""

import time
from dataclasses import replace

from berth.cluster.policy_cache import PolicyCache
from berth.cluster.resolve import Settings, resolve_pod, resolve_successor
from berth.ledger.replacements import Replacements
from berth.ledger.usage import AccountUsage
from berth.model.quantity import Amounts, total
from berth.model.surge import SurgeRecord
from berth.model.workload import Workload
from berth.policy.forecast.forecast import with_claim_templates
from berth.policy.forecast.replica_claims import claim_names, judge_replica
from berth.policy.forecast.waking import Prospect, is_rolling, missing_pods, next_pod, next_replica
from berth.policy.quota.judge import judge_template
from berth.policy.quota.surge import NoSurge, is_within, keeping


class Prospects:
    def __init__(
        self, policies: PolicyCache, usage: AccountUsage, replacements: Replacements, settings: Settings
    ) -> None:
        self._policies = policies
        self._usage = usage
        self._replacements = replacements
        self._settings = settings

    async def of(self, workload: Workload, set_aside: Amounts) -> Prospect | NoSurge | None:
        """The grounds for waking a workload, or why not. `set_aside` is room that is kept for others."""
        namespace, pod = workload.metadata.namespace, next_pod(workload)
        policy = with_claim_templates(
            workload, await resolve_pod(self._policies, pod, namespace, self._settings)
        )
        tenant, allowance, missing = policy.tenant, policy.allowance, missing_pods(workload)
        injection, verdict = judge_template(pod, policy, self._policies.quotas.cached(namespace))
        if verdict.is_apiservers or (verdict.violations and not policy.observe):
            return None
        if policy.observe or tenant is None or allowance is None or verdict.charge is None:
            return Prospect(None, {}, {}, missing)

        used, pod = self._usage.used(tenant.name), injection.pod
        before = total([used, set_aside])
        replica = next_replica(workload, lambda name: bool(self._usage.pods.get(name, namespace)))
        existing = [
            name for name in claim_names(workload, replica) if self._usage.claims.get(name, namespace)
        ]
        claims = judge_replica(workload, replica, policy, existing)
        if claims.against_totals(allowance, before, total([before, claims.charge or {}])).violations:
            return None
        needed = total([verdict.charge, claims.charge or {}])
        prospect = Prospect(allowance, used, needed, missing)
        if not verdict.against_totals(allowance, before, total([before, needed])).violations:
            return prospect
        # Room that is only set aside would not make it a replacement: admission would give it that room.
        if not verdict.against_totals(allowance, used, total([used, verdict.charge])).violations:
            return None
        successor = await resolve_successor(self._policies, pod, namespace, verdict.charge)
        assert successor, "the workload is its controller"
        record = self._replacements.cached(tenant.name)
        record = self._replacements.settled(tenant.name, record, self._replacements.may_be_coming)
        if is_within(allowance, used):
            record = keeping(record, (), time.time())
        successor = replace(successor, rolls=is_rolling(workload))
        paired = self._replacements.pair_up(tenant.name, allowance, successor, used, record)
        return prospect if isinstance(paired, SurgeRecord) else paired
