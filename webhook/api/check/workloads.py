"""Judging the workloads among some manifests."""

import time
from typing import Any

from webhook.api.check.inputs import Inputs
from webhook.api.check.results import Check, InvalidLimit, Violation, WorkloadCheck
from webhook.api.overlay import Overlay
from webhook.api.simulation import Simulation
from webhook.api.wording import describe_limit
from webhook.cluster import kinds
from webhook.cluster.errors import unless_forbidden
from webhook.cluster.listing import Listing
from webhook.cluster.pools import read_pools
from webhook.cluster.resolve import Settings
from webhook.cluster.resources import snapshot_of
from webhook.model.errors import BadInput
from webhook.model.formats import in_units
from webhook.model.pod import Pod
from webhook.policy.charge import demand
from webhook.policy.injection.patch import json_patch
from webhook.policy.metering.pricing import monthly_cost
from webhook.policy.quota.caps import remaining
from webhook.policy.quota.forecast import Forecast
from webhook.policy.scheduling.fit import Snapshot
from webhook.policy.scheduling.nodes import Qualification, qualify


def _injected_part(pod: Pod) -> dict[str, Any]:
    annotations = {
        key: text for key, text in pod.metadata.annotations.items() if key.startswith("berth.mcp/")
    }
    metadata = {"metadata": {"annotations": annotations}} if annotations else {}
    return metadata | {"spec": pod.to_json().get("spec", {})}


def _describe(result: Forecast, source: str, nodes: Qualification | None, *, is_known: bool) -> WorkloadCheck:
    workload, policy = result.workload, result.policy
    left = remaining(policy.allowance, result.used_after) if policy.allowance else None
    # The first of a refused workload's warnings repeats the refusal.
    warnings = [*result.injection.warnings, *result.warnings()[1 if result.refusal else 0 :]]
    if workload.replicas is None and nodes is None:
        warnings.append(
            f"No Nodes are known, so {workload.title} is judged as one pod; add the Nodes to the files"
        )
    return WorkloadCheck(
        kind=workload.kind,
        namespace=workload.metadata.namespace,
        name=workload.name,
        title=workload.title,
        source=source,
        allowed=not result.is_refused,
        is_invalid=result.is_invalid,
        message=result.refusal,
        violations=tuple(map(Violation.of, result.violations)),
        replicas=result.replicas,
        admitted=result.admitted,
        namespace_is_known=is_known,
        account=policy.tenant.name if policy.tenant else None,
        plan=policy.tenant.spec.plan if policy.tenant else None,
        observe=policy.observe,
        resource_limit=policy.limit.name if policy.limit else None,
        resource_limit_origin=describe_limit(policy),
        submitted=_injected_part(workload.pod),
        pod=_injected_part(result.injection.pod),
        patch=json_patch(workload.pod, result.injection.pod),
        warnings=tuple(warnings),
        quota_left=None if left is None else {name: in_units(value) for name, value in left.items()},
        nodes=tuple(nodes.passed) if nodes else None,
        node_failures=dict(nodes.failures.most_common()) if nodes else {},
        monthly_cost=monthly_cost(result.charge, result.replicas, policy.allowance.prices)
        if policy.allowance
        else None,
    )


async def _snapshot(overlay: Overlay) -> Snapshot | None:
    given = overlay.given(kinds.RESOURCE_SETS)
    found = await unless_forbidden(read_pools(Listing(overlay.client))) if overlay.client else None
    if found is None:
        return snapshot_of(given, {}, 0) if given else None
    return snapshot_of(list({each.name: each for each in (*found.sets, *given)}.values()), found.pods, 0)


async def check_workloads(overlay: Overlay, settings: Settings, inputs: Inputs) -> Check:
    nodes = await overlay.visible(kinds.NODES)
    simulation = Simulation(overlay, settings, nodes)
    results = [
        (await simulation.forecast(workload, workload.metadata.namespace), source)
        for workload, source in inputs.workloads
    ]
    asks = any(demand(result.injection.pod) for result, _ in results)
    snapshot = await _snapshot(overlay) if nodes and asks else None
    if overlay.hidden:
        hidden = f"you may not read ConfigMaps in {', '.join(sorted(overlay.hidden))}"
        if any(result.policy.reference and not result.policy.limit for result, _ in results):
            raise BadInput(f"a ResourceLimit cannot be looked up: {hidden}")
        inputs.notes.append(f"{hidden}, where a ResourceLimit of the same name would win")
    workloads = [
        _describe(
            result,
            source,
            None if nodes is None else qualify(result.injection.pod, nodes, snapshot, time.time()),
            is_known=await overlay.get(kinds.NAMESPACES, result.workload.metadata.namespace) is not None,
        )
        for result, source in results
    ]
    invalid = (
        InvalidLimit(limit.name, limit.metadata.namespace, source, tuple(limit.errors()))
        for limit, source in inputs.invalid_limits
    )
    return Check(tuple(workloads), tuple(invalid), tuple(inputs.notes))
