"""What Berth is compared with."""

import asyncio
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from bench.load import create_all
from berth.sandbox.control_plane import fetch_packages, free_ports
from tests.harness.cluster import ROOT, Cluster, environment
from tests.harness.objects import PARKED, manifest, pod
from tests.harness.servers import Authority
from tests.harness.waiting import eventually


@contextmanager
def child(command: list, **options: object) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(
        command, cwd=ROOT, env=environment(), stderr=subprocess.DEVNULL, **options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def floor_process(
    role: str, listener: socket.socket, argument: Path
) -> AbstractContextManager[subprocess.Popen]:
    return child(
        [sys.executable, "-m", "bench.floors", role, str(listener.fileno()), argument],
        pass_fds=[listener.fileno()],
    )


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def add_namespaces(cluster: Cluster, namespaces: list[dict]) -> None:
    create_all(cluster, namespaces)
    names = {each["metadata"]["name"] for each in namespaces}

    def usable() -> set[str]:
        found = cluster.list("ServiceAccount", fieldSelector="metadata.name=default")
        return {each["metadata"]["namespace"] for each in found}

    eventually(lambda: names <= usable(), 300, pause=0.5)


def add_quotas(cluster: Cluster, hard: Mapping[str, dict]) -> None:
    """`hard` is by namespace."""
    create_all(
        cluster, (manifest("v1", "ResourceQuota", "plan", name, spec={"hard": hard[name]}) for name in hard)
    )
    eventually(
        lambda: all(each["status"].get("used") for each in cluster.list("ResourceQuota")), 300, pause=0.5
    )


def limit_range(namespace: str, limits: dict, requests: dict, most: dict) -> dict:
    ranges = [{"type": "Container", "default": limits, "defaultRequest": requests, "max": most}]
    return manifest("v1", "LimitRange", "plan", namespace, spec={"limits": ranges})


class Webhooks:
    """Peers that are webhooks. Each is called for the namespaces whose label `peer` names it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._authority = Authority(cluster.scratch)
        self._pair = self._authority.issue("peer.default.svc")
        # Through a Service, as Berth is: a URL on loopback would be allowed HTTP/2.
        local = {"type": "ExternalName", "externalName": "127.0.0.1"}
        cluster.create(manifest("v1", "Service", "peer", "default", spec=local))

    def _register(self, name: str, port: int, prefix: str) -> None:
        for kind, verb in (("Validating", "validate"), ("Mutating", "mutate")):
            service = {"namespace": "default", "name": "peer", "port": port, "path": f"{prefix}/{verb}"}
            rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
            webhook = {
                "name": "peer.example.com",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": {"service": service, "caBundle": self._authority.encoded},
                "namespaceSelector": {"matchLabels": {"peer": name}},
                "rules": [rule],
            }
            version = "admissionregistration.k8s.io/v1"
            self._cluster.create(manifest(version, f"{kind}WebhookConfiguration", name, webhooks=[webhook]))

        def is_patching() -> bool:
            reply = self._cluster.dry_run(pod(f"{name}-0", **PARKED))
            return reply.ok and "limits" in reply.body["spec"]["containers"][0]["resources"]

        eventually(is_patching, 60, outage=True)  # The peer may still be starting.

    @contextmanager
    def floor(self) -> Iterator[int]:
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            floor_process("webhooks", listener, self._pair) as process,
        ):
            self._register("floor", listener.getsockname()[1], "")
            yield process.pid

    @contextmanager
    def opa(self) -> Iterator[int]:
        program = asyncio.run(fetch_packages("opa", ["opa >=1"])) / "opa"
        [port] = free_ports(1)
        tls = [f"--tls-cert-file={self._pair}/tls.crt", f"--tls-private-key-file={self._pair}/tls.key"]
        flags = ["--server", f"--addr=127.0.0.1:{port}", "--log-level=error", "--skip-version-check", *tls]
        with child([program, "run", *flags, "bench/policy.rego"]) as process:
            eventually(lambda: _is_listening(port), 60)
            self._register("opa", port, "/v0/data/berth")
            yield process.pid
