"""A server between its start and its first answer."""

import subprocess
import sys

from berth.runtime.shipped import shipped
from tests.harness.cluster import environment


def test_sigterm_during_the_imports_meets_a_handler():
    """PID 1 gets no other signal. Without a handler, this process would die of it, with the status -15."""
    command = [sys.executable, "-X", "importtime", "-m", "berth", "serve", "admission"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment()) as process:
        next(line for line in process.stderr if "typer" in line)
        process.terminate()
        process.communicate()

    assert process.returncode == 143


def test_every_container_has_time_to_start_and_is_ready_only_by_readyz():
    pods = [each["spec"]["template"]["spec"] for each in shipped() if each["kind"] == "Deployment"]
    containers = [container for pod in pods for container in pod["containers"]]

    assert len(containers) == 4
    for container in containers:
        startup = container["startupProbe"]
        assert startup["httpGet"] == container["livenessProbe"]["httpGet"]
        assert startup["periodSeconds"] * startup["failureThreshold"] >= 300
        assert container["readinessProbe"]["httpGet"]["path"] == "/readyz"
