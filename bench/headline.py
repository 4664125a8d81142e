"""The cluster that Berth is for: small accounts, many of them full, whose servers name a ResourceLimit."""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from itertools import count, islice

from bench.bursts import CLIENTS, Contender, clients_of, cpu_table, take_turns
from bench.clusters import until_idle, with_berth, without_berth
from bench.creates import BERTH, BUILT_IN
from bench.load import create_all
from bench.peers import add_namespaces, add_quotas, limit_range
from bench.results import Row, Samples, Size
from tests.harness import objects
from tests.harness.cluster import Cluster
from tests.harness.objects import LIMIT, PARKED, container, pod
from tests.harness.sandbox import Sandbox

SCENARIO = "Headline"
PLAN_SHARES = {"free": 90, "pro": 9, "enterprise": 1}
FULL_SHARE = 0.5
"""Of the `free` accounts, at the start."""
BARE_SHARE = 0.1
"""Of the pods. The others are a ReplicaSet's."""
LIMITS = {"cpu": "100m", "memory": "96Mi", "ephemeral-storage": "256Mi"}
REQUESTS = {"cpu": "50m", "memory": "64Mi"}


def server(namespace: str, number: int, *, is_bare: bool = False) -> dict:
    name, digest = f"server-{number}", "7d9f8c6b5d"
    probe = {"httpGet": {"path": "/healthz", "port": "mcp"}, "periodSeconds": 10}
    main = container(
        "mcp",
        args=["--transport=streamable-http", "--port=8080"],
        env=[{"name": f"SETTING_{each}", "value": "x" * 20} for each in range(6)],
        ports=[{"name": "mcp", "containerPort": 8080}],
        readinessProbe=probe,
        livenessProbe=probe,
        securityContext={"runAsNonRoot": True, "allowPrivilegeEscalation": False},
        volumeMounts=[{"name": "config", "mountPath": "/etc/mcp"}],
    )
    labels = {"app.kubernetes.io/name": name, "pod-template-hash": digest, LIMIT: "small"}
    volumes = [{"name": "config", "configMap": {"name": name}}]
    made = pod(namespace, main, name=f"{name}-{digest}-x7k2p", labels=labels, volumes=volumes, **PARKED)
    if not is_bare:
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-{digest}", "uid": name}
        made["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    return made


def _arrivals(names: list[str]) -> Iterator[dict]:
    dice = random.Random(1)
    return (server(dice.choice(names), number, is_bare=dice.random() < BARE_SHARE) for number in count())


def set_up_berth(cluster: Cluster, plans: dict[str, str]) -> None:
    sizes = {"cpu_limit": LIMITS["cpu"], "memory_limit": LIMITS["memory"], **REQUESTS}
    placement = {"ephemeral_storage": LIMITS["ephemeral-storage"], "node_selector": {"pool": "mcp"}}
    cluster.create(objects.orchestrator_limit("small", **sizes, **placement))
    create_all(cluster, (objects.account(name, plan) for name, plan in plans.items()))
    add_namespaces(cluster, [objects.namespace(name, name) for name in plans])


def _set_up_built_in(cluster: Cluster, plans: dict[str, str]) -> None:
    """With the figures of the shipped plans."""
    shipped = {each["metadata"]["name"]: each["spec"] for each in cluster.list("Plan")}

    def sizes(caps: dict, prefix: str = "") -> dict:
        names = {"cpu": "cpu", "memory": "memory", "disk": "ephemeral-storage"}
        return {prefix + theirs: caps[ours] for ours, theirs in names.items()}

    add_namespaces(cluster, list(map(objects.namespace, plans)))
    most = {name: sizes(shipped[plan]["perContainer"]) for name, plan in plans.items()}
    create_all(cluster, (limit_range(name, LIMITS, REQUESTS, most[name]) for name in plans))
    add_quotas(cluster, {name: sizes(shipped[plan]["total"], "limits.") for name, plan in plans.items()})


def race(
    entrants: Iterable[tuple[str, AbstractContextManager[Sandbox], Callable]],
    scenario: str,
    size: Size,
    samples: Samples,
) -> float:
    """Sends the same pods to each entrant, and returns the share refused, on which all must agree.

    An entrant is a name, a sandbox to start, and the function that gives it the accounts.
    """
    dice, names = random.Random(0), [f"tenant-{number}" for number in range(size(1000, 6))]
    plans = dict(zip(names, dice.choices(list(PLAN_SHARES), PLAN_SHARES.values(), k=len(names)), strict=True))
    full = [name for name in names if plans[name] == "free" and dice.random() < FULL_SHARE]
    with ExitStack() as stack:
        field = []
        for name, starting, set_up in entrants:
            sandbox = stack.enter_context(starting)
            set_up(sandbox.cluster, plans)
            create_all(sandbox.cluster, (pod(each, container(cpu="500m"), **PARKED) for each in full))
            field.append(Contender(name, sandbox, stack.enter_context(clients_of(sandbox)), names))
            # It would collect the pods, whose ReplicaSets do not exist.
            sandbox.hold("kube-controller-manager")
            until_idle(sandbox)

        arrivals = {each.name: _arrivals(names) for each in field}
        codes, *others = take_turns(
            field,
            samples,
            scenario,
            size(14, 1),
            CLIENTS,
            lambda contender: islice(arrivals[contender.name], size(200, 4)),
        ).values()
    assert all(each == codes for each in others), (codes, others)
    return codes[403] / codes.total()


def measure(size: Size, samples: Samples) -> list[Row | str]:
    entrants = (BUILT_IN, without_berth(), _set_up_built_in), (BERTH, with_berth(2), set_up_berth)
    refused = race(entrants, SCENARIO, size, samples)
    ratios = samples.ratios(("rate", SCENARIO, BERTH), ("rate", SCENARIO, BUILT_IN))
    return [
        cpu_table(samples, SCENARIO, (BUILT_IN, BERTH)),
        Row(f"Headline, with {refused:.0%} refused: against built-in", ratios, 0.55, at_least=True),
    ]
