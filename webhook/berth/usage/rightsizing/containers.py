"""Each workload's containers, with their stored days and the commands that resize them."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime

from berth.api.common.inventory import Inventory
from berth.cluster import kinds
from berth.cluster.errors import unless_forbidden
from berth.model.account import Account, PlanSpec
from berth.model.base import Object
from berth.model.formats import format_limit
from berth.model.names import SIZES
from berth.model.pod import Pod
from berth.model.quantity import Amounts, format_quantity
from berth.model.resource_limit import ResourceLimit
from berth.model.statement import DAY
from berth.model.usage import ContainerTrend, Day, trend_name
from berth.usage.rightsizing.trends import identity, memory_kills, recent_days
from berth.usage.rules import as_amounts, container_limits, is_marked

# The kinds whose pod template kubectl can change.
EDITABLE = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "CronJob")


@dataclass
class WorkloadContainer:
    """One container of a workload, over all of the workload's pods."""

    namespace: str
    workload: str
    name: str
    account: Account | None
    allowance: PlanSpec
    trend: ContainerTrend = field(default_factory=ContainerTrend)
    """Its limits and ResourceLimit are those of the newest pod, if one runs."""
    histories: list[dict[date, Day]] = field(default_factory=list)
    requests: Amounts = field(default_factory=dict)
    running: int = 0
    has_pod_level_limits: bool = False
    is_scheduled: bool = False
    """Whether a CronJob will make its next pod."""

    @property
    def kind(self) -> str:
        return self.workload.partition("/")[0]

    @property
    def is_in_use(self) -> bool:
        return bool(self.running) or self.is_scheduled

    @property
    def pods(self) -> float:
        if not self.is_scheduled:
            return self.running
        days = self.histories[0] if self.histories else {}
        span = (datetime.now(UTC).date() - min(days)).days + 1 if days else 1
        return round(sum(day.seconds for day in days.values()) / (span * DAY), 3)

    def add_pod(self, pod: Pod) -> None:
        who, limits = identity(pod), dict(container_limits(pod)[self.name])
        limit_name = who.resource_limit if self.name == who.server else ""
        self.trend = self.trend.but(limits=limits, resource_limit=limit_name)
        self.requests = next(
            container for container in pod.spec.running_containers if container.name == self.name
        ).resources.requests
        self.has_pod_level_limits = bool(pod.spec.resources.limits)
        self.running += 1


async def workload_containers(inventory: Inventory) -> list[WorkloadContainer]:
    """Lists every workload's containers, from both the stored usage history and the present pods.

    Containers that no longer run are included, since their history still helps to size their ResourceLimit.
    """
    owners, today = inventory.owners(), datetime.now(UTC).date()
    found: dict[tuple[str, str, str], WorkloadContainer] = {}

    def container(namespace: str, workload: str, name: str) -> WorkloadContainer:
        if (key := (namespace, workload, name)) not in found:
            found[key] = WorkloadContainer(
                *key, owners.get(namespace), inventory.allowance(owners.get(namespace))
            )
        return found[key]

    async for stored in inventory.each(kinds.WORKLOAD_USAGES):
        if stored.name == trend_name(stored.workload):
            for name, trend in stored.containers.items():
                entry = container(stored.metadata.namespace, stored.workload, name)
                entry.trend, entry.histories = trend.but(days={}), [recent_days(trend.days, today)]
    pods = [
        pod
        for pods in inventory.pods.values()
        for pod in pods
        if pod.metadata.namespace in owners or is_marked(pod)
    ]
    for pod in sorted(pods, key=lambda pod: (pod.metadata.creation_timestamp, pod.name)):
        where = (pod.metadata.namespace, identity(pod).workload)
        if pod.spec.node_name and not (pod.is_finished or pod.metadata.deletion_timestamp):
            for name in container_limits(pod):
                container(*where, name).add_pod(pod)
        # The controller may not have stored the latest yet.
        for kill in memory_kills(pod):
            killed = recent_days({kill.day: Day(killed_at_limit=kill.memory_limit)}, today)
            container(*where, kill.container).histories.append(killed)
    if any(entry.kind == "CronJob" for entry in found.values()):
        cron_jobs = await unless_forbidden(_cron_jobs(inventory)) or set()
        for entry in found.values():
            entry.is_scheduled = bool(entry.trend.limits) and (entry.namespace, entry.workload) in cron_jobs
    return list(found.values())


async def _cron_jobs(inventory: Inventory) -> set[tuple[str, str]]:
    listed = inventory.each(kinds.WORKLOADS["CronJob"].read_as(Object))
    return {(item.metadata.namespace, f"CronJob/{item.name}") async for item in listed}


def _lowered_requests(requests: Amounts, limits: Amounts) -> Amounts:
    """Returns a container's requests, each lowered to its new limit if it is above that limit.

    Unchanged requests are returned too, because Kubernetes sets an omitted request equal to the limit.
    """
    return {
        name: min(requests[SIZES[name]], value) for name, value in limits.items() if SIZES[name] in requests
    }


def resize_workload(container: WorkloadContainer, changes: Mapping[str, int]) -> str:
    limits = as_amounts(changes)
    words = ["kubectl", "set", "resources", container.workload.lower(), "-n", container.namespace]
    words.append(f"--containers={container.name}")
    # Between its runs, a CronJob has no pod to tell its requests.
    requests = _lowered_requests(container.requests, limits) if container.running else limits
    for flag, amounts in (("limits", limits), ("requests", requests)):
        if amounts:
            pairs = (f"{SIZES[name]}={format_limit(name, value)}" for name, value in amounts.items())
            words.append(f"--{flag}={','.join(pairs)}")
    return shlex.join(words)


def update_limit(limit: ResourceLimit, changes: Mapping[str, int]) -> str:
    limits = as_amounts(changes)
    words = ["berth", "limit", "update", limit.name, "-n", limit.source.namespace]
    for name, value in limits.items():
        resource = SIZES[name]
        if limit.requests.get(resource, 0) > value:
            words += [f"--{resource}", format_quantity(value)]
        words += [f"--{resource}-limit", format_quantity(value)]
    return shlex.join(words)


def update_account(account: str, plan: str | None, overrides: Mapping[str, str]) -> str:
    flags = ["--plan", plan] if plan else [f"--override={path}={value}" for path, value in overrides.items()]
    return shlex.join(["berth", "account", "update", account, *flags])
