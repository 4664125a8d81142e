"""Running Berth's Deployments as local processes, with their own arguments and ServiceAccounts."""

import json
import os
import socket
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import yaml

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.install.live import until_clear
from berth.install.manifests import (
    SERVERS,
    WEBHOOK_KINDS,
    Manifest,
    find,
    scheduler_container,
    server_container,
)
from berth.model.names import (
    ADMISSION_SERVICE,
    CONTROLLER_DEPLOYMENT,
    SANDBOX_ANNOTATION,
    SCHEDULER_DEPLOYMENT,
    SYSTEM_NAMESPACE,
)
from berth.runtime.shipped import shipped
from berth.sandbox.control_plane import LIFETIME, ControlPlane
from berth.sandbox.processes import Program, Supervisor, loopback_socket, port_of


def _address(listener: socket.socket) -> str:
    return f"127.0.0.1:{port_of(listener)}"


async def _leaderless(client: Client, name: str) -> str | None:
    """Returns a message if the leader election Lease `name` is missing. A new Lease always has a holder."""
    return None if await client.get(kinds.LEASES, name, SYSTEM_NAMESPACE) else "it has no leader"


class Servers:
    """Runs Berth's servers as local processes, on sockets that stay open through a restart."""

    def __init__(self, folder: Path, plane: ControlPlane, replicas: int, controllers: int) -> None:
        self._folder = folder
        self._plane = plane
        self._listeners = {"admission": loopback_socket(), "extender": loopback_socket()}
        self._processes = {
            "admission": [f"berth-{number}" for number in range(replicas)],
            "extender": ["extender"],
            "controller": ["controller", *(f"controller-{number}" for number in range(1, controllers))],
        }
        self._health = {name: loopback_socket() for names in self._processes.values() for name in names}
        self.manifests = shipped()
        self._redirect(self.manifests)

    def addresses(self) -> dict[str, Any]:
        return {
            "apiServer": self._plane.url,
            "admission": f"https://{_address(self._listeners['admission'])}",
            "extender": f"http://{_address(self._listeners['extender'])}",
            "health": {name: f"http://{_address(listener)}" for name, listener in self._health.items()},
        }

    def _redirect(self, manifests: Sequence[Manifest]) -> None:
        """Edits the manifests for the sandbox: Deployments get no pods, and the webhooks lead to loopback."""
        find(manifests, "Service", ADMISSION_SERVICE)["spec"] = {
            "type": "ExternalName",
            "externalName": "127.0.0.1",
        }
        for manifest in manifests:
            if manifest["kind"] == "Deployment":
                manifest["spec"]["replicas"] = 0
                manifest["metadata"]["annotations"] = {SANDBOX_ANNOTATION: "true"}
            elif manifest["kind"] in WEBHOOK_KINDS:
                for webhook in manifest["webhooks"]:
                    webhook["clientConfig"]["service"]["port"] = port_of(self._listeners["admission"])

    async def _kubeconfig(self, client: Client, deployment: Manifest) -> Path:
        account = deployment["spec"]["template"]["spec"]["serviceAccountName"]
        path = f"/api/v1/namespaces/{SYSTEM_NAMESPACE}/serviceaccounts/{account}/token"
        reply = await client.request(
            "POST", path, {"spec": {"expirationSeconds": int(LIFETIME.total_seconds())}}
        )
        return self._plane.kubeconfig(account, {"token": json.loads(reply)["status"]["token"]})

    def _user_settings(self) -> dict[str, str]:
        file = self._folder / "berth.env"
        lines = file.read_text(encoding="utf-8-sig").splitlines() if file.exists() else []
        pairs = (line.partition("=") for line in lines if "=" in line and not line.lstrip().startswith("#"))
        return {name.strip(): value.strip() for name, _, value in pairs}

    def _berth(self, name: str, server: str, deployment: Manifest, kubeconfig: Path) -> Program:
        spec = server_container(deployment, server)
        local = {
            "KUBECONFIG": str(kubeconfig),
            "TMPDIR": str(self._plane.state),
            "BERTH_HEALTH_LISTEN": f"fd:{self._health[name].fileno()}",
            "BERTH_DRAIN_SECONDS": "0",
        }
        sockets = [self._health[name]]
        if listener := self._listeners.get(server):
            local["BERTH_LISTEN"] = f"fd:{listener.fileno()}"
            sockets.append(listener)
        declared = {variable["name"]: variable["value"] for variable in spec["env"]}
        return Program(
            name,
            [sys.executable, "-m", "berth", *spec["args"]],
            lambda: declared | dict(os.environ) | local | self._user_settings(),
            sockets,
            stop_seconds=5,
        )

    def _scheduler(self, spec: dict[str, Any], kubeconfig: Path) -> Program:
        config = yaml.safe_load(
            find(self.manifests, "ConfigMap", SCHEDULER_DEPLOYMENT)["data"]["config.yaml"]
        )
        config.setdefault("clientConnection", {})["kubeconfig"] = str(kubeconfig)
        config["extenders"][0]["urlPrefix"] = self.addresses()["extender"]
        (self._plane.state / "scheduler.json").write_text(json.dumps(config, indent=2))
        # Of a flag that is given twice, the later one counts.
        local = ["--config=scheduler.json", "--secure-port=0"]
        return Program(
            SCHEDULER_DEPLOYMENT, [self._plane.binaries / spec["command"][0], *spec["args"], *local]
        )

    async def start(self, client: Client, supervisor: Supervisor, seconds: float) -> None:
        for server, name in SERVERS.items():
            deployment = find(self.manifests, "Deployment", name)
            kubeconfig = await self._kubeconfig(client, deployment)
            for process in self._processes[server]:
                supervisor.start(self._berth(process, server, deployment, kubeconfig))
            if name == SCHEDULER_DEPLOYMENT:
                supervisor.start(self._scheduler(scheduler_container(deployment), kubeconfig))
        await until_clear("Berth", self._unready, seconds)
        for name in (SCHEDULER_DEPLOYMENT, CONTROLLER_DEPLOYMENT):
            await until_clear(name, partial(_leaderless, client, name), seconds)

    async def _unready(self) -> str | None:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5)) as session:
            for name, url in self.addresses()["health"].items():
                try:
                    async with session.get(f"{url}/readyz") as response:
                        if not response.ok:
                            return f"{name} is {await response.text()}"
                except (aiohttp.ClientError, TimeoutError):
                    return f"{name} does not answer"
        return None
