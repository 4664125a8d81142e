"""Which workloads lack pods, and how often one is tried."""

import math
from dataclasses import replace

import pytest

from berth.model.workload import Workload
from berth.policy.forecast.replica_claims import judge_replica
from berth.policy.forecast.waking import FitState, Wait, is_rolling, missing_pods, next_pod, next_replica
from tests.harness import objects
from tests.harness.values import amounts, policy

FAILED = [{"type": "ReplicaFailure", "status": "True"}]
SURGING = {"updateStrategy": {"rollingUpdate": {"maxSurge": 1}}}
ON_THREE_NODES = {"desiredNumberScheduled": 3, "currentNumberScheduled": 3}
CASES = {
    "a ReplicaSet whose create failed": (
        "ReplicaSet",
        {"replicas": 3},
        {"replicas": 1, "conditions": FAILED},
        2,
    ),
    "a ReplicaSet that is just new": ("ReplicaSet", {"replicas": 3}, {}, 0),
    "a StatefulSet makes one at a time": (
        "StatefulSet",
        {"replicas": 3},
        {"replicas": 1, "readyReplicas": 1},
        1,
    ),
    "and waits for each to be ready": ("StatefulSet", {"replicas": 3}, {"replicas": 1}, 0),
    "unless it is parallel": (
        "StatefulSet",
        {"replicas": 3, "podManagementPolicy": "Parallel"},
        {"replicas": 1},
        2,
    ),
    "a StatefulSet that scales down": ("StatefulSet", {"replicas": 1}, {"replicas": 2}, 0),
    "a DaemonSet": ("DaemonSet", {}, ON_THREE_NODES | {"currentNumberScheduled": 1}, 2),
    "a DaemonSet that is updated in place": ("DaemonSet", {}, ON_THREE_NODES, 0),
    "a DaemonSet that surges": ("DaemonSet", SURGING, ON_THREE_NODES, 1),
    "a Job": ("Job", {"parallelism": 4}, {"active": 1}, 3),
    "a Job near its end": ("Job", {"parallelism": 4, "completions": 9}, {"active": 1, "succeeded": 7}, 1),
    "a work queue that is drained": ("Job", {"parallelism": 4}, {"succeeded": 1}, 0),
    "a suspended Job": ("Job", {"suspend": True}, {}, 0),
    "a failed Job": ("Job", {}, {"conditions": [{"type": "Failed", "status": "True"}]}, 0),
}
FIRST = FitState(None, amounts(cpu=2), amounts(cpu=1), missing=1)


@pytest.mark.parametrize("case", CASES)
def test_missing_pods(case):
    kind, spec, status, expected = CASES[case]
    made = {"kind": kind, "spec": spec, "status": status}
    deleted = made | {"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}

    assert [missing_pods(Workload.model_validate(each)) for each in (made, deleted)] == [expected, 0]


def test_the_next_pod_belongs_to_its_workloads_deployment_and_revision():
    made = objects.workload("ReplicaSet", "ns", name="web-abc", labels={"pod-template-hash": "abc"})
    made["metadata"]["uid"] = "1"
    replicas = Workload.model_validate(made)

    assert (next_pod(replicas).workload, next_pod(replicas).revision) == ("Deployment/web", "1/")
    assert is_rolling(replicas)


@pytest.mark.parametrize(("updated", "expected"), [(2, True), (3, False)])
def test_a_daemon_set_rolls_while_it_has_old_pods(updated, expected):
    status = ON_THREE_NODES | {"updatedNumberScheduled": updated}

    assert is_rolling(Workload.model_validate({"kind": "DaemonSet", "status": status})) is expected


def test_a_stateful_set_needs_room_only_for_the_claims_that_its_next_pod_lacks():
    templates = [
        {"metadata": {"name": name}, "spec": objects.claim_spec(size)}
        for name, size in (("a", "1Gi"), ("b", "2Gi"))
    ]
    made = objects.workload(
        "StatefulSet", "ns", name="db", volumeClaimTemplates=templates, ordinals={"start": 5}
    )

    stateful = Workload.model_validate(made)

    replica = next_replica(stateful, {"db-5"}.__contains__)

    needed = judge_replica(stateful, replica, policy("pro"), {"a-db-6", "b-db-5"}).charge

    assert needed == amounts(storage="2Gi", persistentvolumeclaims=1)


def tries(wait, prospect, now):
    """When each is made, and whether younger workloads wait for it afterwards."""
    made = []
    while (due := wait.due(prospect)) < math.inf:
        wait.note_try(prospect, now := max(now, due))
        made.append((now, wait.keeps_room(prospect)))
    return made


def test_tries_come_ever_more_rarely_and_only_the_first_two_hold_up_others():
    wait = Wait(since=100)
    wait.does_not_fit()

    assert tries(wait, FIRST, 100) == [(100, True), (101, True)] + [
        (at, False) for at in (103, 107, 115, 131, 163)
    ]


def test_a_workload_that_was_not_seen_without_room_is_given_time_and_holds_up_nobody():
    assert tries(Wait(since=100), FIRST, 100)[0] == (101, False)


@pytest.mark.parametrize(
    ("change", "is_tried_again"),
    [
        ({"used": amounts(cpu=1)}, True),
        ({"used": amounts(cpu=3)}, False),
        ({"charge": amounts(cpu=2)}, True),
        ({"missing": 2}, True),
    ],
)
def test_tries_begin_again_on_news(change, is_tried_again):
    wait = Wait(since=0, is_refused=True)
    last, _ = tries(wait, FIRST, 0)[-1]

    assert wait.due(replace(FIRST, **change)) == (last + 0.5 if is_tried_again else math.inf)
