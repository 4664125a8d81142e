"""The one family of errors that the API raises and the command line prints."""

import re
from collections.abc import Callable, Sequence
from typing import Any


def _as_argument(name: str, value: str | None) -> str:
    if value is None:
        return f"{name}=True"
    return f"{name}={value!r}" if value else f"{name}="


class BerthError(Exception):
    """The base class of every error that Berth's API raises.

    A `remedy` names options in braces, which Python and the command line each spell their own way: `{force}`
    is a switch, `{host=}` takes a value, and `{mode=observe}` is given one.
    """

    def __init__(self, cause: str, remedy: str = "") -> None:
        self._cause, self._remedy = cause, remedy
        super().__init__(self.describe(_as_argument))

    def describe(self, spell: Callable[[str, str | None], str]) -> str:
        remedy = re.sub(r"\{(\w+)(?:=(\w*))?\}", lambda found: spell(found[1], found[2]), self._remedy)
        return f"{self._cause}; {remedy}" if remedy else self._cause


class BadInput(BerthError):
    """The call or its input is wrong."""


class Refused(BerthError):
    """The call was understood, and the answer is no."""


class NotFound(Refused):
    """What the call names does not exist."""


class AlreadyExists(Refused):
    """The name is taken."""


class Incomplete(BerthError):
    """The cluster holds objects that Berth cannot read. `partial` is the result without them."""

    def __init__(self, cause: str, objects: Sequence[str], partial: Any) -> None:
        super().__init__(cause)
        self.objects = tuple(objects)
        self.partial = partial
