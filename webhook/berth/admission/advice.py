"""Warnings on a workload or an autoscaler, so that its author hears before any pod is refused or waits."""

import time
from dataclasses import dataclass

from berth.admission.review import Request, Response, allowed
from berth.cluster import kinds
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.policy_cache import PolicyCache
from berth.cluster.resolve import Settings, Source, resolve_pod
from berth.ledger.accounts import AccountLedger
from berth.model.core import Node
from berth.model.workload import Autoscaler, Workload
from berth.policy.forecast.forecast import Forecast, ForecastInputs, autoscaler_warnings, forecast
from berth.policy.queue.dead_ends import Offers
from berth.policy.quota.surge import refill_seconds


@dataclass
class WorkloadAdvice:
    """The webhook that warns of workloads whose pods would be refused.

    It never refuses a workload, since the pods may fit later.
    """

    client: Client
    policies: PolicyCache
    ledger: AccountLedger
    nodes: Cache[Node, Node]
    offers: Offers
    settings: Settings

    async def warn(self, request: Request[Workload]) -> Response:
        workload, namespace = request.object.but(kind=request.kind.kind), request.namespace
        account = self.policies.account_of(namespace)
        warnings = []
        if account is None or (await self._forecast(self.policies, workload, namespace)).warnings():
            warnings = (await self._forecast(self.policies.live, workload, namespace)).warnings()
        return allowed(warnings)

    async def warn_of_autoscaler(self, request: Request[Autoscaler]) -> Response:
        autoscaler, target = request.object, request.object.spec.scale_target_ref
        kind = kinds.SCALABLE.get(target.kind)
        workload = await self.client.get(kind, target.name, request.namespace) if kind else None
        if workload is None:
            return allowed()
        largest = workload.but(kind=target.kind).scaled_to(autoscaler.spec.max_replicas)
        result = await self._forecast(self.policies.live, largest, request.namespace)
        return allowed(autoscaler_warnings(autoscaler, result))

    async def _forecast(self, source: Source, workload: Workload, namespace: str) -> Forecast:
        policy, usage = await resolve_pod(source, workload.pod, namespace, self.settings), self.ledger.usage
        account = policy.tenant.name if policy.tenant else ""
        refill = refill_seconds(self.ledger.replacements.cached(account), time.time())
        claims = [key.name for key in usage.claims.keys_of(namespace)]
        name = workload.pod.spec.runtime_class_name
        runtime = await source.get(kinds.RUNTIME_CLASSES, name) if name else None
        known = ForecastInputs(
            self.offers,
            claims=claims,
            is_hurried=True,
            refill_seconds=refill,
            runtime_classes=[runtime] if runtime else [],
        )
        own, nodes = usage.used_by(namespace, workload.title), list(self.nodes.items.values())
        return forecast(workload, policy, usage.used(account), own, nodes, known)
