"""Gathers each workload's containers, with their usage history and their pods, for `berth recommend`."""

from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from functools import cached_property

from berth.api.common.inventory import Inventory
from berth.api.common.simulation import Simulation
from berth.cluster import kinds
from berth.cluster.errors import FORBIDDEN, ignoring
from berth.cluster.listing import Listing
from berth.model.account import Account, PlanSpec
from berth.model.pod import Pod
from berth.model.statement import DAY
from berth.model.usage import Day, trend_name
from berth.model.workload import Workload
from berth.usage.rightsizing.sizes import Evidence, evidence
from berth.usage.rightsizing.trends import identity, kills, recent_days
from berth.usage.rules import container_limits, is_marked

# The kinds whose pod template kubectl can change.
_EDITABLE = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "CronJob")


@dataclass
class WorkloadContainer:
    """One named container of a workload, with its usage history across all the workload's pods."""

    namespace: str
    workload: str
    name: str
    account: Account | None
    allowance: PlanSpec
    source: Workload | None
    """The workload object that holds the pod template, or None if kubectl cannot change the template."""
    resource_limit: str = ""
    histories: list[dict[date, Day]] = field(default_factory=list)
    running: list[Pod] = field(default_factory=list)
    """The workload's running pods, oldest first. If there are none, the pod that it would create."""

    @property
    def pod(self) -> Pod:
        return self.running[-1]

    @property
    def limits(self) -> dict[str, int]:
        return dict(container_limits(self.pod)[self.name])

    @cached_property
    def seen(self) -> Evidence:
        return evidence(self.histories)

    @property
    def pods(self) -> float:
        if not self.workload.startswith("CronJob/"):
            return sum(bool(pod.metadata.uid) for pod in self.running)  # One that is yet to be made has none.
        days = self.histories[0] if self.histories else {}
        span = (datetime.now(UTC).date() - min(days)).days + 1 if days else 1
        return round(sum(day.seconds for day in days.values()) / (span * DAY), 3)

    def add_pod(self, pod: Pod) -> None:
        who = identity(pod)
        self.resource_limit = who.resource_limit if self.name == who.server else ""
        self.running.append(pod)


async def workload_containers(inventory: Inventory, simulation: Simulation) -> list[WorkloadContainer]:
    """Lists every workload's containers, from both the stored usage history and the present pods.

    Containers that no longer run are included, since their history still helps to size their ResourceLimit.
    """
    owners, today = inventory.owners(), datetime.now(UTC).date()
    found: dict[tuple[str, str, str], WorkloadContainer] = {}
    sources: dict[tuple[str, str], Workload] = {}
    # A workload that cannot be read gets no command, and does not make the advice incomplete.
    lenient = replace(inventory, listing=Listing(inventory.listing.client))
    for kind in _EDITABLE:
        with ignoring(FORBIDDEN):
            async for item in lenient.each(kinds.WORKLOADS[kind]):
                if not (source := item.but(kind=kind)).owners:
                    sources[source.metadata.namespace, source.title] = source

    def container(namespace: str, workload: str, name: str) -> WorkloadContainer:
        if (key := (namespace, workload, name)) not in found:
            owner = owners.get(namespace)
            found[key] = WorkloadContainer(*key, owner, inventory.allowance(owner), sources.get(key[:2]))
        return found[key]

    async for stored in inventory.each(kinds.WORKLOAD_USAGES):
        if stored.name == trend_name(stored.workload):
            for name, trend in stored.containers.items():
                entry = container(stored.metadata.namespace, stored.workload, name)
                entry.resource_limit, entry.histories = trend.resource_limit, [recent_days(trend.days, today)]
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
        for kill in kills(pod):
            container(*where, kill.container).histories.append(recent_days({kill.day: kill.figures}, today))
    for where in sorted(sources.keys() - {key[:2] for key, entry in found.items() if entry.running}):
        pod = (await simulation.forecast(sources[where], stays=False)).pod
        for name in container_limits(pod):
            if (*where, name) in found or identity(pod).resource_limit:
                container(*where, name).add_pod(pod)
    return list(found.values())
