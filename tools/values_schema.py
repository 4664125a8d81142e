"""The schema of the chart's values. It refuses a misspelt key, which Helm would otherwise ignore."""

import json
from typing import Any

from berth.install import settings
from berth.install.manifests import PART_OF_LABEL
from berth.model.formats import MAX_SECONDS
from tools.sources import notice

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_FLAG: Schema = {"type": "boolean"}
_MAP: Schema = {"type": "object"}
_LABELS: Schema = {"type": "object", "additionalProperties": _TEXT}
_PORT: Schema = {"type": "integer", "minimum": 1, "maximum": 65535}
_UNPRIVILEGED_PORT = _PORT | {"minimum": 1024}
_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NAME = f"{_LABEL}([.]{_LABEL})*"
_DURATION = "([1-9][0-9]{0,4}([.][0-9]{1,9})?(ms|s|m|h)){1,4}|[1-9][0-9]{0,3}d|[1-9][0-9]{0,8}"
_UP_TO_TEN_MINUTES = "([1-9][0-9]?|[1-5][0-9]{2}|600)s?|[1-9]m([1-5]?[0-9]s)?|10m"
_OFFERED = (*settings.INSTALLABLE.values(), settings.SCHEDULER_NAME)


def _fields(**properties: Schema) -> Schema:
    return {"type": "object", "additionalProperties": False, "properties": properties}


def _matching(pattern: str) -> Schema:
    return _TEXT | {"pattern": f"^({pattern})$"}


def _number(kind: str, lowest: int, highest: int, spelling: str) -> Schema:
    """A number in a range, or text that spells one: `--set-string` and GitOps tools give text."""
    return _matching(spelling) | {"type": [kind, "string"], "minimum": lowest, "maximum": highest}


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
        settings.ALERT_THRESHOLD: _number(
            "number", settings.MIN_THRESHOLD, 100, "[1-9][0-9]([.][0-9]+)?|100"
        ),
        settings.METERING_INTERVAL: _number("number", 1, 600, _UP_TO_TEN_MINUTES),
        settings.STATEMENT_MONTHS: _number("integer", 1, 1200, "[1-9][0-9]{0,2}|1[01][0-9]{2}|1200"),
        settings.SHARED_NAMESPACES: _matching(f"{_LABEL}(, ?{_LABEL})*"),
        settings.SCHEDULER_NAME: _matching(_NAME) | {"maxLength": 253},
    }
    properties = {}
    for setting in _OFFERED:
        if "|" in setting.metavar:
            schema: Schema = {"enum": setting.metavar.split("|")}
        elif setting.metavar == "DURATION" and setting not in special:
            schema = _number("number", 1, MAX_SECONDS, _DURATION)
        else:
            schema = special[setting]
        first, *rest = setting.name.split("-")
        properties[first + "".join(map(str.title, rest))] = schema | {"description": setting.help}
    return _fields(**properties)


def _pod_labels() -> Schema:
    """Allow any pod labels but those that Berth's selectors go by."""
    return _LABELS | {"properties": dict.fromkeys(("app.kubernetes.io/name", PART_OF_LABEL), False)}


def _extra_env() -> Schema:
    """Allow any variables but those that the chart has values for: a container cannot have one twice."""
    derived = (
        settings.NAMESPACE,
        settings.ADMISSION_LISTEN,
        settings.HEALTH_LISTEN,
        settings.TLS_DIR,
        settings.KUBELET_CA,
    )
    name = _TEXT | {"not": {"enum": [setting.variable for setting in (*_OFFERED, *derived)]}}
    return {
        "type": "array",
        "items": _fields(name=name, value=_TEXT, valueFrom=_MAP) | {"required": ["name"]},
    }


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
        scheduler=_deployment(
            enabled=_FLAG, image=_image(), emulatedVersion=_matching("|1[.][0-9]+"), extenderResources=_MAP
        ),
        controller=_deployment(kubeletCaConfigMap=_TEXT),
        podAnnotations=_LABELS,
        podLabels=_pod_labels(),
        extraEnv=_extra_env(),
        certificates=_certificates(),
        networkPolicy=_fields(enabled=_FLAG),
        monitoring=_fields(enabled=_FLAG, labels=_LABELS),
        openshift=_FLAG,
    )
    # A chart that is another's dependency is passed the globals, and the value of its `condition`.
    values["properties"] |= {"global": _MAP, "enabled": _FLAG}
    header = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$comment": notice("tools/values_schema.py"),
    }
    return json.dumps(header | values, indent=2) + "\n"
