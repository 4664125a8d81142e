"""What only a real kubelet can show. `make kind-test` runs these, and `make kind-up` loads their images."""

import json

import pytest

from tests.harness.load import Churn
from tests.harness.objects import PARKED, container, manifest, pod, small, workload
from tests.harness.waiting import becomes, eventually

pytestmark = [pytest.mark.portable, pytest.mark.kubelet]

BUSYBOX = "busybox:1.37"
MCP_SERVER = "berth-test-mcp:1"
# Enough to pull an image, or to start Python under emulation.
PATIENCE = 600


@pytest.fixture(autouse=True)
def _real_kubelets(cluster):
    if not all(node["status"]["nodeInfo"]["kubeletVersion"] for node in cluster.list("Node")):
        pytest.skip("this cluster's nodes are stand-ins")


@pytest.fixture
def system_namespace(cluster):
    [admission] = cluster.list("Deployment", fieldSelector="metadata.name=berth-admission")
    return admission["metadata"]["namespace"]


def shell(script="sleep 3600", name="main", cpu="100m", memory="64Mi", disk="100Mi", **more):
    return container(name, cpu, memory, disk, image=BUSYBOX, command=["sh", "-c", script], **more)


def until_phase(cluster, made, phase):
    becomes(lambda: cluster.reread(made)["status"]["phase"], phase, PATIENCE)
    return cluster.reread(made)


def execute(cluster, made, *command):
    return cluster.kubectl(
        "exec", "-n", made["metadata"]["namespace"], made["metadata"]["name"], "--", *command
    )


def roll_out(cluster, namespace, name):
    waiting = ("-n", namespace, "rollout", "status", f"deploy/{name}", f"--timeout={PATIENCE}s")
    cluster.kubectl(*waiting, seconds=PATIENCE + 30).must()


def test_the_image_runs_unprivileged_on_a_read_only_root(cluster, system_namespace):
    eventually(lambda: cluster.status().must(), 120)
    admission = cluster.list("Pod", system_namespace, labelSelector="app.kubernetes.io/name=berth-admission")[
        0
    ]

    process = dict(
        line.split(":", 1)
        for line in execute(cluster, admission, "cat", "/proc/1/status").must().splitlines()
    )

    assert process["Uid"].split()[0] == "65532"
    assert (int(process["CapEff"], 16), int(process["NoNewPrivs"]), int(process["Seccomp"])) == (0, 1, 2)
    assert "Read-only file system" in execute(cluster, admission, "touch", "/var/tmp/x").failure()


def test_an_mcp_server_that_fills_the_free_plan_answers_before_and_after_a_rollout(cluster):
    namespace = cluster.tenant("free").namespace
    server = container(image=MCP_SERVER, readinessProbe={"tcpSocket": {"port": 8000}, "periodSeconds": 2})
    cluster.create(workload("Deployment", namespace, server, pod_spec={"terminationGracePeriodSeconds": 5}))
    spec = {"selector": {"app": "server"}, "ports": [{"port": 8000}]}
    address = cluster.create(manifest("v1", "Service", "server", namespace, spec=spec))["spec"]["clusterIP"]
    client = until_phase(cluster, cluster.create(pod(cluster.namespace(), shell())), "Running")

    def call(method, **params):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        headers = (
            "--header=Content-Type: application/json",
            "--header=Accept: application/json, text/event-stream",
        )
        command = ("wget", "-qO-", "-T20", *headers, f"--post-data={body}", f"http://{address}:8000/mcp")
        return eventually(lambda: execute(cluster, client, *command).json(), 120, pause=1)["result"]

    def greeting():
        roll_out(cluster, namespace, "server")
        hello = call(
            "initialize",
            protocolVersion="2025-06-18",
            capabilities={},
            clientInfo={"name": "t", "version": "1"},
        )
        assert hello["serverInfo"]["name"] == "greeter"
        return call("tools/call", name="greet", arguments={"name": "Ada"})["content"][0]["text"]

    first = greeting()
    assert first.startswith("Hello Ada, from server-")
    assert "Insufficient" in cluster.post(pod(namespace, small(), **PARKED)).refusal()
    cluster.kubectl("-n", namespace, "rollout", "restart", "deploy/server").must()
    assert eventually(lambda: (second := greeting()) != first and second, 120).startswith(
        "Hello Ada, from server-"
    )


@pytest.mark.parametrize("scheduler", ["default-scheduler", "berth"])
@pytest.mark.parametrize("asker", ["container", "init container", "sidecar"])
def test_the_kubelet_runs_a_pod_with_a_seat_and_the_next_when_it_ends(cluster, asker, scheduler):
    namespace, asks = cluster.tenant().namespace, {cluster.licence(1): 1}
    cluster.until_sets_are_heard()

    def holder():
        if asker == "container":
            return pod(namespace, shell(asks=asks), schedulerName=scheduler)
        early = (
            shell("true", "early", asks=asks)
            if asker == "init container"
            else shell(name="early", asks=asks, restartPolicy="Always")
        )
        return pod(namespace, shell(), initContainers=[early], schedulerName=scheduler)

    first = until_phase(cluster, cluster.create(holder()), "Running")
    second = cluster.create(holder())
    assert ("scheduling gates" in cluster.parked(second)) == (scheduler != "berth")
    cluster.delete(first).must()

    assert until_phase(cluster, second, "Running")["spec"]["schedulerName"] == scheduler
    assert cluster.reread(first) is None


def test_a_resize_reaches_the_cgroup_and_frees_room_once_it_has(cluster, resizable):
    tenant = cluster.capped(cpu="500m")
    server = until_phase(cluster, cluster.create(pod(tenant.namespace, shell(cpu="400m"))), "Running")
    other = pod(tenant.namespace, small(cpu="300m"), **PARKED)
    assert "Insufficient CPU" in cluster.resize(server, cpu="600m").refusal()
    assert "Insufficient CPU" in cluster.post(other).refusal()

    cluster.resize(server, cpu="200m").must()

    eventually(lambda: cluster.post(other).ok, PATIENCE, pause=1)
    assert execute(cluster, server, "cat", "/sys/fs/cgroup/cpu.max").must().split() == ["20000", "100000"]


def test_a_pod_in_its_grace_period_keeps_running_and_stays_charged(cluster):
    tenant = cluster.capped(pods=1)
    user = cluster.user(tenant.namespace, roles=["edit"])
    deaf = shell("trap 'touch /tmp/told' TERM; until [ -e /tmp/done ]; do sleep 1; done")
    made = until_phase(cluster, user.create(pod(tenant.namespace, deaf)), "Running")
    user.delete(made, gracePeriodSeconds=3600).must()
    eventually(lambda: execute(cluster, made, "test", "-e", "/tmp/told").code == 0, PATIENCE, pause=1)

    for seconds in (1, 0):
        assert "cannot be shortened" in user.delete(made, gracePeriodSeconds=seconds).refusal()

    assert "Insufficient pod quota" in user.post(pod(tenant.namespace, small(), **PARKED)).refusal()
    execute(cluster, made, "touch", "/tmp/done")
    becomes(lambda: cluster.reread(made), None, PATIENCE)
    user.create(pod(tenant.namespace, small(), **PARKED))


def test_a_pod_that_is_killed_for_its_memory_gives_back_its_room(cluster):
    tenant = cluster.capped(pods=1)
    hungry = shell("exec tail /dev/zero", cpu="250m", memory="32Mi")

    killed = until_phase(
        cluster, cluster.create(pod(tenant.namespace, hungry, restartPolicy="Never")), "Failed"
    )

    assert killed["status"]["containerStatuses"][0]["state"]["terminated"]["reason"] == "OOMKilled"
    cluster.create(pod(tenant.namespace, small(), **PARKED))


def test_files_in_an_empty_dir_count_as_disk_use(cluster):
    namespace, mounts = cluster.tenant().namespace, [{"name": "data", "mountPath": "/data"}]
    writer = shell(
        "dd if=/dev/zero of=/data/file bs=1M count=45; sleep 3600",
        cpu="250m",
        disk="50Mi",
        volumeMounts=mounts,
    )
    made = cluster.create(pod(namespace, writer, name="writer", volumes=[{"name": "data", "emptyDir": {}}]))
    until_phase(cluster, made, "Running")

    def used():
        return (
            cluster.berth("usage", "show", "writer", "-n", namespace, "-c", "main", "-ojson").json()[
                "diskUsageBytes"
            ]
            or 0
        )

    eventually(lambda: 45 << 20 <= used() < 46 << 20, PATIENCE, pause=2)


def test_no_create_fails_while_berth_is_rolled(cluster, system_namespace):
    churn = Churn(cluster, cluster.capped(cpu="200m").namespaces)

    with churn.running(workers=1), churn.flat_out():
        for name in ("berth-admission", "berth-scheduler", "berth-controller"):
            cluster.kubectl("-n", system_namespace, "rollout", "restart", f"deploy/{name}").must()
            roll_out(cluster, system_namespace, name)

    assert churn.failures == []
