"""The shipped manifests, as objects."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from webhook.cluster.kinds import Kind
from webhook.model.base import Key, Object
from webhook.model.names import ADMISSION_SERVICE, SCHEDULER_DEPLOYMENT

Manifest: TypeAlias = dict[str, Any]

OWN_MANIFESTS_ANNOTATION = "berth.mcp/own-manifests"


def find(manifests: Iterable[Manifest], kind: str, name: str) -> Manifest:
    for each in manifests:
        if (each["kind"], each.get("metadata", {}).get("name")) == (kind, name):
            return each
    raise ValueError(f"the manifests have no {kind} called {name}")


def container(deployment: Manifest, name: str) -> dict[str, Any]:
    containers: list[dict[str, Any]] = deployment["spec"]["template"]["spec"]["containers"]
    return next(each for each in containers if each["name"] == name)


def kind_of(manifest: Manifest) -> Kind[Object]:
    """English plurals are right for every kind that Berth ships, which saves a round of discovery."""
    word = manifest["kind"].lower()
    plural = f"{word[:-1]}ies" if word.endswith("y") else f"{word}es" if word.endswith("s") else f"{word}s"
    return Kind(manifest["apiVersion"], manifest["kind"], plural, Object)


def key_of(manifest: Manifest) -> Key:
    return Key(manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"])


def _berth_containers(manifests: Iterable[Manifest]) -> Iterator[dict[str, Any]]:
    for each in manifests:
        if each["kind"] == "Deployment":
            yield from (
                c
                for c in each["spec"]["template"]["spec"]["containers"]
                if c["name"] in ("admission", "extender", "controller")
            )


def settings_of(manifests: Iterable[Manifest]) -> dict[str, str]:
    variables = (variable for each in _berth_containers(manifests) for variable in each.get("env", ()))
    return {
        each["name"]: each["value"]
        for each in variables
        if each["name"].startswith("BERTH_") and "value" in each
    }


def marked_as_own(manifests: list[Manifest]) -> list[Manifest]:
    """A copy that tells a later upgrade that the shipped manifests would undo the operator's changes."""
    manifests = copy.deepcopy(manifests)
    metadata = find(manifests, "Deployment", ADMISSION_SERVICE)["metadata"]
    metadata["annotations"] = metadata.get("annotations", {}) | {OWN_MANIFESTS_ANNOTATION: "true"}
    return manifests


def configured(
    manifests: list[Manifest],
    *,
    image: str | None = None,
    scheduler_image: str | None = None,
    scheduler_version: str | None = None,
    variables: Mapping[str, str] | None = None,
) -> list[Manifest]:
    """A copy with other images or settings. An empty setting is removed."""
    manifests = copy.deepcopy(manifests)
    scheduler = container(find(manifests, "Deployment", SCHEDULER_DEPLOYMENT), "scheduler")
    if scheduler_version:
        scheduler["image"] = f"{scheduler['image'].partition('@')[0].rpartition(':')[0]}:{scheduler_version}"
    scheduler["image"] = scheduler_image or scheduler["image"]
    for each in _berth_containers(manifests):
        each["image"] = image or each["image"]
        changed = {name: {"name": name, "value": value} for name, value in sorted((variables or {}).items())}
        merged = {variable["name"]: variable for variable in each.get("env", ())} | changed
        each["env"] = [variable for variable in merged.values() if variable.get("value") != ""]
    return manifests
