"""Finds pod templates in custom resources and other kinds that Berth does not know."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from berth.api.common.documents import Document

Path = tuple[int | str, ...]

# Common in charts, and known to make no pods. Policies and definitions hold look-alikes of templates.
_PODLESS_DOMAINS = (
    "apiextensions.k8s.io",
    "berth.mcp",
    "bitnami.com",
    "cert-manager.io",
    "cilium.io",
    "external-secrets.io",
    "gatekeeper.sh",
    "kyverno.io",
    "networking.istio.io",
    "route.openshift.io",
    "security.istio.io",
    "traefik.io",
)
_PODLESS_KINDS = ("PodMonitor", "PrometheusRule", "ServiceMonitor")


def _is_within(group: str, *domains: str) -> bool:
    return f".{group}".endswith(tuple(f".{domain}" for domain in domains))


def _group(document: Document) -> str:
    return document.kind[0].rpartition("/")[0]


def _is_podless(document: Document) -> bool:
    return _is_within(_group(document), *_PODLESS_DOMAINS) or document.kind[1] in _PODLESS_KINDS


def may_make_pods(document: Document) -> bool:
    """Whether an object is a custom resource whose operator might create pods for it."""
    group = _group(document)
    return "." in group and not _is_within(group, "k8s.io") and not _is_podless(document)


def _has_containers(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("containers"), list) and bool(value["containers"])


def _as_template(key: int | str, value: dict[str, Any]) -> dict[str, Any] | None:
    if _has_containers(value.get("spec")):
        return value
    # An operator's own `spec.containers` are additions to a pod that it builds, and would mislead.
    is_pod_spec = _has_containers(value) and str(key).lower().endswith(("podspec", "template"))
    return {"spec": value} if is_pod_spec else None


def _templates(value: Any, path: Path, around: dict[str, Any]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Searches `value` recursively for pod templates, and yields the path and a workload spec for each.

    The spec has the template, and the replica count and volumeClaimTemplates of the nearest enclosing
    objects. `around` holds the values of those fields found so far.
    """
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _templates(item, (*path, index), around)
    elif isinstance(value, dict):
        if path and (template := _as_template(path[-1], value)):
            yield path, around | {"template": template}
            return
        for key in ("replicas", "parallelism"):
            if type(count := value.get(key)) is int:
                around = around | {"replicas": count, "parallelism": count}
        if "volumeClaimTemplates" in value:
            around = around | {"volumeClaimTemplates": value["volumeClaimTemplates"]}
        for key, item in value.items():
            if path or key not in ("metadata", "status"):
                yield from _templates(item, (*path, key), around)


def pod_templates(document: Document) -> list[tuple[Path, Document]]:
    """Finds the pod templates in an object, such as a custom resource.

    Returns each template's path, with a copy of the document whose `spec` holds that template as a built-in
    workload's would.
    """
    if _is_podless(document):
        return []
    header = {
        key: document.content[key] for key in ("apiVersion", "kind", "metadata") if key in document.content
    }
    is_rollout = (_group(document), document.kind[1]) == ("argoproj.io", "Rollout")
    own = document.content.get("spec")
    strategy = {"strategy": own.get("strategy", {})} if is_rollout and isinstance(own, dict) else {}
    return [
        (path, replace(document, content=header | {"spec": spec}))
        for path, spec in _templates(document.content, (), strategy)
    ]
