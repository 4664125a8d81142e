"""Getting etcd and Kubernetes' own programs."""

import fcntl
import os
import platform
import re
from pathlib import Path

from berth.sandbox.errors import BadChoice, SandboxError

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
TESTED_VERSIONS = {"1.31": "1.31.4", "1.34": "1.34.3"}
_INSTEAD = (
    f"Put {', '.join(PROGRAMS)} in one folder and name it in BERTH_SANDBOX_BINARIES, "
    "or use an x86-64 Linux machine or VM, or run `make kind-up` for a cluster in Docker."
)


def check_folder(folder: Path) -> Path:
    if missing := [name for name in PROGRAMS if not os.access(folder / name, os.X_OK)]:
        raise BadChoice(f"{folder} lacks these programs: {', '.join(missing)}")
    return folder.resolve()


async def fetch_packages(name: str, specs: list[str]) -> Path:
    """Install conda-forge packages into the user's cache, once, and return the folder of their programs."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth"
    prefix = cache / name
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            await _install(specs, prefix, cache)
            (prefix / "complete").touch()
    return prefix / "bin"


async def _install(specs: list[str], prefix: Path, cache: Path) -> None:
    try:
        import rattler
        from rattler import exceptions
    except ImportError:
        raise SandboxError(
            "fetching a control plane needs the extra: install Berth as `.[sandbox]`"
        ) from None
    try:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=cache / "index", show_progress=True),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=True)
    except exceptions.SolverError as error:
        machine = f"{platform.system()} on {platform.machine()}"
        raise SandboxError(f"conda-forge has no {', '.join(specs)} for {machine}. {_INSTEAD}") from error
    except (exceptions.GatewayError, exceptions.FetchRepoDataError, exceptions.InstallerError) as error:
        raise SandboxError(f"cannot download from conda-forge: {error}. {_INSTEAD}") from error


async def fetch_control_plane(version: str) -> Path:
    version = version.removeprefix("v")
    if not re.fullmatch(r"1\.(3[1-9]|[4-9][0-9])(\.[0-9]+)?", version):
        raise BadChoice(f"--kubernetes must be 1.31 or later, such as 1.34 or 1.31.4, not {version!r}")
    version = TESTED_VERSIONS.get(version, version)
    specs = [f"kubernetes-server {version}.*", f"kubernetes-client {version}.*", "etcd >=3.4.16,<3.6"]
    return check_folder(await fetch_packages(f"kubernetes-{version}", specs))
