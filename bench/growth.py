"""A cluster that fills up once, and how the servers fare at each size."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Coroutine
from dataclasses import dataclass
from itertools import cycle

from bench.clusters import SCHEDULING, cpu_seconds, released, with_berth
from bench.creates import new_pod, roomy_accounts
from bench.feed import server_pod
from bench.load import create_all, p99_while
from bench.results import Row, Samples, Size, table
from tests.harness.cluster import ROOT, run
from tests.harness.sandbox import Sandbox, peak_mib

REPLICA = "berth-0"
SERVERS = {REPLICA: "admission", "extender": "extender", "controller": "controller"}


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

    def relists(self) -> None:
        async def relist() -> None:
            with (self.sandbox.folder / "logs" / f"{REPLICA}.log").open() as lines:
                lines.seek(0, os.SEEK_END)
                await asyncio.sleep(0.2)
                os.kill(self.sandbox.pid(REPLICA), signal.SIGUSR1)
                while '"msg": "cache listed", "cache": "pods"' not in lines.read():  # noqa: ASYNC110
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
            for label, where in (("small", "in small accounts"), ("large", "in the account that has half"))
        ),
    ]
