"""Trying things out: admission's decisions on a cluster as it would be, with nothing written."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from webhook.api.overlay import Overlay
from webhook.api.quota import count_account
from webhook.cluster.accounts import charged
from webhook.cluster.resolve import Settings, resolve_pod
from webhook.model.core import Node
from webhook.model.names import is_exempt
from webhook.model.pod import Pod, PodStatus
from webhook.model.quantity import Amounts, excess, total
from webhook.model.workload import Workload
from webhook.policy.injection.patch import changed_paths
from webhook.policy.quota.forecast import Forecast, forecast, forecast_exempt


class Simulation:
    """Forecasts workloads one after another, each finding the room that the earlier ones left."""

    def __init__(
        self, overlay: Overlay, settings: Settings, nodes: Sequence[Node] | None, *, from_empty: bool = False
    ) -> None:
        self._overlay = overlay
        self._from_empty = from_empty
        self._settings = settings
        self._nodes = nodes
        self._used: dict[str, Amounts] = {}
        self._by_workload: dict[str, dict[str, Amounts]] = {}

    async def _charges_in(self, namespace: str) -> dict[str, Amounts]:
        """By title: a pod's charge is under its own and under each of its owners'."""
        if namespace not in self._by_workload:
            found: dict[str, Amounts] = {}
            for pod in [] if self._from_empty else await self._overlay.pods(namespace):
                alone, amounts = Workload.of_pod(pod), charged(pod).amounts
                for title in (alone.title, *alone.owners):
                    found[title] = total([found.get(title, {}), amounts])
            self._by_workload[namespace] = found
        return self._by_workload[namespace]

    async def used(self, account: str) -> Amounts:
        if account not in self._used:
            counted = None if self._from_empty else (await count_account(self._overlay, account)).used
            self._used[account] = counted or {}
        return self._used[account]

    async def forecast(self, workload: Workload, namespace: str) -> Forecast:
        if is_exempt(namespace, self._overlay.system_namespace):
            return forecast_exempt(workload)
        policy = await resolve_pod(self._overlay, workload.pod, namespace, self._settings)
        if policy.tenant is None:
            return forecast(workload, policy, {}, {}, self._nodes)
        used, present = await self.used(policy.tenant.name), await self._charges_in(namespace)
        # Applying a workload again replaces its pods. One with a generated name never comes again.
        own = present.get(workload.title, {}) if workload.name else {}
        if own and workload.kind == "Pod":  # Its node is the scheduler's choice, not a way round it.
            workload = Workload.of_pod(workload.pod.with_spec(node_name=""))
        result = forecast(workload, policy, used, own, self._nodes)
        self._used[policy.tenant.name] = result.used_after
        for title in (workload.title, *workload.owners):
            present[title] = total([excess(present.get(title, {}), own), result.held])
        return result


@dataclass(frozen=True)
class Impact:
    """What would become of an existing pod if it were made again under enforcement."""

    namespace: str
    pod: str
    changes: tuple[str, ...]
    """The paths at which Berth would change it."""
    refusal: str | None

    def to_json(self) -> dict[str, Any]:
        return {
            "namespace": self.namespace,
            "pod": self.pod,
            "changes": list(self.changes),
            "refusal": self.refusal,
        }


async def simulate_pods(overlay: Overlay, settings: Settings, pods: Iterable[Pod]) -> list[Impact]:
    """What enforcement would do to pods like these if they were made again, oldest first."""
    simulation, impacts = Simulation(overlay, settings, None, from_empty=True), []
    for pod in sorted(pods, key=lambda each: (str(each.metadata.creation_timestamp), each.key)):
        if pod.is_finished or pod.metadata.deletion_timestamp:
            continue
        again = Workload.of_pod(pod.with_spec(node_name="").but(status=PodStatus()))
        result = await simulation.forecast(again, pod.metadata.namespace)
        changes = changed_paths(again.pod, result.injection.pod)
        impacts.append(Impact(*pod.key, tuple(changes), result.refusal))
    return impacts
