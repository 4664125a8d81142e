"""Finding Berth's Deployments and containers among manifests, and setting their images and variables."""

import copy
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from pydantic import AliasPath, Field

from berth.cluster import kinds
from berth.model.base import Key, Model
from berth.model.errors import BadInput
from berth.model.names import ADMISSION_SERVICE, API_VERSION, CONTROLLER_DEPLOYMENT, SCHEDULER_DEPLOYMENT

Manifest: TypeAlias = dict[str, Any]

DEFINITION = "CustomResourceDefinition"
WEBHOOK_KINDS = tuple(kind.kind for kind in kinds.WEBHOOK_CONFIGURATIONS)
# The Deployment that runs each `berth serve` command.
SERVERS = {
    "admission": ADMISSION_SERVICE,
    "extender": SCHEDULER_DEPLOYMENT,
    "controller": CONTROLLER_DEPLOYMENT,
}
# On the admission Deployment of an installation that was made without Berth's scheduler on purpose.
NO_SCHEDULER_ANNOTATION = "berth.mcp/no-scheduler"
EMULATION_FLAG = "--emulated-version"
PART_OF_LABEL = "app.kubernetes.io/part-of"


def key_of(manifest: Manifest) -> Key:
    return Key(manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"])


def name_of(manifest: Manifest) -> str:
    return f"{manifest['kind']}/{manifest['metadata']['name']}"


def is_plan(manifest: Manifest) -> bool:
    return (manifest["apiVersion"], manifest["kind"]) == (API_VERSION, kinds.PLANS.kind)


def annotations_of(manifest: Manifest) -> dict[str, str]:
    return manifest["metadata"].get("annotations") or {}


def annotate(manifest: Manifest, annotations: Mapping[str, str]) -> None:
    manifest["metadata"]["annotations"] = {**annotations_of(manifest), **annotations}


def find(manifests: Iterable[Manifest], kind: str, name: str) -> Manifest:
    for manifest in manifests:
        if name_of(manifest) == f"{kind}/{name}":
            return manifest
    raise BadInput(f"the manifests have no {kind} called {name}; build them from this version's manifests/")


def namespace_of(manifests: Iterable[Manifest]) -> str:
    """Find the namespace in which these manifests install Berth."""
    return key_of(find(manifests, "Deployment", ADMISSION_SERVICE)).namespace


def pod_spec(deployment: Manifest) -> dict[str, Any]:
    spec: dict[str, Any] = deployment.get("spec", {}).get("template", {}).get("spec", {})
    return spec


def command_line(container: Mapping[str, Any]) -> str:
    return " ".join(map(str, [*container.get("command", ()), *container.get("args", ())]))


def _container(deployment: Manifest, name: str, runs: str) -> dict[str, Any]:
    """Find the Deployment's container whose command line contains `runs`, or else the one called `name`."""
    containers: list[dict[str, Any]] = pod_spec(deployment).get("containers", [])
    # The command comes first, since a kustomization may rename the container.
    for container in containers:
        if runs in command_line(container):
            return container
    for container in containers:
        if container.get("name") == name:
            return container
    raise BadInput(f"{name_of(deployment)} has no container that runs {runs}, and none called {name}")


def server_container(deployment: Manifest, server: str) -> dict[str, Any]:
    return _container(deployment, server, f"serve {server}")


def scheduler_container(deployment: Manifest) -> dict[str, Any]:
    return _container(deployment, "scheduler", "kube-scheduler")


def settings_of(container: Mapping[str, Any]) -> dict[str, str]:
    return {
        variable["name"]: variable["value"]
        for variable in container.get("env", ())
        if variable["name"].startswith("BERTH_") and "value" in variable
    }


def admission_settings(manifests: Iterable[Manifest]) -> dict[str, str]:
    return settings_of(server_container(find(manifests, "Deployment", ADMISSION_SERVICE), "admission"))


def set_variables(container: dict[str, Any], variables: Mapping[str, str]) -> None:
    """Set environment variables of a container. An empty value removes the variable."""
    changed = {name: {"name": name, "value": value} for name, value in sorted(variables.items())}
    merged = {variable["name"]: variable for variable in container.get("env", ())} | changed
    container["env"] = [variable for variable in merged.values() if variable.get("value") != ""]


def split_image(image: str) -> tuple[str, str]:
    """Split an image reference into its repository and the rest: `:TAG`, `@DIGEST`, both or nothing."""
    registry, slash, name = image.rpartition("/")
    bare = re.split("[:@]", name)[0]
    return registry + slash + bare, name.removeprefix(bare)


def at_version(image: str, version: str) -> str:
    """Tag an image with a Kubernetes version, unless it has a digest or a tag that is no plain version."""
    repository, rest = split_image(image)
    return f"{repository}:{version}" if re.fullmatch(r"(:v[0-9]+\.[0-9]+\.[0-9]+)?", rest) else image


def configured(
    manifests: list[Manifest],
    *,
    image: str | None = None,
    scheduler_image: str | None = None,
    scheduler_version: str | None = None,
    variables: Mapping[str, str] | None = None,
) -> list[Manifest]:
    """Copy the manifests, giving Berth's Deployments these images and environment variables."""
    manifests = copy.deepcopy(manifests)
    scheduler = scheduler_container(find(manifests, "Deployment", SCHEDULER_DEPLOYMENT))
    if scheduler_image:
        scheduler["image"] = scheduler_image
    elif scheduler_version:
        scheduler["image"] = at_version(scheduler["image"], scheduler_version)
    for server, deployment in SERVERS.items():
        container = server_container(find(manifests, "Deployment", deployment), server)
        if image:
            container["image"] = image
        set_variables(container, variables or {})
    return manifests


class _Named(Model):
    name: str


class _Metadata(_Named):
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Object(Model):
    metadata: _Metadata


class _Variable(_Named):
    value: str = ""


class _Container(_Named):
    image: str
    command: list[str] = []
    args: list[str] = []
    env: list[_Variable] = []


class _Deployment(_Object):
    containers: list[_Container] = Field(validation_alias=AliasPath("spec", "template", "spec", "containers"))


class _Names(Model):
    kind: str
    plural: str


class _DefinitionSpec(Model):
    group: str
    scope: str
    names: _Names
    versions: list[_Named]


class _Definition(_Object):
    spec: _DefinitionSpec


class _Webhook(_Named):
    client_config: dict[str, Any]


class _WebhookConfiguration(_Object):
    webhooks: list[_Webhook]


def schema_of(manifest: Manifest) -> type[Model]:
    """Choose the pydantic model that validates a manifest given to `berth install -f`, by its kind."""
    if manifest["kind"] in WEBHOOK_KINDS:
        return _WebhookConfiguration
    schemas: dict[str, type[Model]] = {"Deployment": _Deployment, DEFINITION: _Definition}
    return schemas.get(manifest["kind"], _Object)
