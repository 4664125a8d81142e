"""Objects that make pods, from Deployments to CronJobs, and the autoscalers that scale them."""

from typing import Annotated

from pydantic import AliasChoices, BeforeValidator, Field, field_validator

from berth.model.affinity import Toleration
from berth.model.base import Model, Object, OwnerReference, at, requiring
from berth.model.core import VolumeClaim
from berth.model.names import CPU, POD_LEVEL_RESOURCES
from berth.model.pod import ClaimReference, Condition, Container, Pod, Volume
from berth.model.quantity import Quantity

_MADE_BY = {
    "Pod": ("ReplicaSet", "StatefulSet", "DaemonSet", "Job"),
    "ReplicaSet": ("Deployment",),
    "Job": ("CronJob",),
}
# What a Deployment or an Argo Rollout writes on its ReplicaSets.
ROLLOUT_NOTES = tuple(
    f"{domain}/{name}"
    for domain in ("deployment.kubernetes.io", "rollout.argoproj.io")
    for name in ("revision", "desired-replicas")
)


def _is_count_or_percentage(value: int | str) -> bool:
    return isinstance(value, int) or (value.endswith("%") and value[:-1].isdecimal() and len(value) < 10)


Share = Annotated[int | str, requiring(_is_count_or_percentage, "must be a whole number or a percentage")]


class RollingUpdate(Model):
    max_surge: Share | None = None
    max_unavailable: Share | None = None
    partition: int = 0


class UpdateStrategy(Model):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()
    blue_green: Model | None = None
    traffic_routing: Model | None = at("canary", "trafficRouting")

    @property
    def moves_traffic_first(self) -> bool:
        """Whether this is an Argo Rollout that sends traffic to new pods while all the old ones still run."""
        return self.blue_green is not None or self.traffic_routing is not None


class Ordinals(Model):
    start: int = 0


class JobTemplate(Model):
    spec: "WorkloadSpec"


class WorkloadSpec(Model):
    template: Pod = Pod()
    replicas: int = Field(default=1, ge=0)
    parallelism: int = Field(default=1, ge=0)
    completions: int | None = Field(default=None, ge=0)
    strategy: UpdateStrategy = UpdateStrategy()
    update_strategy: UpdateStrategy = UpdateStrategy()
    volume_claim_templates: tuple[VolumeClaim, ...] = ()
    pod_management_policy: str = ""
    ordinals: Ordinals = Ordinals()
    job_template: JobTemplate | None = None
    suspend: bool = False
    paused: bool = False


def _count_if_listed(active: object) -> object:
    """Read `status.active` as a number: a Job counts its active pods, but a CronJob lists its Jobs."""
    return len(active) if isinstance(active, list) else active


class WorkloadStatus(Model):
    conditions: tuple[Condition, ...] = ()
    replicas: int = 0
    ready_replicas: int = 0
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0
    updated_number_scheduled: int = 0
    active: Annotated[int, BeforeValidator(_count_if_listed)] = 0
    succeeded: int = 0


def as_submitted(pod: Pod) -> Pod:
    """Return the pod as a webhook would get it, with missing requests filled in as by the API server."""

    def defaulted(container: Container) -> Container:
        resources = container.resources
        return container.but(resources=resources.but(requests=resources.limits | resources.requests))

    pod = pod.with_containers(defaulted)
    spec, level = pod.spec, pod.spec.resources
    if not level.limits:
        return pod
    summed = {
        name: spec.requested.get(name, 0)
        for name in POD_LEVEL_RESOURCES
        if any(name in container.resources.requests for container in spec.all_containers)
    }
    return pod.with_spec(resources=level.but(requests=level.limits | summed | level.requests))


class RuntimeClass(Object):
    overhead: dict[str, Quantity] | None = at("overhead", "podFixed")
    node_selector: dict[str, str] | None = at("scheduling", "nodeSelector")
    tolerations: tuple[Toleration, ...] | None = at("scheduling", "tolerations")


class Workload(Object):
    kind: str = ""
    spec: WorkloadSpec = Field(default_factory=WorkloadSpec)
    status: WorkloadStatus = WorkloadStatus()
    is_further_template: bool = Field(default=False, exclude=True)
    """Whether this stands for the second or a later pod template of one custom resource."""

    @field_validator("is_oversized")
    @classmethod
    def _require_whole(cls, is_oversized: bool) -> bool:
        if is_oversized:
            raise ValueError("its lists and maps are too long, and a part says nothing of its pods")
        return is_oversized

    @classmethod
    def of_pod(cls, pod: Pod) -> "Workload":
        return cls(kind="Pod", metadata=pod.metadata, spec=WorkloadSpec(template=pod))

    def as_one_more(self) -> "Workload":
        """Return a workload of a single unnamed pod from this template, to check whether one more fits."""
        return self.but(
            kind="Pod", metadata=self.metadata.but(name=""), spec=self._running_spec.but(replicas=1)
        )

    def with_template(self, pod: Pod) -> "Workload":
        return self.but(spec=self._running_spec.but(template=pod))

    def scaled_to(self, replicas: int) -> "Workload":
        return self.but(spec=self.spec.but(replicas=replicas))

    @property
    def title(self) -> str:
        return f"{self.kind}/{self.name or self.metadata.generate_name}"

    @property
    def stamp(self) -> str:
        """A string that changes with the template or replica count of this workload or its Deployment."""
        annotations = self.metadata.annotations
        return " ".join([str(self.metadata.generation), *(annotations.get(key, "") for key in ROLLOUT_NOTES)])

    @property
    def owners(self) -> frozenset[str]:
        """The KIND/NAME of this object's controller, and for a Pod, of its top-level workload too."""
        owner = self.controller
        if owner is None or owner.kind not in _MADE_BY.get(self.kind, ()):
            return frozenset()
        top = [Pod(metadata=self.metadata).workload] if self.kind == "Pod" else []
        return frozenset([f"{owner.kind}/{owner.name}", *top])

    @property
    def is_suspended(self) -> bool:
        return self.spec.suspend or self._running_spec.suspend

    @property
    def is_finished(self) -> bool:
        if self.kind == "Pod":
            return self.spec.template.is_finished
        return any(
            condition.type in ("Complete", "Failed") and condition.status == "True"
            for condition in self.status.conditions
        )

    @property
    def _running_spec(self) -> WorkloadSpec:
        return self.spec.job_template.spec if self.spec.job_template else self.spec

    @property
    def replicas(self) -> int | None:
        """How many pods the workload runs at once. None for a DaemonSet, where that depends on the nodes."""
        spec = self._running_spec
        if self.kind in ("Job", "CronJob"):
            return min(spec.parallelism, spec.parallelism if spec.completions is None else spec.completions)
        return None if self.kind == "DaemonSet" else spec.replicas

    @property
    def pod(self) -> Pod:
        pod = self._running_spec.template
        if self.kind != "Pod" and self.name:  # The server container may be named after it.
            pod = pod.but(metadata=pod.metadata.but(name="", generate_name=f"{self.name}-"))
        claimed = {
            name: Volume(name=name, persistent_volume_claim=ClaimReference(claim_name=name))
            for name in (claim.name for claim in self.spec.volume_claim_templates)
        }
        own = [volume for volume in pod.spec.volumes if volume.name not in claimed]
        return as_submitted(pod.with_spec(volumes=(*own, *claimed.values())))


class FailureRule(Model):
    action: str = ""
    on_pod_conditions: tuple[Condition, ...] = ()


class Job(Object):
    """The parts of a Job that decide whether the Job outlives the eviction of its pods."""

    backoff_limit: int | None = at("spec", "backoffLimit")
    failure_rules: tuple[FailureRule, ...] | None = at("spec", "podFailurePolicy", "rules")
    failed: int | None = at("status", "failed")

    def fails_after_disruptions(self, count: int) -> bool:
        """Whether the Job fails for good if `count` of its pods are evicted."""
        actions = (
            rule.action
            for rule in self.failure_rules or ()
            for found in rule.on_pod_conditions
            if (found.type, found.status) == ("DisruptionTarget", "True")
        )
        action, is_spent = next(actions, "Count"), (self.failed or 0) + count > (self.backoff_limit or 0)
        return action == "FailJob" or (action == "Count" and is_spent)


class ResourceMetric(Model):
    name: str = ""
    container: str = ""
    """The container that the metric covers. Empty for all of the pod's containers."""
    percent_of_request: int | None = at("target", "averageUtilization")


class Metric(Model):
    resource: ResourceMetric = Field(
        default=ResourceMetric(), validation_alias=AliasChoices("resource", "containerResource")
    )


class AutoscalerSpec(Model):
    scale_target_ref: OwnerReference = OwnerReference()
    min_replicas: int = 1
    max_replicas: int = 1
    metrics: tuple[Metric, ...] = ()


class Autoscaler(Object):
    spec: AutoscalerSpec = AutoscalerSpec()

    @property
    def target(self) -> str:
        return f"{self.spec.scale_target_ref.kind}/{self.spec.scale_target_ref.name}"

    def metrics_of(self, container: str) -> list[ResourceMetric]:
        """The autoscaler's resource metrics that cover `container`. The default is 80% of the CPU request."""
        stated = [metric.resource for metric in self.spec.metrics]
        metrics = stated or [ResourceMetric(name=CPU, percent_of_request=80)]
        return [metric for metric in metrics if metric.container in ("", container)]
