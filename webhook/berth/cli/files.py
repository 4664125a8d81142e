"""Reading manifests and usage samples from files, folders and standard input."""

import re
import select
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from io import BufferedIOBase
from pathlib import Path
from typing import Any, cast

from berth.api.common.documents import MAX_BYTES, Document, check_objects, parse_documents
from berth.model.errors import BadInput
from berth.usage.samples import MAX_LINE_BYTES

SUFFIXES = (".yaml", ".yml", ".json")
# About 50,000 samples, which take some 60 MiB once they are parsed.
MAX_BATCH_BYTES = 8 << 20
QUIET_SECONDS, MAX_BATCH_SECONDS = 0.2, 2


@contextmanager
def _opened(name: str) -> Iterator[BufferedIOBase]:
    """Open a file, or standard input for `-`. A failure to open or read it raises BadInput."""
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb") as stream:
            yield cast(BufferedIOBase, stream)
    except OSError as error:
        raise BadInput(f"{name}: {error.strerror}") from None


def read_file(name: str) -> list[Document]:
    with _opened(name) as stream:
        return parse_documents(stream.read(MAX_BYTES + 1), "<stdin>" if name == "-" else name)


def _is_manifest(document: Document) -> bool:
    """Whether a YAML document looks like a Kubernetes object, unlike a Helm chart's values or Chart.yaml.

    An object has an apiVersion and a kind, or one of the two and a metadata.name.
    """
    metadata = document.content.get("metadata")
    return all(document.kind) or (any(document.kind) and isinstance(metadata, dict) and "name" in metadata)


def read_manifests(names: Iterable[str]) -> list[Document]:
    """Read the objects in files and folders. In a folder, YAML that is no manifest is skipped."""
    documents: list[Document] = []
    for name in names:
        if name != "-" and Path(name).is_dir():
            for file in sorted(Path(name).rglob("*")):
                is_hidden = any(part.startswith(".") for part in file.relative_to(name).parts)
                if file.suffix.lower() in SUFFIXES and file.is_file() and not is_hidden:
                    documents += filter(_is_manifest, read_file(str(file)))
        else:
            documents += read_file(name)
    return check_objects(documents)


def _arrived(stream: BufferedIOBase) -> bytes:
    """Wait for bytes from a stream, and on a pipe keep reading until it goes quiet or the batch is full.

    One read of a pipe gives only a few hundred samples, and every batch costs an API write for each pod.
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


def arriving_samples(file: str) -> Iterator[Sequence[tuple[int, bytes | dict[str, Any]]]]:
    """Yield a file's usage samples in batches as they arrive, each sample with its line number.

    A daemon's pipe has no end to wait for. Only a JSON array is read to its end, and is then one batch.
    """
    rest, count = b"", 0
    with _opened(file) as stream:
        while chunk := _arrived(stream):
            if not count and re.match(rb"(\xef\xbb\xbf)?\s*\[\s*(\{|\]|$)", rest + chunk):
                items = parse_documents(rest + chunk + stream.read(MAX_BYTES), file)
                yield [(item.node.start_mark.line + 1, item.content) for item in items]
                return
            *lines, rest = (rest + chunk).split(b"\n")
            rest = rest[: MAX_LINE_BYTES + 1]
            yield [(number, line) for number, line in enumerate(lines, start=count + 1) if line.strip()]
            count += len(lines)
    yield [(count + 1, rest)] if rest.strip() else []
