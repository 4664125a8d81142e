"""Simulates admission's decisions for workloads and volume claims, without writing to the cluster."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace

from berth.api.common.overlay import Overlay
from berth.api.common.quota import count_account, surge_record_of
from berth.cluster import kinds
from berth.cluster.accounts import charged
from berth.cluster.errors import unless_forbidden
from berth.cluster.resolve import Settings, resolve_namespace, resolve_pod
from berth.model.bounds import ResourceQuota
from berth.model.charged import Claimed
from berth.model.core import Node, VolumeClaim
from berth.model.names import GRANTED_AT_ANNOTATION, is_exempt
from berth.model.pod import Pod, PodStatus
from berth.model.quantity import Amounts, excess, total
from berth.model.result import Result
from berth.model.workload import Autoscaler, Workload
from berth.policy.charge import claimed, demand, whole_claim
from berth.policy.forecast.forecast import (
    Forecast,
    ForecastInputs,
    autoscaler_warnings,
    forecast,
    forecast_exempt,
)
from berth.policy.forecast.replica_claims import claim_names
from berth.policy.injection.patch import changed_paths
from berth.policy.injection.routing import with_gate
from berth.policy.pod_policy import PodPolicy, Reason
from berth.policy.queue.dead_ends import Offers, offers_of
from berth.policy.quota.judge import Verdict, judge_claim
from berth.policy.quota.namespace import with_pods
from berth.policy.quota.surge import has_surge, refill_seconds

# Of one StatefulSet. The claims of any more are charged again if it is judged a second time.
_MAX_REMEMBERED_REPLICAS = 1000


@dataclass(frozen=True)
class _Present:
    """The pods that one workload has now, and their total charge."""

    charge: Amounts
    pods: Sequence[tuple[Pod, int]]
    """Pairs of a pod and the number of identical pods that it stands for."""


_ABSENT = _Present({}, ())


@dataclass
class _Namespace:
    workloads: dict[str, _Present]
    """The existing pods by KIND/NAME. A pod is listed under its own name and under each owner's."""
    claims: dict[str, Claimed]
    quotas: list[ResourceQuota]


class Simulation:
    """Forecasts admission for workloads in turn, so that each gets only the room that earlier ones left."""

    def __init__(
        self, overlay: Overlay, settings: Settings, nodes: Sequence[Node] | None, *, from_empty: bool = False
    ) -> None:
        self._overlay = overlay
        self._from_empty = from_empty
        self._settings = settings
        self._nodes = nodes
        self._offers: Offers | None = None
        self._used: dict[str, Amounts] = {}
        self._namespaces: dict[str, _Namespace] = {}

    async def _read_namespace(self, name: str) -> _Namespace:
        overlay, by_title = self._overlay, defaultdict[str, list[Pod]](list)
        live = [pod for pod in await unless_forbidden(overlay.pods(name)) or () if charged(pod).amounts]
        for pod in live:
            alone = Workload.of_pod(pod)
            for title in {alone.title, pod.workload, *alone.owners}:
                by_title[title].append(pod)
        workloads = {
            title: _Present(total(charged(pod).amounts for pod in pods), [(pod, 1) for pod in pods])
            for title, pods in by_title.items()
        }
        claims = await unless_forbidden(overlay.claims(name)) or ()
        # Counted from the pods, since a quota from the files has no status.
        empty = [
            quota.but(status=quota.status.but(hard=quota.spec.hard, used=dict.fromkeys(quota.spec.hard, 0)))
            for quota in await overlay.within(kinds.RESOURCE_QUOTAS, name)
        ]
        by_name = {claim.name: claimed(claim) for claim in claims}
        return _Namespace(workloads, by_name, with_pods(empty, [(pod, 1) for pod in live]))

    async def _namespace(self, name: str) -> _Namespace:
        if name not in self._namespaces:
            self._namespaces[name] = (
                _Namespace({}, {}, []) if self._from_empty else await self._read_namespace(name)
            )
        return self._namespaces[name]

    async def used(self, account: str) -> Amounts:
        if account not in self._used:
            counted = None if self._from_empty else (await count_account(self._overlay, account)).used
            self._used[account] = counted or {}
        return self._used[account]

    async def is_running(self, workload: Workload) -> bool:
        return workload.title in (await self._namespace(workload.metadata.namespace)).workloads

    async def _offers_for(self, pod: Pod, policy: PodPolicy) -> Offers | None:
        """Returns the capacities that ResourceSets publish, or None if they are unknown or not needed yet.

        There may be many ResourceSets, so they are read only once a pod asks for an extended resource.
        """
        names = (*demand(pod), *(policy.limit.limits if policy.limit else ()))
        if self._offers is None and not self._from_empty and any("/" in name for name in names):
            sets = await self._overlay.visible(kinds.RESOURCE_SETS)
            self._offers = None if sets is None else offers_of(sets)
        return self._offers

    async def forecast(self, workload: Workload, *, stays: bool = True, replaces: bool = True) -> Forecast:
        """Forecasts what admission would do with a workload's pods.

        With `stays`, the new pods take room from workloads that are forecast later. With `replaces`, the room
        held by the workload's present pods counts as free.
        """
        namespace = workload.metadata.namespace
        if is_exempt(namespace, self._overlay.system_namespace):
            return forecast_exempt(workload)
        policy = await resolve_pod(self._overlay, workload.pod, namespace, self._settings)
        if policy.allowance is None:
            policy = replace(policy, bounds=await self._overlay.bounds(namespace))
        state = await self._namespace(namespace)
        used = await self.used(policy.tenant.name) if policy.tenant else {}
        # One with a generated name never comes again.
        own = state.workloads.get(workload.title, _ABSENT) if workload.name and replaces else _ABSENT
        if own.pods and workload.kind == "Pod":  # Its node is the scheduler's choice, not a way round it.
            workload = Workload.of_pod(workload.pod.with_spec(node_name=""))
        quotas = with_pods(state.quotas, own.pods, -1)
        known = ForecastInputs(await self._offers_for(workload.pod, policy), quotas, state.claims.keys())
        # A pod that exists already has what its RuntimeClass sets.
        if workload.pod.spec.runtime_class_name and not self._from_empty:
            known = replace(known, runtime_classes=await self._overlay.visible(kinds.RUNTIME_CLASSES))
        # Only a quota's scope can depend on the default PriorityClass, since every plan allows that class.
        scopes = (scope.scope_name for quota in quotas for scope in quota.spec.all_scopes)
        if not workload.pod.spec.priority_class_name and "PriorityClass" in scopes:
            known = replace(known, priority_classes=await self._overlay.visible(kinds.PRIORITY_CLASSES) or ())
        # Work that spans accounts assumes full budgets, to spare a request for each account.
        if policy.tenant and has_surge(policy.allowance) and own.pods and not self._overlay.in_bulk:
            record = await unless_forbidden(surge_record_of(self._overlay, policy.tenant.name))
            known = replace(known, refill_seconds=refill_seconds(record, time.time()) if record else 0)
        result = forecast(workload, policy, used, own.charge if policy.tenant else {}, self._nodes, known)
        if stays:
            self._keep(result, state, own, quotas)
        return result

    def _keep(self, result: Forecast, state: _Namespace, own: _Present, quotas: list[ResourceQuota]) -> None:
        workload, made = result.workload, [(result.pod, result.admitted)]
        if result.policy.tenant:
            self._used[result.policy.tenant.name] = result.used_after
        pods = own.pods if result.refusal and not result.admitted else made
        state.quotas = with_pods(quotas, pods)
        templates = [claimed(claim) for claim in workload.spec.volume_claim_templates]
        for index in range(min(result.admitted, _MAX_REMEMBERED_REPLICAS) if templates else 0):
            for name, claim in zip(claim_names(workload, index), templates, strict=True):
                state.claims.setdefault(name, claim)
        for title in (workload.title, *workload.owners):
            present = state.workloads.get(title, _ABSENT)
            others = [] if present is own else present.pods
            state.workloads[title] = _Present(
                total([excess(present.charge, own.charge), result.held]), [*others, *pods]
            )

    async def without(self, workloads: Iterable[Workload]) -> "Simulation":
        """Returns a copy of this simulation in which `workloads` have been deleted."""
        other = copy(self)
        other._used = dict(self._used)
        other._namespaces = {
            name: replace(state, workloads=dict(state.workloads)) for name, state in self._namespaces.items()
        }
        for workload in workloads:
            state = await other._namespace(workload.metadata.namespace)
            gone = state.workloads.pop(workload.title, _ABSENT)
            state.quotas = with_pods(state.quotas, gone.pods, -1)
            policy = await resolve_namespace(self._overlay, workload.metadata.namespace, self._settings)
            if policy.tenant:
                other._used[policy.tenant.name] = excess(await other.used(policy.tenant.name), gone.charge)
        return other

    async def autoscale(self, workload: Workload, autoscaler: Autoscaler) -> list[str]:
        largest = workload.scaled_to(autoscaler.spec.max_replicas)
        return autoscaler_warnings(autoscaler, await self.forecast(largest, stays=False))

    async def claim(self, claim: VolumeClaim) -> tuple[PodPolicy, Verdict]:
        """Returns the policy of a volume claim's namespace, and admission's verdict on the claim.

        An admitted claim is charged to its account for the rest of the simulation.
        """
        namespace = claim.metadata.namespace
        if is_exempt(namespace, self._overlay.system_namespace):
            return PodPolicy(), Verdict()
        policy = await resolve_namespace(self._overlay, namespace, self._settings)
        claims = (await self._namespace(namespace)).claims
        old, new = claims.get(claim.name), claimed(claim)
        verdict = judge_claim(claim.name, new, policy, old)
        if policy.tenant and policy.allowance and verdict.charge:
            before = await self.used(policy.tenant.name)
            after = total([before, excess(verdict.charge, whole_claim(old.size) if old else {})])
            verdict = verdict.against_totals(policy.allowance, before, after)
            if not verdict.violations:
                self._used[policy.tenant.name], claims[claim.name] = after, new
        return policy, verdict


@dataclass(frozen=True)
class Impact(Result):
    """What admission would do to an existing pod if the pod were recreated with enforcement on."""

    namespace: str
    pod: str
    changes: tuple[str, ...]
    """The JSON paths of the pod's fields that Berth would change."""
    refusal: str | None


def _berths_refusal(result: Forecast) -> str | None:
    """Returns the forecast's refusal message, unless the pod would be refused without Berth too."""
    reasons = {violation.reason for violation in result.violations}
    if result.refusal and reasons <= {Reason.LIMIT_RANGE, Reason.INVALID}:
        ungoverned = forecast(result.workload, PodPolicy(bounds=result.policy.bounds), {}, {}, None)
        return None if ungoverned.refusal else result.refusal
    return result.refusal


async def simulate_pods(overlay: Overlay, settings: Settings, pods: Iterable[Pod]) -> list[Impact]:
    """Predicts how admission would change or refuse each live pod, if all were recreated oldest first."""
    simulation, impacts = Simulation(overlay, settings, None, from_empty=True), []
    for pod in sorted(pods, key=lambda pod: (str(pod.metadata.creation_timestamp), pod.key)):
        if pod.is_finished or pod.metadata.deletion_timestamp:
            continue
        # Such a pod was admitted with Berth's gate, so getting the gate again is no change.
        if GRANTED_AT_ANNOTATION in pod.metadata.annotations:
            pod = with_gate(pod, pod.asks)
        again = Workload.of_pod(pod.with_spec(node_name="").but(status=PodStatus()))
        result = await simulation.forecast(again)
        changes = changed_paths(again.pod, result.injection.pod)
        impacts.append(Impact(*pod.key, tuple(changes), _berths_refusal(result)))
    return impacts
