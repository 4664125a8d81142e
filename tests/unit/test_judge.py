"""What a pod is charged, and how it is judged."""

import math
import tracemalloc

import pytest

from berth.model.formats import listed
from berth.policy.charge import charge, charged_until, demand
from berth.policy.injection.inject import inject
from berth.policy.pod_policy import Reason, Violation
from berth.policy.quota.caps import estimate_unsized, remaining, summary
from berth.policy.quota.judge import Verdict, judge_pod, judge_resize
from berth.policy.quota.refusal import circumstances, refusal_message
from berth.policy.quota.surge import NoSurge
from tests.harness import objects
from tests.harness.objects import container, sidecar, small
from tests.harness.values import amounts, limit, messages, pod, policy


def running_at(cpu):
    return {"containerStatuses": [{"name": "main", "resources": {"limits": {"cpu": cpu}}}]}


@pytest.mark.parametrize(
    ("made", "millicores"),
    [
        (pod(container("a", "1"), container("b", "2")), 3000),
        (pod(container(cpu="1"), initContainers=[container("i", "3"), container("j", "2")]), 3000),
        (pod(container(cpu="1"), initContainers=[sidecar("s", cpu="1"), container("i", "3")]), 4000),
        (pod(container(cpu="1"), initContainers=[container("i", "3"), sidecar("s", cpu="1")]), 3000),
        (pod(container(cpu="1"), overhead={"cpu": "50m"}), 1050),
        (pod(container(), overhead={"cpu": "50m"}), None),
        (pod(container(cpu="1"), resources={"limits": {"cpu": "2"}}, overhead={"cpu": "50m"}), 2050),
        (pod(container(cpu="1"), status=running_at("2")), 2000),
        (pod(container(cpu="3"), status=running_at("2")), 3000),
        (pod(container(cpu="1"), status={"phase": "Failed"}), None),
    ],
    ids=[
        "sum",
        "init",
        "sidecar first",
        "sidecar last",
        "overhead",
        "no limit",
        "pod level",
        "shrinking",
        "growing",
        "finished",
    ],
)
def test_cpu_is_charged_by_kubernetes_formula(made, millicores):
    assert charge(made).get("cpu") == millicores


def test_disk_includes_ephemeral_claims_and_counted_resources_are_charged():
    made = pod(
        container(disk="1Gi", asks={"seat": 2}),
        volumes=[objects.ephemeral_volume("v", "2Gi"), {"name": "w", "emptyDir": {}}],
    )

    assert charge(made) == amounts(
        disk="3Gi", storage="2Gi", pods=1, persistentvolumeclaims=1, **{"berth.mcp/seat": 2}
    )
    assert demand(made) == {"berth.mcp/seat": 2000}


def test_a_terminating_pod_counts_for_one_more_grace_period():
    deleted = {"deletionTimestamp": "1970-01-01T00:01:00Z", "deletionGracePeriodSeconds": 30}

    assert (charged_until(pod()), charged_until(pod(metadata=deleted))) == (math.inf, 90)
    overflowed = {"deletionTimestamp": "1734-09-21T00:00:00Z", "deletionGracePeriodSeconds": 9223372037}
    assert charged_until(pod(metadata=overflowed)) == math.inf


def test_the_formula_takes_linear_memory_however_many_names_there_are():
    made = pod(initContainers=[sidecar(f"s{number}", asks={f"r{number}": 1}) for number in range(2000)])

    tracemalloc.start()
    asked = demand(made)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert (len(asked), peak < 2**21) == (2000, True)


def test_pods_that_observe_mode_let_in_without_limits_are_estimated():
    allowance, injected = policy("free").allowance, amounts(cpu="100m", memory="1Gi")

    estimate = estimate_unsized({"cpu": 3, "memory": 2}, amounts(memory="1Gi"), injected, allowance)

    assert estimate == amounts(cpu="300m", memory="1Gi")


def test_the_final_pod_is_judged_as_it_is():
    given = policy("pro", limit=limit(cpu="1"))
    injected = inject(pod(), given).pod

    assert (judge_pod(injected, given).violations, judge_pod(injected, given).charge["cpu"]) == (
        (),
        1000,
    )
    assert [each.reason for each in judge_pod(pod(), given).violations] == [Reason.NOT_APPLIED] * 4
    assert (
        "lacks what Berth sets at /spec/schedulerName"
        in messages(judge_pod(pod(small(asks={"a": 1})), policy()))[0]
    )
    assert judge_pod(pod(), policy("pro", observe=True)).violations == ()


def test_without_its_limit_a_pod_is_not_judged_on_a_size_that_it_would_not_have():
    missing = Violation(Reason.RESOURCE_LIMIT, "No limit")

    verdict = judge_pod(pod(small(cpu="9")), policy("free", violations=(missing,)))

    assert (verdict.violations, verdict.charge) == ((missing,), None)
    assert refusal_message(verdict, policy()) == "No limit."


@pytest.mark.parametrize(
    ("before", "after", "refused", "charged"),
    [
        ("1", "900m", False, None),
        ("1", "1100m", True, 1100),
        ("100m", "200m", False, 200),
        ("100m", "0", True, None),
    ],
)
def test_a_resize_answers_only_for_what_it_raises(before, after, refused, charged):
    verdict = judge_resize(pod(container(cpu=before)), pod(container(cpu=after)), policy("free"))

    assert (bool(verdict.violations), verdict.charge and verdict.charge["cpu"]) == (refused, charged)


def test_without_a_plan_a_pod_may_shrink_but_not_grow():
    given = policy("gone", violations=(Violation(Reason.ACCOUNT, "No plan"),))

    assert messages(judge_resize(pod(small(cpu="1")), pod(small(cpu="2")), given)) == ["No plan"]
    assert messages(judge_resize(pod(small(cpu="2")), pod(small(cpu="1")), given)) == []


def test_a_refusal_names_its_causes_and_its_remedy():
    given = policy("free", limit=limit(cpu="450m"))
    verdict = judge_pod(inject(pod(container(disk="1Gi"), container("log")), given).pod, given)
    verdict = verdict.against_totals(
        given.allowance, amounts(cpu="350m", memory="1Gi"), amounts(cpu="900m", memory="1Gi")
    )

    assert refusal_message(verdict, given, circumstances(["ns/old"], NoSurge("No surge"), 2)).split(". ") == [
        "Insufficient CPU quota",
        "Available: 150m, Requested: 550m",
        "Refused for account 'acme' on plan 'free': exceeded quota",
        "Containers without limits get the plan's defaults: cpu 50m for 'log'",
        "Terminating pods hold their room until they are gone: ns/old",
        "No surge",
        "Room is held for requests that are in flight or failed elsewhere (2), "
        "and comes back within a minute",
        "Use a smaller ResourceLimit than 'small', delete pods that the account no longer needs, "
        "or ask an administrator for a larger plan",
        "For more, run: berth explain account/acme",
    ]


def test_an_account_that_is_simply_full_has_no_circumstances_to_tell():
    assert circumstances([], None, 0) == []


def test_a_refusal_lists_at_most_a_hundred_violations():
    verdict = Verdict((Violation(Reason.CONFLICT, "Wrong"),) * 103)

    assert refusal_message(verdict, policy()) == "Wrong. " * 100 + "There are 3 more."


def test_figures_for_people():
    allowance, used = policy("free").allowance, amounts(cpu="600m", memory="12Mi", pods=1)

    assert remaining(allowance, used) == amounts(
        cpu=0, memory="500Mi", disk="5Gi", pods=9, storage="5Gi", persistentvolumeclaims=20
    )
    assert summary(allowance, used) == {
        "cpu": "600m/500m",
        "memory": "12Mi/512Mi",
        "disk": "0/5Gi",
        "pods": "1/10",
        "storage": "0/5Gi",
        "devices": "none",
    }
    held = amounts(resourceclaims=1, **{"amd.com/gpu": 2, "hugepages-2Mi": "2Mi", "x.example/a": 1})
    assert summary(allowance, held)["devices"] == "amd.com/gpu=2/0,hugepages-2Mi=2Mi,resourceclaims=1/0,+1"
    assert listed(list("abcdefg")) == "a, b, c, d, e and 2 more"
