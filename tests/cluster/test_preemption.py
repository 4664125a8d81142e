"""Evicting holders for a waiter, with the real scheduler."""

from datetime import UTC, datetime

import pytest

from tests.harness.objects import container, manifest, pod, resource_set, small, unique
from tests.harness.queues import (
    asking,
    end,
    events_of,
    holding,
    name_of,
    priority_class,
    publish,
    waiting,
    with_a_slow_volume,
)
from tests.harness.waiting import becomes, eventually, stays


def preempting(cluster, policy, seats):
    seat = cluster.licence(seats)
    cluster.patch(resource_set(seat), {"spec": {"preemption": policy}}).must()
    return seat


def alive(cluster, pods):
    found = filter(None, map(cluster.reread, pods))
    return [name_of(each) for each in found if "deletionTimestamp" not in each["metadata"]]


def test_the_least_important_holder_that_breaks_no_budget_goes_and_is_told_why(cluster):
    namespace, seat = cluster.namespace(), preempting(cluster, "LowerPriority", 3)
    low, middle, high = ({"priorityClassName": priority_class(cluster, value)} for value in (1, 2, 3))
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    cluster.create(manifest("policy/v1", "PodDisruptionBudget", "guard", namespace, spec=budget))
    specs = {"guarded": {"labels": {"app": "guarded"}}, "low": low, "middle": middle}
    holders = [
        holding(cluster, namespace, {"name": name} | spec, **{seat: 1}) for name, spec in specs.items()
    ]

    holding(cluster, namespace, high, **{seat: 1})

    assert alive(cluster, holders) == ["guarded", "middle"]
    told = [f"Preempted to free berth.mcp/{seat} for a pod of higher priority"]
    becomes(lambda: events_of(cluster, holders[1], "Preempted"), told)


def test_the_last_of_a_hundred_budgets_still_guards_its_pod(cluster):
    namespace, seat = cluster.namespace(), preempting(cluster, "LowerPriority", 2)
    low, high = ({"priorityClassName": priority_class(cluster, value)} for value in (1, 2))
    for number in range(100):
        budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": f"app-{number}"}}}
        cluster.create(
            manifest("policy/v1", "PodDisruptionBudget", f"guard-{number:02}", namespace, spec=budget)
        )
    specs = {"guarded": {"labels": {"app": "app-99"}}, "low": low}
    holders = [
        holding(cluster, namespace, {"name": name} | spec, **{seat: 1}) for name, spec in specs.items()
    ]

    holding(cluster, namespace, high, **{seat: 1})

    assert alive(cluster, holders) == ["guarded"]


def test_nobody_is_evicted_unless_the_set_asks_its_figures_are_fresh_and_the_waiter_would_run(cluster):
    namespace, high = cluster.namespace(), {"priorityClassName": priority_class(cluster, 10)}
    never, empty = cluster.licence(1), cluster.licence(0)
    stale, willing = (preempting(cluster, "LowerPriority", 1) for _ in range(2))
    holders = [holding(cluster, namespace, **{seat: 1}) for seat in (never, stale, willing)]
    publish(cluster, stale, stale, value=1, observedAt="2020-01-01T00:00:00Z", ttlSeconds=60)
    cluster.until_sets_are_heard()

    for asks in ({never: 1}, {willing: 2}, {willing: 1, empty: 1}, {willing: 1, never: 1}):
        waiting(cluster, namespace, high, **asks)
    waiting(cluster, namespace, high | {"nodeSelector": {"no": "where"}}, **{willing: 1})
    last = waiting(cluster, namespace, high, **{stale: 1})

    stays(lambda: len(alive(cluster, holders)), 3, 1)
    publish(cluster, stale, stale, value=1, observedAt=None, ttlSeconds=None)
    cluster.placed(last)
    assert alive(cluster, holders) == [name_of(holders[0]), name_of(holders[2])]


def test_fair_share_evens_out_two_accounts_and_then_rests(cluster):
    greedy, late, seat = (
        cluster.tenant().namespace,
        cluster.tenant().namespace,
        preempting(cluster, "FairShare", 4),
    )
    holders = [holding(cluster, greedy, **{seat: 1}) for _ in range(4)]

    for _ in range(3):
        cluster.create(asking(late, **{seat: 1}))
    becomes(lambda: len(cluster.bound(late)), 2)
    waiting(cluster, greedy, **{seat: 1})

    stays(lambda: (len(alive(cluster, holders)), len(cluster.bound(late))), (2, 2), 1)
    victim = next(each for each in holders if not cluster.reread(each))
    assert "below its fair share" in eventually(lambda: events_of(cluster, victim, "Preempted"))[0]


def test_a_holder_is_evicted_for_a_waiter_that_also_needs_its_cpu(cluster):
    namespace, gpu, pool = cluster.namespace(), unique("gpu"), {"pool": unique("pool")}
    node = cluster.node(pool, status={"allocatable": {"cpu": "1", "memory": "1Gi", "pods": "9"}})
    hosts = resource_set(node, "Host", **{gpu: 1})
    hosts["spec"]["preemption"] = "LowerPriority"
    cluster.own(hosts)
    main = container(cpu="1", asks={gpu: 1})
    holder = cluster.running(cluster.create(pod(namespace, main, nodeSelector=pool)))

    urgent = pod(namespace, main, nodeSelector=pool, priorityClassName=priority_class(cluster, 10))

    assert cluster.placed(cluster.create(urgent)) == node
    assert cluster.reread(holder) is None


@pytest.mark.parametrize("scheduler", ["berth", "default-scheduler"])
def test_a_waiter_whose_volume_never_comes_evicts_once_and_yields_to_a_higher_priority(cluster, scheduler):
    victims, hog, seat = cluster.namespace(), cluster.namespace(), preempting(cluster, "LowerPriority", 1)
    middle, top = ({"priorityClassName": priority_class(cluster, value)} for value in (1, 2))
    middle |= {"schedulerName": scheduler}
    holding(cluster, victims, **{seat: 1})
    slow, _, _ = with_a_slow_volume(cluster, hog, middle, **{seat: 1})

    urgent = holding(cluster, cluster.namespace(), top, **{seat: 1})

    cluster.delete(slow)
    end(cluster, urgent)
    spared = holding(cluster, victims, **{seat: 1})
    waiting(cluster, hog, middle, **{seat: 1})
    stays(lambda: alive(cluster, [spared]), [name_of(spared)], 1.5)


def test_berths_scheduler_may_delete_only_a_marked_pod_below_its_own_priority(cluster):
    scheduler = type(cluster)(cluster.kubeconfig_for("berth-scheduler", "berth-system"), cluster.scratch)
    admission = type(cluster)(cluster.kubeconfig_for("berth-admission", "berth-system"), cluster.scratch)
    namespace = cluster.namespace()
    ordinary, critical = (
        cluster.running(cluster.create(pod(namespace, small(), **spec)))
        for spec in ({}, {"priorityClassName": "berth"})
    )
    now = datetime.now(UTC).isoformat()  # The disruption controller clears a mark that is old.
    mark = {
        "status": {"conditions": [{"type": "DisruptionTarget", "status": "True", "lastTransitionTime": now}]}
    }

    assert "marked as a DisruptionTarget" in scheduler.delete(ordinary).refusal()
    for each in (ordinary, critical):
        scheduler.patch(each, mark, "status", style="strategic-merge").must()
    assert "Berth's own priority" in scheduler.delete(critical).refusal()
    assert not admission.may("delete", "", "pods", namespace)
    assert not admission.may("create", "", "pods", namespace, subresource="eviction")
    assert scheduler.delete(ordinary).ok
