"""`berth sandbox` itself, and the tour that `make run` plays."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.harness.cluster import BERTH, EXAMPLES, run
from tests.harness.objects import container, manifest, pod, unique
from tests.harness.sandbox import started
from tests.harness.waiting import becomes, eventually, stays


def pids(folder):
    return [int(each.read_text()) for each in folder.glob("*.pid")]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def listening_addresses(pid):
    """As /proc spells them, where 0100007F is 127.0.0.1."""
    sockets = set()
    for each in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # It has been closed meanwhile.
            sockets.add(str(each.readlink()).rpartition("socket:[")[2].rstrip("]"))
    rows = [
        line.split()
        for table in ("tcp", "tcp6")
        if Path(f"/proc/net/{table}").exists()
        for line in Path(f"/proc/net/{table}").read_text().splitlines()[1:]
    ]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and row[9] in sockets}


def test_the_tour_plays_and_ctrl_c_leaves_nothing_behind(tmp_path):
    folder = tmp_path / "with space"
    with started(folder, "--play", EXAMPLES / "tour.sh") as sandbox:
        children = pids(folder)
        assert len(children) == 8
        assert set().union(*map(listening_addresses, children)) == {"0100007F"}
        output = (folder / "output.txt").read_text()
        [export] = [line for line in output.splitlines() if line.startswith("  export ")]
        assert "acme" in run(["sh", "-c", f"{export}; kubectl berth account list"], HOME=str(tmp_path)).must()
        assert "already running" in run([*BERTH, "sandbox", "--dir", folder]).failure()

    for expected in (
        '"kubernetes.io/hostname":"node001"',
        "Insufficient CPU quota",
        "Running   node002   berth",
        "SchedulingGated",
        "license_x   1       acme/solver-2",
    ):
        assert expected in output
    assert sandbox.process.returncode == 0
    assert not list(filter(is_running, children))
    assert not (folder / "kubeconfig").exists()


def test_even_a_killed_sandbox_takes_its_processes_with_it(sandbox, tmp_path):
    programs = (sandbox.folder / "bin" / "kubectl").resolve().parent
    with subprocess.Popen(
        [*BERTH, "sandbox", "--dir", tmp_path, "--binaries", programs], stdout=subprocess.DEVNULL
    ) as process:
        try:
            children = eventually(lambda: len(found := pids(tmp_path)) >= 2 and found)
        finally:
            process.kill()

    eventually(lambda: not list(filter(is_running, children)))


def test_its_processes_miss_ctrl_c_and_share_the_cpu_as_one_session(sandbox):
    children = pids(sandbox.folder)

    assert [os.getpgid(each) for each in children] == children
    assert {os.getsid(each) for each in children} == {os.getsid(sandbox.process.pid)}


def test_it_says_what_is_wrong_and_touches_nothing_that_is_not_its_own(sandbox, tmp_path):
    def attempt(*flags, code=1, **variables):
        return run([*BERTH, "sandbox", "--dir", tmp_path, *flags], **variables).failure(code)

    assert "lacks these programs: etcd, kube-apiserver" in attempt("--binaries", tmp_path, code=2)
    unpackaged = attempt("--kubernetes=1.99", BERTH_SANDBOX_BINARIES="")
    assert "conda-forge has no kubernetes-server 1.99" in unpackaged
    assert "name it in BERTH_SANDBOX_BINARIES" in unpackaged
    (tmp_path / "kubeconfig").write_text("mine")
    assert "holds kubeconfig, which no sandbox made" in attempt()
    assert (tmp_path / "kubeconfig").read_text() == "mine"


def test_a_node_that_is_made_later_gets_a_kubelet(cluster):
    pool = {"pool": unique("pool")}
    node = cluster.own(manifest("v1", "Node", unique("node"), labels=pool))

    made = cluster.running(cluster.create(pod(cluster.namespace(), nodeSelector=pool)))

    assert made["spec"]["nodeName"] == node["metadata"]["name"]
    assert {"type": "Ready", "status": "True"}.items() <= next(
        each for each in made["status"]["conditions"] if each["type"] == "Ready"
    ).items()


def state(cluster, made):
    """The pod's phase, why it failed, and whether it is Ready."""
    status = cluster.reread(made)["status"]
    conditions = {condition["type"]: condition["status"] for condition in status.get("conditions", [])}
    return status["phase"], status.get("reason"), conditions.get("Ready")


def test_a_pod_that_overfills_its_node_fails_until_the_room_is_free(cluster):
    namespace = cluster.namespace()
    node = cluster.node(status={"allocatable": {"cpu": "1"}})

    def placed(cpu, **more):
        return cluster.create(pod(namespace, container(cpu=cpu), nodeName=node, **more))

    slow = {"sandbox.berth.mcp/deletion-delay": "600"}
    first = cluster.running(placed("600m", annotations=slow, terminationGracePeriodSeconds=600))
    cluster.delete(first).must()
    too_large, exact = placed("401m"), placed("400m")

    becomes(lambda: state(cluster, too_large), ("Failed", "OutOfcpu", None))
    cluster.running(exact)
    cluster.delete(first, gracePeriodSeconds=0).must()
    cluster.running(placed("600m"))


def test_a_pod_can_be_slow_to_become_ready_or_never_be(cluster):
    namespace = cluster.namespace()

    with cluster.watching("Pod", namespace) as events:
        never, slow = (
            cluster.create(pod(namespace, annotations={"sandbox.berth.mcp/ready-delay": delay}))
            for delay in ("never", "1")
        )
        becomes(lambda: state(cluster, slow), ("Running", None, "True"))

    assert [False] in (
        [status["ready"] for status in event["object"]["status"].get("containerStatuses", [])]
        for event in events
        if event["object"]["metadata"]["uid"] == slow["metadata"]["uid"]
    )
    becomes(lambda: state(cluster, never), ("Running", None, "False"))
    stays(lambda: state(cluster, never), ("Running", None, "False"))


def test_a_pod_that_does_not_exit_gets_the_first_grace_period_that_it_was_given(cluster):
    namespace = cluster.namespace()
    deaf = {"sandbox.berth.mcp/stop-delay": "never"}
    shortened, first_witness, second_witness = (
        cluster.running(cluster.create(pod(namespace, annotations=deaf))) for _ in range(3)
    )

    cluster.delete(shortened, gracePeriodSeconds=600).must()
    # Once a later deletion is complete, the kubelet has acted on this one.
    cluster.delete(first_witness, gracePeriodSeconds=1).must()
    becomes(lambda: cluster.reread(first_witness), None)
    cluster.delete(shortened, gracePeriodSeconds=1).must()
    cluster.delete(second_witness, gracePeriodSeconds=2).must()
    becomes(lambda: cluster.reread(second_witness), None)

    assert cluster.reread(shortened)["metadata"]["deletionGracePeriodSeconds"] == 1
