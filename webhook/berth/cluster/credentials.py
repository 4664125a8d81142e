"""Finding the cluster as kubectl does, and keeping the credentials fresh."""

import asyncio
import os
import time
from dataclasses import dataclass
from pathlib import Path

from berth.cluster.errors import NoCredentials

REFRESH_SECONDS = 60


@dataclass(frozen=True)
class Target:
    """The kubeconfig and context to use. The default is `KUBECONFIG`, `~/.kube/config`, or in-cluster."""

    kubeconfig: str | None = None
    context: str | None = None

    def files(self) -> list[Path]:
        listed = self.kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
        return [Path(path).expanduser() for path in listed.split(os.pathsep) if path]

    @property
    def is_in_cluster(self) -> bool:
        explicit = self.kubeconfig or self.context or os.environ.get("KUBECONFIG")
        return not explicit and "KUBERNETES_SERVICE_HOST" in os.environ and not self.files()[0].exists()


class Credentials:
    """A cluster's address and credentials.

    The Kubernetes client library is slow to import, so it is imported only when an instance is created.
    """

    def __init__(self, target: Target) -> None:
        from kubernetes.aio.client.configuration import Configuration

        self._target = target
        self._loaded_at = 0.0
        self._context = target.context
        self.configuration = Configuration()
        # From Python 3.13 a CA without key identifiers is otherwise refused, which kubectl accepts.
        self.configuration.disable_strict_ssl_verification = True
        self.namespace = "default"
        self.impersonation: list[tuple[str, str]] = []
        self.certificate = b""
        """The client certificate, if there is one. A plugin or a tool may renew it."""

    async def load(self) -> None:
        """Load or reload the credentials from the kubeconfig or the pod's ServiceAccount.

        Without a reload, the client library would keep sending an expired token.
        """
        from kubernetes.aio import config
        from yaml import YAMLError

        self._loaded_at = time.monotonic()
        try:
            if self._target.is_in_cluster:
                config.load_incluster_config(self.configuration, try_refresh_token=False)
            else:
                await self._load_kubeconfig()
        except (config.ConfigException, YAMLError, OSError, ValueError, TypeError, KeyError) as error:
            raise NoCredentials(f"cannot use the kubeconfig: {error}") from error

    async def _load_kubeconfig(self) -> None:
        from berth.cluster.kubeconfig import Kubeconfig

        files = [file for file in self._target.files() if file.is_file()]
        if not files:
            looked = ", ".join(map(str, self._target.files()))
            raise NoCredentials(f"no kubeconfig at {looked}; set KUBECONFIG or pass --kubeconfig")
        kubeconfig = Kubeconfig(files, self._context)
        # The context is kept, so that a refresh never moves a running process to another cluster.
        self._context = kubeconfig.context
        self.namespace, self.impersonation = kubeconfig.namespace, kubeconfig.impersonation
        await kubeconfig.load_and_set(self.configuration)  # type: ignore[no-untyped-call]
        if file := self.configuration.cert_file:
            self.certificate = await asyncio.to_thread(Path(file).read_bytes)

    @property
    def are_old(self) -> bool:
        return time.monotonic() - self._loaded_at > REFRESH_SECONDS
