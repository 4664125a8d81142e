"""Grace periods against a plan's `maxGraceSeconds`."""

import pytest

from berth.model.account import PlanSpec
from berth.policy.injection.inject import inject
from berth.policy.injection.patch import changed_paths
from berth.policy.quota.grace import deletion_fault
from berth.policy.quota.judge import judge_pod
from tests.harness.objects import container, sidecar
from tests.harness.values import messages, pod, policy

YEAR = 31_536_000
SLOW = {"terminationGracePeriodSeconds": YEAR}
ENDS_AT_1000 = {"deletionTimestamp": "1970-01-01T00:16:40Z", "deletionGracePeriodSeconds": 600}


def test_every_grace_period_of_a_pod_is_lowered_to_the_plans():
    made = pod(container(livenessProbe=SLOW), initContainers=[sidecar("side", startupProbe=SLOW)], **SLOW)
    plan = policy("pro", {"maxGraceSeconds": 90})

    injection = inject(made, plan)

    spec = injection.pod.spec
    holders = (spec, spec.containers[0].liveness_probe, spec.init_containers[0].startup_probe)
    assert [holder.termination_grace_period_seconds for holder in holders] == [90, 90, 90]
    assert injection.warnings == (
        "terminationGracePeriodSeconds is lowered to 90, the plan's maxGraceSeconds",
    )
    assert (
        "/spec/terminationGracePeriodSeconds"
        in messages(judge_pod(injection.pod.with_spec(termination_grace_period_seconds=91), plan))[0]
    )


@pytest.mark.parametrize(("plan", "seconds"), [("pro", 3600), (None, YEAR)])
def test_a_grace_period_within_the_plan_or_outside_accounts_stays(plan, seconds):
    made = pod(terminationGracePeriodSeconds=seconds)

    injection = inject(made, policy(plan))

    assert not injection.warnings
    assert not [path for path in changed_paths(made, injection.pod) if "Grace" in path or "Probe" in path]


@pytest.mark.parametrize(
    ("made", "asked", "now", "fault"),
    [
        (pod(), 0, 0, None),
        (pod(), 3600, 0, None),
        (pod(), 3601, 0, "exceeds the plan's maxGraceSeconds (3600)"),
        (pod(**SLOW), YEAR, 0, None),
        (pod(metadata=ENDS_AT_1000), 600, 999, None),
        (pod(metadata=ENDS_AT_1000), 599, 999, "has begun and cannot be shortened"),
        (pod(metadata=ENDS_AT_1000), 0, 1000, None),
        (pod(metadata=ENDS_AT_1000, status={"phase": "Failed"}), 0, 999, None),
    ],
)
def test_which_grace_period_a_delete_may_ask_for(made, asked, now, fault):
    found = deletion_fault(made, asked, PlanSpec(), now)

    assert fault in found if fault else found is None
