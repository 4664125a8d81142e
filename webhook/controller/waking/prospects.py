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
from webhook.policy.injection.inject import inject
from webhook.policy.quota.caps import shortfalls
from webhook.policy.quota.forecast import with_claim_templates
from webhook.policy.quota.limit_ranges import with_range_defaults
from webhook.policy.quota.resource_quota import check_resource_quotas
from webhook.policy.quota.surge import newcomer_of
from webhook.policy.quota.verdict import judge_create
from webhook.policy.waking import Prospect, is_rolling, missing_pods, next_claims, next_pod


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
        verdict = judge_create(inject(with_range_defaults(pod, policy.bounds), policy).pod, policy)
        if verdict.violations and not policy.observe:
            return None
        if policy.observe or tenant is None or allowance is None or verdict.charge is None:
            return Prospect(None, {}, {}, missing)

        used, pod = self._usage.used(tenant.name), verdict.pod
        before = total([used, set_aside])
        claims = next_claims(
            workload,
            lambda name: bool(self._usage.pods.get(name, namespace)),
            lambda name: bool(self._usage.claims.get(name, namespace)),
        )
        if any(check_resource_quotas(pod, self._policies.quotas.cached(namespace))) or shortfalls(
            allowance, before, total([before, claims])
        ):
            return None
        needed = total([verdict.charge, claims])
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
