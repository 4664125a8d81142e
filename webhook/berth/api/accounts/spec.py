"""Changing and checking an Account's spec as it is stored, so that unknown fields are kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, TypeAlias, get_origin

from berth.api.common.arguments import as_text
from berth.api.common.documents import fields_of, hint
from berth.api.common.overlay import Overlay
from berth.cluster import kinds
from berth.cluster.resolve import Settings, find_limit
from berth.model.account import AccountSpec, PlanSpec
from berth.model.base import Model, Object
from berth.model.errors import BadInput
from berth.model.limit_schema import check_bytes
from berth.model.quantity import parse_size
from berth.model.resource_names import is_bytes
from berth.policy.injection.reference import search_path
from berth.policy.pod_policy import Reference, Violation

Mode: TypeAlias = Literal["enforce", "observe"]


class StoredAccount(Object):
    """An Account with its spec unparsed, so that an invalid one can still be read and mended."""

    spec: dict[str, Any] = {}


STORED_ACCOUNTS = kinds.ACCOUNTS.read_as(StoredAccount)


@dataclass(frozen=True)
class Rule:
    """An Account's rule that pods with all of `labels` get the ResourceLimit `limit`."""

    labels: Mapping[str, str]
    limit: str


def _is_section(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Model)


def nested_overrides(flat: Mapping[str, str]) -> dict[str, Any]:
    """Nests dotted keys: `total.cpu` becomes `total: {cpu: …}`. An empty value becomes None."""
    nested: dict[str, Any] = {}
    for path, value in flat.items():
        section, expected, key = nested, PlanSpec, path
        while _is_section(expected) and "." in key:
            name, _, key = key.partition(".")
            if not isinstance(section.setdefault(name, {}), dict):
                raise BadInput(f"the override {name} is given both as a whole and by its keys")
            section, expected = section[name], fields_of(expected).get(name, dict)
        section[key] = value or None
    return nested


def typed_overrides(value: Any, expected: Any = PlanSpec, path: tuple[str, ...] = ()) -> Any:
    """Validates an Account's overrides against a Plan's fields, and converts each value to its JSON type.

    In a recursive call, `value` is the part at `path`, and `expected` is the type of that part.
    """
    place = ".".join(path)
    if value is None:
        return None
    if not (_is_section(expected) or get_origin(expected) is dict):
        text = as_text(value) if isinstance(value, Decimal) else str(value)
        try:
            if is_bytes(path[-1]) and path[0] not in ("prices", "requestShare"):
                check_bytes(parse_size(text))
            return int(text) if expected is int else text
        except ValueError as error:
            cause = f"{text!r} is not a whole number" if expected is int else error
            raise BadInput(f"the override {place}: {cause}") from None
    if not isinstance(value, Mapping):
        raise BadInput(f"the override {place} has keys, so name one, as in total.cpu")
    if not _is_section(expected):
        return {key: typed_overrides(item, str, (*path, key)) for key, item in value.items()}
    known = fields_of(expected)
    if unknown := next((key for key in value if key not in known), None):
        raise BadInput(f"a plan has no field {'.'.join((*path, unknown))!r}; {hint(unknown, known)}")
    return {key: typed_overrides(item, known[key], (*path, key)) for key, item in value.items()}


def merged(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Applies `changes` to `stored` as a JSON merge patch, and also drops a mapping that is left empty."""
    result = dict(stored)
    for key, value in changes.items():
        if isinstance(value, dict):
            value = merged(result.get(key, {}), value) or None
        if value is None:
            result.pop(key, None)
        else:
            result[key] = value
    return result


async def limit_faults(
    overlay: Overlay, spec: AccountSpec, namespaces: Sequence[str], settings: Settings
) -> list[str]:
    """Returns admission's refusal for each ResourceLimit that an Account names and its pods cannot get."""
    references = [
        Reference(rule.resource_limit, f"rule {number} of the Account")
        for number, rule in enumerate(spec.resource_limit_rules, start=1)
    ]
    references.append(Reference(spec.default_resource_limit or "", "the Account's defaultResourceLimit"))
    for name in spec.allowed_resource_limits or ():
        references.append(Reference(name, "the Account's allowedResourceLimits"))
    faults: dict[str, str] = {}
    for reference in (reference for reference in references if reference.name):
        for namespace in namespaces or settings.shared_namespaces[:1]:
            chosen = await find_limit(overlay, reference, namespace, spec, settings)
            path = search_path(namespace, settings.shared_namespaces, spec)
            # A limit that looks absent may be in a namespace that the caller may not read.
            if isinstance(chosen, Violation) and overlay.hidden.isdisjoint(path):
                faults.setdefault(reference.name, chosen.message)
    return list(faults.values())
