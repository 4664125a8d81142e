"""Handing seats from pod to pod: Berth's queue, beside the stock scheduler with an extended resource."""

import http.client
import json
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from statistics import mean
from timeit import timeit

from bench.clusters import in_turns, with_berth
from bench.load import creation, send
from bench.results import Row, Samples, Size, percentile
from bench.scheduling import gated
from berth.policy.queue.queue import line_up
from berth.sandbox.kubelet import CAPACITY, node_manifest
from tests.harness.contests import contest, holder, waiter
from tests.harness.objects import pod, resource_set, small
from tests.harness.sandbox import Sandbox
from tests.harness.waiting import eventually

STOCK, GATE, BERTH = "stock", "gate", "extender"
NEEDLESS = {STOCK: ("extender", "berth-scheduler"), GATE: (), BERTH: ("kube-scheduler",)}
SEATS = {"one": 1, "ten": 10}
NODE = "seats"
# Between hand-overs, so that each starts from an idle scheduler.
HOLD_SECONDS = 0.15


def _asking(contender: str, namespace: str, resource: str, **spec: object) -> dict:
    if contender == GATE:
        return gated(namespace, resource)
    if contender == BERTH:
        return pod(namespace, small(asks={resource: 1}), schedulerName="berth", **spec)
    main = small()
    main["resources"]["limits"][f"example.com/{resource}"] = 1
    return pod(namespace, main, **spec)


class Seats:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self._cluster = sandbox, sandbox.cluster
        self._namespace = self._cluster.namespace()
        node = node_manifest(NODE)
        room = CAPACITY | {f"example.com/{name}": count for name, count in SEATS.items()}
        node["status"] |= {"capacity": room, "allocatable": room}
        self._cluster.create(node)
        self._cluster.create(resource_set("queued", **SEATS))

    @contextmanager
    def _full(self, contender: str, resource: str, waiters: int) -> Iterator[list[dict]]:
        """Every seat is held and every waiter parked. Yields the events of bound pods, all to be deleted."""
        cluster, count = self._cluster, SEATS[resource] + waiters
        with cluster.watching("Pod", self._namespace, fieldSelector="spec.nodeName!=") as events:
            send(cluster, [creation(_asking(contender, self._namespace, resource)) for _ in range(count)], 8)
            eventually(
                lambda: (
                    sum("conditions" in each["status"] for each in cluster.list("Pod", self._namespace))
                    == count
                ),
                120,
                pause=0.5,
            )
            yield events

    def _bindings(self, events: list[dict], count: int) -> Iterator[dict]:
        position = 0
        for _ in range(count):
            while True:
                eventually(lambda position=position: len(events) > position, 120, pause=0.002)
                event, position = events[position], position + 1
                if event["type"] == "ADDED":
                    yield event
                    break

    def _end(self, event: dict) -> None:
        self._cluster.delete(event["object"], gracePeriodSeconds=0).must()

    def hand_over_seconds(self, contender: str, waiters: int) -> float:
        """From the call that deletes the holder, to the next pod's binding."""
        freed, bound = [], []
        with self._full(contender, "one", waiters) as events:
            for event in self._bindings(events, 1 + waiters):
                bound.append(event["at"])
                time.sleep(HOLD_SECONDS)
                freed.append(time.monotonic())
                self._end(event)
        return mean(after - before for before, after in zip(freed, bound[1:], strict=False))

    def rate(self, contender: str, waiters: int) -> float:
        """Each pod is deleted as soon as it is bound."""
        with self._full(contender, "ten", waiters) as events, ThreadPoolExecutor(10) as pool:
            began = time.monotonic()
            for event in self._bindings(events, SEATS["ten"] + waiters):
                pool.submit(self._end, event)
            return waiters / (event["at"] - began)

    def filter_seconds(self, waiters: int, changes: int) -> list[float]:
        """Of calls for a waiter far back, while a seat is taken and freed. No scheduler runs."""
        cluster, times, done = self._cluster, [], threading.Event()
        send(cluster, [creation(_asking(BERTH, self._namespace, "one")) for _ in range(waiters - 1)], 8)
        last = cluster.create(_asking(BERTH, self._namespace, "one", name="z"))
        self._sandbox.restart("extender")  # So that it has them all before the first call.
        body = json.dumps({"Pod": last, "NodeNames": [NODE]})

        def call() -> None:
            address = self._sandbox.addresses["extender"].removeprefix("http://")
            with closing(http.client.HTTPConnection(address, timeout=30)) as connection:
                while not done.wait(0.002):
                    began = time.perf_counter()
                    connection.request("POST", "/filter", body)
                    connection.getresponse().read()
                    times.append(time.perf_counter() - began)

        with ThreadPoolExecutor() as pool:
            calls = pool.submit(call)
            try:
                for _ in range(changes):
                    taken = cluster.create(_asking(BERTH, self._namespace, "one", nodeName=NODE))
                    time.sleep(HOLD_SECONDS)
                    self._end({"object": taken})
                    time.sleep(HOLD_SECONDS)
            finally:
                done.set()
            calls.result()
        return times


def _decision_seconds(waiters: int, times: int) -> float:
    """CPU time to order the whole queue. Each account has about ten waiters."""
    pods = [waiter(f"w{n}", f"a{n % (waiters // 10 + 1)}", n % 3, n, seat=1 + n % 2) for n in range(waiters)]
    inputs = contest({"seat": 10}, pods, [holder(f"h{n}", f"a{n}", seat=1) for n in range(9)])
    return timeit(lambda: line_up(inputs), timer=time.process_time, number=times) / times


def measure(size: Size, samples: Samples) -> list[Row]:
    few, many = size(200, 2), size(2000, 20)
    with with_berth(without=["controller"]) as sandbox:
        seats = Seats(sandbox)
        sandbox.cluster.berth("enforcement", "off").must()
        sandbox.hold(*sandbox.replicas)
        for name, needless in in_turns(list(NEEDLESS.items()), size(4, 1)):
            with sandbox.down(*needless, by=signal.SIGTERM):
                seats.rate(name, 2)  # Warming up.
                samples.add(seats.hand_over_seconds(name, size(12, 2)), "hand-over", name)
                samples.add(seats.rate(name, few), "through ten seats", name)
        sandbox.hold("kube-scheduler", "berth-scheduler")
        stalls = seats.filter_seconds(many, size(10, 1))
    for label, count, times in in_turns([("few", few, 20), ("many", many, 2)], size(40, 1)):
        samples.add(_decision_seconds(count, times), "ordering", label)

    def against_stock(what: str, contender: str) -> list[float]:
        return samples.ratios((what, contender), (what, STOCK))

    orderings = samples.ratios(("ordering", "many"), ("ordering", "few"))
    return [
        Row("Mean hand-over of one seat by the gate, against stock", against_stock("hand-over", GATE), 1.5),
        Row("The same by the extender", against_stock("hand-over", BERTH), 2.5),
        Row(
            f"{few + 10} pods through 10 seats by the gate, against stock",
            against_stock("through ten seats", GATE),
            0.9,
            True,
        ),
        Row("The same pods by the extender", against_stock("through ten seats", BERTH), 0.8, True),
        Row(f"Ordering the queue: {many:,} waiters against {few}", orderings, 12),
        Row(
            f"Filter p99 with {many:,} waiters, during hand-overs",
            [1000 * percentile(stalls, 0.99)],
            unit="ms",
        ),
    ]
