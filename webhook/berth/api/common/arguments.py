"""Checking what a caller passes."""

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
"""As Kubernetes writes one, such as "500m" or "2Gi", or a number of cores, bytes or units."""


def checked(parse: Callable[[T], U], given: T) -> U:
    """Returns `parse(given)`, and raises BadInput with the cause if `given` is invalid."""
    try:
        return parse(given)
    except ValidationError as error:
        raise BadInput("; ".join(describe_errors(error))) from None
    except ValueError as error:
        raise BadInput(str(error)) from None


def distinct_names(given: Iterable[str], parameter: str) -> list[str]:
    """Lists the names without repeats. It refuses a lone string, which would be read letter by letter."""
    if isinstance(given, str):
        raise BadInput(f"{parameter} takes a list of names, such as [{given!r}]")
    return list(dict.fromkeys(given))


def as_text(quantity: Quantity) -> str:
    """Writes a quantity as text. A Decimal gets no exponent, since parsing would round that up."""
    if isinstance(quantity, Decimal) and abs(quantity.adjusted()) < MAX_LENGTH:
        return f"{quantity:f}"
    return str(quantity)
