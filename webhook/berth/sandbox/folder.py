"""A sandbox's folder. Each run starts a new cluster, and touches no file that a sandbox did not make."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from berth.sandbox.errors import SandboxError

_LOCK = "sandbox.lock"
_OURS = ("kubeconfig", "addresses.json", "bin", "logs", "state")


def write_atomically(path: Path, text: str) -> None:
    """For files that others wait for: they never see half of one. Only the owner may read it."""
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
        raise SandboxError(f"{folder} holds {', '.join(taken)}, which no sandbox made; choose another --dir")
    with (folder / _LOCK).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SandboxError(f"a sandbox is already running in {folder}") from None
        for name in _OURS:
            _remove(folder / name)
        for name in ("bin", "logs", "state"):
            (folder / name).mkdir(mode=0o700)
        try:
            yield
        finally:
            for name in ("kubeconfig", "addresses.json", "state"):
                _remove(folder / name)
