"""The manifests that come with the package."""

from pathlib import Path
from typing import Any

import yaml

from webhook.model.account import Plan


def _folder() -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return next(each for each in (package / "manifests", package.parent / "manifests") if each.is_dir())


def shipped() -> list[dict[str, Any]]:
    folder = _folder()
    files = yaml.safe_load((folder / "kustomization.yaml").read_bytes())["resources"]
    return [each for name in files for each in yaml.safe_load_all((folder / name).read_bytes())]


def shipped_plans() -> list[Plan]:
    return [Plan.model_validate(each) for each in yaml.safe_load_all((_folder() / "plans.yaml").read_bytes())]
