"""The order of waiters, what is set aside for them, and what people see of it, with the real scheduler."""

import time
from datetime import UTC, datetime, timedelta

from berth.policy.queue import contenders
from tests.harness.objects import manifest, resource_set, unique
from tests.harness.queues import (
    asking,
    end,
    events_of,
    holding,
    name_of,
    priority_class,
    publish,
    queue_of,
    waiting,
    with_a_slow_volume,
)
from tests.harness.sandbox import get_from, samples
from tests.harness.waiting import becomes, eventually, stays


def test_waiters_go_by_priority_then_by_share_for_their_weight_then_by_age(cluster):
    heavy, light = cluster.tenant(overrides={"weight": 2}).namespace, cluster.tenant().namespace
    seat, urgent = cluster.licence(1), {"priorityClassName": priority_class(cluster, 10)}
    holding(cluster, cluster.namespace(), **{seat: 1})
    pods = [waiting(cluster, light, {"name": name}, **{seat: 1}) for name in "abc"]
    # Within one second the namespaces' names, which are random, would decide who is older.
    next_second = datetime.fromisoformat(pods[-1]["metadata"]["creationTimestamp"]).timestamp() + 1
    eventually(lambda: time.time() >= next_second)
    pods += [waiting(cluster, heavy, {"name": name}, **{seat: 1}) for name in "def"]
    pods.append(waiting(cluster, light, {"name": "g"} | urgent, **{seat: 1}))
    by_name, expected = {name_of(each): each for each in pods}, "gdeafbc"

    assert [(name, place) for name, place, _ in queue_of(cluster, seat)] == list(
        zip(expected, range(1, 8), strict=True)
    )
    for count in (1, 3, 4, 5):
        publish(cluster, seat, seat, value=1 + count)
        for name in expected[:count]:
            cluster.placed(by_name[name])


def test_a_replacement_does_not_take_the_seat_from_a_waiter_of_higher_priority(cluster, sandbox):
    namespace, seat = cluster.namespace(), cluster.licence(1)
    holder = holding(cluster, namespace, **{seat: 1})
    urgent = waiting(cluster, namespace, {"priorityClassName": priority_class(cluster, 10)}, **{seat: 1})
    refused = sandbox.metric("berth_binds_total", "extender", outcome="refused")

    end(cluster, holder)
    replacement = cluster.create(asking(namespace, {"schedulerName": "berth"}, **{seat: 1}))

    cluster.placed(urgent)
    assert "not enough" in cluster.parked(replacement)
    assert sandbox.metric("berth_binds_total", "extender", outcome="refused") == refused
    becomes(lambda: sandbox.metric("berth_queue_wait_seconds_count", "extender", resource=seat), 2)


def test_what_comes_free_is_kept_for_a_large_request_on_one_host_that_it_can_use(cluster):
    namespace, gpu = cluster.namespace(), unique("gpu")
    for node in ("node001", "node002"):
        cluster.own(resource_set(node, "Host", **{gpu: 2}))

    def on(node):
        return {"nodeSelector": {"kubernetes.io/hostname": node}}

    first, second, third, _ = (
        holding(cluster, namespace, on(f"node00{n}"), **{gpu: 1}) for n in (1, 1, 2, 2)
    )
    large = waiting(cluster, namespace, {"name": "a"} | on("node001"), **{gpu: 2})
    small = waiting(cluster, namespace, {"name": "b"}, **{gpu: 1})

    end(cluster, first)
    assert queue_of(cluster, gpu) == [("a", 1, "Next"), ("b", 2, "Behind")]
    shown = cluster.berth("resource", "snapshot").must()
    assert f"Set aside: 1 of {gpu} in node001 for {namespace}/a (Next)" in " ".join(shown.split())
    end(cluster, third)
    assert cluster.placed(small) == "node002"
    end(cluster, second)
    assert cluster.placed(large) == "node001"


def test_a_waiter_that_cannot_run_holds_up_nobody_and_gets_its_turn_when_it_can(cluster):
    namespace, seat, pool = cluster.namespace(), cluster.licence(1), {"pool": unique("pool")}
    large = waiting(cluster, namespace, {"name": "a"}, **{seat: 2})
    gates = {"name": "b", "schedulerName": "berth", "schedulingGates": [{"name": "example.com/hold"}]}
    gated = cluster.create(asking(namespace, gates, **{seat: 1}))
    homeless = waiting(
        cluster, namespace, {"name": "c", "nodeSelector": pool, "schedulerName": "berth"}, **{seat: 1}
    )

    holder = holding(cluster, namespace, {"name": "d"}, **{seat: 1})
    last = waiting(cluster, namespace, {"name": "e"}, **{seat: 1})
    assert queue_of(cluster, seat) == [
        ("e", 1, "Next"),
        ("a", None, "TooLarge"),
        ("b", None, "Gated"),
        ("c", None, "NoNode"),
    ]

    cluster.patch(gated, {"spec": {"schedulingGates": None}}).must()
    cluster.node(pool)
    eventually(lambda: "not enough" in cluster.parked(homeless))
    publish(cluster, seat, seat, value=2)
    cluster.until_sets_are_heard()
    for leaving, coming in ((holder, large), (large, gated), (gated, homeless)):
        end(cluster, leaving)
        cluster.placed(coming)
    cluster.placed(last)


def test_two_waiters_that_each_need_two_resources_do_not_deadlock(cluster):
    one, other, left, right = cluster.namespace(), cluster.namespace(), cluster.licence(1), cluster.licence(1)
    holders = holding(cluster, one, **{left: 1}), holding(cluster, other, **{right: 1})
    waiters = [waiting(cluster, namespace, **{left: 1, right: 1}) for namespace in (one, other)]

    end(cluster, *holders)

    [winner] = eventually(lambda: list(filter(cluster.node_of, waiters)))
    end(cluster, winner)
    cluster.placed(next(each for each in waiters if each is not winner))


def test_a_report_from_the_future_wakes_its_waiters_when_time_makes_it_fresh(cluster):
    namespace, seat = cluster.namespace(), cluster.licence(0)
    waiter = waiting(cluster, namespace, **{seat: 1})
    fresh_from = datetime.now(UTC) + timedelta(seconds=1.5)

    publish(
        cluster,
        seat,
        seat,
        value=1,
        observedAt=(fresh_from + timedelta(hours=1)).isoformat(),
        ttlSeconds=3600,
    )

    cluster.placed(waiter)
    assert time.time() > fresh_from.timestamp()


def test_units_stay_set_aside_on_the_node_for_which_a_volume_is_being_made(cluster):
    namespace, gpu = cluster.namespace(), unique("gpu")
    for node in ("node001", "node002"):
        cluster.own(resource_set(node, "Host", **{gpu: 1}))
    slow, claim, pinned = with_a_slow_volume(cluster, namespace, **{gpu: 1})
    urgent = {"priorityClassName": priority_class(cluster, 10)}

    assert cluster.node_of(holding(cluster, namespace, urgent, **{gpu: 1})) != pinned
    waiting(cluster, namespace, {"name": "late"}, **{gpu: 1})
    becomes(lambda: queue_of(cluster, gpu), [("slow", None, "Volume"), ("late", 1, "Next")])
    [kept] = [
        each
        for each in cluster.berth("resource", "snapshot", "-ojson").json()["setAside"]
        if each["resource"] == gpu
    ]
    assert (kept["pod"], kept["setAsideIn"], kept["reason"]) == (f"{namespace}/slow", pinned, "Volume")
    explained = cluster.berth("explain", "slow", "-n", namespace).must()
    assert "set aside while its volume is provisioned" in explained
    assert f"1 of {gpu} in {pinned}" in explained

    cluster.patch(claim, {"metadata": {"annotations": {"sandbox.berth.mcp/provision-delay": "0"}}}).must()
    assert cluster.placed(slow) == pinned


def test_a_tenant_sees_its_own_place_and_nothing_of_others(cluster):
    ours, theirs, seat = cluster.tenant(), cluster.tenant(), cluster.licence(1)
    holding(cluster, theirs.namespace, {"name": "secret-holder"}, **{seat: 1})
    urgent = {"name": "secret-waiter", "priorityClassName": priority_class(cluster, 10)}
    waiting(cluster, theirs.namespace, urgent, **{seat: 1})
    mine = waiting(cluster, ours.namespace, {"name": "mine"}, **{seat: 1})
    role = manifest("rbac.authorization.k8s.io/v1", "ClusterRole", unique("reader"))
    role["rules"] = [{"apiGroups": ["berth.mcp"], "resources": ["accounts", "plans"], "verbs": ["get"]}]
    user = cluster.user(ours.namespace, roles=["berth-tenant"], cluster_roles=[name_of(cluster.own(role))])
    place = f"Place 2 for {seat}, with 1 ahead: others are ahead of it"

    becomes(lambda: events_of(user, mine, "Queued"), [place])

    explained = user.berth("explain", "mine").must()
    assert place in explained
    assert not any(word in explained for word in ("secret", theirs.name, theirs.namespace))
    assert "forbidden" in user.berth("resource", "queue").failure()
    header, _, row = cluster.berth("resource", "queue", seat).must().splitlines()[:3]
    assert header.split() == ["RESOURCE", "PLACE", "POD", "ACCOUNT", "PRIORITY", "NEED", "WAIT", "REASON"]
    assert row.split()[:6] == [seat, "2", f"{ours.namespace}/mine", ours.name, "0", "1"]
    assert "nobody publishes mistyped" in cluster.berth("resource", "queue", "mistyped").failure()


def test_the_extenders_metrics_refuse_tenants_and_name_none(cluster, sandbox):
    ours, theirs, seat, made_up = cluster.tenant(), cluster.tenant(), cluster.licence(1), unique("made-up")
    cluster.patch(resource_set(seat), {"spec": {"preemption": "LowerPriority"}}).must()
    urgent = priority_class(cluster, 10)
    victim = holding(cluster, theirs.namespace, **{seat: 1})
    holder = cluster.running(holding(cluster, ours.namespace, {"priorityClassName": urgent}, **{seat: 1}))
    waiters = [waiting(cluster, theirs.namespace, **{name: 1}) for name in (seat, made_up)]
    becomes(lambda: sandbox.metric("berth_queue_wait_seconds_count", "extender", resource=seat), 2)

    refusal = (403, "pods in an account's namespace may not call Berth")
    for url in (sandbox.health["extender"], sandbox.addresses["extender"]):
        becomes(lambda url=url: get_from(holder["status"]["podIP"], f"{url}/metrics"), refusal)

    # A tenant behind address translation would pass for an operator, so the page itself must tell nothing.
    status, page = get_from("127.0.0.1", f"{sandbox.health['extender']}/metrics")
    private = [ours.name, ours.namespace, theirs.name, theirs.namespace, made_up, urgent]
    private += [each["metadata"][key] for each in (victim, holder, *waiters) for key in ("name", "uid")]
    assert (status, [word for word in private if word in page]) == (200, [])
    labels = {name for sample in samples(sandbox.health["extender"]) for name in sample.labels}
    assert labels.isdisjoint({"account", "namespace", "pod"})


def test_explain_names_a_holder_that_is_stuck_and_the_command_that_releases_it(cluster, monkeypatch):
    monkeypatch.setattr(contenders, "STUCK_SECONDS", -60)  # For the command, which runs in this process.
    namespace, seat = cluster.namespace(), cluster.licence(1)
    lost = {"name": "lost", "annotations": {"sandbox.berth.mcp/deletion-delay": "600"}}
    holder = holding(cluster, namespace, lost, **{seat: 1})
    waiter = waiting(cluster, namespace, {"name": "waiter"}, **{seat: 1})
    assert "stuck" not in cluster.berth("explain", "waiter", "-n", namespace).must()

    cluster.delete(holder).must()

    assert queue_of(cluster, seat) == [("waiter", 1, "HolderStuck")]
    for name in ("lost", "waiter"):
        explained = cluster.berth("explain", name, "-n", namespace).must()
        assert f"{namespace}/lost is stuck terminating" in explained
    stays(lambda: cluster.node_of(waiter), None, 0.2)
    cluster.kubectl(*explained.partition("run: kubectl ")[2].splitlines()[0].split()).must()
    cluster.placed(waiter)


def test_seats_that_are_used_outside_are_waited_for(cluster):
    namespace, seat = cluster.namespace(), cluster.licence({"value": 3, "usedOutside": 2, "version": 1})
    large = waiting(cluster, namespace, {"name": "a"}, **{seat: 2})
    waiting(cluster, namespace, {"name": "b"}, **{seat: 1})
    assert queue_of(cluster, seat) == [("a", 1, "Next"), ("b", 2, "Behind")]

    publish(cluster, seat, seat, value=3, usedOutside=1)

    cluster.placed(large)


def test_a_waiter_for_a_whole_pool_keeps_it_idle_only_for_its_accounts_time(cluster, sandbox):
    hog, modest, seat = cluster.namespace(), cluster.namespace(), cluster.licence(10)
    holding(cluster, cluster.namespace(), **{seat: 1})
    urgent = {"priorityClassName": priority_class(cluster, 10)}
    first = waiting(cluster, hog, urgent, **{seat: 10})
    small = waiting(cluster, modest, **{seat: 1})
    becomes(lambda: sandbox.metric("berth_pool_idle", "extender", resource=seat), 9)

    cluster.patch(resource_set(seat), {"spec": {"reserveSeconds": 1}}).must()

    cluster.placed(small)
    end(cluster, first)
    waiting(cluster, hog, urgent | {"name": "again"}, **{seat: 10})
    becomes(lambda: queue_of(cluster, seat), [("again", 1, "OutOfTime")])
    holding(cluster, modest, **{seat: 1})
