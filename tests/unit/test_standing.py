"""How a stored pod differs from what admission would make of it."""

import pytest

from berth.policy.injection.inject import inject
from berth.policy.injection.standing import Standing, standing_of
from berth.policy.pod_policy import Reference
from tests.harness import objects, values
from tests.harness.objects import container, small
from tests.harness.values import amounts, pod, policy

LIMIT = values.limit(
    node_selector={"pool": "a"},
    node_affinity=objects.required(objects.term(objects.expression("zone", "Exists"))),
    tolerations=[{"key": "pool", "operator": "Exists"}],
    volumes={"data": {"size": "1Gi"}},
)
NAMED = {"reference": Reference("small", "x"), "limit": LIMIT}
PRO = policy("pro", **NAMED)
WRITTEN = pod(volumes=[{"name": "data", "emptyDir": {}}])
ADMITTED = inject(WRITTEN, PRO).pod
LACKS_LIMIT, UNSIZED = "ResourceLimit 'small'", "limits to be charged by"


def annotated(stored, annotations):
    return stored.but(metadata=stored.metadata.but(annotations=annotations))


def resized(stored, **sizes):
    (server,) = stored.spec.containers
    requests, limits = (
        server.resources.requests | amounts(**sizes),
        server.resources.limits | amounts(**sizes),
    )
    resources = server.resources.but(requests=requests, limits=limits)
    return stored.with_spec(containers=(server.but(resources=resources),))


def test_an_admitted_pod_is_in_order_even_if_resized_or_without_its_annotations():
    for stored in (ADMITTED, resized(ADMITTED, cpu="300m"), annotated(ADMITTED, {})):
        assert standing_of(stored, PRO) == Standing()


def test_a_pod_that_came_past_admission_is_outdated_and_unenforced():
    assert standing_of(WRITTEN, PRO) == Standing(LIMIT, (LACKS_LIMIT, UNSIZED))
    assert standing_of(WRITTEN, policy(**NAMED)) == Standing(LIMIT, (LACKS_LIMIT,))
    assert standing_of(WRITTEN, policy("pro")) == Standing(None, (UNSIZED,))
    assert standing_of(annotated(resized(ADMITTED, cpu="300m"), {}), PRO).lacks == (LACKS_LIMIT,)
    assert standing_of(WRITTEN, policy(reference=Reference("small", "x"))).lacks == (LACKS_LIMIT,)


@pytest.mark.parametrize("field", ["containers", "node_selector", "affinity", "tolerations", "volumes"])
def test_copied_annotations_hide_nothing_that_the_spec_lacks(field):
    forged = ADMITTED.with_spec(**{field: getattr(WRITTEN.spec, field)})

    assert standing_of(forged, policy(**NAMED)) == Standing(LIMIT, (LACKS_LIMIT,))


def test_a_node_selector_that_contradicts_the_limit_lacks_it():
    assert standing_of(ADMITTED.with_spec(node_selector={"pool": "b"}), PRO).lacks == (LACKS_LIMIT,)


@pytest.mark.parametrize("applied", ["small@earlier", "other@" + LIMIT.digest])
def test_another_version_is_outdated_and_excuses_no_missing_size(applied):
    notes = {"berth.mcp/applied": applied}

    assert standing_of(annotated(ADMITTED, notes), PRO) == Standing(LIMIT)
    assert standing_of(annotated(WRITTEN, notes), PRO) == Standing(LIMIT, (UNSIZED,))


def test_a_limit_that_has_been_deleted_leaves_its_pods_in_order():
    assert standing_of(ADMITTED, policy("pro", reference=Reference("small", "x"))) == Standing()


def test_what_the_plan_rules_out_counts_unless_the_plan_was_lowered():
    large = pod(container(cpu="2", memory="1Mi", disk="1Mi"), priority=5)

    assert standing_of(large, policy("free")).lacks == (
        "a size that its plan allows",
        "a priority that its plan allows",
    )
    assert standing_of(large, policy("pro")) == Standing()
    assert standing_of(inject(large, policy("pro")).pod, policy("free")) == Standing()


@pytest.mark.parametrize(
    ("fields", "is_queued"),
    [
        ({"schedulerName": "berth"}, True),
        ({"schedulerName": "berth", "nodeName": "n", "annotations": {"berth.mcp/grant": "{}"}}, True),
        ({}, False),
        ({"schedulerName": "berth", "nodeName": "n"}, False),
        ({"nodeName": "n", "annotations": {"berth.mcp/grant": "{}"}}, False),
    ],
)
def test_a_pod_that_asks_for_a_seat_needs_its_turn(fields, is_queued):
    lacks = standing_of(pod(small(asks={"seat": 1}), **fields), policy()).lacks

    assert lacks == (() if is_queued else ("a turn in the queue for berth.mcp/seat",))


def test_observe_mode_and_pods_that_are_ending_need_nothing():
    assert standing_of(WRITTEN, policy("pro", observe=True, **NAMED)) == Standing()
    assert standing_of(pod(status={"phase": "Succeeded"}), PRO) == Standing()
    assert standing_of(pod(metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"}), PRO) == Standing()
