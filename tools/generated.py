"""Every generated file, with what it should hold."""

from collections.abc import Mapping
from pathlib import Path

from tools import chart, commands, plan_names, relocation, values_schema
from tools.sources import ROOT

CHART = ROOT / "manifests" / "chart"
TEMPLATES = CHART / "templates" / "generated"


def generated_files() -> dict[Path, str]:
    return {
        ROOT / "manifests" / "plan-names.yaml": plan_names.policies(),
        ROOT / "manifests" / "crds.yaml": plan_names.definitions(),
        **{TEMPLATES / name: text for name, text in chart.templates().items()},
        CHART / "values.schema.json": values_schema.render(),
        ROOT / "docs" / "commands.md": commands.render(),
        ROOT / "manifests" / "relocate" / "replacements.yaml": relocation.render(),
    }


def stale_files(files: Mapping[Path, str]) -> list[Path]:
    """List the generated files that differ, are missing, or no longer have a source."""
    return [
        path
        for path in sorted({*files, *TEMPLATES.glob("*")})
        if not path.exists() or path.read_text(encoding="utf-8") != files.get(path)
    ]
