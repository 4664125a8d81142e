"""Forecasting what a change to a ResourceLimit does to the workloads that use it."""

from collections import Counter
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass

from berth.api.common.overlay import Overlay
from berth.api.common.simulation import Simulation
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.cluster.resolve import Settings, Standings, is_shared, resolve_pod
from berth.model.base import Key
from berth.model.names import is_exempt
from berth.model.pod import Pod
from berth.model.resource_limit import LimitConfigMap, ResourceLimit
from berth.model.result import Result
from berth.model.workload import Workload
from berth.policy.forecast.forecast import Forecast
from berth.policy.injection.standing import Standing, applied_limit, before_injection


async def reach_of(client: Client, namespace: str, settings: Settings) -> str:
    """Returns the namespace whose pods can use a limit stored in `namespace`.

    That is `namespace` itself, or "" (all namespaces) if it is a shared namespace.
    """
    return "" if await is_shared(client, namespace, settings) else namespace


def read_standings(client: Client, settings: Settings, reach: str) -> AsyncIterator[tuple[Pod, Standing]]:
    return Standings(Overlay(client, in_bulk=not reach), settings).read(client, reach)


async def count_outdated(client: Client, settings: Settings, reach: str) -> dict[Key, int]:
    """Counts the running pods that have an old version of their ResourceLimit, by the limit's ConfigMap.

    `reach` is the namespace to search, or "" for all.
    """
    standings = read_standings(client, settings, reach)
    return Counter([limit.source async for _, standing in standings if (limit := standing.outdated_by)])


@dataclass(frozen=True)
class LimitEffect(Result):
    """What would become of one workload's pods, or of one bare pod, if they were made again."""

    namespace: str
    workload: str
    """KIND/NAME."""
    account: str | None
    pods: int
    refusal: str | None
    """Why the pods would be refused, or None. In observe mode, only the API server's own refusals count."""
    waits: tuple[str, ...]
    """Why its pods would find no node, or its update would stall."""

    @property
    def problems(self) -> tuple[str, ...]:
        refused = [f"Its pods would be refused. {self.refusal}"] if self.refusal else []
        return (*refused, *self.waits)


def _effect(result: Forecast) -> LimitEffect:
    policy, workload = result.policy, result.workload
    refusal = result.refusal or result.refusal_if_run
    return LimitEffect(
        namespace=workload.metadata.namespace,
        workload=workload.title,
        account=policy.tenant.name if policy.tenant else None,
        pods=result.replicas,
        refusal=refusal if result.is_refused or not policy.observe else None,
        waits=(*result.dead_ends, *([] if policy.observe else result.stall_warnings())),
    )


async def effects_on(
    overlay: Overlay, settings: Settings, workloads: Iterable[Workload]
) -> tuple[LimitEffect, ...]:
    """Forecasts what would happen to each workload if its pods were recreated.

    The workloads are judged in order, so each gets the room that earlier ones of its account left.
    """
    simulation = Simulation(overlay, settings, await overlay.visible(kinds.NODES))
    effects = [_effect(await simulation.forecast(workload)) for workload in workloads]
    return tuple(sorted(effects, key=lambda effect: (effect.namespace, effect.workload)))


async def _candidates(
    client: Client, overlay: Overlay, stored: LimitConfigMap, reach: str
) -> AsyncIterator[Workload]:
    """Yields the workloads that a change to the ResourceLimit `stored` might affect.

    They are every unfinished top-level workload, and each live pod that has the limit but no known workload.
    `reach` is the namespace to search, or "" for all.
    """
    known = set()
    for name, kind in kinds.WORKLOADS.items():
        async for item in client.each(kind, reach):
            workload = item.but(kind=name)
            known.add((workload.metadata.namespace, workload.title))
            if not (workload.owners or workload.is_finished):
                yield workload
    for pod in await overlay.pods(reach):
        is_live = not (pod.is_finished or pod.metadata.deletion_timestamp)
        is_alone = (pod.metadata.namespace, pod.workload) not in known
        if is_live and is_alone and applied_limit(pod).name == stored.limit_name:
            old = stored.limit
            yield Workload.of_pod(before_injection(pod, old) if isinstance(old, ResourceLimit) else pod)


async def effects_of(
    client: Client, settings: Settings, stored: LimitConfigMap, changed: LimitConfigMap
) -> tuple[LimitEffect, ...]:
    """Forecasts what changing a limit from `stored` to `changed` does to each workload that gets it."""
    reach = await reach_of(client, stored.metadata.namespace, settings)
    overlay = Overlay(client, in_bulk=not reach)
    overlay.put(kinds.LIMITS, changed)
    affected = []
    for workload in [candidate async for candidate in _candidates(client, overlay, stored, reach)]:
        namespace = workload.metadata.namespace
        if is_exempt(namespace, client.system_namespace):
            continue
        try:
            limit = (await resolve_pod(overlay, workload.pod, namespace, settings)).limit
        except ApiError as error:
            if not error.is_invalid:
                raise
            continue  # An account that Berth cannot read gets no pod, whatever the limit says.
        if limit and limit.source == stored.key:
            affected.append(workload)
    return await effects_on(overlay, settings, affected)
