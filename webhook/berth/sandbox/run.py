"""Starting a sandbox's control plane, nodes and Berth's servers, in order."""

import json
import shlex
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from berth.cluster import kinds
from berth.cluster.client import Client, connect
from berth.cluster.credentials import Target
from berth.cluster.errors import ApiError
from berth.install.apply import apply_in_order
from berth.install.live import server_version, until_clear
from berth.install.manifests import configured
from berth.runtime.waiting import a_few_at_a_time, background
from berth.sandbox.control_plane import ControlPlane
from berth.sandbox.kubelet import Kubelet, node_manifest
from berth.sandbox.processes import Supervisor, claimed, write_atomically
from berth.sandbox.servers import Servers

START_SECONDS = 120


@dataclass(frozen=True)
class Layout:
    folder: Path
    binaries: Path
    nodes: int
    replicas: int
    controllers: int
    kubelets: bool


async def _until_served(client: Client, what: str, path: str) -> None:
    async def fault() -> None:
        await client.request("GET", path, seconds=5)

    await until_clear(what, fault, START_SECONDS)


async def _policies_unready(client: Client) -> str | None:
    misspelt = kinds.PLANS.manifest({"name": "probe"}, spec={"total": {"probe": 1}})
    try:
        await client.create(kinds.PLANS, misspelt, dryRun="All")
    except ApiError as error:
        return None if "berth-plan-totals" in str(error) else str(error)
    return "they are not enforced yet"


async def _add_nodes(client: Client, count: int) -> None:
    nodes = [node_manifest(f"node{number:03}") for number in range(1, count + 1)]
    await a_few_at_a_time(partial(client.create, kinds.NODES), nodes, 8)


def _link_programs(layout: Layout) -> None:
    (layout.folder / "bin" / "kubectl").symlink_to(layout.binaries / "kubectl")
    for name in ("berth", "kubectl-berth"):
        launcher = layout.folder / "bin" / name
        launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m berth "$@"\n')
        launcher.chmod(0o755)


@asynccontextmanager
async def running(layout: Layout, progress: Callable[[str], None]) -> AsyncIterator[None]:
    """Runs a sandbox cluster with Berth installed and enforcing, until the `async with` block ends."""
    with claimed(layout.folder):
        _link_programs(layout)
        plane = ControlPlane(layout.folder / "state", layout.binaries)
        servers = Servers(layout.folder, plane, layout.replicas, layout.controllers)
        async with connect(Target(str(plane.admin))) as client, background() as tasks:
            supervisor = Supervisor(layout.folder, tasks)
            progress("Starting etcd and the API server")
            supervisor.start(plane.etcd())
            supervisor.start(plane.api_server())
            await _until_served(client, "the API server", "/readyz")
            supervisor.start(plane.controller_manager())
            supervisor.start(plane.scheduler())
            if layout.kubelets:
                Kubelet(client, tasks).start()
            await _add_nodes(client, layout.nodes)
            await apply_in_order(
                client,
                configured(servers.manifests, scheduler_version=await server_version(client)),
                lambda: servers.start(client, supervisor, START_SECONDS),
                progress,
                START_SECONDS,
            )
            await _until_served(
                client, "the controllers", "/api/v1/namespaces/default/serviceaccounts/default"
            )
            await until_clear("the admission policies", lambda: _policies_unready(client), START_SECONDS)
            supervisor.is_starting = False
            write_atomically(layout.folder / "addresses.json", json.dumps(servers.addresses(), indent=2))
            write_atomically(layout.folder / "kubeconfig", plane.admin.read_text())
            yield
