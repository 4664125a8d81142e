"""How each outdated pod is to be brought up to date."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal

from webhook.api.rollout.effects import LimitEffect, effects_of
from webhook.api.rollout.outdated import reach_of, read_outdated
from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.cluster.resolve import Settings
from webhook.model.base import Key
from webhook.model.pod import Pod
from webhook.model.resource_limit import LimitConfigMap, ResourceLimit
from webhook.model.workload import Workload
from webhook.policy.injection.applied import can_resize_in_place

_ROLLING_KINDS = ("Deployment", "StatefulSet", "DaemonSet")


@dataclass(frozen=True)
class SyncStep:
    namespace: str
    workload: str
    """KIND/NAME. A bare pod is Pod/NAME."""
    pods: tuple[str, ...]
    """Those that are outdated."""
    action: Literal["resize", "restart", "leave"]
    outcome: Literal["planned", "done", "failed", "left"]
    """One that is still `planned` after a real run was not reached. In a dry run, `failed` is foreseen."""
    message: str = ""

    def to_json(self) -> dict[str, Any]:
        return {
            "namespace": self.namespace,
            "workload": self.workload,
            "pods": list(self.pods),
            "action": self.action,
            "outcome": self.outcome,
            "message": self.message,
        }


@dataclass(frozen=True)
class Task:
    step: SyncStep
    pods: list[Pod]
    account: str
    """Outside accounts, the namespace."""
    workload: Workload | None
    """What to restart, if it can be."""
    restart_obstacle: str
    """Why a restart would do harm."""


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


async def plan_sync(
    client: Client, settings: Settings, stored: LimitConfigMap, limit: ResourceLimit
) -> list[Task]:
    reach = reach_of(stored.metadata.namespace, settings)
    groups = defaultdict(list)
    for pod in (await read_outdated(client, settings, kinds.PODS, reach)).get(stored.key, ()):
        groups[Key(pod.metadata.namespace, pod.workload)].append(pod)
    if not groups:
        return []
    workloads = {
        key: workload.but(kind=kind)
        for kind in _ROLLING_KINDS
        async for workload in client.each(kinds.WORKLOADS[kind], reach)
        if (key := Key(workload.metadata.namespace, f"{kind}/{workload.name}")) in groups
    }
    effects = {
        Key(each.namespace, each.workload): each
        for each in await effects_of(client, settings, stored, stored)
    }
    can_resize = await _cluster_can_resize(client)
    return [
        _task(
            key.name,
            pods,
            workloads.get(key),
            effects.get(key) or effects.get(Key(key.namespace, f"Pod/{pods[0].name}")),
            in_place=can_resize and all(can_resize_in_place(pod, stored, limit) for pod in pods),
        )
        for key, pods in sorted(groups.items())
    ]
