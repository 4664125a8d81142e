"""Planning `berth limit sync`: whether each workload's outdated pods are resized, restarted or left."""

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from berth.api.common.overlay import Overlay
from berth.api.limits.effects import LimitEffect, effects_of, effects_on, read_standings
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.resolve import Settings
from berth.model.base import Key
from berth.model.pod import Pod
from berth.model.resource_limit import LimitConfigMap, ResourceLimit
from berth.model.result import Result
from berth.model.workload import Workload
from berth.policy.injection.standing import can_resize_in_place

_ROLLING_KINDS = ("Deployment", "StatefulSet", "DaemonSet")


@dataclass(frozen=True)
class SyncStep(Result):
    namespace: str
    workload: str
    """KIND/NAME. A bare pod is Pod/NAME."""
    pods: tuple[str, ...]
    """The names of the workload's outdated pods."""
    action: Literal["resize", "restart", "leave"]
    outcome: Literal["planned", "done", "failed", "left"]
    """After a real run, `planned` means not reached. In a dry run, `failed` means expected to fail."""
    message: str = ""


@dataclass(frozen=True)
class Task:
    """The work that `berth limit sync` plans for one workload, with what is needed to carry it out."""

    step: SyncStep
    pods: list[Pod]
    account: str
    """The pods' account, or `namespace/NAME` if they have none. One account's tasks run in turn."""
    workload: Workload | None
    """The workload to restart, or None if it cannot be restarted."""
    restart_obstacle: str
    """Why a restart would do harm, or an empty string if it is safe."""


async def _cluster_can_resize(client: Client) -> bool:
    resources = json.loads(await client.request("GET", "/api/v1"))["resources"]
    return any(resource["name"] == "pods/resize" for resource in resources)


def _why_no_restart(title: str, workload: Workload | None) -> str:
    if workload is None:
        owner = "a bare pod" if title.startswith("Pod/") else f"a pod of a {title.partition('/')[0]}"
        return f"it cannot be resized in place, and Berth never deletes {owner}; make it again yourself"
    strategy = workload.spec.update_strategy
    if workload.spec.paused:
        return "it is paused; resume it, and sync again"
    if strategy.type == "OnDelete" or strategy.rolling_update.partition:
        return "its updateStrategy holds pods back from a restart; delete them yourself"
    return ""


def _task(
    title: str, pods: list[Pod], workload: Workload | None, effect: LimitEffect | None, *, in_place: bool
) -> Task:
    namespace, names = pods[0].metadata.namespace, tuple(pod.name for pod in pods)
    unrestartable, problems = _why_no_restart(title, workload), effect.problems if effect else ()
    action: Literal["resize", "restart"] = "resize" if in_place else "restart"
    if unrestartable and not in_place:
        step = SyncStep(namespace, title, names, "leave", "left", unrestartable)
    # A pod that is resized stays on its node, so only a refusal is in its way.
    elif effect and (effect.refusal if in_place else problems):
        step = SyncStep(namespace, title, names, action, "failed", problems[0])
    else:
        step = SyncStep(namespace, title, names, action, "planned")
    account = effect.account if effect and effect.account else f"namespace/{namespace}"
    return Task(step, pods, account, None if unrestartable else workload, next(iter(problems), ""))


async def _restartable(client: Client, reach: str, wanted: Collection[Key]) -> dict[Key, Workload]:
    """Reads the `wanted` workloads that can be restarted, keyed by namespace and KIND/NAME."""
    return {
        key: workload.but(kind=kind)
        for kind in _ROLLING_KINDS
        async for workload in client.each(kinds.WORKLOADS[kind], reach)
        if (key := Key(workload.metadata.namespace, f"{kind}/{workload.name}")) in wanted
    }


def _recreated(workload: Workload) -> Workload:
    return workload.but(spec=workload.spec.but(strategy=workload.spec.strategy.but(type="Recreate")))


async def plan_sync(
    client: Client, settings: Settings, reach: str, stored: LimitConfigMap | None
) -> list[Task]:
    """Plans `berth limit sync`: a resize or restart for each workload with an old version of `stored`.

    If `stored` is None, it plans for workloads whose pods lack something that admission would have enforced.
    `reach` is the namespace to search, or "" for all.
    """
    groups, unenforced = defaultdict(list), set()
    async for pod, standing in read_standings(client, settings, reach):
        limit = standing.outdated_by
        is_due = (limit and limit.source == stored.key) if stored else standing.lacks
        if is_due:
            groups[key := Key(pod.metadata.namespace, pod.workload)].append(pod)
            if standing.lacks:
                unenforced.add(key)
    if not groups:
        return []
    workloads = await _restartable(client, reach, groups)
    found = await effects_of(client, settings, stored, stored) if stored else ()
    # Forecast with no overlap of old and new pods, since unenforced ones do not hold what the new need.
    if recreated := [_recreated(workload) for key, workload in workloads.items() if key in unenforced]:
        found += await effects_on(Overlay(client, in_bulk=not reach), settings, recreated)
    effects = {Key(effect.namespace, effect.workload): effect for effect in found}
    resizable = set()
    if stored and isinstance(wanted := stored.limit, ResourceLimit) and await _cluster_can_resize(client):
        enforced = groups.keys() - unenforced
        resizable = {
            key for key in enforced if all(can_resize_in_place(pod, stored, wanted) for pod in groups[key])
        }
    return [
        _task(
            key.name,
            pods,
            workloads.get(key),
            effects.get(key) or effects.get(Key(key.namespace, f"Pod/{pods[0].name}")),
            in_place=key in resizable,
        )
        for key, pods in sorted(groups.items())
    ]
