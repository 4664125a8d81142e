"""Changing and checking an Account's spec as it is stored, so that unknown fields are kept."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, TypeAlias, get_origin

from pydantic.alias_generators import to_camel

from berth.api.common.arguments import as_text, distinct_names
from berth.api.common.documents import hint, without_none
from berth.api.common.overlay import Overlay
from berth.cluster.resolve import Settings, find_limit
from berth.model.account import AccountSpec, PlanSpec
from berth.model.base import Model, Object
from berth.model.errors import BadInput
from berth.model.limit_schema import check_bytes
from berth.model.names import DISK, MEMORY, STORAGE
from berth.model.quantity import parse_size
from berth.policy.injection.reference import search_path
from berth.policy.pod_policy import Reference, Violation

Mode: TypeAlias = Literal["enforce", "observe"]

_IN_BYTES = (MEMORY, DISK, STORAGE)


class StoredAccount(Object):
    """It reads even when the spec does not fit Berth's model, so that such an Account can be mended."""

    spec: dict[str, Any] = {}


@dataclass(frozen=True)
class Rule:
    """Pods that have all of `labels` get the ResourceLimit `limit`."""

    labels: Mapping[str, str]
    limit: str


def _fields(model: type[Model]) -> dict[str, Any]:
    return {to_camel(name): without_none(field.annotation) for name, field in model.model_fields.items()}


def _is_section(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Model)


def nested_overrides(flat: Mapping[str, str]) -> dict[str, Any]:
    """From `total.cpu` to `total: {cpu: …}`. A resource's own name may have dots. An empty value is None."""
    nested: dict[str, Any] = {}
    for path, value in flat.items():
        section, expected, key = nested, PlanSpec, path
        while _is_section(expected) and "." in key:
            name, _, key = key.partition(".")
            if not isinstance(section.setdefault(name, {}), dict):
                raise BadInput(f"the override {name} is given both as a whole and by its keys")
            section, expected = section[name], _fields(expected).get(name, dict)
        section[key] = value or None
    return nested


def _typed(value: Any, expected: Any, path: tuple[str, ...]) -> Any:
    """A part of the overrides, with each value of the JSON type that the API server wants."""
    place = ".".join(path)
    if value is None:
        return None
    if not (_is_section(expected) or get_origin(expected) is dict):
        text = as_text(value) if isinstance(value, Decimal) else str(value)
        try:
            if path[-1] in _IN_BYTES and path[0] not in ("prices", "requestShare"):
                check_bytes(parse_size(text))
            return int(text) if expected is int else text
        except ValueError as error:
            cause = f"{text!r} is not a whole number" if expected is int else error
            raise BadInput(f"the override {place}: {cause}") from None
    if not isinstance(value, Mapping):
        raise BadInput(f"the override {place} has keys, so name one, as in total.cpu")
    if not _is_section(expected):
        return {key: _typed(item, str, (*path, key)) for key, item in value.items()}
    known = _fields(expected)
    if unknown := next((key for key in value if key not in known), None):
        raise BadInput(f"a plan has no field {'.'.join((*path, unknown))!r}; {hint(unknown, known)}")
    return {key: _typed(item, known[key], (*path, key)) for key, item in value.items()}


def _merged(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """As a JSON merge patch: mappings merge, and None removes. A mapping that this empties goes too."""
    result = dict(stored)
    for key, value in changes.items():
        if isinstance(value, dict):
            value = _merged(result.get(key, {}), value) or None
        if value is None:
            result.pop(key, None)
        else:
            result[key] = value
    return result


@dataclass(frozen=True)
class SpecChanges:
    """What is None stays as it is. An empty value removes its setting."""

    plan: str | None = None
    mode: Mode | None = None
    overrides: Mapping[str, Any] | None = None
    rules: Iterable[Rule] | None = None
    default_limit: str | None = None
    allowed_limits: Iterable[str] | None = None

    def as_patch(self) -> dict[str, Any]:
        patch: dict[str, Any] = {
            key: text for key, text in (("plan", self.plan), ("mode", self.mode)) if text
        }
        if self.overrides:
            patch["overrides"] = _typed(self.overrides, PlanSpec, ())
        if self.rules is not None:
            patch["resourceLimitRules"] = [
                {"selector": {"matchLabels": dict(rule.labels)}, "resourceLimit": rule.limit}
                for rule in self.rules
            ] or None
        if self.default_limit is not None:
            patch["defaultResourceLimit"] = self.default_limit or None
        if self.allowed_limits is not None:
            patch["allowedResourceLimits"] = distinct_names(self.allowed_limits, "allowed_limits") or None
        return patch


def patched_spec(stored: StoredAccount | None, patch: Mapping[str, Any]) -> dict[str, Any]:
    return _merged(stored.spec if stored else {}, patch)


async def limit_faults(
    overlay: Overlay, spec: AccountSpec, namespaces: Sequence[str], settings: Settings
) -> list[str]:
    """For each limit that the Account names, why admission would refuse a pod that got it."""
    references = [
        *(
            Reference(rule.resource_limit, f"rule {number} of the Account")
            for number, rule in enumerate(spec.resource_limit_rules, start=1)
        ),
        Reference(spec.default_resource_limit or "", "the Account's defaultResourceLimit"),
        *(
            Reference(name, "the Account's allowedResourceLimits")
            for name in spec.allowed_resource_limits or ()
        ),
    ]
    faults: dict[str, str] = {}
    for reference in (reference for reference in references if reference.name):
        for namespace in namespaces or settings.shared_namespaces[:1]:
            chosen = await find_limit(overlay, reference, namespace, spec, settings)
            path = search_path(namespace, settings.shared_namespaces, spec)
            # A limit that looks absent may be in a namespace that the caller may not read.
            if isinstance(chosen, Violation) and overlay.hidden.isdisjoint(path):
                faults.setdefault(reference.name, chosen.message)
    return list(faults.values())
