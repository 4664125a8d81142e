"""Parsing what the API server sends."""

import re
from typing import TypeVar

from pydantic import BaseModel, ValidationError

M = TypeVar("M", bound=BaseModel)

_FIELDS = re.compile(rb'"fieldsV1": ?(?=[\[{])')
_UP_TO_A_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+([\[\]{}])')


def _without_managed_fields(body: bytes) -> bytes:
    kept, position = [], 0
    while found := _FIELDS.search(body, position):
        kept += [body[position : found.end()], b"null"]
        position, depth = found.end(), 0
        while step := _UP_TO_A_BRACKET.match(body, position):
            position, depth = step.end(), depth + (1 if step[1] in b"[{" else -1)
            if not depth:
                break
        else:
            break
    return b"".join([*kept, body[position:]])


def parse_json(model: type[M], body: bytes) -> M:
    """Anyone who may write an object can nest its `managedFields` deeper than the parser follows.

    No verdict depends on them, and one tenant's object must not make a whole list unreadable.
    """
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        if error.errors(include_input=False)[0]["type"] != "json_invalid":
            raise
    return model.model_validate_json(_without_managed_fields(body))
