"""Parsing what the API server and the scheduler send, without building more than a model reads."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from types import UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, Union, get_args, get_origin

from pydantic import AliasPath, BaseModel, ValidationError

from berth.model.base import Object

M = TypeVar("M", bound=BaseModel)

# `{},` takes 3 bytes on the wire and 600 once parsed, so a bound on bytes is no bound on memory. Here a text
# has a *cost*: about the bytes that parsing it builds.
OBJECT_COST = 500
VALUE_COST = 50
# About 15,000 JSON objects, or 150,000 strings. A usual pod has fifty of the first and 200 of the second.
MAX_OBJECT_COST = 8 << 20
# Of a document that is parsed as it comes: about 350 usual pods.
MAX_DOCUMENT_COST = 24 << 20

_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'


def _balanced(depth: int) -> bytes:
    """Build a regular expression for JSON text whose brackets are all closed, at most `depth` deep."""
    nested = rb"|[\[{]%s[\]}]" % _balanced(depth - 1) if depth else b""
    return rb'(?:[^"\[\]{}]++|%s%s)*+' % (_STRING, nested)


_UP_TO_A_BRACKET = re.compile(_balanced(8) + rb"([\[\]{}])")
_VALUE_START = re.compile(rb'\s*+([\[{]|%s|[^\s",:\[\]{}]++)' % _STRING)
_KEY = re.compile(rb"\s*+(%s)\s*+:" % _STRING)
_SEPARATOR = re.compile(rb"\s*+([,\]}]?)")
_TOKEN = re.compile(rb'%s|(\{)|\[|[^\s",:\[\]{}]++' % _STRING)


class TooLarge(Exception):
    """A document would take too much memory to parse, even with only the fields that Berth reads."""


class _Malformed(Exception):
    pass


class Narrowed(NamedTuple):
    body: bytes
    cost: int


def estimated_cost(body: bytes) -> int:
    """Estimate the bytes of memory needed to parse this JSON. Braces or commas in strings inflate it."""
    return len(body) + OBJECT_COST * body.count(b"{") + VALUE_COST * (body.count(b",") + body.count(b"["))


class _Items(NamedTuple):
    """Describes a field that is a JSON list or map of models: its opening bracket, and its items' model."""

    opener: bytes
    model: type[BaseModel]


_Shape = type[BaseModel] | _Items | dict[bytes, Any] | None
"""What to keep of a JSON value. A dict has an object's fields by quoted name, and None keeps everything."""


def _shape_of(annotation: Any) -> _Shape:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        return _shape_of(arguments[0])
    if origin in (tuple, list, dict):
        opener, item = (b"{", arguments[1]) if origin is dict else (b"[", arguments[0])
        return _Items(opener, model) if isinstance(model := _shape_of(item), type) else None
    is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
    return annotation if is_model and annotation.model_config.get("extra") != "allow" else None


@cache
def _fields_of(model: type[BaseModel]) -> dict[bytes, Any]:
    model.model_rebuild()  # Until then, a reference to a later class is only a name.
    fields: dict[bytes, Any] = {}
    for name, field in model.model_fields.items():
        alias = field.validation_alias
        path = alias.path if isinstance(alias, AliasPath) else [alias or name]
        *parents, last = (json.dumps(key).encode() for key in path)
        level = fields
        for key in parents:
            level = level.setdefault(key, {})
        level[last] = _shape_of(field.annotation)
    return fields


class _Narrower:
    """Copies from a JSON text only the fields that a model reads."""

    def __init__(self, body: bytes, most: float) -> None:
        self.kept = bytearray()
        self.built = 0
        self._body = body
        self._most = most
        self._position = 0
        self._object: type[Object] | None = None
        """The outermost Kubernetes object that is being read, to which MAX_OBJECT_COST applies."""
        self._room_ends = math.inf

    def _take(self, pattern: re.Pattern[bytes]) -> bytes:
        if not (found := pattern.match(self._body, self._position)):
            raise _Malformed
        self._position = found.end()
        return found[1]

    def _spend(self, cost: int) -> None:
        self.built += cost
        if self.built + len(self.kept) > self._most:
            raise TooLarge

    def _skip_rest(self) -> None:
        """Skip to the end of the JSON list or object that is being read."""
        depth = 1
        while depth:
            depth += 1 if self._take(_UP_TO_A_BRACKET) in b"[{" else -1

    def _skip(self) -> None:
        if self._take(_VALUE_START) in (b"[", b"{"):
            self._skip_rest()

    def _members(self) -> Iterator[None]:
        """Steps through the JSON list or object being read, and pauses for the caller to read each member."""
        separator = self._take(_SEPARATOR) or b","
        while separator == b",":
            yield
            separator = self._take(_SEPARATOR)
        if not separator:
            raise _Malformed

    def _separate(self) -> None:
        if self.kept[-1] not in b"[{":
            self.kept += b","

    def value(self, shape: _Shape, name: bytes = b"") -> None:
        start, opener = self._position, self._take(_VALUE_START)
        if isinstance(shape, _Items) and opener == shape.opener:
            self._items(shape, name)
        elif isinstance(shape, dict) and opener == b"{":
            self._fields(shape)
        elif isinstance(shape, type) and opener == b"{":
            self._model(shape)
        else:
            self._position = start
            self._copy()

    def _copy(self) -> None:
        start = self._position
        self._skip()
        self.kept += self._body[start : self._position]
        if self._object:
            for token in _TOKEN.finditer(self._body, start, self._position):
                self._spend(OBJECT_COST if token.lastindex else VALUE_COST)

    def _model(self, model: type[BaseModel]) -> None:
        if self._object or not issubclass(model, Object):
            self._fields(_fields_of(model))
            return
        self._object, self._room_ends = model, self.built + MAX_OBJECT_COST
        self._fields(_fields_of(model))
        if self.built > self._room_ends:
            del self.kept[-1]
            self.kept += b',"isOversized":true}'
        self._object, self._room_ends = None, math.inf

    def _fields(self, shapes: dict[bytes, Any]) -> None:
        self._spend(OBJECT_COST)
        self.kept += b"{"
        for _ in self._members():
            if (name := self._take(_KEY)) in shapes:
                self._separate()
                self.kept += name + b":"
                self.value(shapes[name], name)
            else:
                self._skip()
        self.kept += b"}"

    def _items(self, shape: _Items, name: bytes) -> None:
        is_map = shape.opener == b"{"
        may_be_cut = self._object and name[1:-1].decode() not in self._object.never_cut
        self.kept += shape.opener
        for _ in self._members():
            if may_be_cut and self.built > self._room_ends:
                self._skip_rest()
                break
            self._separate()
            if is_map:
                self.kept += self._take(_KEY) + b":"
            self.value(shape.model)
        self.kept += b"}" if is_map else b"]"


def narrowed(model: type[BaseModel], body: bytes, most: float = math.inf) -> Narrowed:
    """Strip the JSON `body` down to the fields that `model` reads.

    Raises TooLarge if parsing even those would take more than `most` bytes of memory.

    Once a Kubernetes object's estimated memory passes MAX_OBJECT_COST, it is marked `is_oversized`, and its
    remaining lists and maps of objects are cut short. Lists and maps of strings or numbers are kept: a label
    may be all that ties an object to its account, and parsed they take only about fifteen times their JSON
    size.
    """
    narrower = _Narrower(body, most)
    # What was kept up to the fault is no JSON either, and the parser says so.
    with suppress(_Malformed, RecursionError):
        narrower.value(model)
    return Narrowed(bytes(narrower.kept), narrower.built + len(narrower.kept))


def parse_json(model: type[M], body: bytes) -> M:
    """Parse the JSON `body` as `model`, first dropping unread fields if it is too large or too deeply nested.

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
