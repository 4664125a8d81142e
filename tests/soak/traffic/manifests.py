"""The pods, workloads and claims that tenants make."""

from tests.harness import objects

READY_DELAY = "sandbox.berth.mcp/ready-delay"
STOP_DELAY = "sandbox.berth.mcp/stop-delay"


def sized(millicores, **asks):
    """A container that takes about the same share of `free` in CPU as in memory."""
    return objects.container(cpu=f"{millicores}m", memory=f"{millicores}Mi", disk="100Mi", asks=asks)


def template(name, container, revision=0, labels=None, annotations=None, **spec):
    container = container | {"image": f"example/server:{revision}"}
    return {
        "metadata": {"labels": {"app": name, **(labels or {})}, "annotations": annotations or {}},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": 5, **spec},
    }


def workload(kind, namespace, pod_template, replicas=1, **spec):
    name = pod_template["metadata"]["labels"]["app"]
    if kind == "Job":
        pod_template["spec"]["restartPolicy"] = "Never"
        spec |= {"parallelism": replicas, "completions": replicas + 1}
    else:
        spec |= {"replicas": replicas, "selector": {"matchLabels": {"app": name}}}
    version = "batch/v1" if kind == "Job" else "apps/v1"
    return objects.manifest(
        version, kind, name, namespace, {"app": name}, spec=spec | {"template": pod_template}
    )


def claim_spec(size):
    resources = {"requests": {"storage": size}}
    return {"accessModes": ["ReadWriteOnce"], "storageClassName": "disk", "resources": resources}


def claim(namespace, name, size, **spec):
    return objects.manifest("v1", "PersistentVolumeClaim", name, namespace, spec=claim_spec(size) | spec)


def random_template(name, random, may_ask):
    """Some never start, some start or stop slowly, and some leave their size to Berth."""
    asks = random.choice([{}, {}, {"seat": 1}, {"seat": 2}, {"slot": 1}, {"seat": 1, "slot": 1}])
    asks = asks if may_ask else {}
    container, labels = random.choices(
        [
            (sized(random.choice([100, 125, 250, 250, 500]), **asks), {}),
            (objects.container(), {}),
            (objects.container(), {objects.LIMIT: "small"}),
        ],
        [8, 1, 1],
    )[0]
    annotations = {
        READY_DELAY: random.choices(["0", "3", "25", "never"], [6, 2, 1, 1])[0],
        STOP_DELAY: random.choices(["0", "2", "never"], [3, 1, 1])[0],
    }
    extras = [{}, {"runtimeClassName": "heavy"}, {"nodeSelector": {"pool": "misspelt"}}]
    spec = random.choices(extras, [12, 2, 1])[0]
    if asks and random.random() < 0.2:
        spec["priorityClassName"] = "urgent"
    return template(name, container, random.randrange(10**6), labels, annotations, **spec)


def roll_out(client, made, pod_template):
    changes = [{"op": "replace", "path": "/spec/template", "value": pod_template}]
    return client.patch(made, changes, style="json")
