"""`berth sandbox` as a user runs it, and control over its processes."""

import http.client
import json
import os
import signal
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.cluster import BERTH, Cluster, environment
from tests.harness.waiting import eventually


def get(url, timeout=10):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(url, timeout=timeout)


def get_from(address, url):
    """The status and text that a caller at this loopback address gets."""
    target = urlsplit(url)
    with closing(http.client.HTTPConnection(target.netloc, timeout=10, source_address=(address, 0))) as call:
        call.request("GET", target.path)
        reply = call.getresponse()
        return reply.status, reply.read().decode()


def answers(url):
    try:
        return get(url, timeout=1).ok
    except requests.RequestException:
        return False


def peak_mib(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def is_ready(health_url):
    return answers(f"{health_url}/readyz")


def samples(health_url):
    families = text_string_to_metric_families(get(f"{health_url}/metrics").text)
    return [sample for family in families for sample in family.samples]


def metric(health_url, name, **labels):
    return sum(
        each.value
        for each in samples(health_url)
        if each.name == name and labels.items() <= each.labels.items()
    )


class Sandbox:
    def __init__(self, folder, process):
        self.folder = folder
        self.process = process
        self.addresses = json.loads((folder / "addresses.json").read_text())
        self.health = self.addresses["health"]
        self.replicas = [name for name in self.health if name.startswith("berth-")]
        scratch = folder / "scratch"
        scratch.mkdir(exist_ok=True)
        self.cluster = Cluster(folder / "kubeconfig", scratch, folder / "bin" / "kubectl")

    def pid(self, name):
        try:
            return int((self.folder / f"{name}.pid").read_text())
        except FileNotFoundError:
            return None

    def log(self, name):
        return (self.folder / "logs" / f"{name}.log").read_text()

    def bugs(self, name):
        """Its logged tracebacks, but for uvloop's own about a connection that timed out in its handshake."""
        lines = (line for line in self.log(name).splitlines() if "traceback" in line.lower())
        return [line for line in lines if not ("uvloop/sslproto" in line and "the handler is closed" in line)]

    def log_lines(self, *names):
        return [json.loads(line) for name in names or self.replicas for line in self.log(name).splitlines()]

    def metric(self, name, of=None, **labels):
        return sum(metric(self.health[each], name, **labels) for each in ([of] if of else self.replicas))

    def until_ready(self, *names):
        for name in names:
            eventually(lambda name=name: self.pid(name), 60)
            if name in self.health:
                eventually(lambda name=name: is_ready(self.health[name]), 60)

    def hold(self, *names, by=signal.SIGKILL):
        """End processes, and keep the sandbox from starting them again."""
        for name in names:
            pid = eventually(lambda name=name: self.pid(name))
            (self.folder / f"{name}.hold").touch()
            os.kill(pid, by)
        eventually(lambda: not any(map(self.pid, names)))

    def release(self, *names):
        for name in names:
            (self.folder / f"{name}.hold").unlink()
        self.until_ready(*names)

    @contextmanager
    def down(self, *names, by=signal.SIGKILL):
        self.hold(*names, by=by)
        try:
            yield
        finally:
            self.release(*names)

    def restart(self, *names, by=signal.SIGTERM):
        with self.down(*names, by=by):
            pass

    @contextmanager
    def frozen(self, *names):
        pids = [self.pid(name) for name in names]
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            for pid in pids:
                os.kill(pid, signal.SIGCONT)

    @contextmanager
    def backed_off(self):
        """Kubernetes' controllers do nothing, as if deep in their back-off.

        Creates that they sent before are answered first, or one could take the room that a test frees.
        """
        threads = Path(f"/proc/{self.pid('kube-controller-manager')}/task")
        with self.frozen("kube-controller-manager"):
            eventually(lambda: all(") T " in each.read_text() for each in threads.glob("*/stat")))
            earlier = self._creates_in_flight()
            eventually(lambda: earlier.isdisjoint(self._creates_in_flight()))
            yield

    def _creates_in_flight(self):
        dump = "/debug/api_priority_and_fairness/dump_requests?includeRequestDetails=1"
        rows = (tuple(line.split()) for line in self.cluster.call("GET", dump).message.splitlines())
        return {row for row in rows if "create," in row}

    @contextmanager
    def settings(self, *names, **variables):
        file = self.folder / "berth.env"
        file.write_text("".join(f"{key}={value}\n" for key, value in variables.items()))
        try:
            self.restart(*names)
            yield
        finally:
            file.unlink()
            self.restart(*names)


@contextmanager
def started(folder, *arguments, command=BERTH, **variables):
    folder.mkdir(exist_ok=True)
    output = folder / "output.txt"
    with output.open("w") as sink:
        process = subprocess.Popen(
            [*command, "sandbox", "--dir", folder, *arguments],
            stdout=sink,
            stderr=sink,
            env=environment(**variables),
        )
    try:
        # The first run also downloads the control plane.
        eventually(lambda: process.poll() is not None or "Berth is enforcing" in output.read_text(), 900)
        assert process.poll() is None, output.read_text()
        yield Sandbox(folder, process)
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(60)
        finally:
            process.kill()
