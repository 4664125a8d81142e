"""Host and floating resources through the extender, with the real kube-scheduler."""

import json
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.harness import objects, queues
from tests.harness.api import path, path_of
from tests.harness.load import at_once
from tests.harness.objects import LIMIT, container, manifest, pod, resource_set, small, unique, workload
from tests.harness.queues import end, events_of, name_of, priority_class, publish
from tests.harness.waiting import becomes, eventually, quiet, stays


def asking(namespace, spec=None, **asks):
    """A pod that goes through the extender even if it asks for floating resources alone."""
    return queues.asking(namespace, {"schedulerName": "berth"} | (spec or {}), **asks)


def observed(seconds_ago, ttl):
    return {"observedAt": (datetime.now(UTC) - timedelta(seconds=seconds_ago)).isoformat(), "ttlSeconds": ttl}


def first_binding(events, after):
    return eventually(
        lambda: next((e["at"] for e in events if e["object"]["spec"].get("nodeName") and after(e)), None)
    )


def settle(sandbox):
    """Until the scheduler has nothing queued, and no pod is in its back-off."""
    quiet(lambda: sandbox.metric("berth_request_seconds_count", "extender"), 2.1)


def has_ended(event):
    """A real kubelet reports a deleted pod as finished before it removes it."""
    return event["type"] == "DELETED" or event["object"]["status"]["phase"] in ("Succeeded", "Failed")


@pytest.mark.portable
def test_two_licences_bind_two_of_five_pods_and_a_third_when_one_goes(cluster):
    namespace, licence = cluster.tenant().namespace, cluster.licence(2)
    cluster.until_sets_are_heard()
    # A real runtime sets a pod up under the pod's own CPU limit, and cannot delete it meanwhile.
    server = small(cpu="500m", requests={"cpu": "10m"}, asks={licence: 1})
    pods = at_once(cluster.create, [pod(namespace, server, schedulerName="berth") for _ in range(5)])
    becomes(lambda: len(cluster.bound(namespace)), 2)
    holders = cluster.bound(namespace)
    for each in pods:
        if each["metadata"]["name"] not in holders:
            assert f"not enough berth.mcp/{licence} is free" in cluster.parked(each)
    stays(lambda: cluster.bound(namespace), holders, 2)

    with cluster.watching("Pod", namespace) as events:
        cluster.remove(cluster.get("Pod", holders[0], namespace))
        bound = first_binding(events, lambda event: event["object"]["metadata"]["name"] not in holders)
        gone = eventually(lambda: next((each["at"] for each in events if has_ended(each)), None))

    # Unwoken, the pod would wait for the scheduler's own retry, after five minutes.
    assert 0 <= bound - gone < 20
    stays(lambda: len(cluster.bound(namespace)), 2)


@pytest.mark.portable
def test_a_pod_that_asks_is_moved_to_our_scheduler_and_cannot_get_round_it(cluster):
    namespace, licence = cluster.namespace(), unique("unpublished")
    by_limit = pod(namespace, labels={LIMIT: cluster.limit(resources={licence: 1})})
    by_init = pod(namespace, initContainers=[container("setup", asks={licence: 1})])

    for each in (queues.asking(namespace, **{licence: 1}), by_limit, by_init):
        assert cluster.dry_run(each).must()["spec"]["schedulerName"] == "berth"
    assert (
        "remove spec.nodeName" in cluster.post(asking(namespace, {"nodeName": "x"}, **{licence: 1})).refusal()
    )
    other = asking(namespace, {"schedulerName": "other"}, **{licence: 1})
    assert "remove spec.schedulerName ('other')" in cluster.post(other).refusal()
    reply = cluster.post(asking(namespace, mistyped=1))
    assert reply.warnings == [
        "Nobody publishes berth.mcp/mistyped, so the pod will wait until a ResourceSet does"
    ]
    assert "nobody publishes berth.mcp/mistyped" in cluster.parked(reply.must())


def test_a_host_resource_picks_the_node_and_the_grant_is_recorded(cluster):
    namespace, gpu, licence = cluster.namespace(), unique("gpu"), cluster.licence({"value": 5, "version": 7})
    cluster.own(resource_set("node001", "Host", **{gpu: 1.9}))
    cluster.own(resource_set("node002", "Host", **{gpu: {"value": 2.5, "version": 42}}))

    first = cluster.running(cluster.create(asking(namespace, **{gpu: 2, licence: 1})))

    assert first["spec"]["nodeName"] == "node002"
    assert json.loads(first["metadata"]["annotations"]["berth.mcp/grant"]) == {
        gpu: {"amount": 2, "set": "node002", "version": 42},
        licence: {"amount": 1, "set": licence, "version": 7},
    }
    reason = cluster.parked(cluster.create(asking(namespace, **{gpu: 2})))
    assert f"2 not enough berth.mcp/{gpu} is free" in reason
    assert f"1 berth.mcp/{gpu} is not published for this node" in reason


def test_demand_follows_the_formula_for_init_containers_and_sidecars(cluster):
    namespace, licence = cluster.namespace(), cluster.licence(4)
    inits = [objects.sidecar("side", asks={licence: 1}), container("setup", asks={licence: 3})]

    cluster.placed(cluster.create(pod(namespace, container(asks={licence: 2}), initContainers=inits)))

    becomes(
        lambda: cluster.get("ResourceSet", licence).get("status", {}).get("used"),
        {f"berth.mcp/{licence}": "4"},
    )


def test_a_pod_that_needs_several_resources_gets_all_or_none(cluster):
    namespace, plenty, scarce = cluster.namespace(), cluster.licence(8), cluster.licence(1)

    at_once(cluster.create, [asking(namespace, **{plenty: 1, scarce: 1}) for _ in range(8)])
    becomes(lambda: len(cluster.bound(namespace)), 1)

    cluster.placed(cluster.create(asking(namespace, **{plenty: 7})))
    assert len(cluster.bound(namespace)) == 2


def test_a_grant_lasts_while_the_pod_terminates_and_ends_when_it_finishes(cluster):
    namespace, licence = cluster.namespace(), cluster.licence(1)
    slow = {"annotations": {"sandbox.berth.mcp/deletion-delay": "600"}}
    holder = cluster.running(cluster.create(asking(namespace, slow, **{licence: 1})))
    waiter = cluster.create(asking(namespace, **{licence: 1}))

    cluster.delete(holder, gracePeriodSeconds=1).must()
    stays(lambda: cluster.node_of(waiter), None, 3)

    cluster.patch(holder, {"status": {"phase": "Failed"}}, "status").must()
    cluster.placed(waiter)


def test_a_pod_bound_by_someone_else_still_counts(cluster):
    namespace, licence = cluster.namespace(), cluster.licence(0)
    forced = cluster.create(asking(namespace, **{licence: 1}))
    binding = manifest("v1", "Binding", forced["metadata"]["name"], namespace, target={"name": "node001"})
    cluster.call("POST", path_of(forced, "binding"), binding).must()

    publish(cluster, licence, licence, value=1)
    cluster.until_sets_are_heard()

    assert "not enough" in cluster.parked(cluster.create(asking(namespace, **{licence: 1})))


def test_seats_used_outside_count_once(cluster):
    namespace, licence = cluster.namespace(), cluster.licence({"value": 10, "usedOutside": 4, "version": 1})
    cluster.placed(cluster.create(asking(namespace, **{licence: 3})))

    too_many = cluster.create(asking(namespace, **{licence: 4}))
    assert "not enough" in cluster.parked(too_many)
    [row] = [
        each
        for each in cluster.berth("resource", "snapshot", "-ojson").json()["resources"]
        if each["set"] == licence
    ]
    assert [row[each] for each in ("capacity", "usedOutside", "held", "free")] == [10, 4, 3, 3]
    cluster.remove(too_many)
    cluster.placed(cluster.create(asking(namespace, **{licence: 3})))


@pytest.mark.parametrize("change", ["more capacity", "fresh data", "a first report"])
def test_a_waiter_in_a_quiet_cluster_binds_without_waiting_for_a_retry(cluster, sandbox, change):
    namespace, licence = cluster.namespace(), unique("licence")
    entry = {"value": 0} if change == "more capacity" else {"value": 1, **observed(60, 30)}
    if change != "a first report":
        cluster.own(resource_set(licence, **{licence: entry | {"version": 1}}))
    cluster.until_sets_are_heard()
    reason = cluster.parked(cluster.create(asking(namespace, **{licence: 1})))
    assert ("is stale" in reason) == (change == "fresh data")
    settle(sandbox)

    with (
        cluster.watching("Pod", namespace) as events,
        cluster.watching("ResourceSet", fieldSelector=f"metadata.name={licence}") as reports,
    ):
        if change == "a first report":
            cluster.own(resource_set(licence, **{licence: 1}))
        else:
            publish(cluster, licence, licence, value=1, **observed(0, 30))
        bound = first_binding(events, bool)
        eventually(lambda: reports)

    assert bound - reports[0]["at"] < 20


def test_stale_or_lowered_figures_grant_nothing_and_evict_nothing(cluster):
    namespace, licence = cluster.namespace(), cluster.licence(5)
    holder = cluster.running(cluster.create(asking(namespace, **{licence: 2})))

    publish(cluster, licence, licence, value=5, **observed(60, 30))
    cluster.until_sets_are_heard()
    waiter = cluster.create(asking(namespace, **{licence: 1}))
    assert "is stale" in cluster.parked(waiter)
    publish(cluster, licence, licence, value=1, **observed(0, 600))

    stays(lambda: (cluster.node_of(waiter), cluster.reread(holder)), (None, holder), 2)


def test_waiters_cost_nothing_until_something_changes_and_then_go_by_priority(cluster, sandbox):
    namespace, licence = cluster.namespace(), cluster.licence(0)
    urgent = cluster.own(manifest("scheduling.k8s.io/v1", "PriorityClass", unique("urgent"), value=100))
    for each in at_once(cluster.create, [asking(namespace, **{licence: 1}) for _ in range(49)], workers=8):
        cluster.parked(each)
    last = cluster.create(
        asking(namespace, {"priorityClassName": urgent["metadata"]["name"]}, **{licence: 1})
    )
    cluster.parked(last)
    settle(sandbox)

    def activity():
        return [
            sandbox.metric(each, "extender") for each in ("berth_request_seconds_count", "berth_wakes_total")
        ]

    calls, wakes = activity()
    publish(cluster, licence, licence, value=0, **observed(0, 600))
    stays(activity, [calls, wakes], 3)

    publish(cluster, licence, licence, value=1)
    cluster.placed(last)
    assert len(cluster.bound(namespace)) == 1
    assert 1 <= activity()[1] - wakes < 50


@pytest.mark.large
def test_at_most_50_waiters_are_woken_in_a_second(cluster, sandbox):
    namespace, licence = cluster.namespace(), cluster.licence(0)
    waiters = [asking(namespace, **{licence: 1}) for _ in range(60)]
    for each in at_once(cluster.create, waiters, workers=8):
        cluster.parked(each)
    cluster.until_sets_are_heard()
    settle(sandbox)

    # So that no bind competes with the wakes, and paces them by accident.
    with sandbox.frozen("berth-scheduler"), cluster.watching("Pod", namespace) as events:

        def woken():
            seen = [each["object"]["metadata"] for each in events]
            return {each["name"] for each in seen if "berth.mcp/touched" in (each.get("annotations") or {})}

        started = time.monotonic()
        publish(cluster, licence, licence, value=60)
        eventually(lambda: len(woken()) == 60)

    assert events[-1]["at"] - started >= 59 / 50


def test_without_its_licence_a_pod_evicts_nobody_and_with_it_preempts(cluster):
    namespace, licence, pool = cluster.namespace(), cluster.licence(0), {"pool": unique("pool")}
    node = cluster.node(pool, status={"allocatable": {"cpu": "1", "memory": "1Gi", "pods": "9"}})
    high = cluster.own(manifest("scheduling.k8s.io/v1", "PriorityClass", unique("high"), value=100))
    victim = cluster.running(cluster.create(pod(namespace, container(cpu="1"), nodeSelector=pool)))

    def contender():
        main = container(cpu="1", asks={licence: 1})
        return cluster.create(
            pod(namespace, main, nodeSelector=pool, priorityClassName=high["metadata"]["name"])
        )

    without = contender()
    cluster.parked(without)
    stays(lambda: cluster.reread(victim), victim, 2)
    cluster.remove(without)

    publish(cluster, licence, licence, value=1)
    assert cluster.placed(contender()) == node
    assert cluster.reread(victim) is None


def test_one_licence_justifies_one_eviction_and_is_kept_for_the_preemptor(cluster):
    namespace, licence, pool = cluster.namespace(), cluster.licence(1), {"pool": unique("pool")}
    high = cluster.own(manifest("scheduling.k8s.io/v1", "PriorityClass", unique("high"), value=100))
    slow = {"sandbox.berth.mcp/deletion-delay": "600"}
    room = {"allocatable": {"cpu": "1", "memory": "1Gi", "pods": "9"}}
    victims = [
        cluster.running(cluster.create(pod(namespace, container(cpu="1"), annotations=slow, nodeName=node)))
        for node in [cluster.node(pool, status=room) for _ in range(3)]
    ]
    main, urgency = container(cpu="1", asks={licence: 1}), {"priorityClassName": high["metadata"]["name"]}
    urgency |= {"schedulerName": "berth"}

    def evicted():
        return [each for each in map(cluster.reread, victims) if "deletionTimestamp" in each["metadata"]]

    contenders = at_once(
        cluster.create, [pod(namespace, main, nodeSelector=pool, **urgency) for _ in victims]
    )
    for each in contenders:
        cluster.parked(each)
    eventually(evicted)
    passer_by = cluster.create(asking(namespace, **{licence: 1}))

    assert "not enough" in cluster.parked(passer_by)
    assert len(evicted()) == 1
    [nominee] = [each for each in map(cluster.reread, contenders) if each["status"].get("nominatedNodeName")]

    # What was set aside comes back when the preemptor gives up.
    for each in sorted(contenders, key=lambda each: each["metadata"]["uid"] == nominee["metadata"]["uid"]):
        cluster.remove(each)
    cluster.placed(passer_by)
    for each in victims:
        cluster.delete(each, gracePeriodSeconds=0).must()


@pytest.mark.parametrize("kind", ["Host", "Floating"])
def test_a_pod_that_asks_and_a_plain_pod_are_never_given_the_same_room(cluster, kind):
    namespace, unit, pool = cluster.namespace(), unique("unit"), {"pool": unique("pool")}
    node = cluster.node(pool, status={"allocatable": {"cpu": "2", "memory": "1Gi", "pods": "9"}})
    cluster.own(resource_set(node if kind == "Host" else unit, kind, **{unit: 9}))

    def large(**asks):
        return cluster.create(pod(namespace, container(cpu="1500m", asks=asks), nodeSelector=pool))

    first = large()
    cluster.placed(first)
    rivals = [large(), large(**{unit: 1})]
    # The Event comes after seconds, by when neither pod is in its back-off.
    eventually(lambda: events_of(cluster, rivals[1], "Queued"))

    end(cluster, first)

    eventually(lambda: cluster.bound(namespace))
    stays(lambda: len(cluster.bound(namespace)), 1, 1.5)
    end(cluster, next(filter(cluster.node_of, rivals)))
    eventually(lambda: cluster.bound(namespace))


def test_a_pod_that_preempts_shares_no_room_with_its_victims_replacement_and_evicts_only_so_often(cluster):
    namespace, pool = cluster.namespace(), {"nodeSelector": {"pool": unique("pool")}}
    cluster.node(pool["nodeSelector"], status={"allocatable": {"cpu": "1", "memory": "1Gi", "pods": "9"}})
    urgent = {"priorityClassName": priority_class(cluster, 10), "schedulerName": "berth"}
    cluster.create(workload("Deployment", namespace, container(cpu="1"), pod_spec=pool))
    eventually(lambda: cluster.bound(namespace))

    with cluster.watching("Pod", namespace) as events:
        cluster.create(pod(namespace, container(cpu="1"), **pool, **urgent))
        eventually(lambda: any(event["type"] == "DELETED" for event in events))
        quiet(lambda: sum(event["type"] == "DELETED" for event in events), 2)

    on_node = set()
    for event in events:
        if event["type"] == "DELETED":
            on_node.discard(name_of(event["object"]))
        elif "nodeName" in event["object"]["spec"]:
            on_node.add(name_of(event["object"]))
        assert len(on_node) <= 1
    assert sum(event["type"] == "DELETED" for event in events) <= 3


def test_spread_and_pack_each_change_where_pods_land(cluster, sandbox):
    def landings():
        namespace, gpu = cluster.namespace(), unique("gpu")
        nodes = [cluster.node() for _ in range(3)]
        for node, count in zip(nodes, (8, 4, 4), strict=True):
            cluster.own(resource_set(node, "Host", **{gpu: count}))
        placed = Counter()
        for _ in range(4):
            cluster.until_sets_are_heard()
            placed[cluster.placed(cluster.create(asking(namespace, **{gpu: 1})))] += 1
        return [placed[node] for node in nodes]

    assert landings() == [2, 1, 1]
    with sandbox.settings("extender", BERTH_STRATEGY="pack"):
        assert landings() in ([0, 4, 0], [0, 0, 4])


@pytest.mark.large
def test_the_one_node_in_a_thousand_is_found_at_the_first_attempt(cluster):
    namespace, gpu, batch = cluster.namespace(), unique("gpu"), unique("batch")
    room = {"cpu": "1", "memory": "1Gi", "ephemeral-storage": "1Gi", "pods": "9"}
    status = {"allocatable": room, "capacity": room, "conditions": [{"type": "Ready", "status": "True"}]}
    nodes = [
        manifest("v1", "Node", f"{batch}-{n}", labels={"batch": batch}, status=status) for n in range(1000)
    ]
    try:
        at_once(cluster.create, nodes[:-1], workers=8)
        cluster.create(nodes[-1])
        # The scheduler has then heard of them all.
        cluster.placed(
            cluster.create(
                pod(
                    namespace,
                    schedulerName="berth",
                    affinity={
                        "nodeAffinity": objects.required(
                            {"matchFields": [objects.expression("metadata.name", "In", f"{batch}-999")]}
                        )
                    },
                )
            )
        )
        cluster.own(resource_set(f"{batch}-500", "Host", **{gpu: 5}))
        cluster.until_sets_are_heard()

        with cluster.watching("Pod", namespace) as events:
            landed = [cluster.placed(cluster.create(asking(namespace, **{gpu: 1}))) for _ in range(5)]
    finally:
        cluster.call("DELETE", path("Node"), labelSelector=f"batch={batch}").must()

    conditions = [each for event in events for each in event["object"]["status"].get("conditions", [])]
    assert landed == [f"{batch}-500"] * 5
    assert not [each for each in conditions if each["status"] == "False"]


def test_a_set_that_is_made_again_still_counts_its_holders(cluster):
    namespace, licence = cluster.namespace(), cluster.licence(1)
    cluster.placed(cluster.create(asking(namespace, **{licence: 1})))

    cluster.remove(cluster.get("ResourceSet", licence))
    cluster.create(resource_set(licence, **{licence: 1}))
    cluster.until_sets_are_heard()

    assert "not enough" in cluster.parked(cluster.create(asking(namespace, **{licence: 1})))


def test_a_waiter_that_cannot_be_touched_keeps_no_other_from_being_woken(cluster, sandbox):
    namespace, plenty, awaited = cluster.namespace(), cluster.licence(5), cluster.licence(0)
    nowhere = {"annotations": objects.unwritable(), "nodeSelector": {"no": "where"}}
    stuck = cluster.create(asking(namespace, nowhere | {"name": "a"}, **{plenty: 1}))
    waiter = cluster.create(asking(namespace, {"name": "b"}, **{awaited: 1}))
    for each in (stuck, waiter):
        cluster.parked(each)
    settle(sandbox)

    publish(cluster, awaited, awaited, value=1)

    cluster.placed(waiter)
