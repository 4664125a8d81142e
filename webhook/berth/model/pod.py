"""The parts of a Pod that Berth reads or sets. It must parse every pod that the API server stores."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Annotated

from pydantic import Field

from berth.model.affinity import Affinity, Toleration
from berth.model.asks import parse_asks
from berth.model.base import Model, NullIsEmpty, Object, at
from berth.model.names import ASKS_ANNOTATION, DEFAULT_SCHEDULER, GRANTED_AT_ANNOTATION, QUEUE_GATE
from berth.model.quantity import Amounts, Quantity, largest, total

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
"""The field selector for pods that have not finished."""
# By the label that holds the suffix of their ReplicaSets' names. The second is Argo's.
_MAKERS_OF_REPLICA_SETS = {"pod-template-hash": "Deployment", "rollouts-pod-template-hash": "Rollout"}


class Resources(Model):
    requests: dict[str, Quantity] = Field(default_factory=dict)
    limits: dict[str, Quantity] = Field(default_factory=dict)


class Named(Model):
    """A list entry of which Berth reads only the name, such as a port or a scheduling gate."""

    name: str = ""


class Probe(Model):
    termination_grace_period_seconds: int = 0


class Container(Model):
    name: str = ""
    resources: Resources = Resources()
    ports: tuple[Named, ...] = ()
    volume_mounts: tuple[Named, ...] = ()
    restart_policy: str = ""
    liveness_probe: Probe = Probe()
    startup_probe: Probe = Probe()

    @property
    def is_sidecar(self) -> bool:
        """Whether this init container keeps running beside the others."""
        return self.restart_policy == "Always"


class ClaimSpec(Model):
    access_modes: tuple[str, ...] = ()
    storage_class_name: str | None = None
    volume_name: str = ""
    resources: Resources = Resources()

    @property
    def size(self) -> int:
        return self.resources.requests.get("storage", 0)


class ClaimTemplate(Model):
    spec: ClaimSpec = ClaimSpec()


class EphemeralVolume(Model):
    volume_claim_template: ClaimTemplate = ClaimTemplate()


class EmptyDir(Model):
    medium: str = ""
    size_limit: Quantity | None = None


class ClaimReference(Model):
    claim_name: str = ""


class Volume(Model):
    name: str = ""
    empty_dir: EmptyDir | None = None
    ephemeral: EphemeralVolume | None = None
    persistent_volume_claim: ClaimReference | None = None


class PodSpec(Model):
    containers: Annotated[tuple[Container, ...], NullIsEmpty] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Resources()
    overhead: dict[str, Quantity] = Field(default_factory=dict)
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[Named, ...] = ()
    hostname: str = ""
    node_selector: dict[str, str] = Field(default_factory=dict)
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    scheduler_name: str = DEFAULT_SCHEDULER
    node_name: str = ""
    host_network: bool = False
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int = 30
    priority: int = 0
    priority_class_name: str = ""
    runtime_class_name: str = ""
    preemption_policy: str = ""
    scheduling_gates: tuple[Named, ...] = ()

    @property
    def all_containers(self) -> tuple[Container, ...]:
        return self.init_containers + self.containers

    @property
    def running_containers(self) -> tuple[Container, ...]:
        """The containers that keep running once the pod has started: the main ones and the sidecars."""
        return (*self.containers, *(container for container in self.init_containers if container.is_sidecar))

    @property
    def ephemeral_claims_size(self) -> int:
        return sum(
            volume.ephemeral.volume_claim_template.spec.size for volume in self.volumes if volume.ephemeral
        )

    def peak(self, of: Callable[[Container], Amounts]) -> dict[str, int]:
        """The pod's effective amount of each resource, with init containers counted as Kubernetes does.

        `of` gives one container's amounts, such as its requests or its limits.
        """
        sidecars: dict[str, int] = {}
        most: dict[str, int] = {}
        for container in self.init_containers:
            stage = {name: sidecars.get(name, 0) + value for name, value in of(container).items()}
            most |= {name: value for name, value in stage.items() if value > most.get(name, 0)}
            if container.is_sidecar:
                sidecars |= stage
        return largest([most, total([sidecars, *map(of, self.containers)])])

    @property
    def requested(self) -> Amounts:
        return self.peak(lambda container: container.resources.requests)


class Termination(Model):
    reason: str = ""
    finished_at: str | None = None


class ContainerStatus(Model):
    name: str = ""
    resources: Resources = Resources()
    allocated_resources: dict[str, Quantity] = Field(default_factory=dict)
    terminated: Termination | None = at("state", "terminated")
    last_terminated: Termination | None = at("lastState", "terminated")


class Condition(Model):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class PodAddress(Model):
    ip: str = ""


class PodStatus(Model):
    phase: str = ""
    reason: str = ""
    message: str = ""
    nominated_node_name: str = ""
    resources: Resources = Resources()
    allocated_resources: dict[str, Quantity] = Field(default_factory=dict)
    conditions: tuple[Condition, ...] = ()
    pod_ips: tuple[PodAddress, ...] = Field(default=(), alias="podIPs")
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


def _cron_job_of(job: str, pod_created: datetime | None) -> str | None:
    """The name of the CronJob that made `job`, or None. A CronJob's Jobs end in their scheduled minute."""
    match = re.fullmatch(r"(.+)-([0-9]{8})", job)
    if match is None or pod_created is None:
        return None
    minutes_late = pod_created.timestamp() / 60 - int(match[2])
    # A yearly CronJob that was suspended makes up its last run, and clocks differ.
    return match[1] if -60 <= minutes_late <= 366 * 24 * 60 else None


class Pod(Object):
    # What it is charged for, and where it calls from. Only a kubelet can add to these once it is admitted.
    never_cut = frozenset(
        {"containers", "initContainers", "volumes", "resourceClaims", "schedulingGates"}
        | {"containerStatuses", "initContainerStatuses", "podIPs"}
    )

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def is_finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    def condition(self, name: str) -> Condition | None:
        """The pod's condition of type `name`, if its status is True."""
        for found in self.status.conditions:
            if found.type == name and found.status == "True":
                return found
        return None

    @property
    def is_ready(self) -> bool:
        return self.condition("Ready") is not None

    @property
    def asks(self) -> Amounts:
        """The floating resources that the pod asks for in its annotation. Empty if that is malformed."""
        try:
            return parse_asks(self.metadata.annotations.get(ASKS_ANNOTATION, ""))
        except ValueError:
            return {}

    @property
    def has_queue_gate(self) -> bool:
        return any(gate.name == QUEUE_GATE for gate in self.spec.scheduling_gates)

    @property
    def granted_at(self) -> float:
        """The Unix time at which Berth lifted the pod's scheduling gate, or else at which it was created."""
        with suppress(ValueError, OverflowError):
            return datetime.fromisoformat(
                self.metadata.annotations.get(GRANTED_AT_ANNOTATION, "")
            ).timestamp()
        return self.metadata.creation_timestamp.timestamp() if self.metadata.creation_timestamp else 0

    @property
    def workload(self) -> str:
        """The pod's top-level workload as KIND/NAME, such as the Deployment above its ReplicaSet.

        A pod with no controller, or with a ConfigMap as its controller, gives Pod/NAME.
        """
        owner = self.controller
        if owner is None or owner.kind == "ConfigMap":
            return f"Pod/{self.name}"
        for label, kind in _MAKERS_OF_REPLICA_SETS.items():
            if owner.kind == "ReplicaSet" and (suffix := self.metadata.labels.get(label)):
                return f"{kind}/{owner.name.removesuffix(f'-{suffix}')}"
        if owner.kind == "Job" and (cron_job := _cron_job_of(owner.name, self.metadata.creation_timestamp)):
            return f"CronJob/{cron_job}"
        return f"{owner.kind}/{owner.name}"

    @property
    def revision(self) -> str:
        """Text that identifies the pod's controller and template. Empty for a pod with no controller."""
        owner = self.controller
        return f"{owner.uid[:64]}/{self.metadata.labels.get('controller-revision-hash', '')}" if owner else ""

    def with_spec(self, **changes: object) -> "Pod":
        return self.but(spec=self.spec.but(**changes))

    def with_annotations(self, changes: Mapping[str, str | None]) -> "Pod":
        """A copy with these annotations set, or removed where the value is None."""
        merged = {**self.metadata.annotations, **changes}
        annotations = {key: text for key, text in merged.items() if text is not None}
        return self.but(metadata=self.metadata.but(annotations=annotations))

    def with_containers(self, change: Callable[[Container], Container]) -> "Pod":
        """A copy with `change` applied to each container and init container."""
        return self.with_spec(
            containers=tuple(map(change, self.spec.containers)),
            init_containers=tuple(map(change, self.spec.init_containers)),
        )


class Waiting(Model):
    reason: str = ""
    message: str = ""


class Exit(Termination):
    exit_code: int = 0


class ReportedContainer(ContainerStatus):
    restart_count: int = 0
    waiting: Waiting | None = at("state", "waiting")
    terminated: Exit | None = at("state", "terminated")
    last_terminated: Exit | None = at("lastState", "terminated")


class ReportedStatus(PodStatus):
    container_statuses: tuple[ReportedContainer, ...] = ()
    init_container_statuses: tuple[ReportedContainer, ...] = ()


class ReportedPod(Pod):
    """A pod with the parts of its status that say why it is not running."""

    status: ReportedStatus = Field(default_factory=ReportedStatus)

    @property
    def containers(self) -> tuple[ReportedContainer, ...]:
        return self.status.init_container_statuses + self.status.container_statuses
