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
    """The arguments of a call to Berth's API, or the files that it was given, are invalid."""


class Refused(BerthError):
    """Berth understood the request, and will not carry it out."""


class NotFound(Refused):
    """The object that the request names does not exist."""


class AlreadyExists(Refused):
    """An object cannot be created, because one of that name exists."""


class Incomplete(BerthError):
    """A result leaves out stored objects that Berth cannot parse. `partial` is the result without them."""

    def __init__(self, cause: str, objects: Sequence[str], partial: Any) -> None:
        super().__init__(cause)
        self.objects = tuple(objects)
        self.partial = partial
