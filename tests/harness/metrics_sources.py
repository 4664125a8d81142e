"""Stand-ins for metrics-server and for a kubelet's summary endpoint, serving their documented responses."""

import threading
from contextlib import contextmanager
from datetime import UTC, datetime

from tests.harness.objects import manifest
from tests.harness.servers import https_server
from tests.harness.waiting import eventually


def stamp(moment=None):
    return (moment or datetime.now(UTC)).strftime("%Y-%m-%dT%H:%M:%SZ")


class Sources:
    def __init__(self, version="v1beta1"):
        self.version = version
        self.group = f"metrics.k8s.io/{version}"
        self.use = {}
        self.empty_dirs = {}
        self.tokens = []
        self.paths = []
        self.measured_at = None
        self.is_answering = threading.Event()
        self.is_answering.set()

    def report(self, pod, cpu="0", memory="0", disk=0, empty_dirs=0):
        self.empty_dirs[pod["metadata"]["uid"]] = empty_dirs
        self.use[pod["metadata"]["uid"]] = (pod, cpu, memory, disk)

    def metrics(self, request, _):
        path = request.path.partition("?")[0]
        if path == f"/apis/{self.group}":
            resource = {
                "name": "pods",
                "singularName": "",
                "namespaced": True,
                "kind": "PodMetrics",
                "verbs": ["get", "list"],
            }
            return 200, {
                "kind": "APIResourceList",
                "apiVersion": "v1",
                "groupVersion": self.group,
                "resources": [resource],
            }
        if not path.endswith("/pods"):
            return 404, {}
        self.paths.append(path)
        self.is_answering.wait(60)
        items = [
            {
                "metadata": {key: pod["metadata"].get(key) for key in ("name", "namespace", "labels")},
                "timestamp": stamp(self.measured_at),
                "window": "15s",
                "containers": [
                    {"name": each["name"], "usage": {"cpu": cpu, "memory": memory}}
                    for each in pod["spec"]["containers"]
                ],
            }
            for pod, cpu, memory, _ in list(self.use.values())
            if "/namespaces/" not in path or f"/namespaces/{pod['metadata']['namespace']}/" in path
        ]
        return 200, {"kind": "PodMetricsList", "apiVersion": self.group, "metadata": {}, "items": items}

    def summary(self, request, _):
        self.tokens.append(request.headers["Authorization"])
        if request.path != "/stats/summary":
            return 404, {}
        self.is_answering.wait(60)
        pods = [
            {
                "podRef": {key: pod["metadata"][key] for key in ("name", "namespace", "uid")},
                "ephemeral-storage": {
                    "usedBytes": disk * len(pod["spec"]["containers"])
                    + self.empty_dirs[pod["metadata"]["uid"]]
                },
                "containers": [
                    {
                        "name": each["name"],
                        "rootfs": {"time": stamp(self.measured_at), "usedBytes": disk - disk // 4},
                        "logs": {"time": stamp(self.measured_at), "usedBytes": disk // 4},
                    }
                    for each in pod["spec"]["containers"]
                ],
            }
            for pod, _, _, disk in list(self.use.values())
        ]
        return 200, {"node": {"nodeName": "stand-in"}, "pods": pods}


@contextmanager
def metrics_server(cluster, authority, sources):
    """Behind the API server's real aggregation layer."""
    with https_server(authority.issue("metrics-server.kube-system.svc"), sources.metrics) as port:
        local = {"type": "ExternalName", "externalName": "127.0.0.1"}
        service = cluster.create(manifest("v1", "Service", "metrics-server", "kube-system", spec=local))
        spec = {
            "group": "metrics.k8s.io",
            "version": sources.version,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "caBundle": authority.encoded,
            "service": {"namespace": "kube-system", "name": "metrics-server", "port": port},
        }
        registration = cluster.create(
            manifest(
                "apiregistration.k8s.io/v1", "APIService", f"{sources.version}.metrics.k8s.io", spec=spec
            )
        )
        try:
            eventually(lambda: cluster.call("GET", f"/apis/{sources.group}").ok)
            yield
        finally:
            sources.is_answering.set()
            cluster.remove(registration)
            cluster.delete(service)


@contextmanager
def node_with_kubelet(cluster, authority, sources):
    with https_server(authority.issue("127.0.0.1"), sources.summary) as port:
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        }
        yield cluster.node(status=status)
