"""Parses YAML and JSON manifests, and keeps each object's file and line for error messages."""

import codecs
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from types import NoneType
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.alias_generators import to_camel

from berth.model.base import Model, Object, describe_errors
from berth.model.errors import BadInput
from berth.model.formats import did_you_mean
from berth.model.readings import name_invisible

# Of these fields, the models hold only the parts that Berth reads.
_OBJECT_FIELDS = ("apiVersion", "kind", "metadata", "status")

M = TypeVar("M", bound=BaseModel)

MAX_BYTES = 32 << 20
# A few aliases can stand for billions of values, and libyaml follows any depth on the C stack.
MAX_VALUES, MAX_DEPTH = 2_000_000, 100


class _Loader(yaml.CSafeLoader):
    """A YAML loader that reads a date, or a lone `=`, as text, as kubectl does."""

    yaml_implicit_resolvers = {
        first: [resolver for resolver in resolvers if not resolver[0].endswith((":timestamp", ":value"))]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }


@dataclass(frozen=True)
class Document:
    """One object parsed from a manifest, with its file name and its YAML node, which has line numbers."""

    content: dict[str, Any]
    file: str
    node: yaml.Node

    @property
    def kind(self) -> tuple[str, str]:
        return str(self.content.get("apiVersion", "")), str(self.content.get("kind", ""))

    def place(self, path: Iterable[int | str] = (), key: str | None = None) -> str:
        """Returns FILE:LINE of the value at `path`, or of its nearest parent if that value is missing.

        With `key`, the value is a mapping, and the line returned is the one where `key` is written.
        """
        node = self.node
        for step in path:
            node = _child(node, step) or node
        if key is not None and isinstance(node, yaml.MappingNode):
            node = next((name for name, _ in node.value if name.value == key), node)
        return f"{self.file}:{node.start_mark.line + 1}"

    def parse(self, model: type[M]) -> M:
        try:
            return model.model_validate(self.content)
        except ValidationError as error:
            places = (self.place(fault["loc"]) for fault in error.errors())
            lines = (f"{place}: {text}" for place, text in zip(places, describe_errors(error), strict=True))
            raise BadInput("\n".join(lines)) from None


def _child(node: yaml.Node, step: int | str) -> yaml.Node | None:
    if isinstance(node, yaml.MappingNode):
        return next((value for key, value in reversed(node.value) if key.value == step), None)
    if isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
        found: yaml.Node = node.value[step]
        return found
    return None


class _Extent(NamedTuple):
    values: int
    characters: int
    depth: int


def _check_size(content: bytes, file: str) -> None:
    """Raises BadInput if the YAML would be too large or too deeply nested once its aliases are expanded.

    Also raises a YAML error for a no-break space that stands where a space was meant.
    """
    anchors: dict[str | None, _Extent] = {}
    # For each open collection: its anchor, the totals at its start, and the deepest level inside it so far.
    opened: list[tuple[str | None, _Extent]] = []
    values = characters = 0
    for event in yaml.parse(content, _Loader):
        added = _Extent(1, 0, 0)
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, _Extent(values, characters, 0)))
            # Until it is closed, an alias to it is a cycle.
            anchors[event.anchor] = _Extent(MAX_VALUES, 0, 0)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            anchors[anchor] = _Extent(values - start.values, characters - start.characters, start.depth + 1)
            added = _Extent(1, 0, start.depth + 1)
        elif isinstance(event, yaml.ScalarEvent):
            # In place of an indent, or after a dash or a key, YAML would take it for part of a word.
            if not event.style and re.match(r"(-|\S+:)?\xa0", event.value):
                mark = cast(yaml.Mark, event.start_mark)
                raise yaml.MarkedYAMLError(problem="a word starts with a blank", problem_mark=mark)
            added = anchors[event.anchor] = _Extent(1, len(event.value), 0)
        elif isinstance(event, yaml.AliasEvent):
            added = anchors.get(event.anchor, added)
        values, characters = values + added.values, characters + added.characters
        if opened and added.depth > opened[-1][1].depth:
            opened[-1] = (opened[-1][0], opened[-1][1]._replace(depth=added.depth))
        if values > MAX_VALUES or len(opened) + added.depth > MAX_DEPTH:
            raise BadInput(f"{file}: has over {MAX_VALUES:,} values, or is nested over {MAX_DEPTH} deep")
        if characters > MAX_BYTES:
            raise BadInput(f"{file}: is larger than {MAX_BYTES >> 20} MiB once its aliases are expanded")


def _check_keys(node: yaml.Node) -> None:
    """Raises a YAML error if a document repeats a top-level key, which suggests a missing `---`."""
    seen = set()
    for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
        if str(key.value) in seen and key.value != "<<":
            problem = f"the key {key.value!r} comes twice; is a --- missing?"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        seen.add(str(key.value))


def _without_marks(content: bytes) -> bytes:
    """Returns the text as UTF-8 without byte order marks. Concatenated files may have one mark each."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        with suppress(UnicodeDecodeError):  # The YAML reader says where.
            content = content.decode("utf-16").encode()
    return re.sub(rb"(?m)(?:^|(?<=\}))\xef\xbb\xbf", b"", content) if codecs.BOM_UTF8 in content else content


def _stream_as_list(content: bytes) -> bytes:
    """Turns consecutive JSON objects, as jq prints them, into one JSON list with the same line numbers."""
    text, starts = content.decode("latin-1"), [0]
    decoder, opening = json.JSONDecoder(), re.compile(r"\s*(?=\{)")
    with suppress(ValueError, RecursionError):  # It may still be YAML, whose reader also says what is wrong.
        found = opening.match(text)
        while found and (found := opening.match(text, decoder.raw_decode(text, found.end())[1])):
            starts.append(found.end())
    if len(starts) == 1:
        return content
    return b"[%s\n]" % b",".join(content[start:end] for start, end in pairwise([*starts, len(content)]))


def _json_as_yaml(content: bytes) -> bytes:
    """Replaces each escaped surrogate pair in JSON with its character, which a YAML parser can read.

    Content that does not begin like JSON is returned unchanged.
    """

    def join(found: re.Match[bytes]) -> bytes:
        return str(json.loads(b'"%s"' % found[0])).encode() if found[1] else found[0]

    is_json = content.lstrip().startswith((b"{", b"["))
    return re.sub(rb"(?i)\\\\|(\\ud[89ab]\w\w\\ud[c-f]\w\w)", join, content) if is_json else content


def _without_nulls(value: Any) -> Any:
    """Drops every null field, at any depth, as the API server does."""
    if isinstance(value, dict):
        return {str(key): _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _flatten(value: Any, node: yaml.Node, file: str) -> Iterator[Document]:
    if isinstance(value, dict) and str(value.get("kind")).endswith("List") and "items" in value:
        # The API's own lists say the kind once, for all of their items.
        implied = {"apiVersion": value.get("apiVersion", ""), "kind": value["kind"].removesuffix("List")}
        items = value["items"] if isinstance(value["items"], list) else [value["items"]]
        value = [implied | item if isinstance(item, dict) else item for item in items]
        node = _child(node, "items") or node
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _flatten(item, _child(node, index) or node, file)
    elif value is not None:
        yield Document(value if isinstance(value, dict) else {}, file, node)


def parse_documents(content: bytes, file: str) -> list[Document]:
    if len(content) > MAX_BYTES:
        raise BadInput(f"{file}: is larger than {MAX_BYTES >> 20} MiB")
    documents: list[Document] = []
    try:
        content = _json_as_yaml(_stream_as_list(_without_marks(content)))
        _check_size(content, file)
        for node in yaml.compose_all(content, _Loader):
            _check_keys(node)
            documents += _flatten(_without_nulls(_Loader("").construct_document(node)), node, file)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        blanks = name_invisible(b"".join(content.splitlines()[line - 1 : line]).decode(errors="replace"))
        raise BadInput(f"{file}:{line}: not valid YAML or JSON: {error.problem}{blanks}") from None
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise BadInput(f"{file}:{line}: not UTF-8 text: {error.reason}") from None
    except (ValueError, LookupError, AttributeError) as error:  # How PyYAML fails on a tag such as !!bool.
        raise BadInput(f"{file}: not valid YAML or JSON: a value does not suit its type: {error}") from None
    return documents


Manifests: TypeAlias = str | bytes | Mapping[str, Any] | Iterable[Mapping[str, Any] | Document]
"""Kubernetes manifests: YAML or JSON text, one parsed object, or several parsed objects."""


def as_documents(given: Manifests) -> list[Document]:
    if isinstance(given, str | bytes):
        return parse_documents(given.encode(errors="replace") if isinstance(given, str) else given, "<text>")
    documents = []
    for index, item in enumerate([given] if isinstance(given, Mapping) else given):
        if isinstance(item, Document):
            documents.append(item)
            continue
        try:
            text = json.dumps(item, default=str)
        except (TypeError, ValueError, RecursionError) as error:
            raise BadInput(f"<object {index}>: cannot be written as JSON: {error}") from None
        documents += parse_documents(text.encode(), f"<object {index}>")
    return documents


def check_objects(documents: list[Document]) -> list[Document]:
    if unnamed := next((document for document in documents if not all(document.kind)), None):
        raise BadInput(f"{unnamed.place()}: not a Kubernetes object: it needs apiVersion and kind")
    if not documents:
        raise BadInput("the input holds no Kubernetes object")
    return documents


def with_text_data(document: Document) -> tuple[Document, list[str]]:
    """Converts the unquoted numbers in a ConfigMap's `data` to strings, spelt as in the file.

    Returns the converted ConfigMap, and the keys whose values were converted.
    """
    data, node = document.content.get("data"), _child(document.node, "data")
    if not (isinstance(data, dict) and node):
        return document, []
    bare = {
        key: (_child(node, key) or node).value for key, item in data.items() if type(item) in (int, float)
    }
    return replace(document, content=document.content | {"data": data | bare}), list(bare)


def hint(key: str, known: Collection[str]) -> str:
    return did_you_mean(key, known) or f"it takes {', '.join(known)}"


def fields_of(model: type[Model]) -> dict[str, Any]:
    """Maps each of a model's JSON field names to the field's type. `X | None` is reported as `X`."""

    def required(annotation: Any) -> Any:
        options = get_args(annotation)
        return options[0] if len(options) == 2 and options[1] is NoneType else annotation

    return {to_camel(name): required(field.annotation) for name, field in model.model_fields.items()}


def check_fields(document: Document, value: Any, expected: Any, path: tuple[int | str, ...] = ()) -> None:
    """Raises BadInput if `value` has a field, at any depth, that the `expected` model does not define."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            check_fields(document, item, next(iter(get_args(expected)), None), (*path, index))
    elif isinstance(value, dict) and isinstance(expected, type) and issubclass(expected, Model):
        known = fields_of(expected) | dict.fromkeys(_OBJECT_FIELDS if issubclass(expected, Object) else ())
        for key, item in value.items():
            if key not in known:
                raise BadInput(f"{document.place(path, key)}: unknown field {key!r}; {hint(key, known)}")
            check_fields(document, item, known[key], (*path, key))
