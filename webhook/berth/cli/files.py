"""Reading manifests from files, folders and standard input."""

import select
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from io import BufferedIOBase
from pathlib import Path
from typing import cast

from berth.api.common.documents import MAX_BYTES, Document, check_objects, parse_documents
from berth.model.errors import BadInput
from berth.usage.samples import MAX_LINE_BYTES

SUFFIXES = (".yaml", ".yml", ".json")
# About 50,000 samples, which take some 60 MiB once they are parsed.
MAX_BATCH_BYTES = 8 << 20
QUIET_SECONDS, MAX_BATCH_SECONDS = 0.2, 2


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


def _arrived(stream: BufferedIOBase) -> bytes:
    """Wait for some bytes, and take what follows them closely.

    A batch costs a write for each of its pods, and one read of a pipe gives only a few hundred lines.
    """
    chunks = [stream.read1(MAX_BATCH_BYTES)]
    room, deadline = MAX_BATCH_BYTES - len(chunks[0]), time.monotonic() + MAX_BATCH_SECONDS
    is_pipe = not (stream.seekable() or stream.isatty())
    while is_pipe and chunks[-1] and room and time.monotonic() < deadline:
        if not select.select([stream], [], [], QUIET_SECONDS)[0]:
            break
        chunks.append(stream.read1(room))
        room -= len(chunks[-1])
    return b"".join(chunks)


def _batches(stream: BufferedIOBase) -> Iterator[list[tuple[int, bytes]]]:
    """The numbered lines that have arrived, without waiting for the end: a daemon's pipe has none."""
    rest, count = b"", 0
    while chunk := _arrived(stream):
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
