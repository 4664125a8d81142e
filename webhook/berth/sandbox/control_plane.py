"""Fetching etcd and Kubernetes' control plane, and configuring them for loopback, with TLS and RBAC."""

import base64
import fcntl
import json
import os
import platform
import random
import re
import socket
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

from berth.model.errors import BadInput, Refused
from berth.runtime.tls import KeyPair, issue, new_authority
from berth.sandbox.processes import Program

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
TESTED_VERSIONS = {"1.31": "1.31.4", "1.34": "1.34.3"}
_INSTEAD = (
    f"Put {', '.join(PROGRAMS)} in one folder and name it in BERTH_SANDBOX_BINARIES, "
    "or use an x86-64 Linux machine or VM, or run `make kind-up` for a cluster in Docker."
)

LIFETIME = timedelta(days=365)
# Sockets in the state folder, which unlike a port are closed to other users. etcd wants a colon in each name.
_ETCD, _ETCD_PEER = "unix://etcd:0", "unix://etcd-peer:0"


def check_folder(folder: Path) -> Path:
    if missing := [name for name in PROGRAMS if not os.access(folder / name, os.X_OK)]:
        raise BadInput(f"{folder} lacks these programs: {', '.join(missing)}")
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
        raise Refused("fetching a control plane needs the extra: install Berth as `.[sandbox]`") from None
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
        raise Refused(f"conda-forge has no {', '.join(specs)} for {machine}. {_INSTEAD}") from error
    except (exceptions.GatewayError, exceptions.FetchRepoDataError, exceptions.InstallerError) as error:
        raise Refused(f"cannot download from conda-forge: {error}. {_INSTEAD}") from error


async def fetch_control_plane(version: str) -> Path:
    version = version.removeprefix("v")
    if not re.fullmatch(r"1\.(3[1-9]|[4-9][0-9])(\.[0-9]+)?", version):
        raise BadInput(f"--kubernetes must be 1.31 or later, such as 1.34 or 1.31.4, not {version!r}")
    version = TESTED_VERSIONS.get(version, version)
    specs = [f"kubernetes-server {version}.*", f"kubernetes-client {version}.*", "etcd >=3.4.16,<3.6"]
    return check_folder(await fetch_packages(f"kubernetes-{version}", specs))


def _encoded(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def free_ports(count: int) -> list[int]:
    """Finds free loopback ports below the ephemeral range, so that no outgoing connection takes one."""
    candidates = random.SystemRandom().sample(range(20000, 32768), 200)
    return list(islice(filter(_is_free, candidates), count))


class ControlPlane:
    def __init__(self, state: Path, binaries: Path) -> None:
        self.state = state
        self.binaries = binaries
        [self._port] = free_ports(1)
        self.url = f"https://127.0.0.1:{self._port}"
        now = datetime.now(UTC)
        self._authority = self._save("ca", new_authority("sandbox", now, LIFETIME))
        self._save("server", issue(self._authority, ["localhost", "127.0.0.1"], now, LIFETIME))
        proxy_authority = self._save("proxy-ca", new_authority("sandbox-proxy", now, LIFETIME))
        self._save("proxy", issue(proxy_authority, ["front-proxy"], now, LIFETIME))
        self._save("tokens", new_authority("sandbox-tokens", now, LIFETIME))
        admin = issue(self._authority, ["admin"], now, LIFETIME, group="system:masters")
        self.admin = self.kubeconfig(
            "admin",
            {
                "client-certificate-data": _encoded(admin.certificate_pem),
                "client-key-data": _encoded(admin.key_pem),
            },
        )

    def _save(self, name: str, pair: KeyPair) -> KeyPair:
        (self.state / f"{name}.crt").write_bytes(pair.certificate_pem)
        (self.state / f"{name}.key").write_bytes(pair.key_pem)
        return pair

    def kubeconfig(self, name: str, user: dict[str, str]) -> Path:
        cluster = {
            "server": self.url,
            "certificate-authority-data": _encoded(self._authority.certificate_pem),
        }
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "berth-sandbox", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "berth-sandbox", "context": {"cluster": "berth-sandbox", "user": name}}],
            "current-context": "berth-sandbox",
        }
        path = self.state / f"{name}.kubeconfig"
        path.write_text(json.dumps(content, indent=2))
        return path

    def _program(self, name: str, **values: object) -> Program:
        """Describe how to run the control plane binary `name`, with `values` as its command-line flags.

        File paths in the flags are relative to the sandbox's state folder.
        """
        flags = [f"--{flag.replace('_', '-')}={value}" for flag, value in values.items()]
        # No other variable is passed on, since one such as HTTPS_PROXY could lead it off this machine.
        return Program(name, [self.binaries / name, *flags], lambda: {"GOGC": os.environ.get("GOGC", "100")})

    def etcd(self) -> Program:
        return self._program(
            "etcd",
            data_dir="etcd",
            listen_client_urls=_ETCD,
            advertise_client_urls=_ETCD,
            listen_peer_urls=_ETCD_PEER,
            initial_advertise_peer_urls=_ETCD_PEER,
            initial_cluster=f"default={_ETCD_PEER}",
            experimental_watch_progress_notify_interval="5s",  # As kubeadm sets it.
        )

    def api_server(self) -> Program:
        return self._program(
            "kube-apiserver",
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=self._port,
            endpoint_reconciler_type="none",  # It refuses a loopback address.
            etcd_servers=_ETCD,
            tls_cert_file="server.crt",
            tls_private_key_file="server.key",
            client_ca_file="ca.crt",
            authorization_mode="RBAC",
            service_account_issuer="https://kubernetes.default.svc",
            service_account_key_file="tokens.crt",
            service_account_signing_key_file="tokens.key",
            # The API server dials the ClusterIP of a webhook or an APIService.
            service_cluster_ip_range="127.96.0.0/16",
            requestheader_client_ca_file="proxy-ca.crt",
            requestheader_allowed_names="front-proxy",
            requestheader_username_headers="X-Remote-User",
            requestheader_group_headers="X-Remote-Group",
            requestheader_extra_headers_prefix="X-Remote-Extra-",
            proxy_client_cert_file="proxy.crt",
            proxy_client_key_file="proxy.key",
            disable_admission_plugins="TaintNodesByCondition",  # No controller would lift the taint.
            feature_gates="WatchList=false",  # It needs a newer etcd than conda-forge has.
        )

    def controller_manager(self) -> Program:
        return self._program(
            "kube-controller-manager",
            kubeconfig=self.admin,
            controllers="*,-node-lifecycle-controller,-ttl-controller",  # The nodes send no heartbeats.
            secure_port=0,
            leader_elect="false",
            flex_volume_plugin_dir="flex",
            kube_api_qps=200,
            kube_api_burst=400,
        )

    def scheduler(self) -> Program:
        return self._program(
            "kube-scheduler",
            kubeconfig=self.admin,
            secure_port=0,
            leader_elect="false",
            kube_api_qps=200,
            kube_api_burst=400,
        )
