"""A control plane without Berth, and a stand-in for its one node that runs Berth's pods as local processes.

A sandbox starts Berth's servers itself. Here the real Deployment and Job controllers do, so an install or a
rolling upgrade happens as it would on a cluster. Every address is on loopback.
"""

import asyncio
import itertools
import json
import os
import random
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import requests
import yaml

from berth.sandbox.control_plane import ControlPlane, check_folder, fetch_control_plane
from berth.sandbox.kubelet import node_manifest
from berth.sandbox.processes import loopback_socket, port_of
from tests.harness.cluster import ROOT, Cluster, environment
from tests.harness.sandbox import answers
from tests.harness.waiting import eventually

READY = ("Running", True, True)


def control_plane_programs():
    if folder := os.environ.get("BERTH_SANDBOX_BINARIES"):
        return check_folder(ROOT / folder)
    return asyncio.run(fetch_control_plane(os.environ.get("BERTH_SANDBOX_KUBERNETES", "1.34")))


def package_of(checkout):
    """The folder to import a checkout from, and its package, which was `webhook` up to release 0.2.0."""
    if (checkout / "webhook" / "berth").is_dir():
        return checkout / "webhook", "berth"
    return checkout, "webhook"


def _start(command, log, **options):
    with log.open("a") as sink:
        return subprocess.Popen(list(map(str, command)), stdout=sink, stderr=sink, **options)


def _kill(process):
    process.kill()
    process.wait()


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


class _Pod:
    """The processes of one pod. Those of an image that the node does not have are left out."""

    def __init__(self, node, pod):
        self.processes, self.health, self.port = [], None, None
        self.reported, self.is_stopping = None, False
        metadata, spec = pod["metadata"], pod["spec"]
        self.labels, self.log = metadata.get("labels", {}), node.folder / f"{metadata['name']}.log"
        self.is_berths = self.labels.get("app.kubernetes.io/part-of") == "berth"
        for container in spec["containers"]:
            if source := node.images.get(container["image"]):
                kubeconfig = node.cluster.kubeconfig_for(spec["serviceAccountName"], metadata["namespace"])
                self._run_berth(container, source, kubeconfig)
        for container in spec["containers"]:
            if self.processes and container.get("command") == ["kube-scheduler"]:
                self._run_scheduler(node, container, metadata["namespace"], kubeconfig)

    def _run_berth(self, container, source, kubeconfig):
        folder, package = package_of(source)
        with loopback_socket() as main, loopback_socket() as health:
            self.port, self.health = port_of(main), f"http://127.0.0.1:{port_of(health)}"
            variables = {each["name"]: each["value"] for each in container.get("env", ())} | {
                "PYTHONPATH": str(folder),
                "BERTH_LISTEN": f"fd:{main.fileno()}",
                "BERTH_HEALTH_LISTEN": f"fd:{health.fileno()}",
                "BERTH_DRAIN_SECONDS": "1",
            }
            command = [sys.executable, "-P", "-m", package, *container["args"]]
            sockets = [main.fileno(), health.fileno()]
            self.processes.append(
                _start(command, self.log, env=environment(kubeconfig, **variables), pass_fds=sockets)
            )

    def _run_scheduler(self, node, container, namespace, kubeconfig):
        config = yaml.safe_load(
            node.cluster.get("ConfigMap", "berth-scheduler", namespace)["data"]["config.yaml"]
        )
        config.setdefault("clientConnection", {})["kubeconfig"] = str(kubeconfig)
        config["extenders"][0]["urlPrefix"] = f"http://127.0.0.1:{self.port}"
        file = self.log.with_suffix(".json")
        file.write_text(json.dumps(config))
        command = [
            node.programs / "kube-scheduler",
            *container["args"],
            f"--config={file}",
            "--secure-port=0",
        ]
        self.processes.append(_start(command, self.log))

    def state(self):
        """Its phase, and whether it has started and is ready."""
        codes = [process.poll() for process in self.processes]
        if codes and None not in codes:
            return "Failed" if any(codes) else "Succeeded", False, False
        if self.reported == READY or not (self.health or self.is_berths):
            return READY
        if not self.health:
            return "Pending", False, False  # As when an image cannot be pulled.
        has_started = (self.reported and self.reported[1]) or answers(f"{self.health}/healthz")
        return "Running", has_started, has_started and answers(f"{self.health}/readyz")

    def stop(self):
        """Whether it has stopped."""
        if not self.is_stopping:
            self.is_stopping = True
            for process in self.processes:
                process.terminate()
        return all(process.poll() is not None for process in self.processes)


class LocalNode:
    def __init__(self, cluster, folder, programs, images):
        self.cluster, self.folder, self.programs, self.images = cluster, folder, programs, images
        self._pods, self._services = {}, {}
        self._stop = threading.Event()

    @staticmethod
    def adapted(manifests, port, admission_replicas=1):
        """With a Service port that needs no root, and one replica of each server, which is quicker."""
        for manifest in manifests:
            if manifest["kind"] == "Service":
                manifest["spec"]["ports"][0]["port"] = port
            elif manifest["kind"] == "Deployment":
                is_admission = manifest["metadata"]["name"] == "berth-admission"
                manifest["spec"]["replicas"] = admission_replicas if is_admission else 1
            for webhook in manifest.get("webhooks", ()):
                webhook["clientConfig"]["service"]["port"] = port
        return manifests

    def logs(self):
        return "".join(file.read_text() for file in self.folder.glob("berth-*.log"))

    def _tend(self, pod):
        uid = pod["metadata"]["uid"]
        if "deletionTimestamp" in pod["metadata"]:
            if uid not in self._pods or self._pods[uid].stop():
                self.cluster.delete(pod, gracePeriodSeconds=0)
            return
        if uid not in self._pods:
            self._pods[uid] = _Pod(self, pod)
        local = self._pods[uid]
        phase, started, ready = state = local.state()
        conditions = [{"type": "Ready", "status": str(ready)}]
        containers = [
            {"name": each["name"], "image": each["image"], "imageID": "", "restartCount": 0}
            | {"started": started, "ready": ready}
            for each in pod["spec"]["containers"]
        ]
        status = {"status": {"phase": phase, "conditions": conditions, "containerStatuses": containers}}
        if state != local.reported and self.cluster.patch(pod, status, "status", "strategic-merge").ok:
            local.reported = state

    def _relay(self, caller, selector):
        """What kube-proxy does: each connection goes to one of the Service's ready pods."""
        ports = [
            pod.port
            for pod in list(self._pods.values())
            if selector.items() <= pod.labels.items() and pod.reported == READY and not pod.is_stopping
        ]
        with caller, suppress(OSError):
            if ports:
                with socket.create_connection(("127.0.0.1", random.choice(ports))) as server:
                    threading.Thread(target=_copy, args=(caller, server), daemon=True).start()
                    _copy(server, caller)

    def _accept(self, listener, selector):
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=self._relay, args=(listener.accept()[0], selector), daemon=True
                ).start()

    def _expose(self, spec):
        address = (spec["clusterIP"], spec["ports"][0]["port"])
        if address not in self._services:
            self._services[address] = listener = socket.create_server(address)
            threading.Thread(target=self._accept, args=(listener, spec["selector"]), daemon=True).start()

    def _run(self):
        try:
            while not self._stop.wait(0.3):
                for service in self.cluster.list("Service", fieldSelector="metadata.name=berth-admission"):
                    self._expose(service["spec"])
                for pod in self.cluster.list("Pod", fieldSelector="spec.nodeName!="):
                    # A pod's ServiceAccount may have been deleted with it.
                    with suppress(AssertionError):
                        self._tend(pod)
        finally:
            for process in itertools.chain.from_iterable(pod.processes for pod in self._pods.values()):
                _kill(process)
            for listener in self._services.values():
                listener.shutdown(socket.SHUT_RDWR)
                listener.close()

    @contextmanager
    def running(self):
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(self._run)
            try:
                yield self
            finally:
                self._stop.set()
                job.result()


def _is_up(cluster):
    with suppress(requests.RequestException):
        return cluster.call("GET", "/readyz").ok


@contextmanager
def bare_cluster(folder, emulating=None, *, with_controllers=False):
    """Yields a cluster of etcd and an API server. `with_controllers` adds the rest of the control plane."""
    programs = control_plane_programs()
    plane = ControlPlane(folder, programs)
    cluster = Cluster(plane.admin, folder, programs / "kubectl")
    with ExitStack() as stack:

        def start(program):
            flags = [f"--emulated-version={emulating}"] if emulating and program.name != "etcd" else []
            command = [*program.command, *flags]
            log = folder / f"{program.name}.log"
            stack.callback(_kill, _start(command, log, cwd=folder, env=program.environment()))

        start(plane.etcd())
        start(plane.api_server())
        eventually(lambda: _is_up(cluster), 120, outage=True)
        if with_controllers:
            start(plane.controller_manager())
            start(plane.scheduler())
        yield cluster


@contextmanager
def empty_cluster(folder, images, emulating=None):
    """Yields its node. `images` gives, for the name of each of Berth's, the checkout that it stands for."""
    with bare_cluster(folder, emulating, with_controllers=True) as cluster:
        cluster.create(node_manifest("node001"))
        with LocalNode(cluster, folder, control_plane_programs(), images).running() as node:
            yield node
