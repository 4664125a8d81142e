"""`collect`, `usage record`, metering and `bill`, at a usual size and at ten times that."""

import asyncio
import json
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, aclosing
from functools import partial
from itertools import count
from timeit import timeit

from bench.clusters import in_turns, only, without_berth
from bench.load import create_all
from bench.results import Row, Samples, Size, table
from berth.api.resources.resources import Publication
from berth.billing.accrual import advanced, opening
from berth.billing.checkpoint import read_progress
from berth.billing.holdings import Contract, Holding, Membership
from berth.billing.recorder import Recorder
from berth.cluster import kinds
from berth.cluster.client import connect
from berth.cluster.credentials import Target
from berth.cluster.publisher import Destination
from berth.collector import Schedule, collect
from berth.model.account import Prices
from berth.model.names import MONTH_LABEL
from berth.model.statement import DAY, HOUR, Month, Statement, Terms, statement_name
from tests.harness import objects
from tests.harness.cluster import BERTH, run
from tests.harness.metered import MeteredCluster
from tests.harness.sandbox import Sandbox
from tests.harness.simulation import virtual_loop
from tests.harness.values import amounts

USUAL, LARGE = "usual", "ten times"
MONTH = Month(2025, 1)
TERMS = Terms(plan="pro", prices=Prices(currency="USD", per_hour={"cpu": "0.03", "memory": "0.004"}))
SIZE = amounts(cpu="250m", memory="256Mi", disk="1Gi")
PODS_PER_ACCOUNT, ROUND_SECONDS, SAMPLES_PER_POD = 10, 15, 60

Job = Callable[[], float]
"""Does the work once, and returns the seconds that it took."""


def _cpu_seconds(work: Callable[[], object]) -> float:
    return timeit(work, timer=time.process_time, number=1)


def _recorder(accounts: int, now: int) -> Recorder:
    """As a controller has it once it has listed the cluster. Everything has run since the month began."""
    recorder = Recorder()
    for name in (f"account-{number}" for number in range(accounts)):
        recorder.saw_account(name, Contract(name, TERMS, MONTH.start), now)
        recorder.saw_namespace(name, Membership(name, MONTH.start), now)
        for number in range(PODS_PER_ACCOUNT):
            recorder.saw(Holding(f"{number}-{name}", name, SIZE, MONTH.start), now)
    recorder.settle(now, was_blind=True)
    return recorder


class Meter:
    """The controller's accrual, three weeks into a month, without its reads and writes."""

    def __init__(self, accounts: int) -> None:
        self._recorder = _recorder(accounts, MONTH.start + 21 * DAY)
        self._uids = map(str, count())
        self.statements = self._advanced(
            opening(f"account-{number}", MONTH.start) for number in range(accounts)
        )

    def _advanced(self, statements: Iterable[Statement]) -> list[Statement]:
        return [advanced(each, self._recorder.history, self._recorder.settled) for each in statements]

    def run(self, seconds: int, every: int) -> None:
        """Each account starts a pod that lives a moment, once in `every` seconds."""
        begin = self._recorder.settled
        for number, now in enumerate(range(begin + 1, begin + seconds + 1, every)):
            for each in self.statements:
                self._recorder.saw(
                    Holding(next(self._uids), each.account, SIZE, now, now + 1 + number % 3), now
                )
        self._recorder.settle(begin + seconds, was_blind=False)
        self.statements = self._advanced(self.statements)


def _lap(accounts: int) -> Job:
    return partial(_cpu_seconds, partial(Meter(accounts).run, ROUND_SECONDS, ROUND_SECONDS))


def _busy_turn(remembered_seconds: int) -> Job:
    """The turn's own work is the same at both sizes."""
    meter = Meter(1)
    meter.run(remembered_seconds, 1)
    return partial(_cpu_seconds, partial(meter.run, ROUND_SECONDS, 1))


async def _minute(cluster: MeteredCluster, changing: list[str]) -> list[str]:
    """Plays a minute in which each of these accounts starts a pod, and returns the cells of its row."""
    cluster.writes.clear()
    began, behind = time.process_time(), 0.0
    for second in range(60):
        for name in changing[second * len(changing) // 60 : (second + 1) * len(changing) // 60]:
            cluster.run_pod(name, f"at-{int(time.time())}")
        await asyncio.sleep(1)
        behind = max(behind, time.time() - (await read_progress(cluster)).stated)
    cpu_share = (time.process_time() - began) / 60
    writes = (len(cluster.written(plural)) / 60 for plural in ("statements", "leases"))
    return [*(f"{each:.1f}" for each in writes), f"{100 * cpu_share:.1f}", f"{behind:.0f}"]


async def _leader_rows(accounts: int) -> list[list[str]]:
    """The leader's real jobs, against an API server in memory that answers at once, on a virtual clock."""
    names = [f"account-{number}" for number in range(accounts)]
    cluster = MeteredCluster(*names)
    leader = (await cluster.replica()).lead()
    await asyncio.sleep(70)
    rows = {"Nothing is held": await _minute(cluster, [])}
    for name in names:
        cluster.run_pod(name)
    await asyncio.sleep(70)
    rows["Each holds a pod"] = await _minute(cluster, [])
    rows["A tenth start a pod each minute"] = await _minute(cluster, names[::10])
    rows["All do"] = await _minute(cluster, names)
    rows["All do, twice as often"] = await _minute(cluster, names * 2)
    await leader.crash()
    return [[f"{accounts:,}", load, *cells] for load, cells in rows.items()]


def leader_table(sizes: Iterable[int]) -> str:
    with virtual_loop() as runner:
        rows = [row for accounts in sizes for row in runner.run(_leader_rows(accounts))]
    heads = ["Statements a second", "Leases a second", "CPU, % of a core", "Oldest bill, s"]
    return table(["Accounts", "Load", *heads], rows)


class Site:
    """A control plane with that many hosts, pods and Statements. Berth's servers are down."""

    def __init__(self, sandbox: Sandbox, size: int) -> None:
        self.sandbox, self.size, self._cluster = sandbox, size, sandbox.cluster
        self._tenant = self._cluster.tenant("enterprise")
        sandbox.hold("kube-controller-manager")  # It would delete the pods, whose nodes do not exist.
        self._new_hosts = (f"new-{number}" for number in count())
        holder = objects.small(asks={"seat": 1})
        made = [
            *(objects.resource_set(f"host-{number}", "Host", gpu=4, swap=64) for number in range(size)),
            *(
                objects.pod(self._tenant.namespace, holder, name=f"pod-{number}", nodeName=f"host-{number}")
                for number in range(size)
            ),
            *map(_manifest, Meter(size).statements),
        ]
        create_all(self._cluster, made)

    def jobs(self) -> dict[str, Job]:
        size = self.size
        return {
            "`collect`, a host's report among N hosts": self.host_report,
            "`collect`, a host's first report among N hosts": self.first_host_report,
            "`collect`, N licence checkouts by N pods": self.licence_report,
            f"`usage record`, {SAMPLES_PER_POD} samples for each of N/40 pods": self.record,
            "Metering's CPU, start-up with N accounts": partial(
                _cpu_seconds, partial(_recorder, size, MONTH.start + HOUR)
            ),
            "Metering's CPU, a turn for each of N accounts": _lap(size),
            "Metering's CPU, a busy account's turn after 5N seconds": _busy_turn(5 * size),
            "`bill`, N accounts as CSV": self.bill,
        }

    def _report(self, destination: Destination, printed: object) -> float:
        """From running the script until its figures are stored."""
        file = self._cluster.scratch / "printed.json"
        file.write_text(json.dumps(printed))

        async def once() -> float:
            async with connect(Target(str(self._cluster.kubeconfig))) as client:
                reports = collect(client, destination, ["cat", str(file)], Schedule(30, 90, False))
                async with aclosing(reports):
                    began, outcome = time.perf_counter(), await anext(reports)
                    assert isinstance(outcome, Publication), outcome
                    return time.perf_counter() - began

        return asyncio.run(once())

    def host_report(self) -> float:
        return self._report(Destination("host-0", "Host"), {"gpu": 4, "swap": 63})

    def first_host_report(self) -> float:
        host = self._cluster.node(name=next(self._new_hosts))
        return self._report(Destination(host, "Host"), {"gpu": 4, "swap": 64})

    def licence_report(self) -> float:
        checkouts = {f"pod-{number}": 1 for number in range(self.size)}
        seats = {"value": self.size, "outside": self.size, "checkouts": checkouts}
        return self._report(Destination("licences", "Floating"), {"seat": seats})

    def record(self) -> float:
        """The command with its start-up, fed through a pipe in the order of time."""
        tenant = self._tenant
        samples = (
            {
                "containerId": f"{tenant.namespace}/pod-{number}/main",
                "accountId": tenant.name,
                "cpuUsageMillicores": minute,
                "memoryUsageBytes": minute << 20,
                "diskUsageBytes": minute << 20,
            }
            for minute in range(SAMPLES_PER_POD)
            for number in range(max(1, self.size // 40))
        )
        lines, command = "\n".join(map(json.dumps, samples)), [*BERTH, "usage", "record", "-f-"]
        return timeit(lambda: run(command, self._cluster.kubeconfig, lines).must(), number=1)

    def bill(self) -> float:
        return timeit(lambda: self._cluster.berth("bill", "--month", MONTH, "-ocsv").must(), number=1)


def _manifest(statement: Statement) -> dict:
    metadata = {"name": statement_name(statement.account, MONTH), "labels": {MONTH_LABEL: str(MONTH)}}
    fields = statement.model_dump(mode="json", exclude={"metadata"}, exclude_none=True)
    return kinds.STATEMENTS.manifest(metadata, **fields)


def measure(size: Size, samples: Samples) -> list[Row | str]:
    with ExitStack() as stack:
        sites = [Site(stack.enter_context(without_berth()), each) for each in size((200, 2000), (4,))]
        usual, large = sites[0], sites[-1]
        jobs = {site: site.jobs() for site in sites}
        for name in jobs[usual]:
            for label, site in in_turns([(USUAL, usual), (LARGE, large)], size(3, 1)):
                with only(site.sandbox, [each.sandbox for each in sites]):
                    samples.add(jobs[site][name](), name, label)
    names = list(jobs[usual])
    lines = (
        [name, *(f"{1000 * samples.median(name, each):,.1f}" for each in (USUAL, LARGE))] for name in names
    )
    return [
        *(Row(f"{name}: ten times N", samples.ratios((name, LARGE), (name, USUAL)), 12) for name in names),
        table(["ms", f"N = {usual.size:,}", f"N = {large.size:,}"], lines),
        leader_table(site.size for site in sites),
    ]
