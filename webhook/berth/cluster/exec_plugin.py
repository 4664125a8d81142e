"""Running a kubeconfig's credential plugin as kubectl does."""

import asyncio
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from berth.cluster.errors import NoCredentials
from berth.model.base import Model, describe_errors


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


class Credential(Model):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""


class _Answer(Model):
    api_version: str
    status: Credential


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
    variables = {each.name: each.value for each in plugin.env or ()}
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


async def run_plugin(settings: object, folder: Path, cluster: Mapping[str, Any]) -> Credential:
    """`folder` holds the kubeconfig. The plugin shares standard error, where it may ask for a login."""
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
