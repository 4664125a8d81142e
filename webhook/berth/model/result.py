"""How a result becomes JSON: each field is written as its type says, under its name in camelCase."""

from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, Field, PlainSerializer, TypeAdapter
from pydantic.alias_generators import to_camel

from berth.model.formats import format_time, format_units, json_number

T = TypeVar("T")

Time = Annotated[datetime, PlainSerializer(format_time)]
Number = Annotated[Decimal, PlainSerializer(json_number, return_type=int | float)]
Units = Annotated[Decimal, PlainSerializer(format_units)]
"""Cores, bytes or a count, written as a Kubernetes quantity such as "500m"."""
Exact = Annotated[Decimal, PlainSerializer(lambda value: f"{value:f}")]
"""A decimal that is written as text with every digit, as money must be."""

NotInJson = Annotated[T, Field(exclude=True)]
UnlessNone = Annotated[T, Field(exclude_if=lambda value: value is None)]
UnlessEmpty = Annotated[T, Field(exclude_if=lambda value: not value)]


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def named(name: str) -> Any:
    """Return an `Annotated` marker that makes a result's field appear as `name` in JSON."""
    return Field(serialization_alias=name)


class Result:
    """The base of a dataclass that the API returns, and that a command can print as JSON."""

    __pydantic_config__ = ConfigDict(alias_generator=to_camel)

    def to_json(self) -> dict[str, Any]:
        """Return this result as the JSON data that the matching command prints with `-o json`."""
        kind: type = type(self)
        data: dict[str, Any] = _adapter(kind).dump_python(self, mode="json", by_alias=True)
        return data
