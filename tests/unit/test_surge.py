"""Which pod may replace which, what that costs, and what happens when time is up."""

import math

import pytest

from berth.model.account import PlanSpec
from berth.model.charged import Charged
from berth.model.pod import Pod
from berth.model.surge import BackOff, Lineage, Pair, SurgeRecord
from berth.policy.forecast.waking import KEPT_SECONDS, MAX_KEPT_SECONDS, FreedRoom
from berth.policy.quota import surge
from berth.policy.quota.surge import NoSurge, Successor
from tests.harness import objects

V2 = Lineage(namespace="ns", workload="Deployment/web", revision="v2/")
PLAN = PlanSpec.model_validate({"total": {"cpu": "10m"}, "surge": {"pods": 2, "seconds": 600}})


def held(uid, cpu=5, revision="v1/", until=math.inf, **more):
    return Charged(uid, 7, {"cpu": cpu} if cpu else {}, until, V2.workload, revision, (), **more)


def counted(*pods):
    return {pod.uid: pod for pod in pods}


def pair(uid, *old):
    return Pair(lineage=V2, name=uid, uid=uid, old_uids=old, pods_version=7, admitted_at=0, deadline=600)


def pair_up(old, cpu=5, used=10, record=SurgeRecord(), now=0, plan=PLAN, paired=(), **traits):  # noqa: B008
    new = Successor(V2, "new", "new", {"cpu": cpu}, **traits)
    return surge.pair_up(new, old, record, counted(*paired), plan, {"cpu": used}, now)


def old_uids(record):
    return record.pairs[-1].old_uids


def still_open(pairs, pods, late=False, coming=False):
    return surge.still_open(pairs, counted(*pods), lambda _: late, lambda _: coming)


@pytest.mark.parametrize(("kind", "rolls"), [("ReplicaSet", True), ("DaemonSet", True), ("Job", False)])
def test_only_controllers_that_roll_replace_a_pod_of_another_revision(kind, rolls):
    made = objects.pod("ns")
    assert surge.successor_of(Pod.model_validate(made), "ns", {}) is None
    made["metadata"]["ownerReferences"] = [{"kind": kind, "name": "web", "uid": "v2", "controller": True}]
    new = surge.successor_of(Pod.model_validate(made), "ns", {})
    pods = [held("same", revision="v2/"), held("other"), held("lapsed", 0)]
    stopping = held("stopping", revision="v2/", until=7200, grace_seconds=3600)

    assert (new.rolls, new.lineage.revision) == (rolls, "v2/")
    assert old_uids(pair_up([*pods, stopping], rolls=new.rolls)) == ("stopping", "other")[: 1 + rolls]


def test_a_pod_with_nothing_to_replace_or_no_surge_gets_no_reason():
    assert pair_up([held("same", revision="v2/"), held("for years", grace_seconds=3601)]) is None
    assert pair_up([held("a")], plan=PLAN.but(surge=PLAN.surge.but(pods=0))) is None


def test_a_replacement_must_fit_whichever_outdated_pod_is_stopped():
    assert old_uids(pair_up([held("a"), held("b")])) == ("a", "b")
    assert pair_up([held("a"), held("small", 4)]) is surge.TOO_LARGE
    assert old_uids(pair_up([held("stopping", until=60), held("small", 4)])) == ("stopping",)
    assert pair_up([held("a")], cpu=6) is surge.TOO_LARGE
    assert old_uids(pair_up([held("a")], cpu=6, used=9)) == ("a",)


def test_an_account_that_is_over_its_plan_gets_no_replacement():
    assert pair_up([held("a")], cpu=1, used=11) is surge.OVER_PLAN
    assert pair_up([held("a")], used=15, record=SurgeRecord(pairs=[pair("unseen", "b")])) is surge.IN_USE


def test_a_rollout_that_moves_traffic_first_replaces_only_a_terminating_pod():
    assert pair_up([held("a")], moves_traffic=True) is surge.MOVES_TRAFFIC
    assert old_uids(pair_up([held("a"), held("b", until=60)], moves_traffic=True)) == ("b",)


def test_each_pod_is_replaced_once_and_a_replacement_not_at_all():
    def beside(old, *pairs):
        return pair_up(old, used=15, record=SurgeRecord(pairs=pairs), paired=map(held, "abx"))

    assert beside([held("a")], pair("x", "a")) is surge.IN_USE
    assert beside([held("x")], pair("x", "a")) is surge.IN_USE
    assert old_uids(beside([held("a"), held("b")], pair("x", "a", "b"))) == ("a", "b")
    assert beside([held("a")], pair("x", "b"), pair("z", "w")) is surge.IN_USE


def test_an_old_pod_that_ends_closes_the_oldest_pair_alone():
    pairs = [pair("x", "a", "b"), pair("y", "a", "b")]

    assert still_open(pairs, map(held, "xyb")) == (pair("y", "b"),)
    assert still_open(pairs, map(held, "xy")) == ()
    assert still_open(pairs, map(held, "xy"), late=True) == tuple(pairs)


def test_a_pair_closes_once_its_replacement_can_no_longer_come():
    assert still_open([pair("x", "a")], [held("a")], coming=True) == (pair("x", "a"),)
    assert still_open([pair("x", "a")], [held("a")]) == ()


def roll(record, now, cpu, seconds, plan=PLAN):
    """The record after one replacement that took so long."""
    opened = pair_up([held("a", cpu)], cpu, plan.total["cpu"], record, now, plan)
    assert opened.pairs[-1].deadline > now + seconds
    return surge.keeping(opened, (), now + seconds)


def test_a_replacement_spends_its_share_of_the_cap_each_second():
    assert surge.budget_left(SurgeRecord(), PLAN.surge, 0) == 1200
    assert surge.budget_left(roll(SurgeRecord(), 0, 10, 60), PLAN.surge, 60) == pytest.approx(1200 - 60 + 10)
    assert surge.budget_left(roll(SurgeRecord(), 0, 5, 60), PLAN.surge, 60) == pytest.approx(1200 - 30 + 10)


def test_a_hundred_small_pods_roll_and_a_full_one_is_deployed_twenty_times_an_hour():
    large, record = PLAN.but(total={"cpu": 100}), SurgeRecord()
    for number in range(100):
        record = roll(record, number * 500, 1, 500, large)
    record = SurgeRecord()
    for number in range(20 * 24):
        record = roll(record, number * 180, 10, 30)


def test_renewing_a_replacement_keeps_an_account_under_a_fifth_over_its_plan():
    record, now, over = SurgeRecord(), 0, 0
    while now < 24 * 3600:
        opened = pair_up([held("a", 10)], 10, record=record, now=now)
        if isinstance(opened, NoSurge):
            assert "spent its surge budget" in opened.cause
            now = opened.until + 0.001
        else:
            deadline = opened.pairs[-1].deadline
            record, now, over = surge.keeping(opened, (), deadline), deadline, over + deadline - now

    assert 1 / 6 < over / now < 0.2


def expire(record, now, *pods):
    return surge.at_deadlines(record, counted(*pods), PLAN.surge, now)


def test_a_pair_with_a_terminating_pod_is_paid_for_until_that_ends():
    opened, pods = pair_up([held("a", 10)], 10), [held("a", 10, until=4000), held("new", 10, "v2/")]
    assert expire(opened, 599, *pods) == expire(opened, 600, pods[0]) == (opened, None)

    extended, overdue = expire(opened, 600, *pods)

    assert (overdue, expire(extended, 601, *pods)) == (None, (extended, None))
    assert surge.budget_left(extended, PLAN.surge, 3600) == pytest.approx(1200 - 3600 + 600)


def test_a_revision_that_runs_out_of_time_backs_off_and_leaves_half_of_the_budget():
    record, now, waits = SurgeRecord(), 0, []
    for _ in range(4):
        before = surge.budget_left(record, PLAN.surge, now)
        pods = [held("a", 10, is_ready=True), held("new", 10, "v2/")]
        opened = pair_up(pods[:1], 10, record=record, now=now)
        now = opened.pairs[-1].deadline
        record, (_, victim) = expire(opened, now, *pods)
        assert (victim, expire(record, now + 1, *pods)[0]) == ("new", record)
        record = surge.keeping(record, (), now)
        assert surge.budget_left(record, PLAN.surge, now) > before / 2
        refusal = pair_up([held("a", 10)], 10, record=record, now=now)
        assert "backs off" in refusal.cause
        waits.append(refusal.until - now)
        now = refusal.until

    assert waits == pytest.approx([300, 600, 1200, 2400])


def test_the_revision_that_backs_off_is_that_of_the_deleted_pod():
    pods = [held("a", 10), held("new", 10, "v2/", is_ready=True)]

    record, (_, victim) = expire(pair_up(pods[:1], 10), 600, *pods)

    assert (victim, [found.lineage.owner for found in record.back_offs]) == ("a", ["v1"])


@pytest.mark.parametrize(
    ("was_ready", "is_ready", "failures", "victim"),
    [(False, False, 0, "a"), (True, False, 0, "new"), (False, True, 0, "new"), (False, False, 1, "new")],
)
def test_a_replacement_that_is_still_starting_outlasts_only_a_pod_that_failed_throughout_its_first_try(
    was_ready, is_ready, failures, victim
):
    record = SurgeRecord(back_offs=[BackOff(lineage=V2, failures=1, until=0)] * failures)
    opened = pair_up([held("a", 10, is_ready=was_ready)], 10, record=record)

    _, (_, deleted) = expire(opened, 600, held("a", 10, is_ready=is_ready), held("new", 10, "v2/"))

    assert deleted == victim


def test_a_pod_may_take_the_room_that_a_pair_will_free_which_then_costs_its_true_share():
    cheap = pair_up([held("a", 5)], 5, used=6)  # Over by a tenth.
    short = cheap.but(full_at=cheap.full_at + surge.REFILL_SECONDS - 600)

    def beside(record, cpu):
        return pair_up([], cpu, used=11, record=record, paired=[held("a"), held("new")])

    assert beside(cheap, 5) is None
    assert [(found.cost, found.deadline) for found in beside(cheap, 4).pairs] == [(3, 600)]
    assert [found.deadline for found in beside(short, 4).pairs] == [pytest.approx(200)]
    assert beside(short, 4).full_at == pytest.approx(surge.REFILL_SECONDS)


def test_a_second_pair_makes_a_cheap_one_cost_its_own_pods_share_and_no_more():
    cheap, pods = pair_up([held("a", 5)], 5, used=6), counted(held("a"), held("new"))
    larger = Successor(V2, "next", "next", {"cpu": 5})

    both = surge.pair_up(larger, [held("b", 1)], cheap, pods, PLAN, {"cpu": 11}, 0)

    assert [(found.cost, found.deadline) for found in both.pairs] == [(3, 600), (3, 600)]


def test_nothing_is_lent_while_a_pair_is_overdue_and_lending_never_spares_a_slow_stop_its_cost():
    opened = pair_up([held("a", 9)], 9, used=9)

    def beside(old):
        return pair_up([], 1, used=18, record=opened, now=600, paired=[old, held("new", 9, "v2/")])

    assert beside(held("a", 9)) is surge.IN_USE
    assert [found.paid_until for found in beside(held("a", 9, until=4000)).pairs] == [4000]


def test_an_old_pod_that_has_been_ready_meanwhile_no_longer_counts_as_failing():
    new, opened = held("new", 10, "v2/"), pair_up([held("a", 10)], 10)
    seen_ready, _ = expire(opened, 300, held("a", 10, is_ready=True), new)

    assert expire(seen_ready, 600, held("a", 10), new)[1][1] == "new"


def test_a_back_off_ends_when_its_workload_changes_and_is_forgotten_in_time():
    record = SurgeRecord(back_offs=[BackOff(lineage=V2, failures=1, until=300)])

    def reviewed(stamp, now=0):
        return surge.with_back_offs_reviewed(record, lambda _: stamp, now)

    record = reviewed("1")
    assert [found.stamp for found in record.back_offs] == ["1"]
    assert reviewed("1") == reviewed(None) == record
    assert reviewed("2").is_blank(0)
    assert reviewed("1", 300 + surge.MAX_BACK_OFF_SECONDS).is_blank(0)


def test_the_largest_record_fits_in_a_lease():
    longest = Lineage(namespace="n" * 63, workload="w" * 320, revision="r" * 128)
    one = pair("n" * 253, *["u" * 36] * surge.MAX_OLD_PODS).but(lineage=longest)
    back_off = BackOff(lineage=longest, failures=99, until=1e9, stamp="s" * 1300)

    record = SurgeRecord(pairs=[one] * 32, back_offs=[back_off] * surge.MAX_BACK_OFFS)

    assert len(record.model_dump_json()) < 256 << 10


def test_freed_room_is_kept_for_its_workload_until_it_takes_it_or_has_stopped_waiting():
    freed, own, other = FreedRoom(), ("ns", V2.workload), ("ns", "Deployment/other")
    for uid in "ab":
        freed.note("ns", held(uid), held(uid, until=60), 0)
        freed.note("ns", held(uid), None, 0)
    freed.note("ns", held("bare")._replace(workload=""), None, 0)
    assert (freed.kept_from(other), freed.kept_from(own)) == ({"cpu": 10}, {})

    freed.note("ns", None, held("new", 3), 1)
    freed.lapse(lambda _: True, 60)
    freed.lapse(lambda _: False, 61)
    assert freed.kept_from(other) == {"cpu": 7}

    freed.lapse(lambda _: False, 60 + KEPT_SECONDS)
    assert not freed

    freed.note("ns", held("a"), None, 0)
    freed.lapse(lambda _: True, MAX_KEPT_SECONDS)
    assert not freed


def test_pairs_whose_pods_all_fit_are_closed_to_make_way_for_a_new_one():
    plan, pods = PLAN.but(surge=PLAN.surge.but(pods=1)), [held("earlier", 1), held("b", 1)]
    new, record = Successor(V2, "new", "new", {"cpu": 5}), SurgeRecord(pairs=[pair("earlier", "b")])

    def attempt(is_repaid):
        return surge.pair_up(new, [held("a")], record, counted(*pods), plan, {"cpu": 10}, 0, is_repaid)

    assert attempt(is_repaid=False) is surge.IN_USE
    assert [opened.uid for opened in attempt(is_repaid=True).pairs] == ["new"]
