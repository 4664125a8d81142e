"""Reading manifests from files, folders and standard input."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from io import BufferedIOBase
from pathlib import Path
from typing import cast

from webhook.api.documents import MAX_BYTES, Document, check_objects, parse_documents
from webhook.api.samples import MAX_LINE_BYTES
from webhook.model.errors import BadInput

SUFFIXES = (".yaml", ".yml", ".json")


def read_file(name: str) -> list[Document]:
    try:
        if name == "-":
            return parse_documents(sys.stdin.buffer.read(MAX_BYTES + 1), "<stdin>")
        with Path(name).open("rb") as file:
            return parse_documents(file.read(MAX_BYTES + 1), name)
    except OSError as error:
        raise BadInput(f"{name}: {error.strerror}") from None


def _is_manifest(document: Document) -> bool:
    """Chart.yaml has an apiVersion and values may have a kind. With a name too, the other was forgotten."""
    metadata = document.content.get("metadata")
    return all(document.kind) or (any(document.kind) and isinstance(metadata, dict) and "name" in metadata)


def read_manifests(names: Iterable[str]) -> list[Document]:
    """A folder may hold YAML that is no manifest, such as a chart's values. A file that is named may not."""
    documents: list[Document] = []
    for name in names:
        if name != "-" and Path(name).is_dir():
            files = sorted(
                each for each in Path(name).rglob("*") if each.suffix.lower() in SUFFIXES and each.is_file()
            )
            visible = (
                each
                for each in files
                if not any(part.startswith(".") for part in each.relative_to(name).parts)
            )
            documents += (each for file in visible for each in read_file(str(file)) if _is_manifest(each))
        else:
            documents += read_file(name)
    return check_objects(documents)


def _batches(stream: BufferedIOBase) -> Iterator[list[tuple[int, bytes]]]:
    """The numbered lines that have arrived, without waiting for the end: a daemon's pipe has none."""
    rest, count = b"", 0
    while chunk := stream.read1(1 << 20):
        *lines, rest = (rest + chunk).split(b"\n")
        rest = rest[: MAX_LINE_BYTES + 1]
        yield list(enumerate(lines, start=count + 1))
        count += len(lines)
    yield [(count + 1, rest)]


def arriving_lines(file: str) -> Iterator[list[tuple[int, bytes]]]:
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as stream:
            yield from _batches(cast(BufferedIOBase, stream))
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}") from None
