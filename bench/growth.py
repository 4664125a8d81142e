"""A cluster that fills up once, and how the servers fare at each size."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle

from bench.clusters import SCHEDULING, cpu_seconds, released, with_berth
from bench.creates import new_pod, roomy_accounts
from bench.feed import server_pod
from bench.load import create_all, creation, p99_while, send
from bench.results import Row, Samples, Size, table
from tests.harness.cluster import ROOT, run
from tests.harness.sandbox import Sandbox, peak_mib
from tests.harness.waiting import eventually

REPLICA = "berth-0"
SERVERS = {REPLICA: "admission", "extender": "extender", "controller": "controller"}
ACCOUNTS = {"small": "in small accounts", "large": "in the account that has half"}


@dataclass
class Growth:
    sandbox: Sandbox
    namespaces: list[str]
    size: Size
    samples: Samples
    filled: int = 0

    def fill_to(self, pods: int) -> None:
        """Half go into the first account."""
        places = [*self.namespaces, *self.namespaces[:1] * len(self.namespaces)]
        made = (server_pod(places[n % len(places)], n, f"host-{n % 500}") for n in range(self.filled, pods))
        create_all(self.sandbox.cluster, made)
        self.filled = pods

    def start_up(self, server: str) -> None:
        started, key = time.monotonic(), (str(self.filled), server)
        with released(self.sandbox, server):
            self.samples.add(time.monotonic() - started, "start-up", *key)
            self.samples.add(peak_mib(self.sandbox.pid(server)), "memory", *key)

    def admission(self) -> None:
        """A replica's CPU time, over the API server's for the same pods, which is the machine's pace."""
        pids = {each: self.sandbox.pid(each) for each in (REPLICA, "kube-apiserver")}
        for number in range(self.size(6, 2)):
            before = cpu_seconds(pids)
            create_all(self.sandbox.cluster, (new_pod(self.namespaces[0]) for _ in range(self.size(150, 30))))
            spent = cpu_seconds(pids) - before
            if number:
                self.samples.add(spent[REPLICA] / spent["kube-apiserver"], "admission", str(self.filled))

    @contextmanager
    def _listing(self, cache: str) -> Iterator[Callable[[], bool]]:
        """Yields a check of whether the replica has listed that cache since the last check."""
        with (self.sandbox.folder / "logs" / f"{REPLICA}.log").open() as lines:
            lines.seek(0, os.SEEK_END)
            yield lambda: f'"msg": "cache listed", "cache": "{cache}"' in lines.read()

    def outages(self) -> None:
        """The first create in two accounts, which the replica must read anew since it lost the journals."""
        cluster, (large, small, *_) = self.sandbox.cluster, self.namespaces
        for _ in range(self.size(3, 1)):
            with self._listing("pods") as has_pods, self._listing("journals") as has_journals:
                self.sandbox.restart("kube-apiserver", by=signal.SIGKILL)
                eventually(has_journals, 120)
                eventually(lambda: cluster.call("GET", "/readyz").ok, 120, outage=True)
                for label, namespace in (("small", small), ("large", large)):
                    self.samples.add(
                        send(cluster, [creation(new_pod(namespace))], 1).seconds, "outage", label
                    )
                eventually(has_pods, 120)

    def relists(self) -> None:
        async def relist() -> None:
            with self._listing("pods") as is_listed:
                await asyncio.sleep(0.2)
                os.kill(self.sandbox.pid(REPLICA), signal.SIGUSR1)
                while not is_listed():  # noqa: ASYNC110
                    await asyncio.sleep(0.1)

        def p99(namespaces: list[str], disturbance: Coroutine) -> float:
            places = cycle(namespaces)
            return p99_while(self.sandbox.cluster, lambda: new_pod(next(places)), disturbance)

        large, *small = self.namespaces
        for _ in range(self.size(4, 1)):
            self.samples.add(p99(small, asyncio.sleep(self.size(4, 0.5))), "p99", "quiet")
            self.samples.add(p99(small, relist()), "p99", "relist", "small")
            self.samples.add(p99([large], relist()), "p99", "relist", "large")
            p99(small, asyncio.sleep(self.size(2, 0.1)))  # The replica is still catching up.


def measure(size: Size, samples: Samples) -> list[Row | str]:
    small, large, fed = size(2000, 10), size(20_000, 100), size(150_000, 1500)
    with with_berth(without=(*SCHEDULING, "controller")) as sandbox:
        growth = Growth(sandbox, roomy_accounts(sandbox.cluster, size(100, 2)), size, samples)
        for pods in (small, large):
            sandbox.cluster.berth("enforcement", "off").must()
            sandbox.hold(REPLICA)
            # With no kubelet to answer for them, it would collect the pods.
            if pods == small:
                sandbox.hold("kube-controller-manager")
            growth.fill_to(pods)
            for server in SERVERS:
                growth.start_up(server)
            sandbox.release(REPLICA)
            sandbox.cluster.berth("enforcement", "on").must()
            growth.admission()
        growth.relists()
        growth.outages()

    def line(server: str) -> list[str]:
        figures = (("start-up", "{:.1f} s"), ("memory", "{:.0f} MiB"))
        shown = (
            form.format(samples.median(what, str(pods), server))
            for what, form in figures
            for pods in (small, large)
        )
        return [SERVERS[server], *shown]

    heads = [f"{what}, {pods:,} pods" for what in ("Start-up", "Memory") for pods in (small, large)]
    peak = float(run([sys.executable, "-m", "bench.feed", fed], seconds=300, PYTHONPATH=str(ROOT)).must())
    return [
        table(["Server", *heads], map(line, SERVERS)),
        Row(
            f"A replica's CPU time for a pod, at {large:,} pods against {small:,}",
            samples.ratios(("admission", str(large)), ("admission", str(small))),
            1.2,
        ),
        Row(f"A replica's peak memory with {fed:,} pods", [peak], 220, unit="MiB"),
        *(
            Row(
                f"Create p99 while relisting {large:,} pods, against quiet: {where}",
                samples.ratios(("p99", "relist", label), ("p99", "quiet")),
                3,
            )
            for label, where in ACCOUNTS.items()
        ),
        *(
            Row(
                f"The first create after the only API server restarts: {where}",
                [1000 * seconds for seconds in samples.values["outage", label]],
                unit="ms",
            )
            for label, where in ACCOUNTS.items()
        ),
    ]
