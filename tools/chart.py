"""The Helm chart's templates, made from the kustomize files.

Each object is copied, with template code in the fields that a value controls. What has no counterpart
in the kustomize files is written by hand, beside `generated/`.
"""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import Any

from berth.install.manifests import (
    DEFINITION,
    EMULATION_FLAG,
    NO_SCHEDULER_ANNOTATION,
    SERVERS,
    WEBHOOK_KINDS,
    Manifest,
    annotate,
    is_plan,
    key_of,
    pod_spec,
    scheduler_container,
    server_container,
)
from berth.model.names import SCHEDULER_DEPLOYMENT, SYSTEM_NAMESPACE
from berth.runtime.shipped import relocated
from tools.sources import CERT_MANAGER, dump, manifest_files, notice, read

RULES = "examples/monitoring/rules.yaml"
_CODE = "CODE "
# False for a tool that only renders the chart. It cannot tell which Plans exist, and so gets none.
_SEES_CLUSTER = '(lookup "v1" "Namespace" "" "kube-system")'
_SCHEDULER_ACCOUNT = [{"kind": "ServiceAccount", "name": SCHEDULER_DEPLOYMENT, "namespace": SYSTEM_NAMESPACE}]


def _scalar(pipeline: str) -> str:
    """Mark a Helm pipeline as a value that is written without quotes around it."""
    return f"{_CODE}{{{{ {pipeline} }}}}"


def _json(pipeline: str) -> str:
    return _scalar(f"toJson {pipeline}")


def _when(condition: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Wrap entries of a map in a Helm condition, such as `if X` or `with X`."""
    return {f"{_CODE}{{{{- {condition} }}}}": None, **fields, f"{_CODE}{{{{- end }}}} # {condition}": None}


def _items_when(condition: str, *items: Any) -> list[Any]:
    return [f"{_CODE}{{{{- {condition} }}}}", *items, f"{_CODE}{{{{- end }}}}"]


def _optional(field: str, value: str) -> dict[str, Any]:
    return _when(f"with {value}", {field: _json(".")})


def _text(manifest: Manifest) -> str:
    text = dump(*relocated([manifest], "{{ .Release.Namespace }}"))
    # A statement is a line of its own, though it was dumped as a key or as an item.
    text = re.sub(rf"(?:- )?'{_CODE}(\{{\{{-.*?\}}\}}).*", r"\1", text)
    return re.sub(rf"'{_CODE}(.*?)'", r"\1", text)


def _read(file: str) -> list[Manifest]:
    """Read a file's objects, with their own double braces escaped so that Helm leaves them as text."""
    escaped: list[Manifest] = json.loads(json.dumps(read(file)).replace("{{", r"{{ \"{{\" }}"))
    return escaped


def _configure_pod(deployment: Manifest, values: str) -> None:
    deployment["spec"]["replicas"] = _scalar(f"{values}.replicas")
    template, spec = deployment["spec"]["template"], pod_spec(deployment)
    template["metadata"] |= _optional("annotations", ".Values.podAnnotations")
    template["metadata"]["labels"] |= _when(
        "range $name, $value := .Values.podLabels", {_scalar("quote $name"): _scalar("quote $value")}
    )
    spec["nodeSelector"] = _json(f"{values}.nodeSelector")
    spec |= _optional("tolerations", f"{values}.tolerations") | _optional("affinity", f"{values}.affinity")
    spec |= _optional("imagePullSecrets", ".Values.imagePullSecrets")
    identity = {field: spec["securityContext"].pop(field) for field in ("runAsUser", "runAsGroup")}
    spec["securityContext"] |= _when("if not .Values.openshift", identity)


def _configure_server(container: dict[str, Any], resources: str) -> None:
    container["image"] = _scalar('include "berth.image" . | quote')
    container["resources"] = _json(resources)
    container |= _optional("imagePullPolicy", ".Values.image.pullPolicy")
    setting = {
        "name": _scalar('printf "BERTH_%s" (snakecase $name | upper)'),
        # `quote` alone would write a million as 1e+06.
        "value": _scalar('ternary $value (toJson $value) (kindIs "string" $value) | quote'),
    }
    container["env"] = [
        *(variable for variable in container["env"] if variable["name"] != "BERTH_LOG_LEVEL"),
        *_items_when("range $name, $value := .Values.settings", setting),
        *_items_when("range .Values.extraEnv", _json(".")),
    ]


def _mount(
    deployment: Manifest, container: dict[str, Any], condition: str, volume: dict[str, Any], folder: str
) -> None:
    mount = {"name": volume["name"], "mountPath": folder, "readOnly": True}
    for owner, field, item in ((container, "volumeMounts", mount), (pod_spec(deployment), "volumes", volume)):
        if field in owner:
            owner[field] += _items_when(condition, item)
        else:
            owner |= _when(condition, {field: [item]})


def _configure_admission(deployment: Manifest) -> None:
    values, container = ".Values.admission", server_container(deployment, "admission")
    _configure_pod(deployment, values)
    _configure_server(container, f"{values}.resources")
    deployment["metadata"] |= _when(
        "if not .Values.scheduler.enabled", {"annotations": {NO_SCHEDULER_ANNOTATION: "true"}}
    )
    pod_spec(deployment).update(
        _when(f"if {values}.hostNetwork", {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"})
    )
    # With a host port, a new pod may have no node until an old one has left.
    deployment["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] = _scalar(
        f"ternary 1 0 {values}.hostNetwork"
    )
    https, health = container["ports"]
    for port, value, variable in (
        (https, "port", "BERTH_LISTEN"),
        (health, "healthPort", "BERTH_HEALTH_LISTEN"),
    ):
        address = {"name": variable, "value": _scalar(f'printf ":%v" {values}.{value} | quote')}
        container["env"] += _items_when(f"if ne (int {values}.{value}) {port['containerPort']}", address)
        port["containerPort"] = _scalar(f"{values}.{value}")
    mounted = 'with include "berth.mountedSecret" .'
    container["env"] += _items_when(mounted, {"name": "BERTH_TLS_DIR", "value": "/etc/berth/tls"})
    volume = {"name": "tls", "secret": {"secretName": _scalar("quote .")}}
    _mount(deployment, container, mounted, volume, "/etc/berth/tls")


def _configure_scheduler(deployment: Manifest) -> None:
    _configure_pod(deployment, ".Values.scheduler")
    _configure_server(server_container(deployment, "extender"), ".Values.scheduler.extenderResources")
    container = scheduler_container(deployment)
    container["image"] = _scalar('include "berth.schedulerImage" . | quote')
    container["resources"] = _json(".Values.scheduler.resources")
    container["args"] += _items_when(
        'with include "berth.emulatedVersion" .', _scalar(f'print "{EMULATION_FLAG}=" .')
    )
    container |= _optional("env", ".Values.extraEnv")


def _configure_controller(deployment: Manifest) -> None:
    container, given = (
        server_container(deployment, "controller"),
        "with .Values.controller.kubeletCaConfigMap",
    )
    _configure_pod(deployment, ".Values.controller")
    _configure_server(container, ".Values.controller.resources")
    container["env"] += _items_when(given, {"name": "BERTH_KUBELET_CA", "value": "/etc/berth/kubelet/ca.crt"})
    volume = {"name": "kubelet-ca", "configMap": {"name": _scalar("quote .")}}
    _mount(deployment, container, given, volume, "/etc/berth/kubelet")


def _configure_webhooks(configuration: Manifest) -> None:
    configuration["metadata"]["annotations"] |= _when(
        'if eq .Values.certificates.source "cert-manager"',
        {"cert-manager.io/inject-ca-from": f"{SYSTEM_NAMESPACE}/berth-admission"},
    )
    port = ".Values.admission.servicePort"
    for webhook in configuration["webhooks"]:
        webhook["clientConfig"]["service"] |= _when(f"if ne (int {port}) 443", {"port": _scalar(port)})
        webhook["clientConfig"] |= _when(
            'if eq .Values.certificates.source "secret"',
            {"caBundle": _scalar("b64enc .Values.certificates.ca")},
        )


_DEPLOYMENTS: dict[str, Callable[[Manifest], None]] = {
    SERVERS["admission"]: _configure_admission,
    SERVERS["extender"]: _configure_scheduler,
    SERVERS["controller"]: _configure_controller,
}


def _configure(manifest: Manifest) -> None:
    kind = manifest["kind"]
    if kind == "Deployment":
        _DEPLOYMENTS[key_of(manifest).name](manifest)
    elif kind in WEBHOOK_KINDS:
        _configure_webhooks(manifest)
    elif kind == "Service":
        manifest["spec"]["ports"][0]["port"] = _scalar(".Values.admission.servicePort")
    elif kind == "NetworkPolicy":
        webhooks, metrics = (rule["ports"] for rule in manifest["spec"]["ingress"])
        webhooks[0]["port"] = _scalar(".Values.admission.port")
        health = ".Values.admission.healthPort"
        metrics += _items_when(f"if ne (int {health}) {metrics[0]['port']}", {"port": _scalar(health)})
    elif kind == DEFINITION:
        # Not in crds/, which Helm never upgrades. Deleting a CRD would delete the user's objects.
        annotate(manifest, {"helm.sh/resource-policy": "keep"})
    elif is_plan(manifest):
        # A hook comes after its CRD, and outlives the release. By default Helm would delete it first.
        annotate(
            manifest,
            {"helm.sh/hook": "post-install,post-upgrade", "helm.sh/hook-delete-policy": "hook-failed"},
        )


def _condition(manifest: Manifest) -> str | None:
    name = key_of(manifest).name
    if is_plan(manifest):
        return f'and .Values.plans.enabled {_SEES_CLUSTER} (not (include "berth.planExists" "{name}"))'
    if name == "berth-first-plans":
        return f"and .Values.plans.enabled (not {_SEES_CLUSTER})"
    if name == SCHEDULER_DEPLOYMENT or manifest.get("subjects") == _SCHEDULER_ACCOUNT:
        return ".Values.scheduler.enabled"
    if manifest["apiVersion"].startswith("cert-manager.io/"):
        return 'eq .Values.certificates.source "cert-manager"'
    return {
        "NetworkPolicy": ".Values.networkPolicy.enabled",
        "PrometheusRule": ".Values.monitoring.enabled",
    }.get(manifest["kind"])


def _template(source: str, manifests: Iterable[Manifest]) -> str:
    parts = [f"{{{{/* {notice(source)} */}}}}\n"]
    for manifest in manifests:
        condition = _condition(manifest)
        _configure(manifest)
        document = f"---\n{_text(manifest)}"
        parts.append(f"{{{{- if {condition} }}}}\n{document}{{{{- end }}}}\n" if condition else document)
    return "".join(parts)


def _alert_rules() -> Manifest:
    metadata = {
        "name": "berth",
        "namespace": SYSTEM_NAMESPACE,
        **_optional("labels", ".Values.monitoring.labels"),
    }
    return {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PrometheusRule",
        "metadata": metadata,
        "spec": _read(RULES)[0],
    }


def templates() -> dict[str, str]:
    """Make the templates, by file name. The Namespace has none, since Helm makes it."""
    sources = {file: _read(file) for file in (*manifest_files(), "manifests/plans.yaml", CERT_MANAGER)} | {
        RULES: [_alert_rules()]
    }
    del sources["manifests/namespace.yaml"]
    return {PurePath(file).name: _template(file, manifests) for file, manifests in sources.items()}
