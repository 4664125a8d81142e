"""Pods that ask for floating resources alone: gated by Berth, and placed by their own scheduler."""

import json

import pytest

from tests.harness.api import path_of
from tests.harness.autoscaler import announced, autoscaling
from tests.harness.objects import (
    LIMIT,
    PARKED,
    manifest,
    pod,
    resource_set,
    small,
    unique,
    unwritable,
    workload,
)
from tests.harness.queues import asking, end, events_of, holding, name_of, queue_of, waiting
from tests.harness.waiting import becomes, eventually, stays

ASKS, GATE = "berth.mcp/asks", {"name": "berth.mcp/queue"}


@pytest.fixture
def seat(cluster):
    name = cluster.licence(1)
    cluster.until_sets_are_heard()
    return name


def is_gated(cluster, made):
    return GATE in cluster.reread(made)["spec"].get("schedulingGates", [])


@pytest.mark.portable
def test_each_way_of_asking_is_gated_and_shares_a_queue_with_the_extenders_pods(cluster, seat):
    namespace = cluster.namespace()
    ways = [
        asking(namespace, {"name": "a"}, **{seat: 1}),
        pod(namespace, small(), name="b", annotations={ASKS: f"{seat}=1"}),
        pod(namespace, name="d", labels={LIMIT: cluster.limit(resources={seat: 1})}),
    ]
    for made in (cluster.dry_run(way).must() for way in ways):
        assert (made["spec"]["schedulerName"], made["spec"]["schedulingGates"]) == (
            "default-scheduler",
            [GATE],
        )
        assert made["metadata"]["annotations"][ASKS] == f"{seat}=1"
        assert seat not in str(made["spec"])
    assert "write NAME=COUNT" in cluster.post(pod(namespace, annotations={ASKS: "seat"})).refusal()

    first, second = map(cluster.create, ways[:2])
    third = waiting(cluster, namespace, {"name": "c", "schedulerName": "berth"}, **{seat: 1})
    last = cluster.create(ways[2])

    cluster.placed(first)
    granted = json.loads(cluster.reread(first)["metadata"]["annotations"]["berth.mcp/grant"])
    assert granted == {seat: {"amount": 1, "set": seat, "version": 1}}
    assert queue_of(cluster, seat) == [("b", 1, "Next"), ("c", 2, "Behind"), ("d", 3, "Behind")]
    for leaving, coming in ((first, second), (second, third), (third, last)):
        end(cluster, leaving)
        cluster.placed(coming)
    assert "Unenforced" not in cluster.berth("explain", "d", "-n", namespace).must()


def test_a_holder_is_not_said_to_change_by_being_gated_again(cluster, seat):
    tenant = cluster.tenant("enterprise")
    holding(cluster, tenant.namespace, **{seat: 1})

    said = cluster.berth("account", "update", tenant.name, "--mode=enforce", "--dry-run").must()

    assert "0 would be refused and 0 changed" in said


def test_a_tenant_can_neither_lift_the_gate_nor_change_or_forge_what_it_asks_for(cluster, seat):
    namespace = cluster.tenant("enterprise", overrides={"total": {f"berth.mcp/{seat}": 2}}).namespace
    user = cluster.user(namespace, [{"apiGroups": [""], "resources": ["*"], "verbs": ["*"]}])
    holder, plain = holding(user, namespace, **{seat: 1}), user.create(pod(namespace, small(), **PARKED))
    forged = {ASKS: f"{seat}=1", "berth.mcp/grant": "{}", "berth.mcp/granted-at": "2100-01-01T00:00:00Z"}
    other = {"name": "example.com/hold"}

    waiter = user.create(pod(namespace, small(), annotations=forged, schedulingGates=[other]))

    assert waiter["spec"]["schedulingGates"] == [other, GATE]
    assert forged.keys() & waiter["metadata"]["annotations"].keys() == {ASKS}
    assert "Insufficient" in user.post(pod(namespace, small(), annotations=forged)).refusal()
    assert "only Berth may lift" in user.patch(waiter, {"spec": {"schedulingGates": [other]}}).refusal()
    changes = [(holder, {ASKS: None}), (plain, {ASKS: f"{seat}=1"}), (holder, {"berth.mcp/granted-at": None})]
    for made, annotations in changes:
        for part in ("", "status"):
            assert (
                "cannot change"
                in user.patch(made, {"metadata": {"annotations": annotations}}, part).refusal()
            )
    user.patch(waiter, {"metadata": {"annotations": {"note": "mine"}}}).must()

    # Behind another controller's gate, it holds up nobody.
    end(cluster, holder)
    end(cluster, holding(cluster, cluster.namespace(), **{seat: 1}))
    user.patch(waiter, {"spec": {"schedulingGates": [GATE]}}).must()
    cluster.placed(waiter)


def test_a_pod_that_comes_with_the_gate_keeps_it_only_if_it_asks_for_floating_resources(cluster, seat):
    slot, other = unique("slot"), {"name": "example.com/hold"}
    cluster.own(resource_set(cluster.node(), "Host", **{slot: 1}))
    enforced, observed = (
        cluster.tenant("enterprise", mode=mode).namespace for mode in ("enforce", "observe")
    )

    def gated(namespace, asks="", **spec):
        annotations = {ASKS: asks} if asks else None
        return pod(namespace, small(), annotations=annotations, **{"schedulingGates": [GATE]} | spec)

    for namespace in (enforced, observed):
        for asks, gates in {f"{slot}=1,{seat}=1": [], f"{seat}=1": [GATE]}.items():
            assert cluster.dry_run(gated(namespace, asks)).must()["spec"].get("schedulingGates", []) == gates
        assert cluster.dry_run(asking(namespace, **{seat: 1})).must()["spec"]["schedulingGates"] == [GATE]
    misdirected = gated(enforced, f"{slot}=1", schedulerName="other")
    assert "Only the scheduler 'berth' can grant" in cluster.post(misdirected).refusal()

    plain = cluster.create(gated(enforced, schedulingGates=[GATE, other]))
    becomes(lambda: cluster.reread(plain)["spec"]["schedulingGates"], [other])
    cluster.placed(cluster.create(gated(cluster.namespace())))  # Admission is not called for this one.


def test_a_pod_whose_gate_cannot_be_lifted_keeps_no_seat(cluster, seat):
    namespace, [(key, filler)] = cluster.namespace(), unwritable().items()
    full = {"name": "a", "annotations": {key: filler[: -len(f"{ASKS}{seat}=1")]}}
    stuck = waiting(cluster, namespace, full, **{seat: 1})

    cluster.placed(cluster.create(asking(namespace, {"name": "b"}, **{seat: 1})))

    assert is_gated(cluster, stuck)


def test_an_autoscaler_buys_one_node_for_six_pods_and_one_seat(cluster, seat):
    namespace, pool = cluster.namespace(), {"nodeSelector": {"pool": unique("pool")}}
    pods = [waiting(cluster, namespace, pool | {"name": name}, **{seat: 1}) for name in "abcdef"]
    assert {reason for _, _, reason in queue_of(cluster, seat)} == {"NoNode"}

    with autoscaling(cluster, namespace) as bought:
        for made in pods:
            node = cluster.placed(made)
            assert cluster.bound(namespace) == [name_of(made)]
            end(cluster, made)

    assert bought == {"a": node}


def test_with_an_autoscaler_a_pool_at_zero_is_no_fault_and_a_daemon_set_is_warned_of(cluster, seat):
    namespace, nowhere = cluster.tenant().namespace, {"nodeSelector": {"pool": unique("pool")}}
    server = workload("Deployment", namespace, small(), pod_spec=nowhere)

    def is_warned():
        said = (cluster.berth("check", "-f-", stdin=server).out, str(cluster.dry_run(server).warnings))
        return ["No node can take the pod" in text for text in said]

    becomes(is_warned, [True, True])
    with announced(cluster):
        becomes(is_warned, [False, False])
    daemons = workload("DaemonSet", cluster.namespace(), small(asks={seat: 1}))
    assert "on every node. A node autoscaler" in str(cluster.dry_run(daemons).warnings)


def test_a_granted_pod_without_a_node_is_billed_and_is_deleted_only_once_another_waits(cluster, seat):
    prices = {"currency": "USD", "perHour": {"cpu": "3600000", f"berth.mcp/{seat}": "3600"}}
    tenant = cluster.tenant("enterprise", overrides={"prices": prices})
    cluster.patch(resource_set(seat), {"spec": {"reserveSeconds": 1}}).must()
    unplaced = cluster.create(asking(tenant.namespace, PARKED, **{seat: 1}))

    def billed():
        bills = cluster.berth("bill", "--account", tenant.name, "-ojson").json()["accounts"]
        return [line["resource"] for bill in bills for line in bill["lines"] if line["amount"]]

    becomes(billed, [f"berth.mcp/{seat}"], 90)
    assert "Granted" in cluster.berth("explain", name_of(unplaced), "-n", tenant.namespace).must()

    holding(cluster, cluster.namespace(), **{seat: 1})

    assert cluster.reread(unplaced) is None
    assert "had no node" in eventually(lambda: events_of(cluster, unplaced, "GrantExpired"))[0]


def evict(cluster, holder, *, is_drain):
    if is_drain:
        node = manifest("v1", "Node", holder["spec"]["nodeName"])
        cluster.patch(node, {"spec": {"unschedulable": True}}).must()
        cluster.until_sets_are_heard()  # And so, by then, is the cordon.
    eviction = manifest("policy/v1", "Eviction", name_of(holder), holder["metadata"]["namespace"])
    cluster.call("POST", path_of(holder, "eviction"), eviction).must()


@pytest.mark.parametrize(
    ("kind", "is_drain"), [("Deployment", True), ("StatefulSet", True), ("Deployment", False)]
)
def test_an_evicted_holder_passes_its_seat_to_its_successor_only_in_a_drain(cluster, seat, kind, is_drain):
    namespace, pool = cluster.namespace(), {"pool": unique("pool")}
    for _ in range(2):
        cluster.node(pool)
    cluster.create(workload(kind, namespace, small(asks={seat: 1}), pod_spec={"nodeSelector": pool}))
    [name] = eventually(lambda: cluster.bound(namespace))
    holder = cluster.running(cluster.get("Pod", name, namespace))
    waiter = waiting(cluster, cluster.namespace(), **{seat: 1})
    eventually(lambda: events_of(cluster, waiter, "Queued"))  # By then it is older than any successor.

    evict(cluster, holder, is_drain=is_drain)

    def placed():
        pods = [*cluster.list("Pod", namespace), cluster.reread(waiter)]
        return {made["metadata"]["uid"] for made in pods if "nodeName" in made["spec"]}

    [next_holder] = eventually(lambda: placed() - {holder["metadata"]["uid"]})
    assert (next_holder != waiter["metadata"]["uid"]) == is_drain
    stays(lambda: is_gated(cluster, waiter), is_drain, 0.2)


def test_a_waiter_is_shown_the_seat_that_is_kept_for_a_successor(cluster, seat):
    namespace, pool = cluster.namespace(), {"pool": unique("pool")}
    cluster.node(pool)
    made = asking(namespace, {"name": "old", "nodeSelector": pool}, **{seat: 1})
    # No successor comes, and the garbage collector does not know this kind.
    owner = {"apiVersion": "example.com/v1", "kind": "Solver", "name": "s", "uid": seat, "controller": True}
    made["metadata"]["ownerReferences"] = [owner]
    holder = cluster.running(cluster.create(made))
    waiting(cluster, namespace, {"name": "waiter"}, **{seat: 1})

    evict(cluster, holder, is_drain=True)

    becomes(lambda: queue_of(cluster, seat), [("old", None, "Successor"), ("waiter", 1, "Next")])
    explained = " ".join(cluster.berth("explain", "waiter", "-n", namespace).must().split())
    assert f"1 of {seat} in {seat}, for the successor of {namespace}/old" in explained


def test_no_pod_is_gated_while_a_server_of_the_last_release_runs(cluster, seat):
    made = pod(cluster.namespace(), small(), annotations={ASKS: f"{seat}=1"}, schedulingGates=[GATE])
    secure = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    secure |= {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    labels = {"app.kubernetes.io/name": "berth-controller"}

    def forms():
        """Of several tries, so that each replica of admission answers some."""
        specs = [cluster.dry_run(made).body.get("spec", {}) for _ in range(6)]
        return {(spec.get("schedulerName"), seat in str(spec), "schedulingGates" in spec) for spec in specs}

    old = cluster.own(pod("berth-system", small(securityContext=secure), labels=labels, **PARKED))
    becomes(forms, {("berth", True, False)})
    cluster.remove(old)
    becomes(forms, {("default-scheduler", False, True)})
