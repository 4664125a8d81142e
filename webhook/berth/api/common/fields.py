"""Refusing a field that a model does not have, with the nearest one that it does."""

from collections.abc import Collection
from types import NoneType
from typing import Any, get_args

from pydantic.alias_generators import to_camel

from berth.api.common.documents import Document
from berth.model.base import Model, Object
from berth.model.errors import BadInput
from berth.model.spelling import did_you_mean

# Of these, the models hold only the parts that Berth reads.
_OBJECT_FIELDS = ("apiVersion", "kind", "metadata", "status")


def hint(key: str, known: Collection[str]) -> str:
    return did_you_mean(key, known) or f"it takes {', '.join(known)}"


def without_none(annotation: Any) -> Any:
    """`X` for `X | None`."""
    options = get_args(annotation)
    return options[0] if len(options) == 2 and options[1] is NoneType else annotation


def check_fields(document: Document, value: Any, expected: Any, path: tuple[int | str, ...] = ()) -> None:
    """A model passes over a field that it does not know, so a misspelt cap would read as no cap."""
    expected = without_none(expected)
    if isinstance(value, list):
        for index, each in enumerate(value):
            check_fields(document, each, next(iter(get_args(expected)), None), (*path, index))
    elif isinstance(value, dict) and isinstance(expected, type) and issubclass(expected, Model):
        known = {to_camel(name): each.annotation for name, each in expected.model_fields.items()}
        known |= dict.fromkeys(_OBJECT_FIELDS if issubclass(expected, Object) else ())
        for key, each in value.items():
            if key not in known:
                raise BadInput(
                    f"{document.place_of_key(path, key)}: unknown field {key!r}; {hint(key, known)}"
                )
            check_fields(document, each, known[key], (*path, key))
