"""Pods that wait for host and floating resources."""

from tests.harness.objects import claim_spec, manifest, pod, small, unique
from tests.harness.waiting import eventually


def asking(namespace, spec=None, **asks):
    return pod(namespace, small(asks=asks), **(spec or {}))


def publish(cluster, name, resource, **entry):
    stored = cluster.get("ResourceSet", name)
    entry["version"] = stored["spec"]["resources"][resource]["version"] + 1
    return cluster.patch(stored, {"spec": {"resources": {resource: entry}}}).must()


def priority_class(cluster, value, **fields):
    made = manifest("scheduling.k8s.io/v1", "PriorityClass", unique("class"), value=value, **fields)
    name = cluster.own(made)["metadata"]["name"]
    eventually(lambda: cluster.dry_run(pod("kube-system", priorityClassName=name)).ok)
    return name


def holding(cluster, namespace, spec=None, **asks):
    made = cluster.create(asking(namespace, spec, **asks))
    cluster.placed(made)
    return made


def waiting(cluster, namespace, spec=None, **asks):
    """Ages count in whole seconds, and names break a tie. So a test names its waiters in order."""
    made = cluster.create(asking(namespace, spec, **asks))
    cluster.parked(made)
    return made


def end(cluster, *pods):
    for each in pods:
        cluster.delete(each, gracePeriodSeconds=0).must()


def name_of(item):
    return item["metadata"]["name"]


def queue_of(cluster, resource):
    """Each waiter's name, place and reason, as the command gives them."""
    rows = cluster.berth("resource", "queue", resource, "-ojson").json()["waiters"]
    return [(row["pod"].partition("/")[2], row["place"], row["reason"]) for row in rows]


def events_of(cluster, item, reason):
    selector = f"involvedObject.uid={item['metadata']['uid']},reason={reason}"
    return [
        each["message"]
        for each in cluster.list("Event", item["metadata"]["namespace"], fieldSelector=selector)
    ]


def with_a_slow_volume(cluster, namespace, pod_spec=None, **asks):
    storage = manifest(
        "storage.k8s.io/v1",
        "StorageClass",
        unique("late"),
        provisioner="sandbox.berth.mcp",
        volumeBindingMode="WaitForFirstConsumer",
    )
    slow = {"sandbox.berth.mcp/provision-delay": "600"}
    spec = claim_spec("1Gi", name_of(cluster.own(storage)))
    claim = cluster.create(
        manifest("v1", "PersistentVolumeClaim", "data", namespace, annotations=slow, spec=spec)
    )
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    made = cluster.create(asking(namespace, {"name": "slow", "volumes": volumes} | (pod_spec or {}), **asks))
    node = eventually(
        lambda: cluster.reread(claim)["metadata"]["annotations"].get("volume.kubernetes.io/selected-node")
    )
    return made, claim, node
