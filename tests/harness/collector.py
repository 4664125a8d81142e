"""`berth resource collect`, which runs until it is stopped."""

import subprocess
from contextlib import contextmanager

from tests.harness.cluster import BERTH, environment
from tests.harness.objects import unique


@contextmanager
def collecting(user, tmp_path, *arguments):
    errors = tmp_path / unique("errors")
    with errors.open("w") as sink:
        process = subprocess.Popen(
            [*BERTH, *map(str, arguments)],
            env=environment(user.kubeconfig),
            stdout=subprocess.DEVNULL,
            stderr=sink,
        )
    try:
        yield errors
        assert process.poll() is None
    finally:
        process.terminate()
    assert process.wait(20) == 0
