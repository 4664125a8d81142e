"""Each command and its Python call, on a cluster of a usual size and on one ten times that."""

import asyncio
import json
import resource
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from bench.clusters import without_berth
from bench.results import Row, Samples, Size, table
from berth import Berth
from tests.harness import objects
from tests.harness.cluster import BERTH, Cluster, run
from tests.harness.load import at_once
from tests.harness.objects import LIMIT, PARKED

ONE = "account-0"


class Command(NamedTuple):
    words: str
    call: Callable[[Berth, str], Awaitable[object]]
    """It is also given the text of the file that `check` reads."""


COMMANDS = [
    Command("account list", lambda berth, _: berth.accounts.list()),
    Command(f"account get {ONE}", lambda berth, _: berth.accounts.get(ONE)),
    Command(f"account apply {ONE} --plan pro", lambda berth, _: berth.accounts.apply(ONE, plan="pro")),
    Command(f"check --account {ONE} --cpu 1", lambda berth, _: berth.check_size(ONE, cpu="1")),
    Command("check -f -", lambda berth, text: berth.check(text)),
    Command(f"explain account/{ONE}", lambda berth, _: berth.explain(f"account/{ONE}")),
    Command("refusals -A", lambda berth, _: berth.refusals(all_namespaces=True)),
    Command("limit list", lambda berth, _: berth.limits.list()),
    Command(
        "limit update small --cpu 1 --dry-run",
        lambda berth, _: berth.limits.update("small", {"cpu": "1"}, dry_run=True),
    ),
    Command("limit sync small --dry-run", lambda berth, _: berth.limits.sync("small", dry_run=True)),
    Command("resource snapshot", lambda berth, _: berth.resources.snapshot()),
    Command(f"usage show --account {ONE}", lambda berth, _: berth.usage.of_account(ONE)),
    Command("report", lambda berth, _: berth.report()),
    Command("recommend", lambda berth, _: berth.recommend()),
]


def _add_accounts(cluster: Cluster, numbers: range) -> None:
    """Each with one namespace, and one pod that has an earlier version of the limit."""
    names = [f"account-{number}" for number in numbers]
    metadata = {"labels": {LIMIT: "small"}, "annotations": {"berth.mcp/applied": "small@earlier"}}
    for build in (
        objects.account,
        lambda name: objects.namespace(name, name),
        lambda name: objects.manifest("v1", "ServiceAccount", "default", name),
        lambda name: objects.pod(name, objects.small(), **metadata, **PARKED),
    ):
        at_once(cluster.create, list(map(build, names)), workers=8)


def _manifests(count: int) -> str:
    made = (
        objects.workload("Deployment", "large", objects.small(), name=f"w{number}") for number in range(count)
    )
    roomy = [objects.account("large", "enterprise"), objects.namespace("large", "large")]
    return "\n".join(map(json.dumps, [*roomy, *made]))


def _process_seconds(cluster: Cluster, command: list, stdin: str = "") -> tuple[float, float]:
    """Of CPU, and on the clock."""

    def now() -> tuple[float, float]:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime, time.monotonic()

    before = now()
    run(command, cluster.kubeconfig, stdin, KUBECACHEDIR=str(cluster.scratch)).must()
    after = now()
    return after[0] - before[0], after[1] - before[1]


async def _time_calls(cluster: Cluster, samples: Samples, scale: str, text: str) -> None:
    async with Berth.connect(kubeconfig=cluster.kubeconfig) as berth:
        for command in COMMANDS:
            begun = time.monotonic()
            await command.call(berth, text)
            samples.add(time.monotonic() - begun, "call", command.words, scale)


def measure(size: Size, samples: Samples) -> list[Row | str]:
    accounts, workloads = size(200, 1), size(50, 1)
    with without_berth() as sandbox:
        cluster = sandbox.cluster
        sandbox.hold("kube-controller-manager")
        cluster.create(objects.limit("small"))
        light = {
            "kubectl": [sandbox.folder / "bin" / "kubectl", "get", "accounts"],
            "list": [*BERTH, "account", "list"],
            "help": [*BERTH, "--help"],
        }
        for scale, factor, first in (("usual", 1, 0), ("tenfold", 10, accounts)):
            _add_accounts(cluster, range(first, accounts * factor))
            text = _manifests(workloads * factor)
            _process_seconds(cluster, light["kubectl"])  # Its discovery is cached from here on.
            for _ in range(size(5, 1)):
                for name, words in light.items():
                    samples.add(_process_seconds(cluster, words)[0], "cpu", name, scale)
            asyncio.run(_time_calls(cluster, samples, scale, text))
            for command in size(COMMANDS, [each for each in COMMANDS if each.words == "report"]):
                seconds = _process_seconds(cluster, [*BERTH, *command.words.split()], text)[1]
                samples.add(seconds, "command", command.words, scale)

    def against_kubectl(name: str, scale: str) -> list[float]:
        return samples.ratios(("cpu", name, scale), ("cpu", "kubectl", scale))

    def milliseconds(*key: str) -> str:
        return f"{1000 * samples.median(*key):,.0f}" if key in samples.values else "-"

    scales = {"usual": f"{accounts:,} accounts", "tenfold": f"{10 * accounts:,} accounts"}
    columns = [(way, scale) for way in ("command", "call") for scale in scales]
    report = [1000 * seconds for seconds in samples.values["command", "report", "tenfold"]]
    return [
        Row("`berth --help`: CPU against `kubectl get accounts`", against_kubectl("help", "usual"), 3),
        *(
            Row(f"`berth account list`, {title}: CPU against kubectl's", against_kubectl("list", scale), 8)
            for scale, title in scales.items()
        ),
        Row(f"`berth report`, {scales['tenfold']} with a pod each", report, 10_000, unit="ms"),
        table(
            [
                f"One run, in ms. `check -f` reads {workloads} and {10 * workloads} workloads",
                *(f"{way.capitalize()}, {scales[scale]}" for way, scale in columns),
            ],
            (
                [f"`{command.words}`", *(milliseconds(way, command.words, scale) for way, scale in columns)]
                for command in COMMANDS
            ),
        ),
    ]
