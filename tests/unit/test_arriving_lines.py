"""How `berth usage record` batches a daemon's lines. Each batch costs a write for each of its pods."""

import os
from concurrent.futures import ThreadPoolExecutor

from berth.cli import files

LINE = b"x" * 127 + b"\n"


def batch_sizes(tmp_path, monkeypatch, lines):
    monkeypatch.setattr(files, "QUIET_SECONDS", 60)
    monkeypatch.setattr(files, "MAX_BATCH_SECONDS", 60)
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        pool.submit(pipe.write_bytes, LINE * lines)
        sizes = [sum(bool(line) for _, line in batch) for batch in files.arriving_samples(str(pipe))]
    return list(filter(None, sizes))


def test_a_backlog_in_a_pipe_is_one_batch(tmp_path, monkeypatch):
    assert batch_sizes(tmp_path, monkeypatch, 10_000) == [10_000]


def test_a_batch_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_BATCH_BYTES", 4000 * len(LINE))

    assert batch_sizes(tmp_path, monkeypatch, 10_000) == [4000, 4000, 2000]


def test_a_line_does_not_wait_for_the_next(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pipe.open("r+b", buffering=0) as daemon:
        daemon.write(b"first\nsec")

        assert next(files.arriving_samples(str(pipe))) == [(1, b"first")]


def test_a_json_array_is_read_whole_and_its_items_keep_their_lines(tmp_path):
    (file := tmp_path / "samples.json").write_text('\ufeff[\n\t{"a": 1},\n\t{\n"a": "2"}\n]\n')

    assert list(files.arriving_samples(str(file))) == [[(2, {"a": 1}), (3, {"a": "2"})]]
