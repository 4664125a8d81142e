"""Ways to admit a pod. Only one runs at a time, so that none pays for another's watches."""

import asyncio
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.floors import LIMITS, REQUESTS
from tests.harness import objects
from tests.harness.cluster import ROOT, environment
from tests.harness.objects import PARKED, manifest, pod
from tests.harness.sandbox import Sandbox
from tests.harness.servers import Authority
from tests.harness.waiting import eventually
from webhook.sandbox.binaries import fetch_packages
from webhook.sandbox.control_plane import free_ports

FLOOR, OPA, BERTH, BERTH_3 = "floor", "OPA", "Berth", "Berth x 3"
OVERRIDES = {
    "defaults": {"cpu": LIMITS["cpu"], "memory": LIMITS["memory"], "disk": LIMITS["ephemeral-storage"]},
    "total": {"cpu": "10000", "memory": "10Ti"},
}


@dataclass(frozen=True)
class Contender:
    name: str
    namespaces: list[str]
    running: Callable[[], AbstractContextManager[object]]


def new_pod(namespace: str) -> dict:
    """With no limits, so that each contender has a patch to make."""
    return pod(namespace, **PARKED)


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


@contextmanager
def released(sandbox: Sandbox, *names: str) -> Iterator[None]:
    """Run processes that the benchmark otherwise holds down."""
    sandbox.release(*names)
    try:
        yield
    finally:
        sandbox.hold(*names)


class Field:
    def __init__(self, sandbox: Sandbox, accounts: int) -> None:
        self._sandbox, self._cluster, self._accounts = sandbox, sandbox.cluster, accounts
        self._authority = Authority(self._cluster.scratch)
        self._pair = self._authority.issue("peer.default.svc")
        self._opa = asyncio.run(fetch_packages("opa", ["opa >=1"])) / "opa"
        # Through a Service, as Berth is: a URL on loopback would be allowed HTTP/2.
        local = {"type": "ExternalName", "externalName": "127.0.0.1"}
        self._cluster.create(manifest("v1", "Service", "peer", "default", spec=local))
        plain, limited, governed = (self._namespaces(each) for each in ("plain", "limited", "governed"))
        self.contenders = [
            Contender("none", plain, ExitStack),
            Contender("built-in", limited, ExitStack),
            Contender(FLOOR, plain, partial(self._floor, plain[0])),
            Contender(OPA, plain, partial(self._with_opa, plain[0])),
            Contender(BERTH, governed, partial(self._berth, 1, governed[0])),
            Contender(BERTH_3, governed, partial(self._berth, 3, governed[0])),
        ]

    def __getitem__(self, name: str) -> Contender:
        return next(each for each in self.contenders if each.name == name)

    def _namespaces(self, kind: str) -> list[str]:
        cluster, names = self._cluster, [f"{kind}-{number}" for number in range(self._accounts)]
        for name in names:
            cluster.create(objects.namespace(name, name if kind == "governed" else None))
            if kind == "governed":
                cluster.create(objects.account(name, "enterprise", overrides=OVERRIDES))
            if kind == "limited":
                ranges = [
                    {"type": "Container", "default": LIMITS, "defaultRequest": REQUESTS, "max": {"cpu": "8"}}
                ]
                cluster.create(manifest("v1", "LimitRange", "plan", name, spec={"limits": ranges}))
                hard = {"limits.cpu": "10000", "limits.memory": "10Ti", "limits.ephemeral-storage": "10Ti"}
                quota = cluster.create(manifest("v1", "ResourceQuota", "plan", name, spec={"hard": hard}))
                eventually(lambda quota=quota: cluster.reread(quota)["status"].get("used"), pause=0.005)
        eventually(lambda: cluster.get("ServiceAccount", "default", names[-1]))
        return names

    def _until_patching(self, namespace: str, *, expected: bool) -> None:
        def is_patching() -> bool | None:
            reply = self._cluster.dry_run(new_pod(namespace))
            return "limits" in reply.body["spec"]["containers"][0]["resources"] if reply.ok else None

        eventually(lambda: is_patching() is expected)

    @contextmanager
    def _webhooks(self, port: int, prefix: str, namespace: str) -> Iterator[None]:
        made = []
        for kind, verb in (("Validating", "validate"), ("Mutating", "mutate")):
            service = {"namespace": "default", "name": "peer", "port": port, "path": f"{prefix}/{verb}"}
            webhook = {
                "name": "peer.example.com",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": {"service": service, "caBundle": self._authority.encoded},
                "namespaceSelector": {
                    "matchExpressions": [objects.expression(objects.ACCOUNT, "DoesNotExist")]
                },
                "rules": [
                    {
                        "apiGroups": [""],
                        "apiVersions": ["v1"],
                        "operations": ["CREATE"],
                        "resources": ["pods"],
                    }
                ],
            }
            version = "admissionregistration.k8s.io/v1"
            made.append(
                self._cluster.create(
                    manifest(version, f"{kind}WebhookConfiguration", "peer", webhooks=[webhook])
                )
            )
        self._until_patching(namespace, expected=True)
        yield
        for each in made:
            self._cluster.delete(each).must()
        self._until_patching(namespace, expected=False)

    @contextmanager
    def _floor(self, namespace: str) -> Iterator[None]:
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            floor_process("webhooks", listener, self._pair),
            self._webhooks(listener.getsockname()[1], "", namespace),
        ):
            yield

    @contextmanager
    def _with_opa(self, namespace: str) -> Iterator[None]:
        [port] = free_ports(1)
        tls = [f"--tls-cert-file={self._pair}/tls.crt", f"--tls-private-key-file={self._pair}/tls.key"]
        flags = ["--server", f"--addr=127.0.0.1:{port}", "--log-level=error", "--skip-version-check", *tls]
        with (
            child([self._opa, "run", *flags, "bench/policy.rego"]),
            self._webhooks(port, "/v0/data/berth", namespace),
        ):
            yield

    @contextmanager
    def _berth(self, replicas: int, namespace: str) -> Iterator[None]:
        with released(self._sandbox, *self._sandbox.replicas[:replicas]):
            self._cluster.berth("enforcement", "on").must()
            self._until_patching(namespace, expected=True)
            yield
            self._cluster.berth("enforcement", "off").must()
            self.until_settled()  # Reservations that stayed would burden its next turn.

    def until_settled(self) -> None:
        """Until Berth, if it runs, has stopped writing, so that no run pays for the one before."""
        running = list(filter(self._sandbox.pid, self._sandbox.replicas))
        counts = [-1.0]

        def is_quiet() -> bool:
            counts.append(sum(self._sandbox.metric("berth_ledger_writes_total", each) for each in running))
            return not running or counts[-1] == counts[-2]

        eventually(is_quiet, 120, pause=1.2)
