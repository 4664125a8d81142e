"""From the strings in a ResourceLimit's ConfigMap to plain values.

Every scalar stays text, so that `gpu: true` and `zone: 010` select the labels that they spell.
"""

import json
from collections.abc import Mapping
from typing import Any

import yaml

STRUCTURED_KEYS = ("volumes", "node_selector", "node_affinity", "tolerations", "resources")
_PLACEMENT_KEYS = ("node_selector", "node_affinity")
# Far above any real placement rule, and small enough to parse between two admissions.
MAX_JSON_LENGTH = 64 * 1024
MAX_YAML_LENGTH = 16 * 1024
_BOM = "\ufeff"


class _TextLoader(yaml.SafeLoader):
    yaml_implicit_resolvers = {
        first: [each for each in resolvers if each[0].endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent) or event.tag:
            raise ValueError("YAML aliases and tags are not supported")
        return super().compose_node(parent, index)


def decode_scalar(text: str) -> str | None:
    """Read `500m`, or the orchestrator's `"500m"` and `null`."""
    text = text.removeprefix(_BOM).strip()
    if text == "null":
        return None
    # Neither a quantity nor a name has characters that JSON escapes.
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text


def _decode_structured(text: str) -> Any:
    text = text.removeprefix(_BOM)
    if len(text) > MAX_JSON_LENGTH:
        raise ValueError(f"is longer than {MAX_JSON_LENGTH // 1024} KiB")
    try:
        # JSON first: YAML refuses the tabs that JSON may be indented with.
        return json.loads(text, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        if len(text) > MAX_YAML_LENGTH:
            raise ValueError(
                f"is not JSON ({error}), and YAML may have {MAX_YAML_LENGTH // 1024} KiB"
            ) from error
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"is neither JSON nor YAML: {error.problem} (line {line})") from error


def _tidy(value: Any, *, keep_nulls: bool) -> Any:
    if isinstance(value, dict):
        return {
            key: _tidy(each, keep_nulls=keep_nulls)
            for key, each in value.items()
            if keep_nulls or each is not None
        }
    if isinstance(value, list):
        return [_tidy(each, keep_nulls=keep_nulls) for each in value]
    return json.dumps(value) if isinstance(value, bool) else value


def decode_data(data: Mapping[str, str], *, empty_is_unset: bool) -> tuple[dict[str, Any], dict[str, str]]:
    """The values that are set, and for each key that cannot be read, why."""
    values: dict[str, Any] = {}
    unreadable: dict[str, str] = {}
    for key, text in data.items():
        try:
            value = _decode_structured(text) if key in STRUCTURED_KEYS else decode_scalar(text)
            # Dropping a null from these two would quietly loosen the limit.
            value = _tidy(value, keep_nulls=key in ("node_selector", "resources"))
        except RecursionError:
            unreadable[key] = "is nested too deeply"
        except (ValueError, yaml.YAMLError) as error:
            unreadable[key] = str(error)
        else:
            if value is not None and (value or not empty_is_unset):
                values[key] = value
            elif key in _PLACEMENT_KEYS and not empty_is_unset and decode_scalar(text) is not None:
                # Blank, or only comments: YAML reads that as null, but nobody wrote null.
                unreadable[key] = "must not be empty"
    return values, unreadable
