"""A real Prometheus that scrapes the sandbox, with the shipped rules loaded."""

import asyncio
import json
import re
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

import yaml

from berth.sandbox.control_plane import fetch_packages, free_ports
from tests.harness.cluster import EXAMPLES
from tests.harness.sandbox import get
from tests.harness.waiting import eventually

RULES, DASHBOARD = EXAMPLES / "monitoring" / "rules.yaml", EXAMPLES / "monitoring" / "dashboard.json"


def queries(which):
    if which == "metrics":
        return set(re.findall(r"\bberth_\w+", RULES.read_text()))
    panels = json.loads(DASHBOARD.read_bytes())["panels"]
    return [target["expr"].replace("$__rate_interval", "1m") for each in panels for target in each["targets"]]


@contextmanager
def prometheus(sandbox, folder):
    """Yields a function that runs a query."""
    program = asyncio.run(fetch_packages("prometheus", ["prometheus >=2.34"])) / "prometheus"
    jobs = {
        "berth-admission": sandbox.replicas,
        "berth-extender": ["extender"],
        "berth-controller": ["controller"],
    }
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES)],
        "scrape_configs": [
            {
                "job_name": job,
                "static_configs": [
                    {"targets": [sandbox.health[each].removeprefix("http://") for each in names]}
                ],
            }
            for job, names in jobs.items()
        ],
    }
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    address, log = f"127.0.0.1:{free_ports(1)[0]}", folder / "prometheus.log"

    def query(expression):
        reply = get(f"http://{address}/api/v1/query?{urlencode({'query': expression})}").json()
        assert reply["status"] == "success", reply
        return reply["data"]["result"]

    command = [program, "--config.file=prometheus.yaml", f"--web.listen-address={address}"]
    with log.open("w") as sink, subprocess.Popen(command, cwd=folder, stderr=sink) as process:
        try:
            eventually(lambda: process.poll() is not None or "Server is ready" in log.read_text())
            assert process.poll() is None, log.read_text()
            yield query
        finally:
            process.kill()
