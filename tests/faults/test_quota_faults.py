"""Quota while things break under load. Each ends with no overshoot at any moment, and an exact sum."""

import asyncio
import itertools
import resource
import signal
import threading
import time
from collections import Counter
from contextlib import contextmanager

import aiohttp
import pytest
import requests
from kubernetes.utils import parse_quantity

from berth.model.base import Key
from berth.model.journal import JOURNAL_LABEL, Intent, Target, journal_annotations
from tests.harness import objects
from tests.harness.api import path
from tests.harness.direct import HOST, Direct, review
from tests.harness.load import Churn, at_once, is_charged, peak, pod_writer, running_totals
from tests.harness.objects import ACCOUNT, LIMIT, PARKED, manifest, pod, small
from tests.harness.proxy import faulty_network
from tests.harness.sandbox import answers, get, is_ready
from tests.harness.servers import other_webhook, served
from tests.harness.waiting import becomes, eventually, stays

pytestmark = pytest.mark.faults

CAP = 600


def millicores(item):
    cores = parse_quantity(item["spec"]["containers"][0]["resources"]["limits"]["cpu"])
    return int(1000 * cores) if is_charged(item) else 0


def assert_exact(cluster, tenant, seconds=30):
    def difference():
        pods = [each for namespace in tenant.namespaces for each in cluster.list("Pod", namespace)]
        used = {"cpu": "0", "pods": "0"} | cluster.used(tenant)
        return 1000 * parse_quantity(used["cpu"]) - sum(map(millicores, pods)), int(used["pods"]) - len(pods)

    becomes(difference, (0, 0), seconds)


@contextmanager
def under_load(cluster, settles_in=30):
    tenant = cluster.capped(namespaces=3, cpu=f"{CAP}m")
    with cluster.watching("Pod") as events, Churn(pod_writer(cluster), tenant.namespaces).running() as churn:
        yield churn
    highest = peak(
        events,
        lambda each: {"cpu": millicores(each)} if each["metadata"]["namespace"] in tenant.namespaces else {},
    )
    assert CAP - 30 < highest["cpu"] <= CAP
    assert_exact(cluster, tenant, settles_in)


@pytest.fixture
def network(cluster, sandbox):
    with (
        faulty_network(cluster, "berth-admission") as (faults, kubeconfig),
        sandbox.settings(*sandbox.replicas, KUBECONFIG=kubeconfig),
    ):
        yield faults


def test_a_replica_is_killed(cluster, sandbox):
    with under_load(cluster) as churn:
        for name in sandbox.replicas:
            with sandbox.down(name):
                churn.go_on(15)


def test_all_replicas_are_killed(cluster, sandbox):
    with under_load(cluster) as churn:
        for _ in range(2):
            sandbox.restart(*sandbox.replicas, by=signal.SIGKILL)
            churn.go_on()


def test_a_new_replica_holds_no_room_for_a_pod_that_came_and_went_before_it(cluster, sandbox, tmp_path):
    tenant = cluster.capped(cpu="10m")
    stored = cluster.create(pod(tenant.namespace, small(), **PARKED))
    # A replica that is killed leaves such a journal, but only if it dies within a second of the create.
    key, uid = Key(tenant.namespace, stored["metadata"]["name"]), stored["metadata"]["uid"]
    line = Intent(uid, tenant.name, Target.POD, key, uid, {"cpu": 10}).to_line()
    labels, annotations = {JOURNAL_LABEL: "accounts"}, journal_annotations(1, [line], ())
    name = objects.unique("dead")
    cluster.own(manifest("coordination.k8s.io/v1", "Lease", name, "berth-system", labels, annotations))
    cluster.remove(stored)

    with (
        faulty_network(cluster, "berth-admission") as (_, kubeconfig),
        served("admission", kubeconfig, tmp_path) as server,
    ):
        eventually(lambda: is_ready(server.health))
        direct, request = Direct(sandbox, server.port), pod(tenant.namespace, small())
        eventually(lambda: direct.validate(review(request, dryRun=True))["allowed"], 20)


def test_a_replica_is_frozen_and_resumes_with_its_old_view(cluster, sandbox):
    with under_load(cluster) as churn:
        for name in sandbox.replicas:
            with sandbox.frozen(name):
                churn.go_on(20)
            churn.go_on(20)
        # This time for so long that the API server gives up on the calls that they then answer.
        with sandbox.frozen(*sandbox.replicas):
            failures = len(churn.failures)
            eventually(lambda: len(churn.failures) > failures, 60)


def test_the_api_server_restarts(cluster, sandbox):
    tenant = cluster.capped(cpu=f"{CAP}m")

    def listed(**query):
        return cluster.call("GET", path("Pod", "", tenant.namespace), **query).must()

    def is_up():
        try:
            return cluster.call("GET", "/readyz").ok
        except requests.RequestException:
            return False

    first = int(listed()["metadata"]["resourceVersion"])
    with Churn(pod_writer(cluster), tenant.namespaces).running():
        sandbox.restart("kube-apiserver", by=signal.SIGKILL)
        eventually(is_up, 60, outage=True)

    # No watch survives the restart, so every version is read back from etcd's history.
    versions = range(first, int(listed()["metadata"]["resourceVersion"]) + 1)
    totals = [
        sum(map(millicores, listed(resourceVersion=each, resourceVersionMatch="Exact")["items"]))
        for each in versions
    ]
    assert CAP - 30 < max(totals) <= CAP
    assert_exact(cluster, tenant)
    # For the tests that follow: the other programs have caches to rebuild too.
    # Kubernetes' own may back off for a minute before they list again.
    namespace = cluster.own(objects.namespace(objects.unique("ns")))["metadata"]["name"]
    eventually(lambda: cluster.get("ServiceAccount", "default", namespace), 120)
    cluster.running(cluster.create(pod(namespace, small(asks={cluster.licence(1): 1}))))
    cluster.running(cluster.create(pod(namespace)))


def test_the_pod_watches_go_silent(cluster, sandbox, network):
    lists = sandbox.metric("berth_cache_lists_total", cache="pods")

    with under_load(cluster, settles_in=60) as churn:
        network.silence_watch = lambda url: url.endswith("/pods")
        eventually(lambda: sandbox.metric("berth_cache_age_seconds", "berth-0", cache="pods") > 3)
        churn.go_on(10)
        network.silence_watch = lambda _: False
        # The broken watches stay silent, and Berth must notice by itself.
        eventually(lambda: sandbox.metric("berth_cache_lists_total", cache="pods") >= lists + 3, 60)


def test_watches_get_410(cluster, sandbox, network):
    lists = sandbox.metric("berth_cache_lists_total", cache="pods")
    events = itertools.count()

    with under_load(cluster) as churn, churn.flat_out():
        network.expire_watch = lambda _: next(events) % 50 == 0
        eventually(lambda: sandbox.metric("berth_cache_lists_total", cache="pods") >= lists + 6, 60)
        network.expire_watch = lambda _: False


def test_watches_whose_connections_drop_go_on_where_they_were(cluster, sandbox, network):
    lists = sandbox.metric("berth_cache_lists_total", cache="pods")

    with under_load(cluster) as churn:
        network.connected_since = time.monotonic()
        churn.go_on(50)

    assert "/api/v1/pods" in network.dropped
    assert sandbox.metric("berth_cache_lists_total", cache="pods") == lists


def test_replies_to_ledger_writes_are_lost_and_no_user_notices(cluster, network):
    writes = itertools.count()

    with under_load(cluster) as churn, churn.flat_out():
        network.lose_reply = lambda call: call.startswith("PUT") and next(writes) % 4 == 0
        eventually(lambda: network.lost >= 10, 60)

    assert churn.failures == []


def test_a_namespace_with_pods_joins_the_account(cluster):
    tenant, joining = cluster.capped(cpu=f"{CAP}m"), cluster.namespace()
    churn = Churn(pod_writer(cluster), tenant.namespaces)
    tenant.namespaces.append(joining)

    def weigh(each):
        return {"cpu": millicores(each)} if each["metadata"]["namespace"] in tenant.namespaces else {}

    with cluster.watching("Pod") as events, churn.running():
        brought = cluster.create(pod(joining, small(cpu="200m"), **PARKED))
        cluster.label(objects.namespace(joining), {ACCOUNT: tenant.name}).must()
        eventually(lambda: joining in cluster.reread(tenant.account).get("status", {}).get("scope", ()))
        # What was granted before the label may still land. From here on, nothing that was.
        granted_before = {each.uid for each in cluster.intents(tenant)}
        joined = int(cluster.call("GET", path("Pod"), limit=1).must()["metadata"]["resourceVersion"])
        churn.namespaces.append(joining)
        churn.go_on(100)

    assert (
        peak(
            [each for each in events if each["object"]["metadata"]["uid"] != brought["metadata"]["uid"]],
            weigh,
        )["cpu"]
        <= CAP
    )
    checked = 0
    for event, totals in running_totals(events, weigh):
        metadata = event["object"]["metadata"]
        if (
            event["type"] == "ADDED"
            and int(metadata["resourceVersion"]) > joined
            and metadata["uid"] not in granted_before
        ):
            assert totals["cpu"] <= CAP
            checked += 1
    assert checked > 100
    assert_exact(cluster, tenant)


def test_the_room_of_a_create_that_failed_elsewhere_is_back_within_a_minute(cluster):
    tenant, rejecting = cluster.tenant("free"), threading.Event()
    generated = pod(tenant.namespace) | {
        "metadata": {"generateName": "server-", "namespace": tenant.namespace}
    }

    with other_webhook(
        cluster, tenant.namespace, "Validating", lambda _: False if rejecting.is_set() else None
    ):
        rejecting.set()
        assert "other.example.com" in cluster.post(generated).message
        rejecting.clear()

        stays(lambda: len(cluster.intents(tenant)), 1, 34)
        becomes(lambda: cluster.intents(tenant), [], 60 - 34)
        assert cluster.post(generated).ok


def test_while_berth_is_down_only_governed_creates_fail(cluster, sandbox):
    tenant, plain = cluster.tenant(), cluster.namespace()
    existing = cluster.running(cluster.create(pod(tenant.namespace)))
    becomes(lambda: cluster.used_cpu(tenant), "500m")

    with sandbox.down(*sandbox.replicas):
        for namespace in (plain, "kube-system"):
            cluster.own(pod(namespace))
        cluster.create(pod(plain, labels={"berth.mcp/other": "x"}))
        assert cluster.label(existing, {"edited": "yes"}).ok
        cluster.remove(existing)
        assert "failed calling webhook" in cluster.post(pod(tenant.namespace)).refusal(500)
        assert "failed calling webhook" in cluster.post(pod(plain, labels={LIMIT: "any"})).refusal(500)

    becomes(lambda: cluster.used_cpu(tenant), "0")


def test_a_replica_is_not_ready_until_it_has_heard_of_every_pod(cluster, tmp_path):
    with faulty_network(cluster, "berth-admission") as (faults, kubeconfig):
        faults.hold_request = lambda call: call == "GET /api/v1/pods"
        with served("admission", kubeconfig, tmp_path) as server:
            eventually(lambda: answers(f"{server.health}/healthz"))
            becomes(lambda: get(f"{server.health}/readyz").text, "waiting for: pods")
            assert (
                get(f"{server.health}/readyz").status_code,
                get(f"{server.health}/healthz").status_code,
            ) == (503, 200)

            faults.hold_request = lambda _: False
            eventually(lambda: is_ready(server.health))


def test_what_one_account_has_waiting_and_in_flight_is_bounded_and_leaves_room_for_others(
    cluster, sandbox, tmp_path
):
    stuck, other = cluster.tenant("enterprise"), cluster.tenant()
    for each in (stuck, other):
        becomes(lambda each=each: cluster.used_cpu(each), "0")

    async def flood(direct, faults):
        # The longest that Berth reads. The first call must still be waiting when the last is made.
        url = f"https://127.0.0.1:{direct.port}/validate/account-pods?timeout=99s"
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=direct.tls, limit=0)) as session:

            async def ask(tenant):
                async with session.post(
                    url, json=review(pod(tenant.namespace, small(cpu="1m"))), server_hostname=HOST
                ) as reply:
                    return (await reply.json())["response"]

            asks = []
            for _ in range(2050):
                asks.append(asyncio.create_task(ask(stuck)))
                await asyncio.sleep(0.002)
            turned_away = [await each for each in itertools.islice(asyncio.as_completed(asks), 50)]
            assert sum(each.done() for each in asks) == 50
            faults.hold_request = lambda _: False
            replies = await asyncio.gather(*asks)
            return turned_away, await ask(other), replies

    with (
        faulty_network(cluster, "berth-admission") as (faults, kubeconfig),
        open_files(8192),
        served("admission", kubeconfig, tmp_path) as server,
    ):
        eventually(lambda: is_ready(server.health))
        faults.hold_request = lambda call: call.startswith("PUT") and "/leases/" in call
        turned_away, unaffected, replies = asyncio.run(flood(Direct(sandbox, server.port), faults))

    assert {
        (each["status"]["code"], each["status"]["details"]["retryAfterSeconds"]) for each in turned_away
    } == {(429, 1)}
    assert "2000 requests are already waiting" in turned_away[0]["status"]["message"]
    assert unaffected["allowed"]
    # None of these pods is ever stored, so the first fill the account's share of the journal.
    outcomes = Counter(each["allowed"] or each["status"]["code"] for each in replies)
    assert outcomes.keys() == {True, 429}
    assert 100 < outcomes[True] < 500


def test_accounts_whose_creates_all_fail_leave_another_its_turn_on_exact_terms(cluster, sandbox, tmp_path):
    crowd, bystander = [cluster.tenant() for _ in range(30)], cluster.capped(cpu="10m")
    long_names = {
        f"{'x' * 24}.com/n{number:02}": "1" for number in range(32)
    }  # The most that a pod may have.
    large = small()
    large["resources"]["limits"] |= long_names

    with (
        faulty_network(cluster, "berth-admission") as (_, kubeconfig),
        served("admission", kubeconfig, tmp_path) as server,
    ):
        eventually(lambda: is_ready(server.health))
        direct = Direct(sandbox, server.port)

        def fill(tenant):
            """Only Berth is asked, so no pod is ever stored."""
            request = pod(tenant.namespace, large, name="never-stored")
            while (answer := direct.validate(review(request)))["allowed"]:
                pass
            return answer["status"]["code"]

        assert set(at_once(fill, crowd, workers=30)) == {429}
        assert direct.validate(review(pod(bystander.namespace, large)))["allowed"]
        assert "Room is held" in cluster.post(pod(bystander.namespace, small())).refusal(403)
        assert all(map(cluster.intents, crowd))


@contextmanager
def open_files(count):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(count, hard)), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
