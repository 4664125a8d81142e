"""The benchmark, at a tiny size. It starts its own sandboxes, so it goes before the shared one is up."""

import re
import sys

import pytest

from bench.__main__ import PARTS
from tests.harness.cluster import ROOT, run

pytestmark = pytest.mark.package


@pytest.mark.parametrize("part", PARTS)
def test_each_part_of_the_benchmark_runs(part):
    command = [sys.executable, "-m", "bench", "--tiny", f"--only={part}"]

    assert re.search(r"\| \d+\.\d+ x", run(command, seconds=600, PYTHONPATH=str(ROOT)).must())
