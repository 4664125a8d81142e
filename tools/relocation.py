"""A kustomize transformer that writes Berth's namespace wherever `namespace:` does not reach."""

from collections.abc import Iterator
from typing import Any

from berth.cluster.installation import CATEGORY_PREFIX
from berth.install.manifests import Manifest, name_of
from berth.model.names import ADMISSION_SERVICE
from berth.runtime.shipped import relocated
from tools.sources import CERT_MANAGER, dump, manifest_files, notice, read

# The manifests are relocated to this, so it shows each place that `berth install --namespace` changes.
_MARK = "<namespace>"
_DELIMITERS = (":", '"', "'", ".", "/", " ", CATEGORY_PREFIX)
# Lists to which a user's patches may add, so that a position in them means nothing.
_KEYED_BY_NAME = ("containers", "env", "webhooks")
_INJECT_CA = "cert-manager.io/inject-ca-from"


def _mentions(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Yield the kustomize path and the text of each field that names the namespace."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _mentions(item, (*path, f"[{key}]" if "." in key else key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            step = f"[name={item['name']}]" if path[-1] in _KEYED_BY_NAME else str(index)
            yield from _mentions(item, (*path, step))
    elif isinstance(value, str) and _MARK in value:
        yield ".".join(path), value


def _options(text: str) -> list[dict[str, Any]]:
    """Locate the namespace in a text for kustomize, which replaces all of it or a delimited piece."""
    if text == _MARK:
        return [{}]
    options = [
        {"options": {"delimiter": delimiter, "index": index}}
        for delimiter in _DELIMITERS
        for index, piece in enumerate(text.split(delimiter))
        if piece == _MARK
    ]
    if len(options) != text.count(_MARK):
        raise ValueError(f"put {_MARK} between two of the same of {_DELIMITERS} in: {text}")
    return options


def _targets(manifest: Manifest) -> Iterator[dict[str, Any]]:
    select = dict(zip(("kind", "name"), name_of(manifest).split("/"), strict=True))
    for path, text in _mentions(manifest):
        if path not in ("metadata.name", "metadata.namespace"):
            for options in _options(text):
                yield {"select": select, "fieldPaths": [path], **options}


def render() -> str:
    manifests = [manifest for file in (*manifest_files(), CERT_MANAGER) for manifest in read(file)]
    marked = relocated(manifests, _MARK)
    injected = {
        "select": {"name": "berth", "annotationSelector": _INJECT_CA},
        "fieldPaths": [f"metadata.annotations.[{_INJECT_CA}]"],
        "options": {"delimiter": "/", "index": 0},
    }
    replacement = {
        "source": {"kind": "Deployment", "name": ADMISSION_SERVICE, "fieldPath": "metadata.namespace"},
        "targets": [*(target for manifest in marked for target in _targets(manifest)), injected],
    }
    transformer = {
        "apiVersion": "builtin",
        "kind": "ReplacementTransformer",
        "metadata": {"name": "berth-namespace"},
        "replacements": [replacement],
    }
    return f"# {notice('manifests/ and certs/')}\n{dump(transformer, flow=True)}"
