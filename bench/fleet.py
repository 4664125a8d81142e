"""2,000 accounts that each run a server: Berth at rest, metering their changes, and suspending half."""

import asyncio
import json
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from bench.clusters import at_default_rates, cpu_seconds, processes
from bench.creates import new_pod, roomy_accounts
from bench.load import create_all, p99_while, send
from bench.peers import add_namespaces
from bench.results import Row, Samples, Size, table
from tests.harness import objects
from tests.harness.api import path
from tests.harness.cluster import Cluster
from tests.harness.sandbox import Sandbox, peak_mib, started
from tests.harness.waiting import eventually

SERVERS = {"berth-0": "admission", "extender": "extender", "controller": "controller"}
REQUESTS, STATEMENTS, SECONDS = "requests", "statements", "seconds"


def _counters(sandbox: Sandbox) -> Counter[str]:
    """The time, and what Berth has asked of the API server, written, and spent in CPU seconds."""
    families = text_string_to_metric_families(sandbox.cluster.call("GET", "/metrics").message)
    dispatched = next(each for each in families if each.name == "apiserver_flowcontrol_dispatched_requests")
    counts = cpu_seconds(processes(sandbox))
    counts[REQUESTS] = sum(each.value for each in dispatched.samples if each.labels["flow_schema"] == "berth")
    counts[STATEMENTS] = sandbox.metric("berth_statement_writes_total", "controller")
    counts[SECONDS] = time.monotonic()
    return counts


def _bills_behind(cluster: Cluster) -> float:
    """How many seconds the oldest bill is behind."""
    lease = cluster.get("Lease", "berth-metering", "berth-system")
    progress = json.loads(lease["metadata"]["annotations"]["berth.mcp/metering"])
    instants = [progress["stated"], *progress.get("behind", {}).values()]
    return time.time() - min(datetime.fromisoformat(each).timestamp() for each in instants)


def _open_accounts(sandbox: Sandbox, names: list[str]) -> None:
    cluster = sandbox.cluster
    create_all(cluster, (objects.account(name, "free") for name in names))
    add_namespaces(cluster, [objects.namespace(name, name) for name in names])
    create_all(cluster, (objects.workload("ReplicaSet", name, objects.small()) for name in names))

    def are_shown_running() -> bool:
        used = (each.get("status", {}).get("used", {}) for each in cluster.list("Account"))
        return sum(each.get("cpu") == "10m" for each in used) == len(names)

    eventually(are_shown_running, 900, pause=min(10, len(names) / 10))
    eventually(lambda: len(cluster.list("Statement")) >= len(names), 300, pause=1)


def _period(sandbox: Sandbox, seconds: int, changing: Sequence[str]) -> tuple[Counter[str], float]:
    """Starts a pod in each of `changing` over `seconds`. Returns the cost, and the oldest bill's age."""
    cluster, before, behind = sandbox.cluster, _counters(sandbox), 0.0
    for second in range(seconds):
        if names := changing[second::seconds]:
            create_all(cluster, (objects.pod(name, objects.small()) for name in names))
        behind = max(behind, _bills_behind(cluster))
        time.sleep(max(0, before[SECONDS] + second + 1 - time.monotonic()))
    return _counters(sandbox) - before, behind


def _loads(sandbox: Sandbox, names: list[str], others: list[str], seconds: int) -> list[Row | str]:
    """Only `others` start pods, so the accounts that are suspended later have one each."""
    periods = {
        "At rest": _period(sandbox, seconds, []),
        "A tenth start a pod each minute": _period(sandbox, seconds, others[: len(names) // 10]),
        "Four tenths do": _period(sandbox, seconds, others[: 4 * len(names) // 10]),
    }
    lines = (
        [
            load,
            *(f"{spent[each] / spent[SECONDS]:.1f}" for each in (REQUESTS, STATEMENTS)),
            *(f"{100 * spent[each] / spent[SECONDS]:.1f}" for each in SERVERS),
            f"{behind:.0f}",
        ]
        for load, (spent, behind) in periods.items()
    )
    heads = ["Requests a second", "Statements a second", *(f"{each}, % CPU" for each in SERVERS.values())]
    rest, _ = periods["At rest"]
    return [
        table([f"{len(names):,} accounts", *heads, "Oldest bill, s"], lines),
        Row(
            "Requests to the API server in a minute at rest",
            [60 * rest[REQUESTS] / rest[SECONDS]],
            120,
            unit="",
        ),
        Row("The oldest bill", [max(behind for _, behind in periods.values())], 60, unit="s"),
        *(
            Row(f"Peak memory: {role}", [peak_mib(sandbox.pid(name))], unit="MiB")
            for name, role in SERVERS.items()
        ),
    ]


def _patch_all(cluster: Cluster, names: Sequence[str], changes: dict) -> None:
    send(cluster, (("PATCH", path("Account", name), json.dumps(changes).encode()) for name in names), 16)


def _cost_of_suspending(sandbox: Sandbox, names: Sequence[str], suspend: Callable[[], None]) -> Counter[str]:
    """Runs `suspend`, and returns what was spent until the last of these accounts' pods was ended."""
    before = _counters(sandbox)
    ended = sandbox.log("controller").count('"pod ended"') + len(names)
    suspend()
    eventually(lambda: sandbox.log("controller").count('"pod ended"') >= ended, 1200, pause=0.5)
    return _counters(sandbox) - before


def _until_it_has_a_pod(cluster: Cluster, namespace: str) -> float:
    """The milliseconds from a new ReplicaSet to its pod, for which it queues with every tenant's."""
    with cluster.watching("Pod", namespace) as events:
        began = time.monotonic()
        cluster.create(objects.workload("ReplicaSet", namespace, objects.small(), name=objects.unique("new")))
        eventually(lambda: any(each["type"] == "ADDED" for each in events), 300, pause=0.01)
        return 1000 * (time.monotonic() - began)


def _suspensions(
    sandbox: Sandbox, few: list[str], many: list[str], size: Size, samples: Samples
) -> list[Row]:
    cluster, seconds = sandbox.cluster, size(3, 0.3)
    direct, managed = roomy_accounts(cluster, 2)
    build = partial(new_pod, direct)
    edits = {"edited": {"spec": {"overrides": {"weight": 2}}}, "suspended": {"spec": {"suspended": True}}}

    def suspend_many() -> None:
        rounds = size(4, 1)
        for number in range(rounds):
            for name in edits:
                patching = asyncio.to_thread(_patch_all, cluster, many[number::rounds], edits[name])
                samples.add(p99_while(cluster, build, patching), "p99", name)
        for _ in range(size(12, 1)):
            time.sleep(size(10, 0))  # A queue needs time to grow, and a frozen controller to catch up.
            samples.add(_until_it_has_a_pod(cluster, managed), "replica set", "pods end")
            samples.add(p99_while(cluster, build, asyncio.sleep(seconds)), "p99", "pods end")
            with sandbox.frozen("controller"):
                samples.add(p99_while(cluster, build, asyncio.sleep(seconds)), "p99", "none end")

    with at_default_rates(sandbox):
        for _ in range(size(5, 1)):
            samples.add(_until_it_has_a_pod(cluster, managed), "replica set", "quiet")
        small = _cost_of_suspending(sandbox, few, partial(_patch_all, cluster, few, edits["suspended"]))
        large = _cost_of_suspending(sandbox, many, suspend_many)
    return [
        Row(
            f"Create p99 while {len(many):,} accounts are suspended, against another edit of as many",
            samples.ratios(("p99", "suspended"), ("p99", "edited")),
            1.5,
        ),
        Row(
            "Create p99 while their pods are ended, against quiet",
            samples.ratios(("p99", "pods end"), ("p99", "none end")),
            2,
        ),
        Row(
            "From a new ReplicaSet to its pod meanwhile",
            samples.values["replica set", "pods end"],
            1000,
            unit="ms",
        ),
        Row(
            f"The controller's CPU for suspending {len(many):,} accounts, against {len(few)}",
            [large["controller"] / max(small["controller"], 0.01)],
            12,
        ),
    ]


def measure(size: Size, samples: Samples) -> list[Row | str]:
    names = [f"tenant-{number}" for number in range(size(2000, 20))]
    few, many = names[::20], names[1::2]
    with (
        tempfile.TemporaryDirectory() as folder,
        started(Path(folder), "--nodes=8", "--replicas=1") as sandbox,
    ):
        _open_accounts(sandbox, names)
        return [
            *_loads(sandbox, names, sorted({*names} - {*few, *many}), size(60, 1)),
            *_suspensions(sandbox, few, many, size, samples),
        ]
