"""Builders for manifests. A test states only what matters to it."""

import json
import secrets

# A real image, so that the same pods run on a cluster with real kubelets.
IMAGE = "registry.k8s.io/pause:3.10"
SPECIFIED = "mcp-orchestrator.egoavara.net/type"
ORCHESTRATOR = "mcp-orchestrator.egoavara.net/type-of"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
LIMIT = "berth.mcp/resource-limit"
ACCOUNT = "berth.mcp/account"
# No scheduler has this name, so such pods stay Pending and cost the machine nothing.
PARKED = {"schedulerName": "nobody"}


def unique(prefix):
    return f"{prefix}-{secrets.token_hex(4)}"


def manifest(api_version, kind, name, namespace=None, labels=None, annotations=None, **fields):
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    metadata = {key: value for key, value in metadata.items() if value}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def container(name="main", cpu=None, memory=None, disk=None, asks=None, requests=None, **fields):
    limits = {"cpu": cpu, "memory": memory, "ephemeral-storage": disk}
    limits = {key: value for key, value in limits.items() if value is not None}
    limits |= {f"berth.mcp/{key}": count for key, count in (asks or {}).items()}
    resources = {key: value for key, value in (("limits", limits), ("requests", requests)) if value}
    return {"name": name, "image": IMAGE, "resources": resources, **fields}


def sidecar(name, **sizes):
    return container(name, restartPolicy="Always", **sizes)


def small(name="main", cpu="10m", **more):
    """Sized so that only its CPU ever matters."""
    return container(name, cpu, "16Mi", "1Mi", **more)


def pod(namespace, *containers, name=None, labels=None, annotations=None, **spec):
    spec = {"containers": list(containers) or [container()], "terminationGracePeriodSeconds": 5, **spec}
    return manifest("v1", "Pod", name or unique("pod"), namespace, labels, annotations, spec=spec)


def workload(kind, namespace, *containers, name="server", labels=None, pod_spec=None, **spec):
    labels = labels or {"app": name}
    template = {
        "metadata": {"labels": labels},
        "spec": {"containers": list(containers) or [container()], **(pod_spec or {})},
    }
    if kind in ("Job", "CronJob"):
        template["spec"]["restartPolicy"] = "Never"
        spec = {"template": template, **spec}
        if kind == "CronJob":
            spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": spec}}
        return manifest("batch/v1", kind, name, namespace, spec=spec)
    spec = {"selector": {"matchLabels": labels}, "template": template, **spec}
    return manifest("apps/v1", kind, name, namespace, spec=spec)


def autoscaler(namespace, least, most, kind="Deployment", name="server"):
    target = {"apiVersion": "apps/v1", "kind": kind, "name": name}
    spec = {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": most}
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", name, namespace, spec=spec)


def limit_range(namespace, *limits, name="range"):
    return manifest("v1", "LimitRange", name, namespace, spec={"limits": list(limits)})


def resource_quota(namespace, hard, **spec):
    return manifest("v1", "ResourceQuota", "quota", namespace, spec={"hard": hard, **spec})


def namespace(name, account=None):
    return manifest("v1", "Namespace", name, labels=account and {ACCOUNT: account})


def account(name, plan="pro", **spec):
    return manifest("berth.mcp/v1", "Account", name, spec={"plan": plan, **spec})


def plan(name, **spec):
    return manifest("berth.mcp/v1", "Plan", name, spec=spec)


def limit(name, namespace="berth-system", **data):
    """A ResourceLimit in the specified form."""
    data = {"cpu": "100m", "memory": "64Mi"} | data
    data = {
        key: each if isinstance(each, str) else json.dumps(each)
        for key, each in data.items()
        if each is not None
    }
    return manifest(
        "v1", "ConfigMap", f"resource-limit-{name}", namespace, {SPECIFIED: "resource-limit"}, data=data
    )


def orchestrator_limit(name, namespace="berth-system", **data):
    """A ResourceLimit as the MCP orchestrator stores it: every key present, every value JSON."""
    unset = dict.fromkeys(("cpu_limit", "memory_limit", "ephemeral_storage", "node_affinity"))
    data = {"cpu": "100m", "memory": "64Mi", "volumes": {}, "node_selector": {}} | unset | data
    labels = {ORCHESTRATOR: "resource-limit", "app.kubernetes.io/managed-by": "mcp-orchestrator"}
    data = {key: json.dumps(value) for key, value in data.items()}
    return manifest("v1", "ConfigMap", f"rl-{name}", namespace, labels, data=data)


def template(name, namespace, limit_name):
    data = {"image": json.dumps(IMAGE), "resource_limit_name": json.dumps(limit_name), "env_TOKEN": "hunter2"}
    return manifest("v1", "ConfigMap", f"mt-{name}", namespace, {ORCHESTRATOR: "mcp-template"}, data=data)


def orchestrator_pod(stored_template, *containers, **spec):
    owner = stored_template["metadata"]
    labels = {ORCHESTRATOR: "mcp-server", "app.kubernetes.io/managed-by": "mcp-orchestrator"}
    made = pod(owner["namespace"], *containers, labels=labels, **spec)
    made["metadata"]["ownerReferences"] = [
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "name": owner["name"],
            "uid": owner["uid"],
            "controller": True,
        }
    ]
    return made


def resource_set(name, type_="Floating", **resources):
    entries = {
        key: each if isinstance(each, dict) else {"value": each, "version": 1}
        for key, each in resources.items()
    }
    return manifest("berth.mcp/v1", "ResourceSet", name, spec={"type": type_, "resources": entries})


def expression(key, operator, *values):
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})


def term(*expressions):
    return {"matchExpressions": list(expressions)}


def required(*terms):
    return {REQUIRED: {"nodeSelectorTerms": list(terms)}}


def claim_spec(size, storage_class=None):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return spec | ({"storageClassName": storage_class} if storage_class else {})


def claim(namespace, size, storage_class=None, name=None):
    spec = claim_spec(size, storage_class)
    return manifest("v1", "PersistentVolumeClaim", name or unique("claim"), namespace, spec=spec)


def ephemeral_volume(name, size, storage_class=None):
    return {"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec(size, storage_class)}}}


def owned_by(made):
    owner = {key: made["metadata"][key] for key in ("name", "uid")}
    return {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "controller": True, **owner}]}


def unwritable():
    """Annotations so full that no other can be added."""
    return {"x": "x" * (256 * 1024 - 1)}
