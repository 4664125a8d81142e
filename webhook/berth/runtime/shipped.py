"""The manifests that come with the package."""

from pathlib import Path
from typing import Any

import yaml

from berth.model.account import Plan
from berth.model.names import SYSTEM_NAMESPACE


def _folder() -> Path:
    """Inside the package in a wheel, and at the top of a checkout."""
    package = Path(__file__).resolve().parents[1]
    return next(each for each in (package / "manifests", package.parents[1] / "manifests") if each.is_dir())


def _moved(value: Any, namespace: str) -> Any:
    if isinstance(value, dict):
        return {key: _moved(item, namespace) for key, item in value.items()}
    if isinstance(value, list):
        return [_moved(item, namespace) for item in value]
    return value.replace(SYSTEM_NAMESPACE, namespace) if isinstance(value, str) else value


def shipped(namespace: str = SYSTEM_NAMESPACE) -> list[dict[str, Any]]:
    """For an installation in `namespace`, which policies and configuration files name too."""
    folder = _folder()
    files = yaml.safe_load((folder / "kustomization.yaml").read_bytes())["resources"]
    return [
        _moved(each, namespace) for name in files for each in yaml.safe_load_all((folder / name).read_bytes())
    ]


def shipped_plans() -> list[Plan]:
    return [Plan.model_validate(each) for each in yaml.safe_load_all((_folder() / "plans.yaml").read_bytes())]
