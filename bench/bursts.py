"""Contenders that take turns at short bursts of creates."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from bench.clusters import cpu_seconds, in_turns, only, processes
from bench.load import Run, connected, creation
from bench.results import Samples, percentile, table
from tests.harness.sandbox import Sandbox

CLIENTS = 32
ROLES = ("kube-apiserver", "etcd", "webhook", "controller", "kube-controller-manager")
# A fresh process is slower for its first few hundred calls.
WARM_UP_ROUNDS = 2


@contextmanager
def clients_of(sandbox: Sandbox) -> Iterator[Callable[..., Run]]:
    """A ServiceAccount's. Unlike an administrator, it queues for its seats in the API server."""
    roles = [f"system:controller:{each}-controller" for each in ("replicaset", "statefulset")]
    with connected(sandbox.cluster.user("default", cluster_roles=roles), CLIENTS) as send:
        yield send


@dataclass(frozen=True)
class Contender:
    name: str
    sandbox: Sandbox
    send: Callable[..., Run]
    namespaces: Sequence[str]
    webhook: dict[str, int] = field(default_factory=dict)
    """A process of its own, beside the sandbox's."""

    def cpu_seconds(self) -> Counter[str]:
        by_role: Counter[str] = Counter()
        for name, seconds in cpu_seconds(processes(self.sandbox) | self.webhook).items():
            by_role[name if name in ROLES else "webhook"] += seconds
        return by_role


def take_turns(
    contenders: Sequence[Contender],
    samples: Samples,
    scenario: str,
    rounds: int,
    clients: int,
    burst: Callable[[Contender], Iterable[dict]],
    among: Sequence[Sandbox] = (),
) -> dict[str, Counter[int]]:
    """Samples the rate, the p50 and the CPU time for each request. Returns the contenders' status codes."""
    sandboxes = [*among, *(each.sandbox for each in contenders)]
    spent, codes = defaultdict(Counter), defaultdict(Counter)
    for number, contender in enumerate(in_turns(contenders, WARM_UP_ROUNDS + rounds)):
        calls = list(map(creation, burst(contender)))
        with only(contender.sandbox, sandboxes):
            before = contender.cpu_seconds()
            run = contender.send(calls, clients, may_refuse=True)
            after = contender.cpu_seconds()
        if number >= WARM_UP_ROUNDS * len(contenders):
            spent[contender.name] += after - before
            codes[contender.name] += run.codes
            samples.add(run.rate, "rate", scenario, contender.name)
            samples.add(percentile(run.latencies, 0.5), "p50", scenario, contender.name)
    for name, answers in codes.items():
        for role in ROLES:
            samples.add(1000 * spent[name][role] / answers.total(), "cpu", scenario, name, role)
    return codes


def cpu_table(samples: Samples, scenario: str, names: Sequence[str]) -> str:
    def line(name: str) -> list[str]:
        spent = [samples.median("cpu", scenario, name, role) for role in ROLES]
        return [name, f"{samples.median('rate', scenario, name):.0f}", *(f"{each:.2f}" for each in spent)]

    return table([scenario, "pods/s", *(f"{role}, ms" for role in ROLES)], map(line, names))
