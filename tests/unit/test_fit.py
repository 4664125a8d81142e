"""Scheduling decisions on a snapshot, and changes to what is published."""

import math
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.model.core import Node
from berth.model.errors import Refused
from berth.model.readings import Reading, parse_assignments, parse_output
from berth.model.resource_set import Entry, ResourceSet
from berth.policy.queue import fit
from berth.policy.queue.fit import Pool, Snapshot, Strategy
from berth.policy.queue.publishing import identify_host, next_entries
from tests.harness import objects

NOW = datetime(2030, 1, 1, tzinfo=UTC)
EMPTY = Snapshot(0, {}, {})


def pool(free, capacity=8, until=math.inf):
    return Pool(capacity, free, until)


def resource_set(*arguments, **resources):
    return ResourceSet.model_validate(objects.resource_set(*arguments, **resources))


SNAPSHOT = Snapshot(
    1,
    hosts={
        "gpu": {"a": pool(8), "b": pool(2), "c": pool(8, until=5), "e": pool(5)},
        "ssd": {"b": pool(1)},
        "both": {"a": pool(1)},
    },
    floating={"seat": {"licences": pool(1)}, "both": {"licences": pool(1)}},
)


@pytest.mark.parametrize(
    ("demand", "passed", "reasons"),
    [
        ({}, "abcd", set()),
        ({"seat": 1}, "abcd", set()),
        ({"seat": 2, "gpu": 1}, "", {"not enough seat is free"}),
        (
            {"gpu": 3},
            "a",
            {
                "not enough gpu is free",
                "the published figure for gpu is stale",
                "gpu is not published for this node",
            },
        ),
        ({"x": 1}, "", {"nobody publishes x"}),
        ({"both": 1}, "", {"conflicting ResourceSets publish both"}),
    ],
)
def test_filter(demand, passed, reasons):
    found, failed = fit.filter_nodes(SNAPSHOT, demand, list("abcd"), now=10)

    assert ("".join(found), set(failed.values())) == (passed, reasons)
    assert sorted([*found, *failed]) == list("abcd")


def test_host_resources_must_be_on_one_node():
    assert [bool(fit.filter_nodes(SNAPSHOT, {"gpu": each, "ssd": 1}, "abcd", 0)[0]) for each in (2, 3)] == [
        True,
        False,
    ]


def test_scores():
    def scores(demand, nodes, strategy):
        return {
            node: score for node, score in fit.score_nodes(SNAPSHOT, demand, nodes, strategy).items() if score
        }

    assert scores({"gpu": 2}, list("abe"), Strategy.SPREAD) == {"a": 10, "e": 5}
    assert scores({"gpu": 2}, list("abe"), Strategy.PACK) == {"b": 10, "e": 5}
    assert (
        scores({"gpu": 2}, list("ac"), Strategy.SPREAD)
        == scores({"seat": 1}, list("ab"), Strategy.SPREAD)
        == {}
    )


def test_sets_are_claimed_in_name_order():
    claims = fit.demand_by_set(SNAPSHOT, {"seat": 1, "gpu": 2, "ssd": 1}, "b")

    assert list(claims.items()) == [("b", {"gpu": 2, "ssd": 1}), ("licences", {"seat": 1})]


def test_a_claim_is_judged_on_value_less_outside_less_held():
    seats, name = resource_set("x", seat={"value": 10.5, "usedOutside": 4, "version": 1}), "berth.mcp/seat"

    assert fit.bind_obstacles(seats, {name: 3000}, {name: 6000}, 0) == []
    assert fit.bind_obstacles(seats, {name: 1000}, {name: 7000}, 0) == [f"not enough {name} is free"]


@given(
    st.lists(
        st.dictionaries(
            st.sampled_from("abf"), st.dictionaries(st.sampled_from("xy"), st.builds(pool, st.integers(0, 2)))
        ),
        max_size=6,
    )
)
def test_a_snapshot_kept_up_by_changes_equals_one_built_afresh_and_old_ones_never_change(steps):
    snapshot, state = EMPTY, {}
    for changes in steps:
        old, copy = snapshot, repr(snapshot)
        state |= changes

        snapshot = fit.advance(old, 0, changes, "f")

        assert snapshot == fit.advance(EMPTY, 0, state, "f")
        assert repr(old) == copy


def test_a_name_has_one_home():
    others = [resource_set("n1", "Host", gpu=1), resource_set("licences", seat=1)]

    assert fit.name_conflicts(resource_set("n2", "Host", gpu=1), others) == []
    assert fit.name_conflicts(resource_set("licences", seat=2), others) == []
    assert fit.name_conflicts(resource_set("more", seat=1, gpu=1), others) == [
        "gpu is already a host resource in 'n1': a name is either host or floating",
        "seat is already a floating resource in 'licences': a floating name lives in one set",
    ]


def test_versions():
    stored = {"gpu": Entry(value=4, version=42), "last": Entry(value=1, version=2**63 - 1)}

    def versions(text, version=None):
        return {
            name: each.version
            for name, each in next_entries(stored, parse_output(text), version, None, NOW).items()
        }

    assert versions("gpu=4 new=1") == {"gpu": 43, "new": 1}
    assert versions("gpu=4 new=1", 42) == {"new": 42}
    for text, version, cause in (
        ("gpu=4", 41, "41 is older than the stored version 42"),
        ("gpu=5", 42, "other figures"),
        ("last=1", None, "start anew"),
    ):
        with pytest.raises(Refused, match=cause):
            versions(text, version)


def test_a_host_must_be_one_node():
    nodes = [
        Node.model_validate({"metadata": {"name": name, "labels": {"kubernetes.io/hostname": "twin"}}})
        for name in "ab"
    ]
    published = resource_set("b", "Host")
    published = published.but(spec=published.spec.but(address="::1"))

    assert identify_host("0:0::1", nodes, [published]) == "b"
    for host, cause in (("twin", "could be any of a, b"), ("c", "unknown host 'c'")):
        with pytest.raises(Refused, match=cause):
            identify_host(host, nodes, [])


@pytest.mark.parametrize(
    "text",
    [
        "gpu=4 swap=16Ki",
        "gpu=9\r\n# later\r\nberth.mcp/gpu=4.0\r\n\r\nswap=16384,outside=0",
        "2 gpu 4 swap 16384\n",
        '{"gpu": 4,\n "swap": "16Ki"}',
        '{"gpu": {"value": 4, "usedOutside": 0}}\n{"swap": 1.6384e4}',
    ],
)
def test_every_syntax_gives_the_same_report(text):
    assert parse_output(text) == {"gpu": Reading(Decimal(4)), "swap": Reading(Decimal(16384))}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gpu=NaN", "gpu: 'NaN' is not a quantity"),
        ('{"gpu": NaN}', "gpu: 'NaN' is not a quantity"),
        ('{"gpu": true}', "gpu: must be a quantity"),
        ('{"gpu": {"count": 1}}', "expected a number"),
        ("gpu=-1", "gpu: -1 is negative"),
        ("gpu=1,outside=-1", "gpu, outside: -1 is negative"),
        ("gpu=2E", "above the maximum"),
        ("my/gpu=1", "no pod could request this name"),
        ("gpu=1 gpu=2", "gpu is given twice"),
        ("gpu=1,swap=2", "is not NAME=VALUE"),
        ("2 gpu 4", "announces 2 names"),
        ("{", "bad JSON"),
        ('{"gpu":\xa01}', "it has a no-break space"),
    ],
)
def test_rubbish_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_output(text)


def test_a_fraction_is_never_rounded_up_to_a_seat():
    assert Entry(value=parse_assignments(["seat=3.9999"])["seat"].value, version=1).capacity == 3999


@pytest.mark.parametrize(("age", "nodes"), [(-91, []), (-90, ["a"]), (90, ["a"]), (91, [])])
def test_figures_dated_further_ahead_than_their_ttl_are_stale_too(age, nodes):
    entry = {"value": 1, "version": 1, "observedAt": NOW.isoformat(), "ttlSeconds": 90}
    owner, demand, now = resource_set("a", "Host", gpu=entry), {"berth.mcp/gpu": 1000}, NOW.timestamp() + age
    snapshot = fit.advance(EMPTY, 1, {"a": fit.pools(owner, {})}, ())

    assert fit.filter_nodes(snapshot, demand, ["a"], now)[0] == nodes
    assert bool(fit.bind_obstacles(owner, demand, demand, now)) == (not nodes)


def test_the_most_resources_of_a_set_holds_across_lines():
    with pytest.raises(ValueError, match="at most 256 resources"):
        parse_output("\n".join(f"feature{number}=1" for number in range(257)))
