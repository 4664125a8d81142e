"""The schema of the chart's values. It refuses a misspelt key, which Helm would otherwise ignore."""

import json
from typing import Any

from tools.sources import notice
from webhook.install import settings

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_FLAG: Schema = {"type": "boolean"}
_MAP: Schema = {"type": "object"}
_LABELS: Schema = {"type": "object", "additionalProperties": _TEXT}
_PORT: Schema = {"type": "integer", "minimum": 1, "maximum": 65535}
_UNPRIVILEGED_PORT = _PORT | {"minimum": 1024}
_NAME = "[a-z0-9]([-a-z0-9.]*[a-z0-9])?"


def _fields(**properties: Schema) -> Schema:
    return {"type": "object", "additionalProperties": False, "properties": properties}


def _matching(pattern: str) -> Schema:
    return _TEXT | {"pattern": f"^({pattern})$"}


def _image(**more: Schema) -> Schema:
    return _fields(
        repository=_TEXT | {"minLength": 1}, tag=_TEXT, digest=_matching("|sha256:[0-9a-f]{64}"), **more
    )


def _deployment(**more: Schema) -> Schema:
    return _fields(
        replicas={"type": "integer", "minimum": 1},
        resources=_MAP,
        nodeSelector=_LABELS,
        tolerations={"type": "array", "items": _MAP},
        affinity=_MAP,
        **more,
    )


def _settings() -> Schema:
    special = {
        settings.ALERT_THRESHOLD: {"type": "number", "minimum": settings.MIN_THRESHOLD, "maximum": 100},
        settings.SHARED_NAMESPACES: _matching(f"{_NAME}(, ?{_NAME})*"),
        settings.SCHEDULER_NAME: _matching(_NAME),
    }
    properties = {}
    for setting in (*settings.INSTALLABLE.values(), settings.SCHEDULER_NAME):
        if "|" in setting.metavar:
            schema: Schema = {"enum": setting.metavar.split("|")}
        elif setting.metavar == "DURATION":
            schema = _matching("([1-9][0-9]*[smh])+")
        else:
            schema = special.get(setting, _TEXT)
        first, *rest = setting.name.split("-")
        properties[first + "".join(map(str.title, rest))] = schema | {"description": setting.help}
    return _fields(**properties)


def _certificates() -> Schema:
    given = {"minLength": 1}
    return _fields(source={"enum": ["berth", "cert-manager", "secret"]}, secretName=_TEXT, ca=_TEXT) | {
        "if": {"properties": {"source": {"const": "secret"}}},
        "then": {"properties": {"secretName": given, "ca": {"pattern": "BEGIN CERTIFICATE"}}},
    }


def render() -> str:
    values = _fields(
        image=_image(pullPolicy={"enum": ["", "Always", "IfNotPresent", "Never"]}),
        imagePullSecrets={"type": "array", "items": _fields(name=_TEXT)},
        settings=_settings(),
        startInObserveMode=_FLAG,
        plans=_fields(enabled=_FLAG),
        admission=_deployment(
            hostNetwork=_FLAG, port=_UNPRIVILEGED_PORT, healthPort=_UNPRIVILEGED_PORT, servicePort=_PORT
        ),
        scheduler=_deployment(enabled=_FLAG, image=_image(), extenderResources=_MAP),
        controller=_deployment(kubeletCaConfigMap=_TEXT),
        podAnnotations=_LABELS,
        certificates=_certificates(),
        networkPolicy=_fields(enabled=_FLAG),
        monitoring=_fields(enabled=_FLAG, labels=_LABELS),
        openshift=_FLAG,
    )
    # Helm passes this to a chart that is another's dependency.
    values["properties"]["global"] = _MAP
    header = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$comment": notice("tools/values_schema.py"),
    }
    return json.dumps(header | values, indent=2) + "\n"
