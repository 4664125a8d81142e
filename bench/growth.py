"""A cluster that fills up once, and how a replica fares at each size."""

import asyncio
import json
import os
import signal
import sys
import time
from collections.abc import Coroutine, Iterator
from dataclasses import dataclass
from itertools import count
from statistics import median

from bench.contenders import BERTH, Field, new_pod, released
from bench.creates import create_pods
from bench.feed import peak_mib, server_pod
from bench.load import Call, creation, send, send_async
from bench.results import Row, Samples, percentile
from tests.harness.api import Api, path
from tests.harness.cluster import ROOT, run
from tests.harness.objects import resource_set
from tests.harness.sandbox import Sandbox
from webhook.sandbox.kubelet import node_manifest

REPLICA = "berth-0"
REPORT_SECONDS = 30


def add_nodes(cluster: Api, number: int) -> list[str]:
    nodes = [f"host-{each:04}.compute.example.com" for each in range(number)]
    send(cluster, [creation(node_manifest(each)) for each in nodes], 16)
    with_gpus = [resource_set(each, "Host", gpu=4) for each in nodes]
    # With Berth down, each would wait for the check on names to time out.
    hooks = cluster.get("ValidatingWebhookConfiguration", "berth")
    index = [each["name"] for each in hooks["webhooks"]].index("resource-sets.berth.mcp")
    cluster.patch(
        hooks,
        [{"op": "replace", "path": f"/webhooks/{index}/rules/0/operations", "value": ["UPDATE"]}],
        style="json",
    ).must()
    send(cluster, map(creation, [resource_set("seats", seat=100_000), *with_gpus]), 16)
    return nodes


@dataclass
class Growth:
    sandbox: Sandbox
    user: Api
    field: Field
    nodes: list[str]
    samples: Samples
    repeats: int
    pods: int
    filled: int = 0

    def fill_to(self, size: int) -> None:
        """Half go into the one account whose creates are timed."""
        namespaces = self.field[BERTH].namespaces
        places = (
            namespaces[0] if each % 2 else namespaces[each // 2 % len(namespaces)]
            for each in range(self.filled, size)
        )
        made = (
            server_pod(place, self.filled + number, self.nodes[number % len(self.nodes)])
            for number, place in enumerate(places)
        )
        send(self.sandbox.cluster, map(creation, made), 16)
        self.filled = size

    def start_up(self, label: str) -> None:
        started = time.monotonic()
        with released(self.sandbox, REPLICA):
            self.samples.add(time.monotonic() - started, "start-up", label)
            self.samples.add(peak_mib(self.sandbox.pid(REPLICA)), "memory", label)

    def admission(self, label: str) -> None:
        """Time inside Berth's handlers, over that of a create without them, which is the machine's pace."""
        governed, plain = self.field[BERTH].namespaces[:1], ["kube-system"]
        create_pods(self.user, governed, self.pods // 4, 1)
        for _ in range(3 * self.repeats):
            pace = median(create_pods(self.user, plain, self.pods // 20, 1).latencies)
            spent = self.sandbox.metric("berth_request_seconds_sum", REPLICA)
            create_pods(self.user, governed, self.pods // 20, 1)
            spent = self.sandbox.metric("berth_request_seconds_sum", REPLICA) - spent
            self.samples.add(spent / pace, "admission", label)

    def _p99_while(self, background: Coroutine) -> float:
        namespace = self.field[BERTH].namespaces[0]

        async def both() -> float:
            other = asyncio.create_task(background)
            creates = (creation(new_pod(namespace)) for _ in count())
            measured = await send_async(self.user, creates, 4, pace=40, until=other.done)
            await other
            return percentile(measured.latencies, 0.99)

        return asyncio.run(both())

    def disturbances(self, seconds: float) -> None:
        versions = count(2)

        def reports() -> Iterator[Call]:
            for version in versions:
                change = json.dumps(
                    {"spec": {"resources": {"gpu": {"value": 4, "version": version}}}}
                ).encode()
                yield "PATCH", path("ResourceSet", self.nodes[version % len(self.nodes)]), change

        async def report() -> None:
            end = time.monotonic() + seconds
            pace = len(self.nodes) / REPORT_SECONDS
            await send_async(
                self.sandbox.cluster, reports(), 8, pace=pace, until=lambda: time.monotonic() > end
            )

        async def relist() -> None:
            log = self.sandbox.folder / "logs" / f"{REPLICA}.log"
            with log.open() as lines:
                lines.seek(0, os.SEEK_END)
                await asyncio.sleep(0.2)
                os.kill(self.sandbox.pid(REPLICA), signal.SIGUSR1)
                while '"msg": "cache listed", "cache": "pods"' not in lines.read():  # noqa: ASYNC110
                    await asyncio.sleep(0.1)

        for _ in range(self.repeats):
            for name, disturbance in (
                ("quiet", asyncio.sleep(seconds)),
                ("relist", relist()),
                ("reports", report()),
            ):
                self.samples.add(self._p99_while(disturbance), "p99", name)

    def measure(self, sizes: tuple[int, int, int], fed: int, seconds: float) -> list[Row]:
        small, middle, large = sizes
        for size in sizes:
            self.fill_to(size)
            self.start_up(str(size))
            if size != middle:
                with self.field[BERTH].running():
                    self.admission(str(size))
                    if size == large:
                        self.disturbances(seconds)
        samples, times = self.samples, large / small

        def grew(figure: str) -> list[float]:
            return samples.ratios((figure, str(large)), (figure, str(small)))

        return [
            Row(f"Admission time at {large:,} pods against {small:,}", grew("admission"), 1.2),
            Row(f"Start-up time at {large:,} pods against {small:,}", grew("start-up"), times),
            Row(f"Memory at {large:,} pods against {small:,}", grew("memory"), times),
            Row(
                f"Peak memory at {middle:,} pods and {len(self.nodes):,} nodes",
                samples.values["memory", str(middle)],
                150,
                unit="MiB",
            ),
            Row(
                f"Peak memory with {fed:,} pods fed to the cache",
                [float(run([sys.executable, "-m", "bench.feed", fed], PYTHONPATH=str(ROOT)).must())],
                350,
                unit="MiB",
            ),
            Row(
                f"Create p99 while relisting {large:,} pods, against quiet",
                samples.ratios(("p99", "relist"), ("p99", "quiet")),
                2,
            ),
            Row(
                f"Create p99 while {len(self.nodes):,} hosts report, against quiet",
                samples.ratios(("p99", "reports"), ("p99", "quiet")),
                2,
            ),
        ]
