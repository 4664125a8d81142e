"""Control planes side by side, of which one runs at a time, so that none pays for another's work."""

import os
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from tests.harness.cluster import run
from tests.harness.sandbox import Sandbox, started
from tests.harness.waiting import eventually

T = TypeVar("T")

SCHEDULING = ("extender", "berth-scheduler", "kube-scheduler")


@contextmanager
def with_berth(replicas: int = 1, *, without: Sequence[str] = SCHEDULING, **how: Any) -> Iterator[Sandbox]:
    """With no nodes and no kubelets. `how` has another command or environment to start it with."""
    flags = ("--nodes=0", "--no-kubelets", f"--replicas={replicas}")
    with tempfile.TemporaryDirectory() as folder, started(Path(folder), *flags, **how) as sandbox:
        sandbox.hold(*without)
        yield sandbox


@contextmanager
def without_berth() -> Iterator[Sandbox]:
    with with_berth(without=(*SCHEDULING, "controller", "berth-0")) as sandbox:
        cluster = sandbox.cluster
        for kind in (
            "MutatingWebhookConfiguration",
            "ValidatingWebhookConfiguration",
            "ValidatingAdmissionPolicyBinding",
            "ValidatingAdmissionPolicy",
        ):
            for each in cluster.list(kind):
                cluster.delete(each).must()
        yield sandbox


@contextmanager
def released(sandbox: Sandbox, *names: str) -> Iterator[None]:
    """Run processes that the benchmark otherwise holds down."""
    sandbox.release(*names)
    try:
        yield
    finally:
        sandbox.hold(*names)


@contextmanager
def at_default_rates(sandbox: Sandbox) -> Iterator[None]:
    """Each of Kubernetes' controllers gets its usual 20 requests a second, and not the sandbox's 200."""
    command = Path(f"/proc/{sandbox.pid('kube-controller-manager')}/cmdline").read_text().split("\0")
    usual = [each for each in command if each and not each.startswith("--kube-api-")]
    sandbox.hold("kube-controller-manager")
    with subprocess.Popen(usual, cwd=sandbox.folder / "state", stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


def processes(sandbox: Sandbox) -> dict[str, int]:
    return {each.stem: int(each.read_text()) for each in sandbox.folder.glob("*.pid")}


@contextmanager
def only(running: Sandbox, among: Sequence[Sandbox]) -> Iterator[None]:
    """The others are frozen, so what one has put off is done in its own next turn."""
    with ExitStack() as stack:
        for each in set(among) - {running}:
            stack.enter_context(each.frozen(*processes(each)))
        yield


def in_turns(contenders: Sequence[T], rounds: int) -> Iterator[T]:
    """Forwards and then backwards, so that drift favours nobody."""
    for number in range(rounds):
        yield from contenders[:: -1 if number % 2 else 1]


def cpu_seconds(pids: dict[str, int]) -> Counter[str]:
    def spent(pid: int) -> float:
        user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    return Counter({name: spent(pid) for name, pid in pids.items()})


def until_idle(sandbox: Sandbox) -> None:
    """Until Berth's controller has written what setting up gave it to write."""
    if pid := sandbox.pid("controller"):
        spent = [-1.0]

        def is_idle() -> bool:
            spent.append(cpu_seconds({"controller": pid}).total())
            return spent[-1] - spent[-2] < 0.015

        eventually(is_idle, 300, pause=1.5)


def wipe_pods(sandbox: Sandbox) -> None:
    """In the sandbox's etcd: through the API server, deleting would take longer than all the measuring."""
    etcdctl = Path(f"/proc/{sandbox.pid('etcd')}/exe").resolve().with_name("etcdctl")
    with chdir(sandbox.folder / "state"):
        run([etcdctl, "--endpoints=unix://etcd:0", "del", "--prefix", "/registry/pods/"]).must()
    eventually(lambda: not sandbox.cluster.list("Pod"))
