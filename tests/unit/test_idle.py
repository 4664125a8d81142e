"""Idle units and evictions for nothing, on a clock that the test sets."""

from dataclasses import replace

import pytest

from berth.model.resource_set import RESERVE_SECONDS, QueueRecord
from berth.policy.queue import idle
from berth.policy.queue.contenders import Standing
from berth.policy.queue.idle import Idleness
from berth.policy.queue.queue import Why, line_up
from berth.policy.queue.reasons import describe_expiry
from tests.harness.contests import NOW, contest, holder, next_preemption, waiter

HOG, MODEST = waiter("hog", "hog", 9, seat=10), waiter("modest", "modest", seat=1)
SERVER = holder("server", "other", seat=1)


class Contest:
    def __init__(self, *waiters, capacities=None, holders=(SERVER,), **more):
        self.inputs = contest(capacities or {"seat": 10}, (), holders, **more)
        self.waiters, self.idleness, self.now = waiters, Idleness(), NOW

    def queue(self):
        waiters = list(self.idleness.restrain(self.waiters, self.inputs.snapshot, self.now))
        return line_up(replace(self.inputs, waiters=waiters, now=self.now))

    def after(self, seconds):
        self.idleness.review(self.queue())
        for _ in range(int(seconds)):
            self.now += 1
            self.idleness.review(self.queue())
        return {key.name: entry.why for key, entry in self.queue().entries.items()}


def test_an_account_keeps_units_idle_for_its_time_whatever_pods_it_makes_and_again_an_hour_later():
    pool = Contest(HOG, MODEST)
    assert pool.after(RESERVE_SECONDS - 1) == {"hog": Why.NEXT, "modest": Why.BEHIND}
    assert pool.idleness.units == {"seat": 9}

    pool.waiters = (waiter("again", "hog", 9, seat=10), MODEST)
    assert pool.after(1) == {"again": Why.OUT_OF_TIME, "modest": Why.TURN}

    pool.waiters = (HOG,)
    assert pool.after(idle.HOUR - RESERVE_SECONDS) == {"hog": Why.OUT_OF_TIME}
    assert pool.after(RESERVE_SECONDS + idle.PERIOD_SECONDS) == {"hog": Why.NEXT}
    assert pool.idleness.record() == QueueRecord()


@pytest.mark.parametrize(
    "other",
    [
        waiter("own", "hog", seat=1),
        waiter("large", "modest", seat=10),
        waiter("homeless", "modest", nodes=(), seat=1),
        waiter("lacking", "modest", seat=1, gpu=1),
    ],
    ids=lambda other: other.key.name,
)
def test_units_on_which_no_other_account_could_start_are_not_idle(other):
    holders = [holder("server", "other", seat=1, gpu=1)]
    pool = Contest(HOG, other, capacities={"seat": 10, "gpu": {"n1": 1}}, holders=holders)

    assert pool.after(RESERVE_SECONDS + 1)["hog"] is Why.NEXT


@pytest.mark.parametrize(("nodes", "units"), [(["n1"], {"gpu": 1}), (["n2"], {})])
def test_a_hosts_units_are_idle_only_for_a_pod_that_can_go_there(nodes, units):
    pool = Contest(
        waiter("large", "hog", 9, nodes=["n1"], gpu=2),
        waiter("own", "modest", 5, nodes=["n2"], gpu=2),
        waiter("modest", "modest", nodes=nodes, gpu=1),
        capacities={"gpu": {"n1": 2, "n2": 2}},
        holders=[holder(node, "other", node=node, gpu=1) for node in ("n1", "n2")],
    )
    pool.after(0)

    assert pool.idleness.units == units


def test_an_account_that_is_out_of_time_gets_what_it_can_use_at_once_and_evicts_nobody():
    pool = Contest(HOG, MODEST, preemption="LowerPriority")
    assert next_preemption(pool.queue())
    pool.after(RESERVE_SECONDS)
    assert not next_preemption(pool.queue())

    pool.waiters = (waiter("slow", "hog", 9, standing=Standing.PROVISIONING, seat=9), MODEST)
    assert pool.after(0) == {"modest": Why.TURN, "slow": Why.PASSED_OVER}

    pool.waiters = (waiter("fits", "hog", 9, seat=9), MODEST)
    assert pool.after(idle.OVERRUN_SECONDS) == {"fits": Why.TURN, "modest": Why.NEXT}
    # It has had its turn for all that time, and has not used it.
    assert pool.after(idle.HAND_OVER_SECONDS) == {"modest": Why.TURN, "fits": Why.PASSED_OVER}


def test_ordinary_hand_overs_cost_no_idle_time():
    pool = Contest(capacities={"seat": 1}, holders=())
    for number in range(RESERVE_SECONDS):
        pool.waiters = (waiter(f"quick-{number}", "busy", 9, seat=1), MODEST)
        pool.after(2)

    assert pool.idleness.record() == QueueRecord()


@pytest.mark.parametrize(("end", "is_barred"), [("starts", False), ("goes", True), ("lingers", True)])
def test_an_account_that_evicted_for_a_pod_that_never_started_evicts_nobody_for_an_hour(end, is_barred):
    pool = Contest(HOG, preemption="LowerPriority")
    pool.idleness.note_eviction("first", "hog", NOW + 5)
    if end != "lingers":
        pool.idleness.settle("first", NOW, has_started=end == "starts")

    pool.after(6)
    assert (next_preemption(pool.queue()) is None) == is_barred
    pool.after(idle.HOUR)
    assert next_preemption(pool.queue())


def test_the_record_carries_idle_time_and_bars_to_another_process():
    first, second = Contest(HOG, MODEST), Contest(HOG, MODEST)
    first.idleness.note_eviction("first", "modest", NOW)
    first.after(RESERVE_SECONDS)

    second.idleness.restore(QueueRecord.model_validate_json(first.idleness.record().model_dump_json()), NOW)

    assert second.after(0) == {"hog": Why.OUT_OF_TIME, "modest": Why.TURN}
    assert not second.queue().entries[MODEST.key].waiter.may_preempt


def unplaced(account="hog", **demand):
    return holder("unplaced", account, node="", **demand)._replace(granted_at=NOW)


def overdue(pool):
    return [found.key.name for found in pool.idleness.overdue(pool.queue())]


def test_a_granted_pod_without_a_node_is_overdue_after_its_time_and_only_if_a_pod_lacks_its_units():
    capacities, own = {"seat": 1, "token": 9, "gpu": {"n1": 1}}, waiter("own", "hog", seat=1)
    pool = Contest(own, capacities=capacities, holders=[unplaced(seat=1, token=1), holder("h", gpu=1)])
    pool.after(RESERVE_SECONDS)
    assert overdue(pool) == []
    pool.after(1)
    assert overdue(pool) == ["unplaced"]
    assert "had no node 10m" in describe_expiry(unplaced(seat=1), pool.now)

    pool.waiters = (waiter("other", "modest", token=1, gpu=1),)
    assert overdue(pool) == overdue(Contest(HOG, MODEST)) == []


def test_granted_units_count_as_idle_and_an_account_out_of_time_gets_only_a_turns_length():
    pool = Contest(MODEST, capacities={"seat": 1}, holders=[unplaced(seat=1)])
    pool.after(RESERVE_SECONDS + 2 * idle.HAND_OVER_SECONDS)

    pool.inputs.holders.put(unplaced().key, unplaced(seat=1)._replace(granted_at=pool.now))
    pool.after(idle.TURN_SECONDS)
    assert overdue(pool) == []
    pool.after(1)
    assert overdue(pool) == ["unplaced"]

    pool.waiters = (waiter("booting", "hog", 9, seat=1)._replace(needs_new_node=True),)
    assert pool.after(0) == {"booting": Why.PASSED_OVER}
