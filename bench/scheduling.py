"""The real scheduler on a large cluster, with Berth's extender and with one that only echoes and binds."""

import http.client
import json
import socket
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from statistics import median

from bench.clusters import SCHEDULING, in_turns, released, wipe_pods, with_berth
from bench.load import create_all, creation, send
from bench.peers import child, floor_process
from bench.results import Row, Samples, Size
from berth.sandbox.kubelet import node_manifest
from tests.harness.api import Api
from tests.harness.cluster import BERTH
from tests.harness.objects import pod, resource_set, small
from tests.harness.queues import publish
from tests.harness.sandbox import Sandbox
from tests.harness.waiting import eventually

SCHEDULER = "berth-scheduler"


def add_nodes(cluster: Api, number: int) -> list[str]:
    nodes = [f"host-{each:04}.compute.example.com" for each in range(number)]
    create_all(cluster, map(node_manifest, nodes))
    create_all(
        cluster, [resource_set("seats", seat=100_000), *(resource_set(each, "Host", gpu=4) for each in nodes)]
    )
    return nodes


def _asking(namespace: str) -> dict:
    return pod(namespace, small(asks={"gpu": 1, "seat": 1}), schedulerName="berth")


def gated(namespace: str, resource: str) -> dict:
    """A pod that asks for one floating unit, as admission would store it."""
    asks, gates = {"berth.mcp/asks": f"{resource}=1"}, [{"name": "berth.mcp/queue"}]
    return pod(namespace, small(), annotations=asks, schedulingGates=gates)


def _filter_seconds(port: int, nodes: list[str], asking: dict) -> float:
    body, times = json.dumps({"Pod": asking, "NodeNames": nodes}), []
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        for _ in range(60):
            started = time.perf_counter()
            connection.request("POST", "/filter", body)
            reply = connection.getresponse().read()
            times.append(time.perf_counter() - started)
    assert json.loads(reply)["NodeNames"] == nodes
    return median(times)


def _schedule(sandbox: Sandbox, namespace: str, count: int) -> float:
    cluster = sandbox.cluster
    with cluster.watching("Pod", namespace, fieldSelector="spec.nodeName!=") as bound:
        with sandbox.frozen(SCHEDULER):
            send(cluster, [creation(_asking(namespace)) for _ in range(count)], 8)
        started = time.monotonic()
        eventually(lambda: len(bound) >= count, 300, pause=0.2)
    return count / (bound[count - 1]["at"] - started)


def _schedule_gated(sandbox: Sandbox, namespace: str, count: int) -> float:
    """Pods a second, from the report that frees their units to their binding by the default scheduler."""
    cluster, token = sandbox.cluster, sandbox.cluster.licence(0)
    send(cluster, [creation(gated(namespace, token)) for _ in range(count)], 8)
    with cluster.watching("Pod", namespace, fieldSelector="spec.nodeName!=") as bound:
        started = time.monotonic()
        publish(cluster, token, token, value=count)
        eventually(lambda: len(bound) >= count, 300, pause=0.2)
    return count / (bound[count - 1]["at"] - started)


def _compare(sandbox: Sandbox, nodes: list[str], samples: Samples, repeats: int, pods: int) -> list[Row]:
    namespace, state = sandbox.cluster.namespace(), sandbox.folder / "state"
    kubeconfig = state / f"{SCHEDULER}.kubeconfig"

    @contextmanager
    def berth() -> Iterator[None]:
        listening = [f"--listen=fd:{listener.fileno()}", "--health-listen=127.0.0.1:0"]
        with child(
            [*BERTH, "serve", "extender", f"--kubeconfig={kubeconfig}", *listening],
            pass_fds=[listener.fileno()],
        ):
            yield

    # One scheduler stays up, and the two extenders take turns on one socket.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        config = json.loads((state / "scheduler.json").read_text())
        config["extenders"][0]["urlPrefix"] = f"http://127.0.0.1:{port}"
        (state / "scheduler.json").write_text(json.dumps(config | {"leaderElection": {"leaderElect": False}}))
        extenders = [("echo", lambda: floor_process("extender", listener, kubeconfig)), ("Berth", berth)]
        with released(sandbox, SCHEDULER, "kube-scheduler"):
            for name, running in in_turns(extenders, repeats):
                with running():
                    _filter_seconds(port, nodes, pod("default"))  # Until the extender is up.
                    _schedule(sandbox, namespace, 5)  # Warming up.
                    samples.add(_schedule(sandbox, namespace, pods), "scheduled", name)
                    if name == "Berth":
                        _schedule_gated(sandbox, sandbox.cluster.namespace(), 5)
                        samples.add(
                            _schedule_gated(sandbox, sandbox.cluster.namespace(), pods), "gated", name
                        )
                    # Last, since units stay set aside on every node for a pod that passes and is not bound.
                    samples.add(_filter_seconds(port, nodes, _asking("default")), "filter", name)
                wipe_pods(sandbox)

    scheduled, filtered = (
        samples.ratios((each, "Berth"), (each, "echo")) for each in ("scheduled", "filter")
    )
    return [
        Row(f"Real scheduler, {len(nodes):,} nodes: pods/s against the echo's", scheduled, 0.75, True),
        Row(
            "The same for gated pods with a floating resource alone",
            samples.ratios(("gated", "Berth"), ("scheduled", "echo")),
            2,
            True,
        ),
        Row(f"Filter alone, {len(nodes):,} names: time against the echo's", filtered, 3),
    ]


def measure(size: Size, samples: Samples) -> list[Row]:
    with with_berth(without=(*SCHEDULING, "controller")) as sandbox:
        nodes = add_nodes(sandbox.cluster, size(5000, 20))
        sandbox.cluster.berth("enforcement", "off").must()
        sandbox.hold(*sandbox.replicas)
        return _compare(sandbox, nodes, samples, size(4, 1), size(60, 5))
