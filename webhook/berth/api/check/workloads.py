"""Builds the result of `berth check` for the workloads and volume claims in some manifests."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from berth.api.check.inputs import Inputs
from berth.api.check.release import forecast_release
from berth.api.check.results import Check, ClaimCheck, InvalidLimit, Violation, WorkloadCheck
from berth.api.common.overlay import Overlay
from berth.api.common.quota import read_surge_use
from berth.api.common.simulation import Simulation
from berth.api.common.wording import (
    describe_limit,
    describe_surge_use,
    describe_unlisted,
    describe_unreadable,
)
from berth.billing.pricing import monthly_cost
from berth.cluster import kinds
from berth.cluster.errors import unless_forbidden
from berth.cluster.pools import read_pools, snapshot_of
from berth.cluster.resolve import Settings
from berth.model.base import Key
from berth.model.core import Node, VolumeClaim
from berth.model.errors import BadInput
from berth.model.formats import in_units
from berth.model.limit_schema import check_bytes
from berth.model.names import EPHEMERAL_STORAGE, MEMORY
from berth.model.pod import Pod
from berth.policy.charge import demand
from berth.policy.forecast.forecast import Forecast
from berth.policy.injection.patch import json_patch
from berth.policy.queue.dead_ends import Qualification, despite_passing_taints, qualify
from berth.policy.queue.fit import Snapshot
from berth.policy.quota.caps import remaining
from berth.policy.quota.refusal import refusal_message
from berth.policy.quota.surge import has_surge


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
    if workload.kind not in ("Pod", *kinds.WORKLOADS):
        warnings.append(
            f"A {workload.kind} is judged by its pod template, as {result.replicas} pod(s). Berth reads no "
            "count but replicas and parallelism, and its controller may run more pods, or add to them"
        )
    for container, name in product(workload.pod.spec.all_containers, (MEMORY, EPHEMERAL_STORAGE)):
        try:
            check_bytes(container.resources.limits.get(name, 0))
            check_bytes(container.resources.requests.get(name, 0))
        except ValueError as error:
            warnings.append(f"The {name} of container {container.name!r}: {error}")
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
    found = await unless_forbidden(read_pools(overlay.listing)) if overlay.listing else None
    if found is None:
        return snapshot_of(given, {}, 0) if given else None
    return snapshot_of(list({owner.name: owner for owner in (*found.sets, *given)}.values()), found.pods, 0)


async def _check_claim(simulation: Simulation, claim: VolumeClaim, source: str) -> ClaimCheck:
    policy, verdict = await simulation.claim(claim)
    violations = verdict.violations
    message = refusal_message(verdict, policy) if violations else None
    allowed = policy.observe or not violations
    return ClaimCheck(*claim.key, source, allowed, message, tuple(map(Violation.of, violations)))


async def _with_autoscalers(
    overlay: Overlay, simulation: Simulation, results: list[Forecast], notes: list[str]
) -> None:
    """Adds warnings about each HorizontalPodAutoscaler to its workload's forecast in `results`.

    If the autoscaler is in the manifests but its workload is only in the cluster, the warnings go to `notes`.
    """
    places = {
        Key(result.workload.metadata.namespace, result.workload.title): index
        for index, result in enumerate(results)
    }
    given = overlay.given(kinds.AUTOSCALERS)
    for namespace in sorted({key.namespace for key in (*places, *(scaler.key for scaler in given))}):
        for autoscaler in await overlay.within(kinds.AUTOSCALERS, namespace):
            target = autoscaler.spec.scale_target_ref
            if (index := places.get(Key(namespace, autoscaler.target))) is not None:
                warnings = await simulation.autoscale(results[index].workload, autoscaler)
                results[index] = replace(results[index], notes=(*results[index].notes, *warnings))
            elif autoscaler in given and (kind := kinds.SCALABLE.get(target.kind)):
                stored = await unless_forbidden(overlay.stored(kind, target.name, namespace))
                if stored:
                    notes += await simulation.autoscale(stored.but(kind=target.kind), autoscaler)


async def _surge_notes(overlay: Overlay, results: Sequence[Forecast]) -> list[str]:
    """Returns notes on each forecast account's surge: the replacement pods now running over its plan.

    The forecasts leave this out, as they assume that the pods being replaced will end.
    """
    surges = {
        result.policy.tenant.name: allowance.surge
        for result in results
        if result.policy.tenant and (allowance := result.policy.allowance) and has_surge(allowance)
    }
    uses = [await read_surge_use(overlay, account, surges[account]) for account in sorted(surges)]
    return [line for use in uses if use for line in describe_surge_use(use, time.time())]


def _gaps(overlay: Overlay, results: Sequence[Forecast]) -> Iterator[str]:
    if overlay.hidden:
        hidden = f"you may not read ConfigMaps in {', '.join(sorted(overlay.hidden))}"
        if any(result.policy.reference and not result.policy.limit for result in results):
            raise BadInput(f"a ResourceLimit cannot be looked up: {hidden}")
        yield f"{hidden}, where a ResourceLimit of the same name would win"
    if results and overlay.unlisted:
        yield describe_unlisted(overlay.unlisted)
    if overlay.listing and overlay.listing.unreadable:
        yield describe_unreadable(overlay.listing.unreadable)


def _nodes_for(result: Forecast, nodes: Sequence[Node], snapshot: Snapshot | None) -> Qualification:
    pod = result.injection.pod
    if result.workload.replicas is None:
        pod = despite_passing_taints(pod)
    return qualify(pod, nodes, snapshot, time.time())


async def check_workloads(overlay: Overlay, settings: Settings, inputs: Inputs) -> Check:
    nodes, notes = await overlay.visible(kinds.NODES), inputs.notes
    simulation = Simulation(overlay, settings, nodes)
    claims = [await _check_claim(simulation, claim, source) for claim, source in inputs.claims]
    results = await forecast_release(simulation, [workload for workload, _ in inputs.workloads])
    await _with_autoscalers(overlay, simulation, results, notes)
    asks = any(demand(result.injection.pod) for result in results)
    snapshot = await _snapshot(overlay) if nodes and asks else None
    notes += [*await _surge_notes(overlay, results), *_gaps(overlay, results)]
    if asks and overlay.client is None and not overlay.given(kinds.RESOURCE_SETS):
        notes.append(
            "the files have no ResourceSets, so waits for host and floating resources are not checked"
        )
    if not (results or claims):
        notes.append("nothing was judged: the input has no pod template and no volume claim")
    workloads = [
        _describe(
            result,
            source,
            None if nodes is None else _nodes_for(result, nodes, snapshot),
            is_known=await overlay.get(kinds.NAMESPACES, result.workload.metadata.namespace) is not None,
        )
        for result, (_, source) in zip(results, inputs.workloads, strict=True)
    ]
    invalid = tuple(
        InvalidLimit(limit.name, limit.metadata.namespace, source, tuple(limit.errors()))
        for limit, source in inputs.invalid_limits
    )
    allowed = (
        not invalid and all(item.allowed for item in workloads) and all(claim.allowed for claim in claims)
    )
    return Check(allowed, tuple(workloads), tuple(claims), tuple(inputs.not_judged), invalid, tuple(notes))
