"""Finding the cluster as kubectl does, and keeping the credentials fresh."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml
from kubernetes.aio import config
from kubernetes.aio.client.configuration import Configuration

from webhook.cluster.errors import NoCredentials

REFRESH_SECONDS = 60
_IDENTITY = {"as": "User", "as-uid": "Uid"}


@dataclass(frozen=True)
class Target:
    """Which cluster to use. What is left out comes from `KUBECONFIG`, `~/.kube/config`, or the pod."""

    kubeconfig: str | None = None
    context: str | None = None

    def files(self) -> list[Path]:
        listed = self.kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
        return [Path(each).expanduser() for each in listed.split(os.pathsep) if each]

    @property
    def is_in_cluster(self) -> bool:
        explicit = self.kubeconfig or self.context or os.environ.get("KUBECONFIG")
        return not explicit and "KUBERNETES_SERVICE_HOST" in os.environ and not self.files()[0].exists()


def _impersonation(user: dict[str, Any]) -> list[tuple[str, str]]:
    """The headers that kubectl sends for a kubeconfig's user. The library ignores these keys."""
    extra = user.get("as-user-extra") or {}
    if not isinstance(extra, dict):
        raise ValueError("as-user-extra must be a mapping")
    headers = [(f"Impersonate-{name}", user[key]) for key, name in _IDENTITY.items() if user.get(key)]
    lists = {"Group": user.get("as-groups") or []} | {
        f"Extra-{quote(str(key), safe='')}": values for key, values in extra.items()
    }
    for name, values in lists.items():
        if not isinstance(values, list):
            raise ValueError("as-groups, and each value of as-user-extra, must be a list")
        headers += [(f"Impersonate-{name}", each) for each in values]
    if headers and not user.get("as"):
        raise ValueError("as-uid, as-groups and as-user-extra need as, the user to impersonate")
    for name, value in headers:
        # The API server takes a blank user for no impersonation at all.
        if not (isinstance(value, str) and value.isprintable() and value.strip()):
            raise ValueError(f"{value!r} cannot be sent as {name}")
    return headers


class Credentials:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._loaded_at = 0.0
        self._context = target.context
        self.configuration = Configuration()
        self.namespace = "default"
        self.impersonation: list[tuple[str, str]] = []

    async def load(self) -> None:
        """Read the credentials, again if need be: the library would keep sending an expired token."""
        self._loaded_at = time.monotonic()
        try:
            if self._target.is_in_cluster:
                config.load_incluster_config(self.configuration, try_refresh_token=False)
            else:
                await self._load_kubeconfig()
        except (config.ConfigException, yaml.YAMLError, OSError, ValueError, TypeError, KeyError) as error:
            raise NoCredentials(f"cannot use the kubeconfig: {error}") from error

    async def _load_kubeconfig(self) -> None:
        files = [each for each in self._target.files() if each.is_file()]
        if not files:
            looked = ", ".join(map(str, self._target.files()))
            raise NoCredentials(f"no kubeconfig at {looked}; set KUBECONFIG or pass --kubeconfig")
        documents: list[dict[str, Any]] = [dict(yaml.safe_load(each.read_bytes()) or {}) for each in files]
        # kubectl takes the first file's current context; the library would take the last one's. It is
        # then kept, so that a refresh never moves a running process to another cluster.
        self._context = self._context or next(
            filter(None, (d.get("current-context") for d in documents)), None
        )
        if not self._context:
            raise NoCredentials("the kubeconfig has no current context; pass --context")
        listed = os.pathsep.join(str(file) for file, content in zip(files, documents, strict=True) if content)
        loader = await config.load_kube_config(
            listed, self._context, self.configuration, persist_config=False
        )
        self.namespace = loader.current_context["context"].get("namespace") or "default"
        self.impersonation = _impersonation(dict(loader._user.value) if loader._user else {})
        # The library only logs a failing exec plugin, and would then call as nobody.
        if "exec" in (loader._user or ()) and not (hasattr(loader, "token") or self.configuration.cert_file):
            raise NoCredentials("the kubeconfig's exec plugin gave no credentials")

    @property
    def are_old(self) -> bool:
        return time.monotonic() - self._loaded_at > REFRESH_SECONDS
