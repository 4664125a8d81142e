"""The manifests that come with the package."""

import json
from pathlib import Path
from typing import Any

import yaml

from berth.model.account import Plan
from berth.model.names import SYSTEM_NAMESPACE


def _read(name: str) -> list[dict[str, Any]]:
    """Parse a file of manifests/, which is inside the package in a wheel, and at the top of a checkout."""
    package = Path(__file__).resolve().parents[1]
    root = package if (package / "manifests").is_dir() else package.parents[1]
    return list(yaml.load_all((root / "manifests" / name).read_bytes(), yaml.CSafeLoader))


def relocated(manifests: list[dict[str, Any]], namespace: str) -> list[dict[str, Any]]:
    """Copy manifests, with `namespace` wherever they name Berth's default one, even inside a policy."""
    moved: list[dict[str, Any]] = json.loads(json.dumps(manifests).replace(SYSTEM_NAMESPACE, namespace))
    return moved


def shipped(namespace: str = SYSTEM_NAMESPACE) -> list[dict[str, Any]]:
    """Read the manifests that install Berth in `namespace`."""
    files = [*_read("kustomization.yaml")[0]["resources"], "plans.yaml"]
    return relocated([manifest for name in files for manifest in _read(name)], namespace)


def plan_manifests() -> list[dict[str, Any]]:
    return _read("plans.yaml")


def shipped_plans() -> list[Plan]:
    return [Plan.model_validate(plan) for plan in plan_manifests()]
