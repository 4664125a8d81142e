"""The kinds that Berth uses: where each lives in the API, and the model that reads it."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from berth.model.account import Account, Plan
from berth.model.base import Object
from berth.model.bounds import LimitRange, ResourceQuota
from berth.model.core import (
    ClusterEvent,
    ConfigMap,
    DisruptionBudget,
    Lease,
    Namespace,
    Node,
    PriorityClass,
    Secret,
    VolumeClaim,
    WebhookConfiguration,
)
from berth.model.names import API_VERSION
from berth.model.pod import Pod, ReportedPod
from berth.model.resource_limit import LimitConfigMap, Template
from berth.model.resource_names import DeviceClass
from berth.model.resource_set import ResourceSet
from berth.model.statement import Statement
from berth.model.usage import PodUsage, WorkloadUsage
from berth.model.workload import Autoscaler, RuntimeClass, Workload

T_co = TypeVar("T_co", bound=Object, covariant=True)
U = TypeVar("U", bound=Object)


def _segment(text: str) -> str:
    # Dots alone would be resolved as a relative path. No object has such a name, nor this one.
    return quote(text, safe="") if text.strip(".") else "_"


@dataclass(frozen=True, eq=False)
class Kind(Generic[T_co]):
    api_version: str
    kind: str
    plural: str
    model: type[T_co]

    def path(self, namespace: str = "", name: str | None = None, subresource: str = "") -> str:
        parts = ["/apis" if "/" in self.api_version else "/api", self.api_version]
        if namespace:
            parts += ["namespaces", _segment(namespace)]
        parts.append(self.plural)
        if name is not None:
            parts.append(_segment(name))
        return "/".join([*parts, subresource] if subresource else parts)

    def manifest(self, metadata: dict[str, Any], **fields: Any) -> dict[str, Any]:
        return {"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata, **fields}

    def read_as(self, model: type[U]) -> "Kind[U]":
        return Kind(self.api_version, self.kind, self.plural, model)


PODS = Kind("v1", "Pod", "pods", Pod)
REPORTED_PODS = PODS.read_as(ReportedPod)
NODES = Kind("v1", "Node", "nodes", Node)
NAMESPACES = Kind("v1", "Namespace", "namespaces", Namespace)
SECRETS = Kind("v1", "Secret", "secrets", Secret)
CONFIG_MAPS = Kind("v1", "ConfigMap", "configmaps", ConfigMap)
LIMITS = CONFIG_MAPS.read_as(LimitConfigMap)
TEMPLATES = CONFIG_MAPS.read_as(Template)
VOLUME_CLAIMS = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims", VolumeClaim)
LIMIT_RANGES = Kind("v1", "LimitRange", "limitranges", LimitRange)
RESOURCE_QUOTAS = Kind("v1", "ResourceQuota", "resourcequotas", ResourceQuota)
EVENTS = Kind("v1", "Event", "events", ClusterEvent)
PRIORITY_CLASSES = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", PriorityClass)
RUNTIME_CLASSES = Kind("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", RuntimeClass)
DEVICE_CLASSES = Kind("resource.k8s.io/v1", "DeviceClass", "deviceclasses", DeviceClass)
DISRUPTION_BUDGETS = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", DisruptionBudget)
AUTOSCALERS = Kind("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", Autoscaler)
WORKLOADS = {
    kind: Kind(api_version, kind, f"{kind.lower()}s", Workload)
    for api_version, names in (
        ("apps/v1", ("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet")),
        ("batch/v1", ("Job", "CronJob")),
    )
    for kind in names
}
ROLLOUTS = Kind("argoproj.io/v1alpha1", "Rollout", "rollouts", Workload)
SCALABLE = {name: WORKLOADS[name] for name in ("Deployment", "StatefulSet", "ReplicaSet")}

PLANS = Kind(API_VERSION, "Plan", "plans", Plan)
ACCOUNTS = Kind(API_VERSION, "Account", "accounts", Account)
RESOURCE_SETS = Kind(API_VERSION, "ResourceSet", "resourcesets", ResourceSet)
POD_USAGES = Kind(API_VERSION, "PodUsage", "podusages", PodUsage)
WORKLOAD_USAGES = Kind(API_VERSION, "WorkloadUsage", "workloadusages", WorkloadUsage)
STATEMENTS = Kind(API_VERSION, "Statement", "statements", Statement)
BERTHS = (PLANS, ACCOUNTS, RESOURCE_SETS, POD_USAGES, WORKLOAD_USAGES, STATEMENTS)
LEASES = Kind("coordination.k8s.io/v1", "Lease", "leases", Lease)

_REGISTRATION = "admissionregistration.k8s.io/v1"
WEBHOOK_CONFIGURATIONS = tuple(
    Kind(_REGISTRATION, kind, f"{kind.lower()}s", WebhookConfiguration)
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
)
