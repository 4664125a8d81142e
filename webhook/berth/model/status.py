"""The status of an Account or a ResourceSet. It is for people to read: no verdict or grant depends on it."""

from typing import Annotated, Any

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from berth.model.base import Model, Object
from berth.model.quantity import Quantity


class Status(Model):
    used: dict[str, Quantity] = Field(default_factory=dict)
    hard: dict[str, Quantity] = Field(default_factory=dict)
    """An Account's totals, with its overrides applied."""
    scope: tuple[str, ...] = ()
    """What was summed: an Account's namespaces, or a ResourceSet's resource names."""
    summary: dict[str, str] = Field(default_factory=dict)
    """For kubectl's columns."""
    is_readable: bool = Field(default=True, exclude=True)


def _or_unreadable(given: Any, parse: ValidatorFunctionWrapHandler) -> Any:
    try:
        return parse(given)
    except ValidationError:
        return Status(is_readable=False)


class WithStatus(Object):
    status: Annotated[Status, WrapValidator(_or_unreadable)] = Status()
    """Junk here must not make the spec unreadable."""
