"""The extender's background jobs on a virtual clock, and its reading of the scheduler's requests."""

import asyncio
import json
import time
from contextlib import asynccontextmanager
from itertools import pairwise

import pytest

from berth.cluster import kinds
from berth.cluster.gating import Gating
from berth.extender.binder import Binder, NotBound
from berth.extender.filtering import QueueFilter, Volumes
from berth.extender.notices import Notices
from berth.extender.protocol import BindArguments, PreemptArguments
from berth.extender.state import QueueState, Recorder
from berth.extender.waker import StrayGates, Waker
from berth.ledger.pools import PoolLedger
from tests.harness import objects
from tests.harness.calm import CalmCluster, on_virtual_clock

UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}


def seats(count):
    return objects.resource_set("seats", seat={"value": count, "version": 1 + count})


@asynccontextmanager
async def waiting(**counts):
    """An extender that has turned away so many pods of each account, for want of a seat."""
    cluster = CalmCluster(seats(0), *(objects.namespace(name, name) for name in counts))
    for namespace, count in counts.items():
        for number in range(count):
            asking = objects.container(asks={"seat": 1})
            pod = objects.pod(namespace, asking, name=f"{namespace}-{number}", schedulerName="berth")
            cluster.put(pod | {"status": UNSCHEDULABLE})
    pools = PoolLedger(cluster)
    state = QueueState(cluster, pools)
    gate, notices, recorder = (
        QueueFilter(state, Volumes(cluster, state)),
        Notices(cluster, state),
        Recorder(cluster, state),
    )
    jobs = (
        pools.run,
        Waker(state, gate, Binder(cluster, state, gate)).run,
        notices.run,
        notices.queue.run,
        recorder.run,
    )
    async with cluster.running([*pools.caches, *state.caches, recorder.cache], *jobs):
        for pod in await cluster.list(kinds.PODS):
            passed, _ = await gate.admit(pod, ["node"])
            assert not passed
        yield cluster


def gaps(writes):
    return {round(later.at - earlier.at, 3) for earlier, later in pairwise(writes)}


@on_virtual_clock
async def test_waiters_are_woken_only_for_a_free_seat_and_at_fifty_a_second():
    async with waiting(acme=10) as cluster:
        cluster.put(objects.resource_set("seats", seat={"value": 0, "version": 2}))
        await asyncio.sleep(60)
        assert cluster.written("pods") == []

        cluster.put(seats(4))
        await asyncio.sleep(1)

    assert [write.name for write in cluster.written("pods")] == [f"acme-{number}" for number in range(4)]
    assert gaps(cluster.written("pods")) == {0.02}


@on_virtual_clock
async def test_each_waiter_is_told_its_place_once_at_five_a_second_and_accounts_take_turns():
    async with waiting(large=20, small=1) as cluster:
        await asyncio.sleep(60)

    told = [write.body["involvedObject"]["name"] for write in cluster.written("events")]
    assert len(told) == len(set(told)) == 21
    assert "small-0" in told[:2]
    assert min(gaps(cluster.written("events"))) == 0.2


@on_virtual_clock
async def test_the_record_is_written_once_while_it_stays_the_same_and_again_after_a_failure():
    async with waiting(acme=1) as cluster:
        cluster.unwritable.add("berth-queue")
        await asyncio.sleep(5)
        cluster.unwritable.clear()
        await asyncio.sleep(60)

    assert len(cluster.written("configmaps")) == 2
    assert gaps(cluster.written("configmaps")) == {10}


@on_virtual_clock
async def test_a_vacancy_in_another_extenders_record_keeps_its_seat_until_its_time_is_up():
    async with waiting(acme=1) as cluster:
        vacancy = {"namespace": "other", "name": "old", "owner": "set", "priority": 0, "since": time.time()}
        record = {"writer": "other", "vacancies": [vacancy | {"demand": {"berth.mcp/seat": 1000}}]}
        data = {"record.json": json.dumps(record)}
        cluster.put(objects.manifest("v1", "ConfigMap", "berth-queue", "berth-system", data=data), seats(1))
        await asyncio.sleep(9)
        assert cluster.written("pods") == []

        await asyncio.sleep(4)

    assert [write.name for write in cluster.written("pods")] == ["acme-0"]


@asynccontextmanager
async def serving(cluster):
    pools = PoolLedger(cluster)
    state = QueueState(cluster, pools)
    queue_filter = QueueFilter(state, Volumes(cluster, state))
    binder = Binder(cluster, state, queue_filter)
    async with cluster.running(
        [*pools.caches, *state.caches], pools.run, StrayGates(cluster, pools).queue.run
    ):
        yield binder


@pytest.mark.parametrize(
    ("asks", "annotation", "is_lifted"),
    [({}, "", True), ({}, "junk", True), ({"gpu": 1}, "seat=1", True), ({}, "seat=1", False)],
)
@on_virtual_clock
async def test_a_gate_that_no_turn_would_lift_is_lifted_at_once(asks, annotation, is_lifted):
    fields = {"annotations": {"berth.mcp/asks": annotation}, "schedulingGates": [{"name": "berth.mcp/queue"}]}
    cluster = CalmCluster(seats(0), objects.pod("acme", objects.container(asks=asks), name="copy", **fields))
    cluster.unwritable.add("copy")

    async with serving(cluster):
        await asyncio.sleep(45)

    assert [write.at for write in cluster.written("pods")] == ([0, 30] if is_lifted else [])


@on_virtual_clock
async def test_a_fresh_read_finds_a_floating_name_that_the_cache_has_yet_to_hear_of():
    gating, names = Gating(CalmCluster(seats(1))), ["berth.mcp/seat", "berth.mcp/gpu"]

    assert (gating.floating(names), await gating.live_floating(names)) == (set(), {"berth.mcp/seat"})


@pytest.mark.parametrize("status", [{}, {"nominatedNodeName": "node"}])
@on_virtual_clock
async def test_a_bind_yields_to_another_scheduler_whether_or_not_the_pod_has_preempted(status):
    node = objects.manifest("v1", "Node", "node", status={"allocatable": {"cpu": "1", "pods": "9"}})
    ours = objects.pod(
        "acme", objects.container(requests={"cpu": "1"}, asks={"seat": 1}), name="ours", schedulerName="berth"
    )
    rival = objects.pod("acme", objects.container(requests={"cpu": "1"}), name="rival")
    cluster, bindings = CalmCluster(seats(1), node, ours | {"status": status}, rival), []

    async def bind(_, path, __):
        bindings.append(path)

    async def on_the_node(kind, **_):
        for pod in await cluster.list(kind):
            if pod.spec.node_name:
                yield pod

    cluster.request, cluster.each = bind, on_the_node
    async with serving(cluster) as binder:
        placed = rival | {"spec": rival["spec"] | {"nodeName": "node"}}
        asyncio.get_running_loop().call_later(0.2, cluster.put, placed)
        with pytest.raises(NotBound, match="another scheduler has taken the cpu"):
            await binder.bind(
                BindArguments(PodName="ours", PodNamespace="acme", PodUID="uid-ours", Node="node")
            )

    assert bindings == []


@pytest.mark.parametrize(
    ("field", "victim"),
    [("NodeNameToVictims", {"metadata": {"uid": "u"}, "spec": {}}), ("NodeNameToMetaVictims", {"UID": "u"})],
)
def test_victims_are_answered_by_uid_however_they_were_sent(field, victim):
    request = {"Pod": objects.pod("ns"), field: {"node": {"Pods": [victim], "NumPDBViolations": 1}}}

    assert PreemptArguments.model_validate(request).candidates() == {
        "node": {"Pods": [{"UID": "u"}], "NumPDBViolations": 1}
    }
