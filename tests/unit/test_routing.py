"""Which pods wait behind the gate, which go through the extender, and what either form counts for."""

import pytest

from berth.billing.holdings import pod_holding
from berth.model.workload import Workload
from berth.policy.charge import charge, demand, held
from berth.policy.injection.inject import inject
from berth.policy.injection.standing import before_injection, has_limit, standing_of
from berth.policy.queue.dead_ends import daemon_warnings
from berth.policy.quota.judge import judge_pod
from tests.harness.objects import container, sidecar, small, workload
from tests.harness.values import limit, messages, pod, policy

ASKS, GATE, SEAT = "berth.mcp/asks", {"name": "berth.mcp/queue"}, "berth.mcp/seat"
FLOATING = frozenset({SEAT, "berth.mcp/token"})
LONG_NAMES = {f"{'n' * 60}{number}": 1 for number in range(5)}


def routed(made, **settings):
    """The pod as it is stored. Validation must accept it."""
    rules = {"floating": FLOATING} | settings
    result = inject(made, policy(**rules))
    assert messages(result) == []
    assert inject(result.pod, policy(**rules)).pod == result.pod
    assert messages(judge_pod(result.pod, policy(**rules))) == []
    return result.pod


@pytest.mark.parametrize(
    ("made", "text"),
    [
        (pod(small(asks={"seat": 1, "token": 20})), "seat=1,token=20"),
        (pod(small(asks={"seat": 1}), initContainers=[sidecar("side", asks={"seat": 2})]), "seat=3"),
        (pod(annotations={ASKS: "token = 2, seat=1"}), "token = 2, seat=1"),
        (pod(small(asks={"seat": 1}), annotations={ASKS: "token=2"}), "seat=1,token=2"),
        (pod(small(asks={"seat": 1}), schedulerName="other", resourceClaims=[{"name": "gpu"}]), "seat=1"),
    ],
)
def test_a_pod_that_asks_for_floating_resources_alone_is_gated_and_keeps_its_scheduler(made, text):
    stored = routed(made)

    assert (stored.metadata.annotations[ASKS], stored.has_queue_gate) == (text, True)
    assert (stored.spec.scheduler_name, charge(stored)) == (made.spec.scheduler_name, charge(made))
    assert "berth.mcp/seat" not in str(stored.spec.to_json())


@pytest.mark.parametrize(
    ("made", "settings"),
    [
        (pod(small(asks={"seat": 1, "gpu": 1})), {}),
        (pod(small(asks={"gpu": 1}), annotations={ASKS: "seat=1"}, schedulingGates=[GATE]), {}),
        (pod(annotations={ASKS: "unpublished=1"}), {}),
        (pod(annotations={ASKS: "gpu=1,seat=1"}, schedulingGates=[GATE]), {}),
        (pod(small(asks={"seat": 1}), schedulerName="berth"), {}),
        (pod(small(asks={"seat": "1500m"})), {}),
        (pod(overhead={SEAT: 1}), {}),
        (pod(small(asks=LONG_NAMES)), {"floating": frozenset(f"berth.mcp/{name}" for name in LONG_NAMES)}),
        (pod(annotations={ASKS: "seat=1"}), {"scheduler_name": "default-scheduler"}),
        (pod(annotations={ASKS: "seat=1"}, schedulingGates=[GATE]), {"floating": None}),
    ],
)
def test_any_other_goes_through_the_extender_with_all_that_it_asks_for(made, settings):
    stored = routed(made, **settings)

    assert (stored.asks, stored.has_queue_gate, demand(stored)) == ({}, False, demand(made))
    assert stored.spec.scheduler_name == settings.get("scheduler_name", "berth")


@pytest.mark.parametrize(
    "text", ["seat", "seat=0", "seat=1.5", "seat=-1", "a/b=1", "seat=1,seat=1", "x" * 301]
)
def test_a_malformed_annotation_is_refused_and_counts_for_nothing(text):
    made = pod(annotations={ASKS: text})

    assert messages(inject(made, policy()))[0].startswith(f"The annotation {ASKS} has ")
    assert demand(made) == {}


def test_a_pod_cannot_be_stored_past_the_gate():
    rules, asks = policy(floating=FLOATING), {ASKS: "seat=1"}

    assert "/spec/schedulingGates" in messages(judge_pod(pod(annotations=asks), rules))[0]
    assert messages(judge_pod(pod(annotations=asks, nodeName="n1"), rules)) == [
        f"Only Berth's queue can grant {SEAT}; remove spec.nodeName"
    ]


def test_a_pod_holds_and_is_billed_for_its_units_from_when_its_gate_is_lifted():
    asks = {ASKS: "seat=1", "berth.mcp/granted-at": "1970-01-01T00:01:00Z"}
    granted, gone = pod(small(), annotations=asks), {"deletionTimestamp": "2026-01-01T00:00:00Z"}

    assert (held(granted), pod_holding(granted).amounts, pod_holding(granted).since) == (
        {SEAT: 1000},
        {SEAT: 1000},
        60,
    )
    # A finalizer can keep a pod that will never get a node.
    for idle in (pod(annotations=asks, schedulingGates=[GATE]), pod(annotations=asks, metadata=gone)):
        assert (held(idle), pod_holding(idle)) == ({}, None)


def test_a_gated_pod_has_its_limit_and_only_one_that_never_had_a_turn_is_unenforced():
    one, two = (limit(resources={"seat": count}) for count in (1, 2))
    gated = routed(pod(container()), limit=one)
    ungated = gated.with_spec(scheduling_gates=())

    assert (has_limit(gated, one), has_limit(gated, two), before_injection(gated, one).asks) == (
        True,
        False,
        {},
    )
    assert standing_of(gated, policy()).lacks == ()
    assert standing_of(ungated.with_annotations({"berth.mcp/grant": "{}"}), policy()).lacks == ()
    assert standing_of(ungated, policy()).lacks == (f"a turn in the queue for {SEAT}",)


@pytest.mark.parametrize(("kind", "asks", "count"), [("DaemonSet", 1, 1), ("DaemonSet", 0, 0), ("Job", 1, 0)])
def test_a_daemon_set_that_asks_is_warned_of(kind, asks, count):
    made = Workload.model_validate(workload(kind, "ns", small(asks={"seat": asks})))

    assert len(daemon_warnings(made, routed(made.pod))) == count
