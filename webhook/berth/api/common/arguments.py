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
    try:
        return parse(given)
    except ValidationError as error:
        raise BadInput("; ".join(describe_errors(error))) from None
    except ValueError as error:
        raise BadInput(str(error)) from None


def distinct_names(given: Iterable[str], parameter: str) -> list[str]:
    """A string is an iterable of names too, each of one letter, and no type checker objects."""
    if isinstance(given, str):
        raise BadInput(f"{parameter} takes a list of names, such as [{given!r}]")
    return list(dict.fromkeys(given))


def as_text(quantity: Quantity) -> str:
    """A Decimal would turn a small fraction into an exponent, and a quantity rounds that up."""
    if isinstance(quantity, Decimal) and abs(quantity.adjusted()) < MAX_LENGTH:
        return f"{quantity:f}"
    return str(quantity)
