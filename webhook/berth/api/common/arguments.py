"""Validates and converts the arguments that callers pass to the Python API."""

from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import TypeAlias, TypeVar

from pydantic import ValidationError

from berth.model.base import describe_errors
from berth.model.errors import BadInput
from berth.model.quantity import MAX_LENGTH

T = TypeVar("T")
U = TypeVar("U")

Quantity: TypeAlias = str | int | float | Decimal
"""A Kubernetes quantity such as "500m" or "2Gi", or a number of cores, bytes or units."""


def checked(parse: Callable[[T], U], given: T) -> U:
    """Returns `parse(given)`, and raises BadInput with the cause if `given` is invalid."""
    try:
        return parse(given)
    except ValidationError as error:
        raise BadInput("; ".join(describe_errors(error))) from None
    except ValueError as error:
        raise BadInput(str(error)) from None


def distinct_names(given: Iterable[str], parameter: str) -> list[str]:
    """Returns the names in `given` without repeats. Raises BadInput if `given` is one string, not a list."""
    if isinstance(given, str):
        raise BadInput(f"{parameter} takes a list of names, such as [{given!r}]")
    return list(dict.fromkeys(given))


def as_text(quantity: Quantity) -> str:
    """Formats a quantity as text. A Decimal is written without an exponent, which parsing would round up."""
    if isinstance(quantity, Decimal) and abs(quantity.adjusted()) < MAX_LENGTH:
        return f"{quantity:f}"
    return str(quantity)
