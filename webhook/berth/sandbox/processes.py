"""A sandbox's folder, and its child processes, which are restarted when they die."""

import asyncio
import ctypes
import fcntl
import os
import shutil
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from berth.model.errors import Refused

_LOCK = "sandbox.lock"
_OURS = ("kubeconfig", "addresses.json", "bin", "logs", "state")

RESTART_SECONDS = 0.2
_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)


def write_atomically(path: Path, text: str) -> None:
    """Writes a file by renaming a draft, so that no reader sees half of it. Only its owner may read it."""
    draft = path.with_name(f".{path.name}.new")
    draft.touch(mode=0o600)
    draft.write_text(text)
    draft.replace(path)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    taken = [name for name in _OURS if (folder / name).exists()]
    if taken and not (folder / _LOCK).exists():
        raise Refused(f"{folder} holds {', '.join(taken)}, which no sandbox made; choose another --dir")
    with (folder / _LOCK).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused(f"a sandbox is already running in {folder}") from None
        for name in _OURS:
            _remove(folder / name)
        for name in ("bin", "logs", "state"):
            (folder / name).mkdir(mode=0o700)
        try:
            yield
        finally:
            for name in ("kubeconfig", "addresses.json", "state"):
                _remove(folder / name)


def _leave_to_parent() -> None:
    """Keeps Ctrl-C from a child, so that the sandbox ends it in order, and makes it die with the sandbox.

    The child gets a process group and no session of its own. Linux shares the CPU between sessions, so a
    dozen of them would starve whatever runs beside the sandbox.
    """
    os.setpgrp()
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def loopback_socket() -> socket.socket:
    return socket.create_server(("127.0.0.1", 0), backlog=2048)


def port_of(listener: socket.socket) -> int:
    return int(listener.getsockname()[1])


@dataclass(frozen=True)
class Program:
    name: str
    command: Sequence[str | Path]
    environment: Callable[[], Mapping[str, str]] = dict
    """Returns the program's environment variables, and is called again at each restart."""
    sockets: Sequence[socket.socket] = ()
    stop_seconds: float = 0
    """The time between SIGTERM and SIGKILL. The cluster is thrown away, so most programs need none."""


class Supervisor:
    def __init__(self, folder: Path, tasks: asyncio.TaskGroup) -> None:
        self._folder = folder
        self._tasks = tasks
        self.is_starting = True
        """While True, a program that exits fails the sandbox, since a restart would only hide the cause."""

    def start(self, program: Program) -> None:
        self._tasks.create_task(self._keep(program), name=program.name)

    async def _keep(self, program: Program) -> NoReturn:
        log = self._folder / "logs" / f"{program.name}.log"
        hold = self._folder / f"{program.name}.hold"
        while True:
            status = await self._run(program, log)
            if self.is_starting:
                tail = "\n".join(log.read_text(errors="replace").splitlines()[-10:])
                raise Refused(f"{program.name} exited with status {status}. The end of {log}:\n{tail}")
            await asyncio.sleep(RESTART_SECONDS)
            while hold.exists():  # noqa: ASYNC110 - a file gives no event
                await asyncio.sleep(RESTART_SECONDS)

    async def _run(self, program: Program, log: Path) -> int:
        pid_file = self._folder / f"{program.name}.pid"
        with log.open("ab") as output:
            process = await asyncio.create_subprocess_exec(
                *program.command,
                env=program.environment(),
                cwd=self._folder / "state",
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[listener.fileno() for listener in program.sockets],
                preexec_fn=_leave_to_parent,
            )
        try:
            write_atomically(pid_file, f"{process.pid}\n")
            return await process.wait()
        finally:
            with suppress(ProcessLookupError, TimeoutError):
                process.terminate()
                await asyncio.wait_for(process.wait(), program.stop_seconds)
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
            pid_file.unlink(missing_ok=True)
