"""Pods and volume claims, created through the real API server in accounts that have room."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import cycle, islice

from bench.bursts import CLIENTS, Contender, clients_of, cpu_table, take_turns
from bench.clusters import until_idle, with_berth, without_berth
from bench.floors import LIMITS, REQUESTS
from bench.load import create_all
from bench.peers import Webhooks, add_namespaces, add_quotas, limit_range
from bench.results import Row, Samples, Size, table
from tests.harness import objects
from tests.harness.cluster import Cluster
from tests.harness.objects import PARKED, manifest, pod

NONE, BUILT_IN, FLOOR, OPA, BERTH, BERTH_3 = NAMES = "none", "built-in", "floor", "OPA", "Berth", "Berth x 3"
MANY, ONE, ALONE = SCENARIOS = "32 clients, 100 accounts", "32 clients, one account", "1 client"
CLAIMS = "claims"
OVERRIDES = {
    "defaults": {"cpu": LIMITS["cpu"], "memory": LIMITS["memory"], "disk": LIMITS["ephemeral-storage"]},
    "total": {"cpu": "10000", "memory": "10Ti", "pods": "1000000"},
}
HARD = {"limits.cpu": "10000"} | dict.fromkeys(
    ("limits.memory", "limits.ephemeral-storage", "requests.storage"), "10Ti"
)


def new_pod(namespace: str) -> dict:
    """With no limits, so that each contender has a patch to make."""
    return pod(namespace, **PARKED)


def roomy_accounts(cluster: Cluster, number: int) -> list[str]:
    names = [f"roomy-{each}" for each in range(number)]
    create_all(cluster, (objects.account(name, "enterprise", overrides=OVERRIDES) for name in names))
    add_namespaces(cluster, [objects.namespace(name, name) for name in names])
    return names


def _peers(stack: ExitStack, accounts: int) -> Iterator[Contender]:
    sandbox = stack.enter_context(without_berth())
    cluster, send = sandbox.cluster, stack.enter_context(clients_of(sandbox))
    webhooks = Webhooks(cluster)
    for peer in NAMES[:4]:
        label = peer.lower()
        names, own = [f"{label}-{number}" for number in range(accounts)], {}
        add_namespaces(cluster, [manifest("v1", "Namespace", each, labels={"peer": label}) for each in names])
        if peer == BUILT_IN:
            create_all(cluster, (limit_range(each, LIMITS, REQUESTS, {"cpu": "8"}) for each in names))
            add_quotas(cluster, dict.fromkeys(names, HARD))
        elif peer != NONE:
            own[peer] = stack.enter_context(webhooks.floor() if peer == FLOOR else webhooks.opa())
        yield Contender(peer, sandbox, send, names, own)


def _berth(stack: ExitStack, name: str, replicas: int, accounts: int) -> Contender:
    sandbox = stack.enter_context(with_berth(replicas))
    names = roomy_accounts(sandbox.cluster, accounts)
    until_idle(sandbox)
    return Contender(name, sandbox, stack.enter_context(clients_of(sandbox)), names)


def measure(size: Size, samples: Samples) -> list[Row | str]:
    accounts, rounds, pods = size(100, 2), size(14, 1), size(200, 4)

    def burst(spread: int, count: int, build: Callable[[str], dict] = new_pod) -> Callable:
        return lambda contender: map(build, islice(cycle(contender.namespaces[:spread]), count))

    with ExitStack() as stack:
        field = [
            *_peers(stack, accounts),
            _berth(stack, BERTH, 1, accounts),
            _berth(stack, BERTH_3, 3, accounts),
        ]
        claims = burst(accounts, pods, lambda namespace: objects.claim(namespace, "1Mi"))
        for contenders, scenario, turns, clients, made in (
            (field, MANY, rounds, CLIENTS, burst(accounts, pods)),
            (field, ONE, rounds, CLIENTS, burst(1, pods)),
            (field, ALONE, rounds, 1, burst(1, pods // 4)),
            ([field[1], field[4]], CLAIMS, size(6, 1), CLIENTS, claims),
        ):
            among = [each.sandbox for each in field]
            codes = take_turns(contenders, samples, scenario, turns, clients, made, among)
            assert all(each.keys() == {201} for each in codes.values()), codes

    def row(what: str, figure: str, scenario: str, ours: str, theirs: str, bound: float | None) -> Row:
        ratios = samples.ratios((figure, scenario, ours), (figure, scenario, theirs))
        return Row(what, ratios, bound, at_least=figure == "rate")

    rates = ([each, *(f"{samples.median('rate', each, name):.0f}" for name in NAMES)] for each in SCENARIOS)
    return [
        table(["pods/s", *NAMES], rates),
        cpu_table(samples, MANY, NAMES),
        row(f"{MANY}: against built-in", "rate", MANY, BERTH, BUILT_IN, 1.3),
        row(f"{MANY}: three replicas against built-in", "rate", MANY, BERTH_3, BUILT_IN, 1.1),
        row(f"{MANY}: against the floor", "rate", MANY, BERTH, FLOOR, 0.75),
        row(f"{ONE}: against built-in", "rate", ONE, BERTH, BUILT_IN, None),
        row(f"{ONE}: against the floor", "rate", ONE, BERTH, FLOOR, 0.85),
        row(f"{ALONE}: against built-in", "rate", ALONE, BERTH, BUILT_IN, None),
        row(f"{ALONE}: p50 against the floor's", "p50", ALONE, BERTH, FLOOR, 1.6),
        row(f"Volume claims, {MANY}: against built-in", "rate", CLAIMS, BERTH, BUILT_IN, None),
    ]
