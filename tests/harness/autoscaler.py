"""A stand-in node autoscaler. Like the real ones, it acts on unschedulable pods and calls no extender."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.harness.objects import manifest
from tests.harness.waiting import becomes


def _wants_a_node(pod):
    """No node type has one of Berth's resources."""
    requested = [name for each in pod["spec"]["containers"] for name in each["resources"].get("requests", {})]
    is_unschedulable = any(
        each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", [])
    )
    return is_unschedulable and not any(name.startswith("berth.mcp/") for name in requested)


@contextmanager
def announced(cluster):
    """Keeps Cluster Autoscaler's status ConfigMap, and waits for Berth to see it come and go."""

    def noticed():
        return cluster.get("ConfigMap", "berth-settings", "berth-system")["data"].get("autoscaler")

    status = cluster.create(manifest("v1", "ConfigMap", "cluster-autoscaler-status", "kube-system"))
    try:
        becomes(noticed, "on")
        yield
    finally:
        cluster.delete(status)
        becomes(noticed, None)


@contextmanager
def autoscaling(cluster, namespace):
    """Adds a node for each unschedulable pod of the namespace, and yields the nodes by the pod's name."""
    bought, stop = {}, threading.Event()

    def scale():
        while not stop.wait(0.1):
            for pod in filter(_wants_a_node, cluster.list("Pod", namespace)):
                if (name := pod["metadata"]["name"]) not in bought:
                    bought[name] = cluster.node(pod["spec"].get("nodeSelector"))

    with announced(cluster), ThreadPoolExecutor() as pool:
        scaling = pool.submit(scale)
        try:
            yield bought
        finally:
            stop.set()
        scaling.result()
