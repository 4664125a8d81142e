"""The controller's jobs: what they write, at what rate and in what order, on a virtual clock."""

import asyncio
import time
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from berth.cluster import kinds
from berth.cluster.cache import Cache, whole
from berth.cluster.policy_cache import PolicyCache
from berth.cluster.resolve import Settings
from berth.controller.finalizers import Finalizers
from berth.controller.status import StatusWriter
from berth.controller.waiters import NextPodJudge
from berth.controller.waker import WorkloadWaker
from berth.ledger.replacements import Footprints, Replacements
from berth.ledger.usage import AccountUsage
from berth.model.base import Key
from berth.model.names import ACCOUNT_FINALIZER
from berth.policy.forecast.waking import KEPT_SECONDS
from berth.policy.queue.pods import pool_pod
from berth.usage.collection.sources import Watched
from berth.usage.collection.writer import UsageWriter
from berth.usage.rightsizing.trends import Identity
from berth.usage.rules import FRESH_FOR, Running, sampled
from tests.harness import objects
from tests.harness.calm import CalmCluster, on_virtual_clock


class Controller(CalmCluster):
    """Each account has one namespace of its own name, and one core."""

    def __init__(self, *accounts):
        super().__init__(objects.plan("p", total={"cpu": 1}))
        for name in accounts:
            self.put(objects.account(name, "p"), objects.namespace(name, name))
        self.policies = PolicyCache(self)
        self.usage = AccountUsage(self, self.policies)
        self.footprints = Footprints(self.policies, self.usage, Replacements(self, self.policies, self.usage))
        self.caches = [*self.policies.caches, *self.usage.caches]

    def writing_status(self):
        sets = Cache(self, kinds.RESOURCE_SETS, whole)
        writer = StatusWriter(self, self.footprints, sets, self.usage.pods.also(pool_pod))
        return self.running([*self.caches, sets], writer.run)

    def waking(self):
        replacements = self.footprints.replacements
        waker = WorkloadWaker(self, self.policies, self.usage, replacements, Settings())
        return self.running([*self.caches, *waker.caches, replacements.records], waker.run)


def numbered(count):
    return [f"a{number}" for number in range(count)]


def server(namespace, name="p", cpu="100m", **spec):
    return objects.pod(namespace, objects.small(cpu=cpu), name=name, **spec)


def least_gap(writes):
    return round(min(later.at - earlier.at for earlier, later in pairwise(writes)), 3)


@on_virtual_clock
async def test_status_is_written_ten_times_a_second_and_a_change_goes_first():
    cluster = Controller(*numbered(30))
    async with cluster.writing_status():
        await asyncio.sleep(0.45)
        cluster.put(server("a29"))
        await asyncio.sleep(60)

    assert [write.name for write in cluster.writes] == [*numbered(5), "a29", *numbered(29)[5:]]
    assert least_gap(cluster.writes) == 0.1


@on_virtual_clock
async def test_a_settled_status_is_left_alone():
    cluster = Controller("acme")
    cluster.put(server("acme"))
    async with cluster.writing_status():
        await asyncio.sleep(1)
        cluster.put(server("acme", labels={"changed": "yes"}))
        await asyncio.sleep(600)

    assert [write.body["used"]["cpu"] for write in cluster.writes] == ["100m"]


@on_virtual_clock
async def test_a_busy_account_rests_between_writes_of_its_status():
    cluster = Controller("acme")
    async with cluster.writing_status():
        for name in numbered(40):
            cluster.put(server("acme", name, "1m"))
            await asyncio.sleep(0.05)
        await asyncio.sleep(1)

    assert least_gap(cluster.writes) == 0.3
    assert cluster.writes[-1].body["used"]["cpu"] == "40m"


@on_virtual_clock
async def test_a_status_that_cannot_be_written_is_tried_again_and_holds_up_no_other():
    cluster = Controller("bad", "good")
    cluster.unwritable.add("bad")
    async with cluster.writing_status():
        await asyncio.sleep(1)
        cluster.unwritable.clear()
        await asyncio.sleep(60)

    assert [(write.at, write.name) for write in cluster.writes] == [(0, "bad"), (0.1, "good"), (5, "bad")]


@on_virtual_clock
async def test_a_deleted_account_is_held_until_no_namespace_names_it():
    cluster = Controller("acme")

    def metadata():
        return cluster.stored("accounts", "acme")["metadata"]

    async with cluster.running(cluster.caches, Finalizers(cluster, cluster.policies, cluster.usage, []).run):
        await asyncio.sleep(1)
        deleted = metadata() | {"deletionTimestamp": "2027-01-01T00:00:00Z"}
        cluster.put(cluster.stored("accounts", "acme") | {"metadata": deleted})
        await asyncio.sleep(600)
        assert metadata()["finalizers"] == [ACCOUNT_FINALIZER]

        cluster.put(objects.namespace("acme"))
        await asyncio.sleep(1)
        assert not metadata()["finalizers"]


def refused_replica_set(namespace, name, **spec):
    status = {"conditions": [{"type": "ReplicaFailure", "status": "True"}]}
    return objects.workload("ReplicaSet", namespace, objects.small(), name=name, pod_spec=spec) | {
        "status": status
    }


def refusal_of(namespace, name):
    message = 'admission webhook "account-pods.berth.mcp" denied the request'
    return objects.manifest("v1", "Event", name, namespace, reason="FailedCreate", message=message)


@on_virtual_clock
async def test_workloads_are_touched_only_once_there_is_room_and_accounts_take_turns():
    cluster = Controller("large", "small")
    cluster.put(server("large", cpu="1"), server("small", cpu="1"), refused_replica_set("small", "only"))
    cluster.put(*(refused_replica_set("large", name) for name in numbered(8)))
    async with cluster.waking():
        await asyncio.sleep(600)
        assert cluster.writes == []

        for namespace in ("large", "small"):
            cluster.storage.delete("pods", Key(namespace, "p"))
        await asyncio.sleep(0.9)

    assert [write.name for write in cluster.writes] == [*numbered(5), "only", *numbered(8)[5:]]
    assert least_gap(cluster.writes) == 0.05


@on_virtual_clock
async def test_room_that_a_workload_frees_during_its_accounts_turn_is_kept_for_it(monkeypatch):
    cluster, judge, holder = Controller("acme"), NextPodJudge.judge, server("acme", cpu="1")
    holder["metadata"]["ownerReferences"] = [{"kind": "StatefulSet", "name": "db", "controller": True}]
    cluster.put(holder, *(refused_replica_set("acme", name) for name in numbered(2)))

    async def judge_and_end_the_holder(*arguments):
        monkeypatch.setattr(NextPodJudge, "judge", judge)
        fit = await judge(*arguments)
        cluster.storage.delete("pods", Key("acme", "p"))
        await asyncio.sleep(0.1)
        return fit

    async with cluster.waking():
        await asyncio.sleep(600)
        monkeypatch.setattr(NextPodJudge, "judge", judge_and_end_the_holder)
        cluster.put(objects.plan("p", total={"cpu": 1, "pods": 9}))
        await asyncio.sleep(KEPT_SECONDS)
        assert cluster.writes == []

        await asyncio.sleep(2)
        assert {write.name for write in cluster.writes} == {"a0", "a1"}


@pytest.mark.parametrize(("replicas", "touched"), [(1, {"waiting"}), (2, set())])
@on_virtual_clock
async def test_a_stateful_set_that_is_not_ready_keeps_room_only_for_a_pod_that_it_lacks(replicas, touched):
    cluster = Controller("acme")
    for name in ("db-0", "db-1"):
        unready = server("acme", name, cpu="500m")
        unready["metadata"]["ownerReferences"] = [{"kind": "StatefulSet", "name": "db", "controller": True}]
        cluster.put(unready)
    cluster.put(refused_replica_set("acme", "waiting"))
    stateful = objects.workload(
        "StatefulSet", "acme", objects.small(cpu="500m"), name="db", replicas=replicas
    )
    async with cluster.waking():
        await asyncio.sleep(600)
        cluster.storage.delete("pods", Key("acme", "db-1"))
        cluster.put(stateful | {"status": {"replicas": 1}})
        await asyncio.sleep(KEPT_SECONDS + 60)

    assert {write.name for write in cluster.writes} == touched


@pytest.mark.parametrize("total", [{"storage": "5Gi"}, {"persistentvolumeclaims": 1}], ids=min)
@on_virtual_clock
async def test_a_stateful_set_is_not_touched_while_its_claim_would_be_refused(total):
    cluster = Controller("acme")
    templates = [{"metadata": {"name": "data"}, "spec": objects.claim_spec("2Gi")}]
    cluster.put(
        objects.plan("p", total=total),
        objects.claim("acme", "4Gi", name="held"),
        objects.workload("StatefulSet", "acme", objects.small(), volumeClaimTemplates=templates),
    )
    async with cluster.waking():
        await asyncio.sleep(600)
        assert cluster.writes == []

        cluster.storage.delete("persistentvolumeclaims", Key("acme", "held"))
        await asyncio.sleep(0.9)

    assert [write.name for write in cluster.writes] == ["server"]


@on_virtual_clock
async def test_a_workload_is_not_touched_while_its_resource_quota_is_full():
    cluster = Controller("acme")
    full = {"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}}
    cluster.put(objects.resource_quota("acme", {"pods": "0"}) | full, refused_replica_set("acme", "web"))
    async with cluster.waking():
        await asyncio.sleep(600)
        assert cluster.writes == []

        cluster.storage.delete("resourcequotas", Key("acme", "quota"))
        await asyncio.sleep(0.9)

    assert [write.name for write in cluster.writes] == ["web"]


@pytest.mark.parametrize(
    "obstacle",
    [{"overhead": {"podFixed": {"cpu": "1"}}}, {"scheduling": {"nodeSelector": {"pool": "other"}}}, None],
    ids=["overhead", "nodes", "absent"],
)
@on_virtual_clock
async def test_a_workload_is_not_touched_while_its_runtime_class_keeps_its_pod_out(obstacle):
    cluster, boxed = Controller("acme"), objects.manifest("node.k8s.io/v1", "RuntimeClass", "boxed")
    cluster.put(refused_replica_set("acme", "web", runtimeClassName="boxed", nodeSelector={"pool": "own"}))
    cluster.put(refusal_of("acme", "web"))
    if obstacle:
        cluster.storage.put("runtimeclasses", boxed | obstacle)
    async with cluster.waking():
        await asyncio.sleep(600)
        assert cluster.writes == []

        cluster.storage.put("runtimeclasses", boxed)
        await asyncio.sleep(0.9)

    assert [write.name for write in cluster.writes] == ["web"]


@on_virtual_clock
async def test_a_workload_is_not_touched_while_the_quota_of_the_default_priority_class_is_full():
    cluster = Controller("acme")
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["usual"]}]}
    full = {"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}}
    cluster.put(objects.resource_quota("acme", {"pods": "0"}, scopeSelector=scope) | full)
    cluster.put(refused_replica_set("acme", "web"), refusal_of("acme", "web"))
    usual = objects.manifest("scheduling.k8s.io/v1", "PriorityClass", "usual", value=7, globalDefault=True)
    cluster.storage.put("priorityclasses", usual)
    async with cluster.waking():
        await asyncio.sleep(600)
        assert cluster.writes == []

        cluster.storage.delete("priorityclasses", Key("", "usual"))
        await asyncio.sleep(0.9)

    assert [write.name for write in cluster.writes] == ["web"]


@on_virtual_clock
async def test_alerts_go_first_but_samples_and_history_each_keep_a_turn_a_second():
    cluster = CalmCluster()
    pod = Watched(
        "uid", Running("node", {"main": {"cpu": 100}}, is_marked=True), Identity("Pod/p", "main", "")
    )
    history = []

    async def write_history():
        history.append(time.monotonic())

    writer = UsageWriter(cluster, lambda _: pod, 80, lambda: write_history)
    for namespace, used in (("calm", 1), ("hot", 99)):
        for name in numbered(20):
            writer.offer(
                Key(namespace, name), pod, {"main": sampled({"cpu": used}, datetime.now(UTC), FRESH_FOR)}
            )
    writer.write_history()
    async with cluster.running([], writer.queue.run):
        await asyncio.sleep(2.99)

    namespaces = [write.body["metadata"]["namespace"] for write in cluster.writes]
    assert (namespaces.count("hot"), namespaces.count("calm"), len(history)) == (18, 3, 3)
    assert least_gap(cluster.writes) == 0.125
