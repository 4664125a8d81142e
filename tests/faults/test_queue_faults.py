"""The queue's order while the extender is frozen or restarted, and waiters that do not use their turn."""

import signal

import pytest

from tests.harness.objects import resource_set
from tests.harness.queues import (
    asking,
    end,
    events_of,
    holding,
    queue_of,
    waiting,
    with_a_slow_volume,
)
from tests.harness.waiting import becomes, eventually

pytestmark = pytest.mark.faults


def test_a_seat_that_comes_free_while_the_extender_is_frozen_goes_to_the_first_waiter(cluster, sandbox):
    rich, poor, seat = cluster.namespace(), cluster.namespace(), cluster.licence(2)
    holder, _ = (holding(cluster, rich, **{seat: 1}) for _ in range(2))
    older = waiting(cluster, rich, {"name": "a"}, **{seat: 1})
    first = waiting(cluster, poor, {"name": "b"}, **{seat: 1})

    with sandbox.frozen("extender"):
        timeouts = sandbox.log("berth-scheduler").count("Timeout exceeded")
        end(cluster, holder)
        replacement = cluster.create(asking(rich, {"schedulerName": "berth"}, **{seat: 1}))
        eventually(lambda: sandbox.log("berth-scheduler").count("Timeout exceeded") > timeouts)

    cluster.placed(first)
    assert not any(map(cluster.node_of, (older, replacement)))


def test_a_restart_keeps_the_order_and_what_was_set_aside(cluster, sandbox):
    ours, theirs, seat = cluster.namespace(), cluster.namespace(), cluster.licence(3)
    holders = [holding(cluster, ours, **{seat: 1}) for _ in range(3)]
    large = waiting(cluster, ours, {"name": "large"}, **{seat: 2})
    eventually(lambda: events_of(cluster, large, "Queued"))
    end(cluster, holders[0])
    eventually(
        lambda: large["metadata"]["uid"] in str(cluster.get("ConfigMap", "berth-queue", "berth-system"))
    )
    # By share alone this one would now be first.
    small = waiting(cluster, theirs, {"name": "small"}, **{seat: 1})
    # A claim that outlived both its extender and its pod would hold the seat until it expired.
    eventually(lambda: holders[1]["metadata"]["uid"] not in str(cluster.journals("pools")))

    with sandbox.down("extender", by=signal.SIGKILL):
        end(cluster, holders[1])

    cluster.placed(large)
    assert not cluster.node_of(small)


def test_a_volume_that_never_comes_holds_its_units_for_a_bounded_time(cluster):
    namespace, seat = cluster.namespace(), cluster.licence(1)
    # Long enough for the waiter to be made, turned down, and seen to be.
    cluster.patch(resource_set(seat), {"spec": {"reserveSeconds": 5}}).must()

    with_a_slow_volume(cluster, namespace, {"schedulerName": "berth"}, **{seat: 1})
    waiter = waiting(cluster, namespace, **{seat: 1})

    cluster.placed(waiter)
    becomes(lambda: queue_of(cluster, seat), [("slow", 1, "PassedOver")])
