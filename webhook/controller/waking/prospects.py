"""Whether admission would let a workload's next pod in, by the controller's caches."""

from dataclasses import replace

from webhook.cluster.accounts import lineage_of
from webhook.cluster.policy_cache import PolicyCache
from webhook.cluster.resolve import Settings, resolve_pod
from webhook.ledger.replacements import Replacements
from webhook.ledger.usage import AccountUsage
from webhook.model.account import PlanSpec
from webhook.model.pod import Pod
from webhook.model.quantity import Amounts, total
from webhook.model.workload import Workload
from webhook.policy.quota.caps import shortfalls
from webhook.policy.quota.forecast import with_claim_templates
from webhook.policy.quota.judge import judge_template
from webhook.policy.quota.replica_claims import claim_names, judge_replica
from webhook.policy.quota.surge import newcomer_of
from webhook.policy.waking import Prospect, is_rolling, missing_pods, next_pod, next_replica


class Prospects:
    def __init__(
        self, policies: PolicyCache, usage: AccountUsage, replacements: Replacements, settings: Settings
    ) -> None:
        self._policies = policies
        self._usage = usage
        self._replacements = replacements
        self._settings = settings

    async def of(self, workload: Workload, set_aside: Amounts) -> Prospect | None:
        """None if it would be refused. `set_aside` is the room that older workloads are about to take."""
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
        lacks_room = shortfalls(allowance, before, total([before, needed]))
        if lacks_room and not self._is_replacement(workload, pod, tenant.name, allowance, verdict.charge):
            return None
        return Prospect(allowance, used, needed, missing)

    def _is_replacement(
        self, workload: Workload, pod: Pod, account: str, allowance: PlanSpec, charge: Amounts
    ) -> bool:
        lineage = lineage_of(pod, workload.metadata.namespace)
        assert lineage, "the workload is its controller"
        newcomer = replace(newcomer_of(pod, lineage, charge), rolls=is_rolling(workload))
        return self._replacements.would_admit(account, allowance, newcomer)
