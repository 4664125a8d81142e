"""Refusing a field that a model does not have, with the nearest one that it does."""

import difflib
from collections.abc import Collection
from typing import Any, get_args

from pydantic.alias_generators import to_camel

from webhook.cli.base import BadInput
from webhook.cli.files import Document
from webhook.model.base import Model, Object

# Of these, the models hold only the parts that Berth reads.
_OBJECT_FIELDS = ("apiVersion", "kind", "metadata", "status")


def hint(key: str, known: Collection[str]) -> str:
    by_lower = {each.lower(): each for each in known}
    meant = difflib.get_close_matches(key.lower(), by_lower, n=1)
    return f"did you mean {by_lower[meant[0]]}?" if meant else f"it takes {', '.join(known)}"


def check_fields(document: Document, value: Any, expected: Any, path: tuple[int | str, ...] = ()) -> None:
    """A model passes over a field that it does not know, so a misspelt cap would read as no cap."""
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
