"""The set-ups in examples/platforms, each with one whole server shaped as its platform makes it."""

import pytest
import yaml

from tests.harness import objects
from tests.harness.cluster import EXAMPLES
from tests.harness.objects import container, workload
from tests.harness.waiting import becomes, eventually


def orchestrator(cluster, namespace):
    cluster.own(objects.namespace("mcp-servers"))
    apart = {"podAntiAffinity": {objects.REQUIRED: [{"topologyKey": "zone", "labelSelector": {}}]}}
    sizes = {"cpu": "250m", "memory": "256Mi", "memory_limit": "512Mi"}
    cluster.own(objects.orchestrator_limit("small", "mcp-servers", node_affinity=apart, **sizes))
    template = cluster.create(objects.template("fetch", namespace, "small"))
    main = container("main", "250m", "512Mi", requests={"cpu": "250m", "memory": "256Mi"})
    return [objects.orchestrator_pod(template, main, affinity=apart)]


def toolhive(_, namespace):
    server = {"app": "fetch", "toolhive": "true", "toolhive-transport": "stdio"}
    return [
        workload(
            "Deployment", namespace, container("toolhive"), labels={"app": "mcpserver", "toolhive": "true"}
        ),
        workload("StatefulSet", namespace, container("mcp"), labels=server),
    ]


def kmcp(_, namespace):
    stdio = {"initContainers": [container("copy-binary")], "volumes": [{"name": "binary", "emptyDir": {}}]}
    labels = {"app.kubernetes.io/managed-by": "kmcp"}
    return [workload("Deployment", namespace, container("mcp-server"), labels=labels, pod_spec=stdio)]


def gateway(_, namespace):
    main = container("fetch-container", "1", "512Mi", "2Gi", requests={"cpu": "250m", "memory": "256Mi"})
    redis = container("redis", "500m", "512Mi", requests={"cpu": "100m", "memory": "128Mi"})
    router = {"app": "toolgateway", "adapter/type": "mcp"}
    return [
        *(
            workload(
                "StatefulSet", namespace, main, name=name, labels={"adapter/type": name, "adapter/name": name}
            )
            for name in ("mcp", "tool")
        ),
        workload("Deployment", namespace, container("mcpgateway-container"), name="mcpgateway"),
        workload(
            "StatefulSet", namespace, container("toolgateway-container"), name="toolgateway", labels=router
        ),
        workload("Deployment", namespace, redis, name="redis"),
    ]


@pytest.mark.parametrize(
    ("file", "server", "limits"),
    [
        ("orchestrator.yaml", orchestrator, ["small"]),
        ("toolhive.yaml", toolhive, ["toolhive-proxy", "toolhive-server"]),
        ("kmcp.yaml", kmcp, ["kmcp-server"]),
        ("mcp-gateway.yaml", gateway, ["", "", "", "gateway-adapter", "gateway-adapter"]),
    ],
)
def test_one_whole_server_runs_on_the_free_plan(cluster, file, server, limits):
    example = EXAMPLES / "platforms" / file
    items = {each["kind"]: cluster.adopt(each) for each in yaml.safe_load_all(example.read_bytes())}
    cluster.kubectl("apply", "-f", example).must()
    namespace = items["Namespace"]["metadata"]["name"]
    eventually(lambda: cluster.get("ServiceAccount", "default", namespace))

    for each in server(cluster, namespace):
        cluster.create(each)

    def running():
        pods = (each for each in cluster.list("Pod", namespace) if each["status"]["phase"] == "Running")
        applied = (each["metadata"].get("annotations", {}).get("berth.mcp/applied", "") for each in pods)
        return sorted(each.partition("@")[0] for each in applied)

    becomes(running, limits)
    assert cluster.reread(items["Account"])["spec"]["plan"] == "free"
