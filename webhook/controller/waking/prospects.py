"""Whether admission would let a workload's next pod in, by the controller's caches."""

from webhook.cluster.policy_cache import PolicyCache
from webhook.cluster.resolve import Settings, resolve_pod
from webhook.ledger.usage import AccountUsage
from webhook.model.quantity import Amounts, total
from webhook.model.workload import Workload
from webhook.policy.quota.forecast import forecast
from webhook.policy.quota.resource_quota import check_resource_quotas
from webhook.policy.waking import Prospect, missing_pods


class Prospects:
    def __init__(self, policies: PolicyCache, usage: AccountUsage, settings: Settings) -> None:
        self._policies = policies
        self._usage = usage
        self._settings = settings

    async def of(self, workload: Workload, set_aside: Amounts) -> Prospect | None:
        """None if it would be refused. `set_aside` is the room that older workloads are about to take."""
        namespace, one = workload.metadata.namespace, workload.as_one_more()
        policy = await resolve_pod(self._policies, one.pod, namespace, self._settings)
        used = self._usage.used(policy.tenant.name) if policy.tenant else {}
        result = forecast(one, policy, total([used, set_aside]), {}, None)
        prospect = Prospect(policy.allowance, used, result.charge, missing_pods(workload))
        if policy.observe:
            return prospect
        quotas = self._policies.quotas.cached(namespace) if policy.tenant else []
        return (
            None if result.refusal or any(check_resource_quotas(result.injection.pod, quotas)) else prospect
        )
