"""What a refusal costs, and what one tenant's trouble costs the others."""

import asyncio
import time
from dataclasses import replace
from functools import partial
from itertools import count

from bench.bursts import Contender, clients_of, take_turns
from bench.clusters import in_turns, only, with_berth, without_berth
from bench.creates import new_pod, roomy_accounts
from bench.headline import server
from bench.load import create_all, p99_while
from bench.peers import add_namespaces, add_quotas
from bench.results import Row, Samples, Size
from tests.harness import objects
from tests.harness.cluster import Cluster
from tests.harness.objects import PARKED, pod, small, unique, workload
from tests.harness.sandbox import Sandbox
from tests.harness.waiting import eventually

QUOTA, PLAN, QUOTA_IN_ACCOUNT = "a ResourceQuota alone", "its plan", "a ResourceQuota in its account"


def _refusals(sandbox: Sandbox, size: Size, samples: Samples) -> list[Row]:
    cluster, numbers = sandbox.cluster, count()
    [roomy], full = roomy_accounts(cluster, 1), cluster.tenant("free").namespace
    cluster.create(objects.limit("small"))
    cluster.create(pod(full, **PARKED))
    with clients_of(sandbox) as send:
        admitted = Contender("admitted", sandbox, send, [roomy])
        field = [admitted, *(replace(admitted, name=each, namespaces=[full]) for each in ("owned", "bare"))]

        def burst(contender: Contender) -> list[dict]:
            build = partial(server, *contender.namespaces, is_bare=contender.name != "owned")
            return [build(next(numbers)) for _ in range(size(30, 2))]

        codes = take_turns(field, samples, "refusal", size(10, 1), 1, burst)
    assert [list(each) for each in codes.values()] == [[201], [403], [403]], codes

    def against_admission(name: str) -> list[float]:
        return samples.ratios(("p50", "refusal", name), ("p50", "refusal", "admitted"))

    return [
        Row("Refusing a controller's pod: p50 against an admission's", against_admission("owned"), 1),
        Row("Refusing any other pod: p50 against an admission's", against_admission("bare"), 2),
    ]


def _wait_beside(cluster: Cluster, refused_by: str, deployments: int) -> float:
    """How long a Deployment outside any account waits for its pod, just after a tenant has made many."""
    noisy, quiet = unique("noisy"), unique("quiet")
    if refused_by != QUOTA:
        total = {"cpu": "1m" if refused_by == PLAN else "100"}
        cluster.create(objects.account(noisy, overrides={"total": total}))
    account = noisy if refused_by != QUOTA else None
    add_namespaces(cluster, [objects.namespace(noisy, account), objects.namespace(quiet)])
    if refused_by != PLAN:
        add_quotas(cluster, {noisy: {"pods": "0"}})
    with cluster.watching("Pod", quiet) as events:
        create_all(
            cluster, (workload("Deployment", noisy, small(), name=f"d{n}") for n in range(deployments))
        )
        began = time.monotonic()
        cluster.create(workload("Deployment", quiet, small()))
        eventually(lambda: events, 120)
    # So that its retries stop.
    cluster.delete(objects.namespace(noisy)).must()
    eventually(lambda: not cluster.list("ReplicaSet", noisy), 120, pause=0.5)
    return events[0]["at"] - began


def _crowded_controllers(sandbox: Sandbox, size: Size, samples: Samples) -> list[Row]:
    with without_berth() as stock:
        for refused_by in in_turns([QUOTA, PLAN, QUOTA_IN_ACCOUNT], size(3, 1)):
            used = stock if refused_by == QUOTA else sandbox
            with only(used, [stock, sandbox]):
                samples.add(_wait_beside(used.cluster, refused_by, size(200, 2)), "wait", refused_by)
    return [
        Row(
            f"A Deployment's wait beside {size(200, 2)} that {each} refuses, against {QUOTA}",
            samples.ratios(("wait", each), ("wait", QUOTA)),
            1.5,
        )
        for each in (PLAN, QUOTA_IN_ACCOUNT)
    ]


def _plan_edits(sandbox: Sandbox, size: Size, samples: Samples) -> Row:
    cluster, accounts, seconds = sandbox.cluster, size(2000, 5), size(3, 0.3)
    plan, caps = cluster.create(objects.plan("shared", total={"cpu": "1"})), count(2)
    create_all(cluster, (objects.account(f"sharing-{each}", "shared") for each in range(accounts)))

    def are_held() -> bool:
        sharing = (each for each in cluster.list("Account") if each["spec"]["plan"] == "shared")
        return all("finalizers" in each["metadata"] for each in sharing)

    eventually(are_held, 300, pause=1)  # Adding their finalizers is no part of editing a Plan.

    async def edit() -> None:
        await asyncio.sleep(0.2)
        (await asyncio.to_thread(cluster.patch, plan, {"spec": {"total": {"cpu": next(caps)}}})).must()
        await asyncio.sleep(seconds)

    build = partial(new_pod, "roomy-0")
    for _ in range(size(6, 1)):
        samples.add(p99_while(cluster, build, edit()), "p99", "plan edit")
        with sandbox.frozen("controller"):  # Or it would still be writing statuses.
            samples.add(p99_while(cluster, build, asyncio.sleep(seconds)), "p99", "no edit")
    ratios = samples.ratios(("p99", "plan edit"), ("p99", "no edit"))
    return Row(f"Create p99 while a Plan of {accounts:,} accounts is edited, against quiet", ratios, 2)


def measure(size: Size, samples: Samples) -> list[Row]:
    with with_berth() as sandbox:
        return [
            *_refusals(sandbox, size, samples),
            *_crowded_controllers(sandbox, size, samples),
            _plan_edits(sandbox, size, samples),
        ]
