"""Reading the files that others are generated from, and writing YAML."""

import json
from pathlib import Path
from typing import Any

import yaml

from berth.install.manifests import Manifest

ROOT = Path(__file__).parents[1]
CERT_MANAGER = "certs/certificates.yaml"


def read(name: str) -> list[Manifest]:
    """Read a YAML file's documents, through JSON so that an alias becomes a copy."""
    documents: list[Manifest] = json.loads(json.dumps(list(yaml.safe_load_all((ROOT / name).read_bytes()))))
    return documents


def manifest_files() -> list[str]:
    return [f"manifests/{name}" for name in read("manifests/kustomization.yaml")[0]["resources"]]


def notice(source: str) -> str:
    return f"Made by `make generate` from {source}. Do not edit."


class _Dumper(yaml.SafeDumper):
    def represent_str(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else "'" if "{{" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_str)


def dump(value: Any, *, flow: bool = False) -> str:
    """Write a value as YAML. With `flow`, the innermost maps and lists take one line each."""
    style = None if flow else False
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, width=1 << 20, default_flow_style=style)
