"""The cluster that the operator sets up: plans, pools, classes and accounts."""

from tests.harness import objects
from tests.harness.api import path
from tests.harness.objects import manifest
from tests.harness.waiting import eventually
from tests.soak.observer.history import RESERVE_SECONDS
from tests.soak.traffic.stage import PATIENCE

NODES = ("node001", "node002", "node003")
HOSTS = NODES[:2]
RBAC = "rbac.authorization.k8s.io/v1"
# Prices are so high that a second shows in the money, and surge so short that deadlines pass within a run.
PRICES = {"cpu": "360", "memory": "36", "storage": "3.6", "berth.mcp/*": "720"}
SURGE = {"pods": 1, "seconds": 20}
# Every plan allows this priority, so that only room ever keeps a pod out.
URGENT = 100
TOTALS = {"free": {}, "pro": {"cpu": "1", "memory": "2Gi", "storage": "10Gi"}}


def _pool(name, kind, **units):
    resources = {resource: {"value": count, "version": 1} for resource, count in units.items()}
    spec = {"type": kind, "resources": resources, "reserveSeconds": RESERVE_SECONDS}
    return manifest("berth.mcp/v1", "ResourceSet", name, spec=spec)


def _special_node(name, cpu):
    room = {"cpu": cpu, "memory": "64Gi", "ephemeral-storage": "1Ti", "pods": "99"}
    spec = {"taints": [{"key": name, "effect": "NoSchedule"}]}
    return manifest("v1", "Node", name, labels={"pool": name}, spec=spec, status={"allocatable": room})


def only_on(node):
    """The fields that send a pod to one of the tainted nodes."""
    return {"nodeSelector": {"pool": node}, "tolerations": [{"key": node, "operator": "Exists"}]}


def set_up(admin):
    for plan, total in TOTALS.items():
        spec = {"total": total, "surge": SURGE, "prices": {"currency": "USD", "perHour": PRICES}}
        admin.patch(objects.plan(plan), {"spec": spec | {"maxPriority": URGENT}}).must()
    overhead = {"podFixed": {"cpu": "50m", "memory": "32Mi"}}
    resize = {"apiGroups": [""], "resources": ["pods/resize"], "verbs": ["patch"]}
    for item in (
        _pool("licences", "Floating", seat=4),
        _pool("scenes", "Floating", hoarded=10, plenty=9),
        *(_pool(host, "Host", slot=2) for host in HOSTS),
        _special_node("tight", cpu="1"),
        _special_node("boxed", cpu="32"),
        manifest("node.k8s.io/v1", "RuntimeClass", "heavy", handler="kata", overhead=overhead),
        manifest("node.k8s.io/v1", "RuntimeClass", "boxed", handler="runsc", scheduling=only_on("boxed")),
        manifest("storage.k8s.io/v1", "StorageClass", "disk", provisioner="none", allowVolumeExpansion=True),
        manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=URGENT),
        manifest(
            RBAC,
            "ClusterRole",
            "resize",
            labels={"rbac.authorization.k8s.io/aggregate-to-edit": "true"},
            rules=[resize],
        ),
        objects.limit("small", cpu="100m", memory="64Mi"),
    ):
        admin.create(item)


def open_account(stage, name, plan, namespaces=None, **overrides):
    """Return the client of its tenant, who has the role `edit` in its namespaces."""
    stage.admin.create(objects.account(name, plan, overrides=overrides))
    tenant = stage.client(name)
    for namespace in namespaces or [name]:
        stage.admin.create(objects.namespace(namespace, name))
        role, user = {"kind": "ClusterRole", "name": "edit"}, {"kind": "User", "name": name}
        stage.admin.create(manifest(RBAC, "RoleBinding", "edit", namespace, roleRef=role, subjects=[user]))
        url = path("ServiceAccount", "default", namespace)
        eventually(lambda url=url: tenant.call("GET", url).ok, PATIENCE)
    return tenant
