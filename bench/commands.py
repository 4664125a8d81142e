"""Each command and its Python call, on a cluster of a usual size and on one ten times that."""

import asyncio
import json
import resource
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from statistics import median

from bench.clusters import SCHEDULING, in_turns, only, with_berth
from bench.command_list import POD, WAITER, Command, commands
from bench.load import create_all
from bench.results import Row, Samples, Size, table
from berth import Berth
from berth.cluster import kinds
from berth.cluster.events import event_manifest, pod_reference
from berth.model.base import Key
from berth.model.names import REFUSAL_TOPIC, REFUSED, SCHEDULER, SIZES
from berth.model.usage import usage_name
from berth.usage.rules import FRESH_FOR, sampled
from tests.harness import objects
from tests.harness.cluster import BERTH, run
from tests.harness.objects import LIMIT, PARKED
from tests.harness.sandbox import Sandbox

USUAL, LARGE = "usual", "ten times"


def _day_of_usage(pod: dict) -> dict:
    hours = [datetime.now(UTC) - timedelta(hours=each) for each in range(24)]
    seen = [sampled(dict.fromkeys(SIZES, 5), hour, FRESH_FOR).model_dump(mode="json") for hour in hours]
    history = {hour: point for each in seen for hour, point in each["history"].items()}
    owner = pod["metadata"]
    metadata = {"name": usage_name(owner["name"], owner["uid"]), "namespace": owner["namespace"]}
    return kinds.POD_USAGES.manifest(metadata, containers={"main": seen[0] | {"history": history}})


def _refusal(namespace: str) -> dict:
    about = pod_reference(Key(namespace, "refused"), "")
    return event_manifest(about, REFUSED, "exceeded quota " * 10, topic=REFUSAL_TOPIC, identity="")


def _manifests(count: int) -> str:
    made = (
        objects.workload("Deployment", "large", objects.small(), name=f"w{number}") for number in range(count)
    )
    roomy = [objects.account("large", "enterprise"), objects.namespace("large", "large")]
    return "\n".join(map(json.dumps, [*roomy, *made]))


class Site:
    """Each account has a refusal, and a pod with a day of usage and an earlier version of its limit.

    For every ten there is a host, and a pod that waits for a seat. Of the servers, only admission runs.
    """

    def __init__(self, label: str, sandbox: Sandbox, accounts: int) -> None:
        self.label, self.sandbox, self.accounts = label, sandbox, accounts
        self.workloads = max(1, accounts // 4)
        self._manifests = _manifests(self.workloads)
        self.commands = commands(self._manifests)
        cluster, names = sandbox.cluster, [f"account-{number}" for number in range(accounts)]
        outdated = {"labels": {LIMIT: "small"}, "annotations": {"berth.mcp/applied": "small@earlier"}}
        seated = objects.small(asks={"seat": 1})
        cluster.berth("enforcement", "off").must()
        create_all(cluster, [objects.limit("small"), objects.resource_set("licences", seat=1)])
        create_all(cluster, map(objects.account, names))
        create_all(cluster, (objects.namespace(name, name) for name in names))
        create_all(cluster, (objects.manifest("v1", "ServiceAccount", "default", name) for name in names))
        create_all(cluster, (objects.pod(n, objects.small(), name=POD, **outdated, **PARKED) for n in names))
        create_all(cluster, [*map(_day_of_usage, cluster.list("Pod")), *map(_refusal, names)])
        create_all(
            cluster, (objects.pod(n, seated, name=WAITER, schedulerName=SCHEDULER) for n in names[::10])
        )
        create_all(cluster, (objects.resource_set(f"host-{name}", "Host", gpu=4) for name in names[::10]))
        cluster.berth("enforcement", "on").must()

    def _run(self, program: list, codes: tuple[int, ...] = (0,)) -> None:
        cluster = self.sandbox.cluster
        result = run(program, cluster.kubeconfig, self._manifests, KUBECACHEDIR=str(cluster.scratch))
        if result.code not in codes:
            result.must()

    def time_light_programs(self, samples: Samples) -> None:
        def spent() -> float:
            usage = resource.getrusage(resource.RUSAGE_CHILDREN)
            return usage.ru_utime + usage.ru_stime

        kubectl = [self.sandbox.folder / "bin" / "kubectl", "get", "accounts"]
        self._run(kubectl)  # So that its discovery is cached.
        programs = {"kubectl": kubectl, "list": [*BERTH, "account", "list"], "help": [*BERTH, "--help"]}
        for name, program in programs.items():
            before = spent()
            self._run(program)
            samples.add(spent() - before, "cpu", name, self.label)

    def time_command(self, samples: Samples, command: Command) -> None:
        begun = time.monotonic()
        self._run([*BERTH, *command.words.split()], command.codes)
        samples.add(time.monotonic() - begun, "command", command.words, self.label)

    async def time_calls(self, samples: Samples) -> None:
        async with Berth.connect(kubeconfig=self.sandbox.cluster.kubeconfig) as berth:
            for words, call, _ in self.commands:
                if call:
                    begun = time.monotonic()
                    await call(berth)
                    samples.add(time.monotonic() - begun, "call", words, self.label)


def _results(samples: Samples, usual: Site, large: Site) -> list[Row | str]:
    def against_kubectl(name: str, site: Site) -> list[float]:
        return samples.ratios(("cpu", name, site.label), ("cpu", "kubectl", site.label))

    def milliseconds(*key: str) -> str:
        return f"{1000 * samples.median(*key):,.0f}" if key in samples.values else "-"

    timed = dict.fromkeys(key[1] for key in samples.values if key[0] == "command")
    growth = {
        words: samples.ratios(("call", words, large.label), ("call", words, usual.label))
        for words, call, _ in usual.commands
        if call
    }
    steepest = max(growth, key=lambda words: median(growth[words]))
    columns = [(way, site) for way in ("command", "call") for site in (usual, large)]
    report = [1000 * seconds for seconds in samples.values["command", "report", large.label]]
    return [
        Row("`berth --help`: CPU against `kubectl get accounts`", against_kubectl("help", usual), 3),
        *(
            Row(
                f"`berth account list`, {site.accounts:,} accounts: CPU against kubectl's",
                against_kubectl("list", site),
                5,
            )
            for site in (usual, large)
        ),
        Row(f"`berth report`, {large.accounts:,} accounts with a pod each", report, 10_000, unit="ms"),
        Row(f"The call that grows most with ten times the accounts: `{steepest}`", growth[steepest], 12),
        table(
            [
                f"ms. `check -f` reads {usual.workloads} and {large.workloads} workloads",
                *(f"{way.capitalize()}, {site.accounts:,} accounts" for way, site in columns),
            ],
            (
                [f"`{words}`", *(milliseconds(way, words, site.label) for way, site in columns)]
                for words in timed
            ),
        ),
    ]


def measure(size: Size, samples: Samples) -> list[Row | str]:
    held = (*SCHEDULING, "controller", "kube-controller-manager")
    with ExitStack() as stack:
        sites = [
            Site(label, stack.enter_context(with_berth(without=held)), accounts)
            for label, accounts in size({USUAL: 200, LARGE: 2000}, {USUAL: 1}).items()
        ]
        sandboxes = [site.sandbox for site in sites]
        for site in in_turns(sites, size(3, 1)):
            with only(site.sandbox, sandboxes):
                site.time_light_programs(samples)
                asyncio.run(site.time_calls(samples))
                for command in size(
                    site.commands, [each for each in site.commands if each.words == "report"]
                ):
                    site.time_command(samples, command)
        for site in sites:
            with only(site.sandbox, sandboxes):
                site.time_command(samples, Command("uninstall"))
    return _results(samples, sites[0], sites[-1])
