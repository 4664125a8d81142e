"""The small built-in kinds that Berth reads, such as Namespaces, Nodes and Leases."""

from datetime import datetime
from typing import Annotated

from pydantic import BeforeValidator, Field

from berth.model.affinity import Taint
from berth.model.base import Model, Object, OwnerReference, at
from berth.model.labels import LabelSelector
from berth.model.names import ACCOUNT_LABEL
from berth.model.pod import ClaimSpec
from berth.model.quantity import Quantity
from berth.model.resource_names import is_device


class Namespace(Object):
    @property
    def account(self) -> str | None:
        """The account that the namespace's label names. None for kube-system, which is never governed."""
        return None if self.name == "kube-system" else self.metadata.labels.get(ACCOUNT_LABEL)


class ConfigMap(Object):
    data: dict[str, str] = {}
    binary_data: dict[str, str] = {}


class Secret(Object):
    data: dict[str, str] = {}


class ClaimStatus(Model):
    capacity: dict[str, Quantity] = Field(default_factory=dict)
    allocated_resources: dict[str, Quantity] = Field(default_factory=dict)


class VolumeClaim(Object):
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


class PriorityClass(Object):
    value: int = 0
    global_default: bool = False


class BudgetSpec(Model):
    selector: LabelSelector | None = None
    """The pods that the budget covers. None selects no pod, and an empty selector selects every pod."""


class BudgetStatus(Model):
    disruptions_allowed: int = 0


class DisruptionBudget(Object):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class NodeAddress(Model):
    type: str = ""
    address: str = ""


def _device_names(allocatable: object) -> object:
    return sorted(filter(is_device, map(str, allocatable))) if isinstance(allocatable, dict) else allocatable


class NodeStatus(Model):
    allocatable: Annotated[tuple[str, ...], BeforeValidator(_device_names)] = ()
    """The names of the node's extended resources and huge pages, without their amounts."""
    addresses: tuple[NodeAddress, ...] = ()
    kubelet_port: int | None = at("daemonEndpoints", "kubeletEndpoint", "Port")


class NodeSpec(Model):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class Node(Object):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class ClientConfig(Model):
    ca_bundle: str = ""


class Webhook(Model):
    name: str
    client_config: ClientConfig
    object_selector: LabelSelector = LabelSelector()


class WebhookConfiguration(Object):
    webhooks: tuple[Webhook, ...] = ()


class ObjectReference(OwnerReference):
    namespace: str = ""


class ClusterEvent(Object):
    involved_object: ObjectReference = ObjectReference()
    reason: str = ""
    message: str = ""
    count: int = 1
    last_timestamp: datetime | None = None


class LeaseSpec(Model):
    holder_identity: str = ""
    renew_time: datetime | None = None


class Lease(Object):
    spec: LeaseSpec = LeaseSpec()
