"""The `berth sandbox` command, which runs a local control plane with Berth installed."""

import asyncio
import logging
import os
import shlex
import signal
from pathlib import Path
from typing import Annotated

from typer import Option

from berth.cli.base import run, until_signalled
from berth.cli.output import say
from berth.model.errors import Refused
from berth.sandbox.control_plane import check_folder, fetch_control_plane
from berth.sandbox.run import Layout, running


async def _play(script: Path, folder: Path) -> None:
    environment = os.environ | {
        "KUBECONFIG": str(folder / "kubeconfig"),
        "KUBECACHEDIR": str(folder / "state" / "kubectl"),
        "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
    }
    process = await asyncio.create_subprocess_exec("sh", script, env=environment, start_new_session=True)
    try:
        if await process.wait():
            raise Refused(f"{script} failed")
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            await process.wait()


async def _run(layout: Layout, play: Path | None) -> None:
    folder = layout.folder
    async with running(layout, say):
        if play:
            await _play(play, folder)
        say()
        say("Berth is enforcing. To use it from another shell:", "green")
        say()
        kubeconfig, path = (shlex.quote(str(folder / name)) for name in ("kubeconfig", "bin"))
        say(f'  export KUBECONFIG={kubeconfig} PATH={path}:"$PATH"')
        say()
        say("Ctrl-C stops the cluster and discards it.")
        await asyncio.Event().wait()


def sandbox(
    folder: Annotated[
        Path, Option("--dir", file_okay=False, help="Where the kubeconfig, state and logs go.")
    ],
    nodes: Annotated[int, Option(min=0, max=5000, help="Stand-in nodes, called node001 and so on.")] = 3,
    replicas: Annotated[int, Option(min=1, max=16, help="Admission replicas.")] = 1,
    controllers: Annotated[int, Option(min=1, max=16, help="Controller replicas.")] = 1,
    kubelets: Annotated[bool, Option(help="Without the stand-in for them, bound pods stay Pending.")] = True,
    kubernetes: Annotated[
        str, Option(envvar="BERTH_SANDBOX_KUBERNETES", help="The version to fetch.")
    ] = "1.34",
    binaries: Annotated[
        Path | None,
        Option(envvar="BERTH_SANDBOX_BINARIES", help="Take etcd and Kubernetes' programs from this folder."),
    ] = None,
    play: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, help="A shell script to run once the cluster is ready."),
    ] = None,
) -> None:
    """Run a real control plane on loopback, with Berth installed, until interrupted."""

    async def fetch_and_run() -> None:
        try:
            programs = check_folder(binaries) if binaries else await fetch_control_plane(kubernetes)
            await _run(Layout(folder.resolve(), programs, nodes, replicas, controllers, kubelets), play)
        except OSError as error:
            raise Refused(str(error)) from None

    logging.getLogger("berth").setLevel(logging.ERROR)  # Restarts are routine here, and break watches.
    run(until_signalled(fetch_and_run()))
