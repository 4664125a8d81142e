"""Parsing what the API server and the scheduler send, within a bound on what that builds."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError

from berth.model.narrowing import estimated_cost, narrowed

M = TypeVar("M", bound=BaseModel)

# Of a document that is parsed as it comes: about 350 usual pods.
MAX_DOCUMENT_COST = 24 << 20


def parse_json(model: type[M], body: bytes) -> M:
    """Parse `body`, narrowed first if it is too costly or too deep.

    Anyone who may write an object can nest its `managedFields` deeper than the parser follows, and one
    tenant's object must not make a whole list unreadable.
    """
    if estimated_cost(body) <= MAX_DOCUMENT_COST:
        try:
            return model.model_validate_json(body)
        except ValidationError as error:
            if "recursion limit" not in error.errors(include_input=False)[0]["msg"]:
                raise
    return model.model_validate_json(narrowed(model, body).body)
