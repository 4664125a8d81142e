"""The fields that installing relies on, so that an operator's manifests that lack one are refused by name."""

from typing import Any

from berth.install.manifests import DEFINITION, WEBHOOK_KINDS, Manifest
from berth.model.base import Model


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


class _PodSpec(Model):
    containers: list[_Container]


class _Template(Model):
    spec: _PodSpec


class _DeploymentSpec(Model):
    template: _Template


class _Deployment(_Object):
    spec: _DeploymentSpec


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
    if manifest["kind"] in WEBHOOK_KINDS:
        return _WebhookConfiguration
    return {"Deployment": _Deployment, DEFINITION: _Definition}.get(manifest["kind"], _Object)
