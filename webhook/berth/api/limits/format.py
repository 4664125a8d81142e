"""Converting a ResourceLimit between a JSON request body and the two forms of ConfigMap that store it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias

import yaml
from pydantic.alias_generators import to_camel, to_snake

from berth.api.common.documents import Document, check_fields, with_text_data
from berth.cluster import kinds
from berth.model.base import Model
from berth.model.errors import BadInput
from berth.model.names import DESCRIPTION_ANNOTATION, MANAGED_BY_LABEL, MANAGED_LABEL, ORCHESTRATOR
from berth.model.resource_limit import (
    BERTHS_ANNOTATION,
    LIMIT_TYPE,
    STRUCTURED_KEYS,
    Form,
    LimitConfigMap,
    decode_data,
)
from berth.model.result import NotInJson, Result, Time

FormName: TypeAlias = Literal["plain", "orchestrator", "specified"]

# The orchestrator fails on a ConfigMap that lacks any of these.
_ORCHESTRATOR_UNSET: dict[str, Any] = dict.fromkeys(
    ("cpu_limit", "memory_limit", "ephemeral_storage", "node_affinity")
) | {"volumes": {}, "node_selector": {}}
_OWN_LABELS = {
    Form.PLAIN: {Form.PLAIN.label: LIMIT_TYPE, MANAGED_LABEL: "true"},
    Form.ORCHESTRATOR: {Form.ORCHESTRATOR.label: LIMIT_TYPE, MANAGED_BY_LABEL: ORCHESTRATOR},
}


class _Body(Model):
    name: str = ""
    description: str | None = None
    labels: dict[str, str] | None = None
    limits: dict[str, Any]
    created_at: str = ""  # So that the output of `get` can be edited and given back.
    deleted_at: str = ""
    namespace: str = ""
    form: FormName | None = None


def _as_typed(node: yaml.Node) -> Any:
    """Converts a YAML node to dicts and lists, keeping each scalar except null as the text that was written.

    So `535.10`, `010` and `yes` do not become numbers or booleans.
    """
    if isinstance(node, yaml.MappingNode):
        return {key.value: _as_typed(value) for key, value in node.value}
    if isinstance(node, yaml.SequenceNode):
        return [_as_typed(item) for item in node.value]
    return None if node.tag.endswith(":null") else node.value


def _given(value: Any) -> Any:
    """Drops the top-level null fields of a mapping, and returns any other value unchanged."""
    if not isinstance(value, dict):
        return value
    return {key: item for key, item in value.items() if item is not None}


def _numbers_restored(value: Any) -> Any:
    """Turns each `weight` and `tolerationSeconds` in an affinity or tolerations from text into an integer.

    Other programs that read the ResourceLimit need numbers there.
    """
    if isinstance(value, list):
        return [_numbers_restored(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: int(item)
        if key in ("weight", "tolerationSeconds") and str(item).lstrip("-").isdecimal()
        else _numbers_restored(item)
        for key, item in value.items()
    }


def _respelt(volumes: Any, spell: Any) -> Any:
    if not (isinstance(volumes, dict) and all(isinstance(item, dict) for item in volumes.values())):
        return volumes
    return {name: {spell(key): value for key, value in item.items()} for name, item in volumes.items()}


def _normalised(data: dict[str, str], *, empty_is_unset: bool) -> tuple[dict[str, Any], dict[str, str]]:
    values, unreadable = decode_data(data, empty_is_unset=empty_is_unset)
    for key in values.keys() & {"node_affinity", "tolerations"}:
        values[key] = _numbers_restored(values[key])
    if "volumes" in values:
        values["volumes"] = _respelt(values["volumes"], to_snake)
    affinity = values.get("node_affinity")
    if isinstance(affinity, dict) and affinity and "nodeAffinity" not in affinity:
        values["node_affinity"] = {"nodeAffinity": affinity}
    return values, {key: data[key] for key in unreadable}


@dataclass(frozen=True)
class Draft:
    """A ResourceLimit while it is read or edited: not yet validated, and independent of how it is stored."""

    name: str = ""
    namespace: str = ""
    form: Form | None = None
    description: str | None = None
    labels: dict[str, str] | None = None
    """`description` and `labels` are None if the input file leaves them out."""
    values: dict[str, Any] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    """The keys whose values cannot be parsed, kept as written so that validation reports them."""
    annotations: dict[str, str] = field(default_factory=dict)
    binary: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, stored: LimitConfigMap) -> Self:
        values, unreadable = _normalised(stored.data, empty_is_unset=stored.form is Form.ORCHESTRATOR)
        metadata = stored.metadata
        description = metadata.annotations.get(DESCRIPTION_ANNOTATION)
        return cls(
            stored.limit_name,
            metadata.namespace,
            stored.form,
            description,
            metadata.labels,
            values,
            unreadable,
            metadata.annotations,
            stored.binary_data,
        )

    @classmethod
    def read(cls, document: Document) -> "Draft":
        if document.kind == (kinds.LIMITS.api_version, kinds.LIMITS.kind):
            stored = with_text_data(document)[0].parse(LimitConfigMap)
            if stored.form is None:
                cause = stored.errors() or [f"it needs the label {Form.PLAIN.selector}"]
                raise BadInput(f"{document.place()}: not a ResourceLimit: {cause[0]}")
            return cls.of(stored)
        typed = _given(_as_typed(document.node)) if document.content else {}
        check_fields(document, typed, _Body)
        body = replace(document, content={key: _given(item) for key, item in typed.items()}).parse(_Body)
        data = {
            to_snake(key): item if isinstance(item, str) else json.dumps(item)
            for key, item in body.limits.items()
        }
        form = Form[body.form.upper()] if body.form else None
        return cls(body.name, body.namespace, form, body.description, body.labels).with_data(data)

    def with_data(self, data: dict[str, str]) -> "Draft":
        values, unreadable = _normalised(data, empty_is_unset=False)
        kept = self.without(data)
        return replace(kept, values=kept.values | values, unreadable=kept.unreadable | unreadable)

    def without(self, keys: Any) -> "Draft":
        return replace(
            self,
            values={key: item for key, item in self.values.items() if key not in keys},
            unreadable={key: item for key, item in self.unreadable.items() if key not in keys},
            binary={key: item for key, item in self.binary.items() if key not in keys},
        )

    def manifest(self, form: Form, *, is_orchestrators: bool = False) -> dict[str, Any]:
        values = _ORCHESTRATOR_UNSET | self.values if form is Form.ORCHESTRATOR else self.values
        data = {
            key: item
            if form is Form.PLAIN and key not in STRUCTURED_KEYS
            else json.dumps(item, separators=(",", ":"))
            for key, item in values.items()
        }
        labels = dict(self.labels or {})
        if form is not self.form:
            foreign = {key for other in Form if other is not form for key in _OWN_LABELS[other]}
            labels = {key: value for key, value in labels.items() if key not in foreign}
        labels |= _OWN_LABELS[form]
        metadata = {"name": form.prefix + self.name, "namespace": self.namespace, "labels": labels}
        annotations = self.annotations | {DESCRIPTION_ANNOTATION: self.description or ""}
        annotations.pop(BERTHS_ANNOTATION, None)
        if form is Form.ORCHESTRATOR and not is_orchestrators:
            annotations[BERTHS_ANNOTATION] = "true"
        # A blank value is unset in the orchestrator's form, which has to spell that as JSON.
        _, unreadable = _normalised(self.unreadable, empty_is_unset=form is Form.ORCHESTRATOR)
        return kinds.LIMITS.manifest(
            metadata | {"annotations": annotations}, data=data | unreadable, binaryData=self.binary
        )


@dataclass(frozen=True)
class Limit(Result):
    """A stored ResourceLimit, as the Python API returns it. Its JSON is also a valid request body."""

    name: str
    namespace: str
    form: FormName
    description: str
    limits: Mapping[str, Any]
    """As in a request body: `cpu`, `memoryLimit`, `nodeSelector` and so on."""
    labels: Mapping[str, str]
    created_at: Time | None
    deleted_at: Time | None
    config_map: NotInJson[str]
    errors: NotInJson[tuple[str, ...]]
    """Why the limit is invalid, if it is. Pods that get an invalid limit are refused."""

    @classmethod
    def of(cls, stored: LimitConfigMap) -> Self:
        draft, metadata = Draft.of(stored), stored.metadata
        limits = {to_camel(key): value for key, value in (draft.values | draft.unreadable).items()}
        if "volumes" in limits:
            limits["volumes"] = _respelt(limits["volumes"], to_camel)
        return cls(
            name=draft.name,
            namespace=draft.namespace,
            form="orchestrator" if stored.form is Form.ORCHESTRATOR else "specified",
            description=draft.description or "",
            limits=limits,
            labels=metadata.labels,
            created_at=metadata.creation_timestamp,
            deleted_at=metadata.deletion_timestamp,
            config_map=stored.name,
            errors=tuple(stored.errors()),
        )
