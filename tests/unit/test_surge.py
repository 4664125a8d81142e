"""Which pod may replace which, and when a pair closes."""

import math

import pytest

from tests.harness import objects
from webhook.model.account import PlanSpec
from webhook.model.charged import Charged
from webhook.model.pod import Pod
from webhook.model.surge import Lineage, Pair, SurgeRecord
from webhook.policy.quota import surge
from webhook.policy.quota.surge import Newcomer, NoSurge

V2 = Lineage(namespace="ns", workload="Deployment/web", revision="v2")
PLAN = PlanSpec.model_validate({"total": {"cpu": "10m"}, "surge": {"pods": 2, "seconds": 60}})


def held(uid, cpu=5, revision="v1", grace_ends=math.inf):
    return Charged(uid, 7, {"cpu": cpu} if cpu else {}, math.inf, V2.workload, revision, grace_ends, ())


def counted(*pods):
    return {each.uid: each for each in pods}


def pair(uid, *old):
    return Pair(lineage=V2, name=uid, uid=uid, old_uids=old, pods_version=7, admitted_at=0, deadline=60)


def newcomer(cpu=5, rolls=True):
    return Newcomer(V2, rolls, "new", "new", {"cpu": cpu})


def pair_up(old, cpu=5, used=10, may_stay_over=True, **record):
    return surge.pair_up(
        newcomer(cpu), old, SurgeRecord(**record), PLAN, {"cpu": used}, may_stay_over=may_stay_over, now=0
    )


def still_open(pairs, pods, late=False, coming=False):
    return surge.still_open(pairs, counted(*pods), lambda _: late, lambda _: coming)


@pytest.mark.parametrize(("kind", "rolls"), [("ReplicaSet", True), ("DaemonSet", True), ("Job", False)])
def test_only_controllers_that_roll_replace_a_pod_of_another_revision(kind, rolls):
    made = objects.pod("ns")
    made["metadata"]["ownerReferences"] = [{"kind": kind, "name": "web", "uid": "v2", "controller": True}]
    pods = [held("same", revision="v2"), held("other"), held("lapsed", 0)]
    pods += [held("slow", grace_ends=61), held("stopping", revision="v2", grace_ends=60)]

    found = surge.replaceable(surge.newcomer_of(Pod.model_validate(made), V2, {}), pods, 60)

    assert [each.uid for each in found] == ["stopping", "other"][: 1 + rolls]


def test_a_replacement_is_paired_with_each_old_pod_that_would_make_room():
    assert pair_up([held("a"), held("small", 4), held("b")]) == pair("new", "a", "b")
    assert pair_up([held("a")], cpu=6) is NoSurge.TOO_LARGE
    assert pair_up([held("a")], cpu=6, used=9) == pair("new", "a")


def test_an_account_that_is_over_may_replace_a_pod_with_one_no_larger():
    assert pair_up([held("a")], used=50) == pair("new", "a")
    assert pair_up([held("a")], used=50, cpu=6) is NoSurge.TOO_LARGE
    assert pair_up([held("a")], used=50, may_stay_over=False) is NoSurge.TOO_LARGE


def test_each_pod_is_replaced_once_and_a_replacement_not_at_all():
    assert pair_up([held("a")], pairs=[pair("x", "a")]) is NoSurge.IN_USE
    assert pair_up([held("x")], pairs=[pair("x", "a")]) is NoSurge.IN_USE
    assert pair_up([held("a"), held("b")], pairs=[pair("x", "a", "b")]) == pair("new", "a", "b")
    assert pair_up([held("a")], pairs=[pair("x", "y"), pair("z", "w")]) is NoSurge.IN_USE


def test_the_latest_revisions_that_outstayed_are_barred():
    record = surge.barring(SurgeRecord(), V2)
    assert pair_up([held("a")], barred=record.barred) is NoSurge.BARRED

    for number in range(100):
        record = surge.barring(record, V2.but(revision=str(number)))
    assert len(record.barred) == surge.MAX_BARRED


def test_an_old_pod_that_ends_closes_the_oldest_pair_alone():
    pairs = [pair("x", "a", "b"), pair("y", "a", "b")]

    assert still_open(pairs, map(held, "xyb")) == (pair("y", "b"),)
    assert still_open(pairs, map(held, "xy")) == ()
    assert still_open(pairs, map(held, "xy"), late=True) == tuple(pairs)


def test_a_pair_closes_once_its_replacement_can_no_longer_come():
    assert still_open([pair("x", "a")], [held("a")], coming=True) == (pair("x", "a"),)
    assert still_open([pair("x", "a")], [held("a")]) == ()


def test_a_replacement_is_over_the_plan_only_if_the_other_pairs_cannot_make_room():
    record = SurgeRecord(pairs=[pair("x", "a"), pair("y", "b", "c")])
    pods = counted(held("x"), held("a"), held("y", 3), held("b", 4), held("c", 2))

    assert surge.is_over_plan(record.pairs[0], record, pods, PLAN, {"cpu": 13})
    assert not surge.is_over_plan(record.pairs[0], record, pods, PLAN, {"cpu": 12})


def test_the_largest_record_fits_in_a_lease():
    longest = Lineage(namespace="n" * 63, workload="w" * 253, revision="r" * 127)
    one = pair("n" * 253, *["u" * 36] * surge.MAX_OLD_PODS).but(lineage=longest)

    record = SurgeRecord(pairs=[one] * 32, barred=[longest] * surge.MAX_BARRED)

    assert len(record.model_dump_json()) < 256 << 10


def test_a_running_pod_is_replaced_only_if_it_would_stop_within_the_surge():
    slow = held("slow")._replace(grace_seconds=61)

    assert pair_up([slow]) is NoSurge.SLOW
    assert pair_up([slow, held("quick")._replace(grace_seconds=60)]).old_uids == ("quick",)
    assert pair_up([slow._replace(grace_ends=30)]).old_uids == ("slow",)
