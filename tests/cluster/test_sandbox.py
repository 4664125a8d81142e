"""`berth sandbox` itself, and the tour that `make run` plays."""

import subprocess
from contextlib import suppress
from pathlib import Path

from tests.harness.cluster import BERTH, EXAMPLES, run
from tests.harness.objects import manifest, pod, unique
from tests.harness.sandbox import started
from tests.harness.waiting import eventually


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
        "Running   node002",
        "not enough berth.mcp/license_x",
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
