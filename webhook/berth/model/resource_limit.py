"""A ResourceLimit, and the two forms in which a ConfigMap holds one."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import yaml
from pydantic import ValidationError

from berth.model.affinity import NodeAffinity, Toleration
from berth.model.base import Key, Model, Object
from berth.model.core import ConfigMap
from berth.model.labels import is_object_name
from berth.model.limit_schema import (
    POD_AFFINITY_KEYS,
    LimitData,
    VolumeLimit,
    explain_errors,
    full_resource_name,
)
from berth.model.names import (
    CPU,
    DESCRIPTION_ANNOTATION,
    EPHEMERAL_STORAGE,
    MANAGED_BY_LABEL,
    MEMORY,
    ORCHESTRATOR,
    ORCHESTRATOR_TYPE_LABEL,
    PLAIN_TYPE_LABEL,
)
from berth.model.quantity import Amounts

LIMIT_TYPE = "resource-limit"
TEMPLATE_TYPE = "mcp-template"
TEMPLATE_SELECTOR = f"{ORCHESTRATOR_TYPE_LABEL}={TEMPLATE_TYPE}"
MAX_DESCRIPTION_LENGTH = 2048
# Berth writes the orchestrator's form with the orchestrator's labels, so those do not tell whose it is.
BERTHS_ANNOTATION = "berth.mcp/managed"
STRUCTURED_KEYS = ("volumes", "node_selector", "node_affinity", "tolerations", "resources")
_PLACEMENT_KEYS = ("node_selector", "node_affinity")
# Far above any real placement rule, and small enough to parse between two admissions.
MAX_JSON_LENGTH = 64 * 1024
MAX_YAML_LENGTH = 16 * 1024
_BOM = "\ufeff"


class _TextLoader(yaml.SafeLoader):
    """A YAML loader that keeps scalars as text, so that `zone: 010` selects the label that it spells."""

    yaml_implicit_resolvers = {
        first: [resolver for resolver in resolvers if resolver[0].endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent) or event.tag:
            raise ValueError("YAML aliases and tags are not supported")
        return super().compose_node(parent, index)


def decode_scalar(text: str) -> str | None:
    """Decode a scalar in a ResourceLimit's ConfigMap: `500m`, a quoted `"500m"`, or `null` for None."""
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
            key: _tidy(item, keep_nulls=keep_nulls)
            for key, item in value.items()
            if keep_nulls or item is not None
        }
    if isinstance(value, list):
        return [_tidy(item, keep_nulls=keep_nulls) for item in value]
    return json.dumps(value) if isinstance(value, bool) else value


def decode_data(data: Mapping[str, str], *, empty_is_unset: bool) -> tuple[dict[str, Any], dict[str, str]]:
    """Decode a ResourceLimit ConfigMap's `data`. Return the values, and an error for each unreadable key."""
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


class Form(Enum):
    PLAIN = (PLAIN_TYPE_LABEL, "resource-limit-")
    SPECIFIED = PLAIN  # Its name in JSON.
    ORCHESTRATOR = (ORCHESTRATOR_TYPE_LABEL, "rl-")

    def __init__(self, label: str, prefix: str) -> None:
        self.label = label
        self.prefix = prefix

    @property
    def selector(self) -> str:
        return f"{self.label}={LIMIT_TYPE}"

    def labels(self, config_map: Object) -> bool:
        return config_map.metadata.labels.get(self.label) == LIMIT_TYPE


@dataclass(frozen=True)
class ResourceLimit:
    name: str
    source: Key
    digest: str
    requests: Amounts
    limits: Amounts
    node_selector: dict[str, str]
    node_affinity: NodeAffinity
    tolerations: tuple[Toleration, ...]
    volumes: dict[str, VolumeLimit]
    has_pod_affinity: bool
    """Whether the ConfigMap sets pod affinity. Only the orchestrator applies that, and Berth ignores it."""

    def __hash__(self) -> int:
        return hash(self.digest)


@dataclass(frozen=True)
class InvalidLimit:
    name: str
    source: Key
    errors: tuple[str, ...]


def _take_pod_affinity(values: dict[str, Any]) -> bool:
    """Remove pod affinity and anti-affinity from a limit's `values`, and return whether there was any."""
    affinity = values.get("node_affinity")
    taken = [affinity.pop(key, None) for key in POD_AFFINITY_KEYS] if isinstance(affinity, dict) else []
    return any(taken)


def read_limit(config_map: ConfigMap, form: Form) -> ResourceLimit | InvalidLimit:
    """Parse a ConfigMap that has the layout `form` into a ResourceLimit, or an InvalidLimit with errors."""
    name = config_map.name.removeprefix(form.prefix)
    values, unreadable = decode_data(config_map.data, empty_is_unset=form is Form.ORCHESTRATOR)
    has_pod_affinity = form is Form.ORCHESTRATOR and _take_pod_affinity(values)
    errors = [f"data.{key}: {cause}" for key, cause in unreadable.items()]
    errors += [
        f"binaryData.{key}: is not UTF-8 text under data; save the file as UTF-8, and kubectl puts it there"
        for key in config_map.binary_data
    ]
    try:
        data = LimitData.model_validate(values)
    except ValidationError as error:
        errors += explain_errors(error, skip=unreadable.keys() | config_map.binary_data.keys())
    if errors:
        return InvalidLimit(name, config_map.key, tuple(errors))

    counted = {full_resource_name(resource): count for resource, count in data.resources.items()}
    requests = {CPU: data.cpu, MEMORY: data.memory, EPHEMERAL_STORAGE: data.ephemeral_storage}
    limits = {
        CPU: data.cpu_limit or data.cpu,
        MEMORY: data.memory_limit or data.memory,
        EPHEMERAL_STORAGE: data.ephemeral_storage_limit,
    }
    # Hashed after parsing, so that the form and the spelling make no difference.
    content: dict[str, Any] = data.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    return ResourceLimit(
        name=name,
        source=config_map.key,
        digest=hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16],
        requests={key: value for key, value in requests.items() if value is not None} | counted,
        limits={key: value for key, value in limits.items() if value is not None} | counted,
        node_selector=data.node_selector or {},
        node_affinity=NodeAffinity.model_validate(content.get("node_affinity", {})),
        tolerations=tuple(Toleration.model_validate(given) for given in content.get("tolerations", ())),
        volumes=data.volumes,
        has_pod_affinity=has_pod_affinity,
    )


class LimitConfigMap(ConfigMap):
    @property
    def form(self) -> Form | None:
        return next((form for form in Form if form.labels(self) and self.name.startswith(form.prefix)), None)

    @property
    def limit_name(self) -> str:
        return self.name.removeprefix(self.form.prefix if self.form else "")

    @property
    def is_orchestrators(self) -> bool:
        """Whether the MCP orchestrator manages this limit, and so guards its deletion with a finalizer."""
        return (
            self.form is Form.ORCHESTRATOR
            and self.metadata.labels.get(MANAGED_BY_LABEL) == ORCHESTRATOR
            and BERTHS_ANNOTATION not in self.metadata.annotations
        )

    def errors(self) -> list[str]:
        """List why this ConfigMap is not a valid ResourceLimit. Empty if valid, or not labelled as one."""
        errors = []
        form = self.form or next((labelled for labelled in Form if labelled.labels(self)), None)
        if form is None:
            return []
        if not self.form:
            errors.append(f"metadata.name: with the label {form.label} it must be {form.prefix}NAME")
        elif not (is_object_name(self.limit_name) and is_object_name(self.name)):
            most = 253 - len(form.prefix)
            errors.append(
                f"metadata.name: a limit's name has up to {most} lower-case letters, digits, '-' or '.', "
                "and starts and ends with a letter or digit"
            )
        if len(self.metadata.annotations.get(DESCRIPTION_ANNOTATION, "")) > MAX_DESCRIPTION_LENGTH:
            errors.append(
                f"metadata.annotations.{DESCRIPTION_ANNOTATION}: "
                f"is longer than {MAX_DESCRIPTION_LENGTH} characters"
            )
        limit = read_limit(self, form)
        return [*errors, *limit.errors] if isinstance(limit, InvalidLimit) else errors

    @cached_property
    def limit(self) -> ResourceLimit | InvalidLimit | None:
        """The ResourceLimit that this ConfigMap holds, if any. It is parsed on first use."""
        return read_limit(self, self.form) if self.form else None


class TemplateData(Model):
    resource_limit_name: str = ""


class Template(Object):
    """The MCP orchestrator's template ConfigMap, of which Berth reads only the ResourceLimit's name.

    The other keys hold environment values.
    """

    data: TemplateData = TemplateData()

    @property
    def is_template(self) -> bool:
        return self.metadata.labels.get(ORCHESTRATOR_TYPE_LABEL) == TEMPLATE_TYPE

    @property
    def limit_name(self) -> str | None:
        return decode_scalar(self.data.resource_limit_name) or None
