"""When an account is over its plan, which pods a trim chooses, and what a suspension refuses."""

from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from berth.cluster.accounts import charged
from berth.model.account import Account, PlanSpec, Status
from berth.model.charged import Claimed
from berth.model.quantity import total
from berth.model.surge import Lineage, Pair
from berth.model.workload import Job
from berth.policy.pod_policy import Reason, Violation
from berth.policy.quota.grace import deletion_fault
from berth.policy.quota.judge import judge_claim, judge_pod, judge_resize
from berth.policy.quota.over_plan import (
    Footprint,
    choose_victims,
    conditions_of,
    describe_overruns,
    overruns,
    plan_trim,
)
from tests.harness import objects
from tests.harness.objects import container, small
from tests.harness.values import amounts, pod, policy

NOW = datetime(2027, 1, 1, tzinfo=UTC)
TERMINATING = {"deletionTimestamp": "2999-01-01T00:00:00Z", "deletionGracePeriodSeconds": 30}


def server(name, cpu="100m", *, age=0, is_ready=True, metadata=None, memory="16Mi", **spec):
    """A pod of the workload that its name begins with."""
    owner = {"kind": "StatefulSet", "name": name.partition("-")[0], "controller": True}
    created = (NOW - timedelta(seconds=age)).isoformat()
    return pod(
        container(cpu=cpu, memory=memory, disk="1Mi"),
        name=name,
        metadata={"uid": name, "creationTimestamp": created, "ownerReferences": [owner], **(metadata or {})},
        status={"conditions": [{"type": "Ready", "status": str(is_ready)}]},
        **spec,
    )


def plan(per_container=None, **caps):
    return PlanSpec.model_validate({"total": caps, "perContainer": per_container or {}})


def footprint(pods, pairs=(), **claims):
    charges = {made.key: charged(made) for made in pods}
    return Footprint.of(
        total([amounts(**claims), *(held.amounts for held in charges.values())]), charges, pairs
    )


def victims(allowance, *pods, **claims):
    chosen = choose_victims(allowance, footprint(pods, **claims), {made.key: made for made in pods})
    return [key.name for key in chosen]


def test_overruns_name_each_total_and_each_size_that_could_not_be_made_again():
    held = footprint([server("a", "400m", memory="2Gi"), server("b", "200m")], storage="6Gi")

    assert overruns(plan({"cpu": "400m", "memory": "1Gi"}, cpu="500m", pods=2, storage="5Gi"), held) == [
        "the memory limit of 1 pod(s), such as ns/a, exceeds the per-container max (1Gi), "
        "so they could not be made again",
        "cpu (600m) exceeds the total (500m)",
        "storage (6Gi) exceeds the total (5Gi)",
    ]
    assert describe_overruns(list("abcdefghijkl")) == "a; b; c; d; e; f; g; h; i; j; and 2 more"


def test_a_cap_of_zero_and_a_wildcard_are_exceeded_too():
    held = footprint([pod(small(asks={"seat": 1}))])

    assert overruns(plan(**{"berth.mcp/*": 0}), held) == ["berth.mcp/seat (1) exceeds the total (0)"]


def replacing(*old):
    lineage = Lineage(namespace="ns", workload="StatefulSet/web", revision="2")
    return Pair(
        lineage=lineage, name="web-2", uid="web-2", old_uids=old, pods_version=0, admitted_at=0, deadline=9
    )


@pytest.mark.parametrize(
    ("allowance", "expected"),
    [
        (plan(cpu="400m"), []),
        (plan({"cpu": "100m"}, cpu="400m"), ["db"]),
        (plan(cpu="300m"), ["web-2", "web-1"]),
    ],
)
def test_a_trim_counts_a_replacement_only_if_it_would_end_an_old_pod_of_it(allowance, expected):
    pods = [server("web-0", age=9), server("web-1"), server("web-2", is_ready=False), server("db", "200m")]
    held = footprint(pods, [replacing("web-0", "web-1")])

    chosen, after = plan_trim(allowance, held, {made.key: made for made in pods})

    assert ([key.name for key in chosen], overruns(allowance, after)) == (expected, [])


def test_an_update_on_surge_is_never_over_the_plan_and_hides_no_downgrade():
    pair = replacing("web-1")
    old, leaving, new = server("web-1"), server("web-1", metadata=TERMINATING), server("web-2")

    assert overruns(plan(pods=1), footprint([old, new]))
    for pods in ([old, new], [leaving, new], [new]):
        assert footprint(pods, [pair]).used["cpu"] == 100


@pytest.mark.parametrize(
    ("cpu", "expected"),
    [
        ("500m", []),
        ("400m", ["web-unready"]),
        ("300m", ["web-unready", "web-low"]),
        ("200m", ["web-unready", "web-low", "web-young"]),
        ("100m", ["web-unready", "web-low", "web-young", "only"]),
    ],
)
def test_a_trim_takes_the_unready_then_the_lowest_then_the_youngest_and_a_workloads_last_pod_last(
    cpu, expected
):
    pods = [
        server("only", is_ready=False, priority=-9),
        server("web-old", age=9),
        server("web-young", age=1),
        server("web-low", age=10, priority=-1),
        server("web-unready", age=11, is_ready=False, priority=5),
    ]

    assert victims(plan(cpu=cpu), *pods) == expected


def test_among_equals_a_trim_takes_the_fewest_and_then_the_youngest_that_will_do():
    pods = [server("a-1", "900m", age=9), server("a-2", "300m", age=5), server("a-3"), server("a-4")]

    assert victims(plan(cpu="900m"), *pods) == ["a-1"]
    assert victims(plan(cpu="1200m"), *pods) == ["a-2"]


def test_a_trim_spares_a_pod_that_a_later_victim_makes_room_for():
    assert victims(plan(cpu="500m"), server("a-1", is_ready=False), server("a-2"), server("big", "1")) == [
        "big"
    ]


def test_a_trim_takes_oversized_pods_and_none_that_free_nothing_of_what_is_over():
    seated = pod(small(asks={"seat": 1}), name="seated", priority=9)
    pods = [server("a-1", is_ready=False), server("a-2"), server("wide", "2"), seated]

    assert victims(plan({"cpu": "1"}, **{"berth.mcp/seat": 0}), *pods) == ["wide", "seated"]


def test_a_trim_evicts_for_storage_only_if_that_mends_it():
    scratch = server("a", volumes=[objects.ephemeral_volume("tmp", "2Gi")])

    assert victims(plan(storage="5Gi"), scratch, storage="4Gi") == ["a"]
    assert victims(plan(storage="5Gi"), scratch, storage="6Gi") == []


@pytest.mark.parametrize("seed", range(50))
def test_after_any_trim_the_account_fits_and_could_keep_no_victim(seed):
    random = Random(seed)
    pods = [
        server(
            f"w{random.randrange(4)}-{number}",
            f"{random.randint(1, 9)}00m",
            memory=f"{random.randint(1, 9)}Gi",
            is_ready=random.random() < 0.7,
            priority=random.randrange(2),
        )
        for number in range(12)
    ]
    allowance = plan({"cpu": "800m"}, cpu=random.randint(0, 5), memory=f"{random.randint(0, 50)}Gi", pods=9)
    held = footprint(pods)

    chosen = set(choose_victims(allowance, held, {made.key: made for made in pods}))

    assert overruns(allowance, held.without(chosen)) == []
    assert all(overruns(allowance, held.without(chosen - {key})) for key in chosen)


def test_a_condition_keeps_its_time_until_it_flips():
    account, later = Account.model_validate(objects.account("a", suspended=True)), NOW + timedelta(hours=1)
    first = conditions_of(account, ["cpu"], True, NOW)
    account = account.but(status=Status(conditions=first))

    def said(conditions):
        return [(found.status, found.reason, found.last_transition_time) for found in conditions]

    assert said(first) == [("True", "PodsRemain", NOW), ("True", "PlanExceeded", NOW)]
    assert said(conditions_of(account, [], False, later)) == [
        ("True", "PodsEnded", NOW),
        ("False", "WithinPlan", later),
    ]


def test_a_suspension_refuses_what_grows_and_reserves_no_room_for_it():
    suspended = policy("enterprise", violations=(Violation(Reason.SUSPENDED, "suspended"),))
    claim, grown = Claimed("u", 1, 1000, "", ""), Claimed("u", 2, 2000, "", "")
    before, after = pod(small(cpu="1")), pod(small(cpu="2"))

    for verdict in (
        judge_pod(before, suspended),
        judge_resize(before, after, suspended),
        judge_claim("data", claim, suspended),
        judge_claim("data", grown, suspended, claim),
    ):
        assert (verdict.violations, verdict.charge) == (suspended.violations, None)
    assert not judge_resize(after, before, suspended).violations
    assert not judge_claim("data", claim, suspended, claim).violations


def test_a_suspended_tenant_cannot_ask_for_more_than_ten_minutes_of_grace():
    assert deletion_fault(pod(), 601, PlanSpec(), 0) is None
    assert deletion_fault(pod(), 600, PlanSpec(), 0, is_suspended=True) is None
    assert "600 s at most" in deletion_fault(pod(), 601, PlanSpec(), 0, is_suspended=True)


@pytest.mark.parametrize(
    ("action", "failed", "fails"),
    [(None, 0, False), (None, 1, True), ("Count", 1, True), ("Ignore", 1, False), ("FailJob", 0, True)],
)
def test_whether_a_job_outlives_the_loss_of_two_pods(action, failed, fails):
    rules = [{"action": action, "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]
    spec = {"backoffLimit": 2, "podFailurePolicy": {"rules": rules if action else []}}

    assert (
        Job.model_validate({"spec": spec, "status": {"failed": failed}}).fails_after_disruptions(2) is fails
    )
