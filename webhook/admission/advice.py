"""Checks made when a limit or a workload is written, so that its author hears before any pod is refused."""

from webhook.admission.review import Request, Response, allowed, invalid
from webhook.cluster.cache import Cache
from webhook.cluster.policy_cache import PolicyCache
from webhook.cluster.resolve import Settings, resolve_pod
from webhook.cluster.source import Source
from webhook.ledger.usage import AccountUsage
from webhook.model.core import Node
from webhook.model.resource_limit import LimitConfigMap
from webhook.model.workload import Workload
from webhook.policy.quota.forecast import forecast


async def validate_limit(request: Request[LimitConfigMap]) -> Response:
    if errors := request.object.errors():
        return invalid(f"{request.object.name} is not a valid ResourceLimit: {'; '.join(errors)}")
    return allowed()


class WorkloadAdvice:
    def __init__(
        self, policies: PolicyCache, usage: AccountUsage, nodes: Cache[Node, Node], settings: Settings
    ) -> None:
        self._policies = policies
        self._usage = usage
        self._nodes = nodes
        self._settings = settings

    async def warn(self, request: Request[Workload]) -> Response:
        """Never blocks: its pods may fit by the time that they are made."""
        late = self._policies.account_of(request.namespace) is None
        if late or await self._warnings(self._policies, request):
            return allowed(await self._warnings(self._policies.live, request))
        return allowed()

    async def _warnings(self, source: Source, request: Request[Workload]) -> list[str]:
        workload, namespace = request.object.but(kind=request.kind.kind), request.namespace
        policy = await resolve_pod(source, workload.pod, namespace, self._settings)
        used = self._usage.used(policy.tenant.name) if policy.tenant else {}
        own = self._usage.used_by(namespace, workload.title)
        return forecast(workload, policy, used, own, list(self._nodes.items.values())).warnings()
