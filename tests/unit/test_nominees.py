"""What is set aside for a pod that has evicted others."""

import math

from webhook.model.base import Key
from webhook.policy.scheduling.fit import Pool, Snapshot
from webhook.policy.scheduling.nominees import Nominee, ahead_of, set_aside

A, B, C = (Key("default", name) for name in "abc")


def free(index):
    return {(resource, name): pool.free for resource in index for name, pool in index[resource].items()}


def test_a_nominee_keeps_out_all_but_higher_priorities_and_never_itself():
    nominee = Nominee(10, {"seat": 1}, ["one"])

    assert [ahead_of(A, each, {B: nominee}) for each in (9, 10, 11)] == [[nominee], [nominee], []]
    assert ahead_of(B, 10, {B: nominee}) == []


def test_of_two_equal_nominees_only_one_gives_way():
    both = {A: Nominee(10, {"seat": 1}, ["one"]), B: Nominee(10, {"seat": 1}, ["two"])}

    assert [ahead_of(each, 10, both) for each in (A, B, C)] == [[], [both[A]], [both[A], both[B]]]


def test_host_resources_are_set_aside_on_the_nominated_nodes_and_floating_ones_once():
    four = Pool(4, 4, math.inf)
    snapshot = Snapshot(7, {"gpu": dict.fromkeys(["one", "two", "three"], four)}, {"seat": {"seats": four}})
    nominees = [
        Nominee(0, {"gpu": 1, "seat": 1}, ["one", "two", "unpublished"]),
        Nominee(0, {"gpu": 2, "seat": 2, "withdrawn": 1}, ["one"]),
    ]

    left = set_aside(snapshot, nominees)

    assert free(left.hosts) == {("gpu", "one"): 1, ("gpu", "two"): 3, ("gpu", "three"): 4}
    assert free(left.floating) == {("seat", "seats"): 1}
    assert set(free(snapshot.hosts).values()) == {4}
