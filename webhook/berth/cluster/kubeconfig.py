"""Reading kubeconfigs with the client library, except where it differs from kubectl or shows a secret."""

import asyncio
import base64
import json
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import yaml
from kubernetes.aio.config.kube_config import ConfigNode, FileOrData, KubeConfigLoader
from pydantic import ValidationError

from berth.cluster.errors import NoCredentials
from berth.model.base import Model, describe_errors

_IDENTITY = {"as": "User", "as-uid": "Uid"}
_SHOWN_TO_PLUGINS = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "proxy-url",
    "disable-compression",
)
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"


class _Variable(Model):
    name: str
    value: str


class _Plugin(Model):
    api_version: str
    command: str
    args: tuple[str, ...] | None = None
    env: tuple[_Variable, ...] | None = None
    install_hint: str = ""
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"
    provide_cluster_info: bool = False


class _Credential(Model):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""


class _Answer(Model):
    api_version: str
    status: _Credential


def _failed(cause: str) -> NoCredentials:
    return NoCredentials(f"the kubeconfig's exec plugin gave no credentials: {cause}")


async def _output(plugin: _Plugin, folder: Path, cluster: Mapping[str, Any]) -> bytes:
    # Standard input that is no terminal may be the file of `-f -`, which the plugin must not consume.
    is_interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not is_interactive:
        raise _failed("its interactiveMode is Always, and standard input is not a terminal")
    spec: dict[str, Any] = {"interactive": is_interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = cluster
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    variables = {variable.name: variable.value for variable in plugin.env or ()}
    try:
        process = await asyncio.create_subprocess_exec(
            folder / plugin.command if os.sep in plugin.command else plugin.command,
            *plugin.args or (),
            env=os.environ | variables | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if is_interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        hint = f". {plugin.install_hint.strip()}" if plugin.install_hint else ""
        raise _failed(f"cannot run {plugin.command!r}: {error.strerror}{hint}") from None
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise _failed(f"it exited with status {process.returncode}")
    return output


async def _run_plugin(settings: object, folder: Path, cluster: Mapping[str, Any]) -> _Credential:
    """Run a kubeconfig's exec plugin, and return its credential. `folder` holds the kubeconfig."""
    try:
        plugin = _Plugin.model_validate(settings)
    except ValidationError as error:
        raise _failed("; ".join(describe_errors(error))) from None
    try:
        answer = _Answer.model_validate_json(await _output(plugin, folder, cluster))
    except ValidationError as error:
        raise _failed(f"it printed no ExecCredential ({'; '.join(describe_errors(error))})") from None
    if answer.api_version != plugin.api_version:
        raise _failed(f"it answered in {answer.api_version}, not {plugin.api_version}")
    credential = answer.status
    if not (credential.token or (credential.client_certificate_data and credential.client_key_data)):
        raise _failed("it printed neither a token nor a certificate with its key")
    return credential


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(yaml.safe_load(file.read_bytes()) or {})
    except yaml.MarkedYAMLError as error:
        # Its own text quotes the line, which may hold a token.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise NoCredentials(f"cannot use the kubeconfig: {file} is not valid YAML at line {line}") from None


def _merged(files: Sequence[Path]) -> dict[str, Any]:
    """Merge kubeconfig files into one. The first file to define an entry or the current context wins.

    Each entry is labelled with its file, section and name, so that error messages show no secret.
    """
    documents = {file: _read(file) for file in files}
    contexts = (document.get("current-context") for document in documents.values())
    merged: dict[str, Any] = {"current-context": next(filter(None, contexts), None)}
    for section in ("clusters", "contexts", "users"):
        entries: dict[str, ConfigNode] = {}
        for file, document in documents.items():
            for entry in document.get(section) or ():
                node = ConfigNode(f"{file}: {section}[{entry['name']}]", entry, str(file))
                entries.setdefault(entry["name"], node)
        merged[section] = list(entries.values())
    return merged


def _has_expired(id_token: str) -> bool:
    try:
        _, payload, _ = id_token.split(".")
        return bool(json.loads(base64.urlsafe_b64decode(payload + "=="))["exp"] <= time.time())
    except (ValueError, KeyError, TypeError):
        return False  # The API server will judge it.


def _impersonation(user: Mapping[str, Any]) -> list[tuple[str, str]]:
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
        headers += [(f"Impersonate-{name}", value) for value in values]
    if headers and not user.get("as"):
        raise ValueError("as-uid, as-groups and as-user-extra need as, the user to impersonate")
    for name, value in headers:
        # The API server takes a blank user for no impersonation at all.
        if not (isinstance(value, str) and value.isprintable() and value.strip()):
            raise ValueError(f"{value!r} cannot be sent as {name}")
    return headers


class Kubeconfig(KubeConfigLoader):
    _user: Any
    _cluster: Any

    def __init__(self, files: Sequence[Path], context: str | None) -> None:
        merged = _merged(files)
        self.context: str = context or merged["current-context"]
        if not self.context:
            raise NoCredentials("the kubeconfig has no current context; pass --context")
        super().__init__(merged, self.context, config_base_path=None)  # type: ignore[no-untyped-call]

    @property
    def namespace(self) -> str:
        return str(self.current_context["context"].get("namespace") or "default")

    @property
    def impersonation(self) -> list[tuple[str, str]]:
        """The Impersonate headers that the kubeconfig's user asks for, which the client library ignores."""
        return _impersonation(dict(self._user.value) if self._user else {})

    @property
    def _users_folder(self) -> Path:
        return Path(self._user.path).absolute().parent

    def _use_token(self, token: str) -> None:
        token = token.strip()
        if not token.isprintable():
            raise ValueError("the token has a line break or a control character inside it")
        self.token = f"Bearer {token}"

    def _load_user_token(self) -> bool:
        file, token = self._user.safe_get("tokenFile"), self._user.safe_get("token")
        if file and (not token or (self._users_folder / file).exists()):
            token = (self._users_folder / file).read_text(encoding="utf-8-sig")
        if token:
            self._use_token(str(token))
        return bool(token)

    async def _load_oid_token(self) -> None:
        """Use the stored OIDC id-token. It is never renewed here, since that could log kubectl out."""
        token = str((self._user["auth-provider"].safe_get("config") or {}).get("id-token") or "")
        if not token or _has_expired(token):
            raise NoCredentials(
                "the kubeconfig's OIDC id-token is missing or has expired; "
                "run kubectl once to renew it, as in `kubectl auth whoami`"
            )
        self._use_token(token)

    def _cluster_for_plugins(self) -> dict[str, Any]:
        cluster = self._cluster.value
        shown = {key: cluster[key] for key in _SHOWN_TO_PLUGINS if key in cluster}
        folder = Path(self._cluster.path).absolute().parent
        if authority := FileOrData(self._cluster, "certificate-authority", file_base_path=folder).as_data():
            shown["certificate-authority-data"] = authority
        extensions = {entry["name"]: entry.get("extension") for entry in cluster.get("extensions") or ()}
        return shown | {"config": extensions.get(_PLUGIN_EXTENSION)}

    async def load_from_exec_plugin(self) -> bool:
        credential = await _run_plugin(
            self._user.value["exec"], self._users_folder, self._cluster_for_plugins()
        )
        if credential.token:
            self._use_token(credential.token)
        if credential.client_certificate_data and credential.client_key_data:
            self.cert_file, self.key_file = (
                FileOrData({"pem": pem}, None, "pem", base64_file_content=False).as_file()
                for pem in (credential.client_certificate_data, credential.client_key_data)
            )
        return True
