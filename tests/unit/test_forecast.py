"""What would become of a workload, and on which nodes."""

import pytest

from berth.model.core import Node
from berth.model.workload import Workload
from berth.policy.forecast.forecast import ForecastInputs, forecast, forecast_exempt
from berth.policy.forecast.placement import ends_pods_first
from berth.policy.queue.dead_ends import qualify
from berth.policy.queue.fit import Snapshot
from tests.harness import objects, values
from tests.harness.objects import expression, required, small, term
from tests.harness.values import amounts, policy


def node(name, labels=None, **spec):
    return Node.model_validate({"metadata": {"name": name, "labels": labels or {}}, "spec": spec})


def outlook(kind, cpu, used=None, own=None, nodes=None, given=None, **spec):
    workload = Workload.model_validate(objects.workload(kind, "ns", small(cpu=cpu), **spec))
    return forecast(workload, given or policy("free", {"surge": {"pods": 0}}), used or {}, own or {}, nodes)


def rolling(**update):
    return {"rollingUpdate": update}


@pytest.mark.parametrize(
    ("kind", "cpu", "spec", "stalls"),
    [
        ("Deployment", "500m", {}, True),
        ("Deployment", "250m", {}, False),
        ("Deployment", "150m", {"replicas": 3}, True),
        ("Deployment", "125m", {"replicas": 4}, False),
        ("Deployment", "125m", {"replicas": 4, "strategy": rolling(maxUnavailable=0)}, True),
        ("Deployment", "500m", {"strategy": {"type": "Recreate"}}, False),
        ("Deployment", "500m", {"strategy": rolling(maxSurge=0, maxUnavailable="10%")}, False),
        ("DaemonSet", "500m", {}, False),
        ("DaemonSet", "500m", {"updateStrategy": rolling(maxSurge=1, maxUnavailable=0)}, True),
        ("StatefulSet", "500m", {}, False),
    ],
)
def test_when_a_rolling_update_would_stall(kind, cpu, spec, stalls):
    assert ["would stall" in each for each in outlook(kind, cpu, **spec).warnings()] == [True] * stalls


@pytest.mark.parametrize(
    ("kind", "spec", "ends_first"),
    [
        ("Deployment", {"replicas": 3}, False),
        ("Deployment", {"replicas": 4}, True),
        ("Deployment", {"strategy": {"type": "Recreate"}}, True),
        ("DaemonSet", {}, True),
        ("DaemonSet", {"updateStrategy": rolling(maxSurge=1, maxUnavailable=0)}, False),
        ("StatefulSet", {}, True),
        ("CronJob", {}, False),
    ],
)
def test_which_updates_end_a_pod_before_its_successor_is_admitted(kind, spec, ends_first):
    assert ends_pods_first(Workload.model_validate(objects.workload(kind, "ns", **spec))) == ends_first


@pytest.mark.parametrize(
    ("old_cpu", "old_count", "cpu", "replicas", "stalls", "held"),
    [
        ("500m", 1, "250m", 1, True, "500m"),
        ("300m", 1, "200m", 1, False, "200m"),
        ("300m", 1, "150m", 2, True, "300m"),
        ("500m", 2, "250m", 1, False, "250m"),
        ("100m", 1, "300m", 1, True, "300m"),
        ("400m", 2, "600m", 2, False, "400m"),
    ],
    ids=["smaller", "smaller and fits", "second new pod", "scaled down", "the next update", "refused"],
)
def test_an_update_finds_the_old_pods_at_their_own_size(old_cpu, old_count, cpu, replicas, stalls, held):
    own = amounts(cpu=old_cpu, pods=str(old_count))

    result = outlook("Deployment", cpu, own, own, replicas=replicas)

    assert (result.rollout_stalls, result.used_after["cpu"]) == (stalls, amounts(cpu=held)["cpu"])


@pytest.mark.parametrize(
    ("old_cpu", "cpu", "replicas", "stalls"),
    [
        ("500m", "500m", 1, False),
        ("100m", "500m", 1, False),
        ("300m", "150m", 2, False),
        ("450m", "150m", 2, True),
    ],
)
def test_a_plans_surge_lets_an_update_start_its_last_pod(old_cpu, cpu, replicas, stalls):
    own = amounts(cpu=old_cpu, pods="1")

    result = outlook("Deployment", cpu, own, own, given=policy("free"), replicas=replicas)

    assert result.rollout_stalls == stalls


@pytest.mark.parametrize(
    ("strategy", "cpu", "stalls"),
    [
        ({"blueGreen": {"activeService": "web"}}, "250m", True),
        ({"blueGreen": {"activeService": "web"}}, "125m", False),
        ({"canary": {"trafficRouting": {"nginx": {}}}}, "126m", True),
    ],
)
def test_a_rollout_that_moves_traffic_first_needs_room_for_both_revisions(strategy, cpu, stalls):
    result = outlook("Rollout", cpu, given=policy("free"), replicas=2, strategy=strategy)

    assert ["it gets no surge" in warning for warning in result.warnings()] == [True] * stalls


def test_an_account_that_is_over_its_plan_is_told_that_its_update_gets_no_surge():
    own = amounts(cpu="600m", pods="1")

    assert outlook("Deployment", "500m", own, own, given=policy("free")).rollout_stalls


@pytest.mark.parametrize(("refill_seconds", "warnings"), [(6840, 0), (7200 + 3600, 1)])
def test_an_update_is_told_how_long_it_would_wait_for_the_surge_budget(refill_seconds, warnings):
    own, known = amounts(cpu="500m", pods="1"), ForecastInputs(refill_seconds=refill_seconds)
    given = outlook("Deployment", "500m", given=policy("free"))

    result = forecast(given.workload, given.policy, own, own, None, known)

    assert ["nor surge budget for another 66m" in each for each in result.warnings()] == [True] * warnings


def test_no_update_stalls_outside_accounts():
    assert not outlook("Deployment", "500m", given=policy()).rollout_stalls


def test_recreate_frees_the_old_pods_room_even_if_the_new_are_refused():
    own = amounts(cpu="400m", pods="1")

    assert outlook("Deployment", "600m", own, own, strategy={"type": "Recreate"}).used_after == {}


def test_a_suspended_job_makes_no_pod():
    own = amounts(cpu="400m", pods="1")
    job, scheduled = (outlook(kind, "2", own, own, suspend=True) for kind in ("Job", "CronJob"))

    assert (job.replicas, job.refusal, job.used_after) == (0, None, {})
    assert (scheduled.replicas, scheduled.refusal, scheduled.used_after) == (0, None, own)
    assert job.warnings()[0].startswith("Job/server is suspended. Once resumed, a pod would be refused.")
    assert outlook("Job", "100m", suspend=True).warnings() == []


@pytest.mark.parametrize(
    ("condition", "status", "replicas"),
    [("Complete", "True", 0), ("Failed", "True", 0), ("Complete", "False", 1)],
)
def test_a_finished_job_makes_no_pod(condition, status, replicas):
    ended = {"status": {"conditions": [{"type": condition, "status": status}]}}
    job = Workload.model_validate(objects.workload("Job", "ns", small(cpu="2")) | ended)

    result = forecast(job, policy("free"), {}, {}, None)

    assert (result.replicas, bool(result.refusal)) == (replicas, bool(replicas))


@pytest.mark.parametrize(
    ("name", "asked", "limit", "fault"),
    [
        ("cpu", "300m", "100m", "(300m) is above its limit (100m)"),
        ("cpu", "100m", "300m", None),
        ("cpu", "300m", None, None),
        ("berth.mcp/seats", "1", "2", "(1) needs an equal limit"),
        ("hugepages-2Mi", "2Mi", None, "(2Mi) needs an equal limit"),
        ("berth.mcp/seats", "1", "1", None),
    ],
)
def test_requests_that_the_api_server_rejects(name, asked, limit, fault):
    resources = {"requests": {name: asked}, "limits": {name: limit} if limit else {}}
    made = Workload.model_validate(objects.workload("Job", "ns", {"name": "main", "resources": resources}))
    refusal = fault and f"The API server would reject it: requests.{name} of container 'main' {fault}."

    for result in (forecast(made, policy(), {}, {}, None), forecast_exempt(made)):
        assert (result.refusal, result.admitted) == (refusal, 0 if fault else 1)


def test_a_resource_limit_mends_the_request_of_a_pod_but_not_of_a_template():
    main = {"name": "main", "resources": {"requests": {"cpu": "300m"}, "limits": {"cpu": "100m"}}}
    alone, job = (
        Workload.of_pod(values.pod(main)),
        Workload.model_validate(objects.workload("Job", "ns", main)),
    )

    def is_invalid(workload, **options):
        return forecast(workload, policy("pro", limit=values.limit(), **options), {}, {}, None).is_invalid

    assert (is_invalid(alone), is_invalid(alone, observe=True), is_invalid(job)) == (False, True, True)


def test_how_many_replicas_fit():
    def admitted(*arguments, **options):
        result = outlook(*arguments, **options)
        return result.admitted, result.replicas

    assert admitted("Deployment", "200m", replicas=3) == (2, 3)
    assert admitted("Deployment", "200m", amounts(cpu="400m"), amounts(cpu="200m"), replicas=3) == (1, 3)
    assert admitted("Deployment", "1", replicas=0) == (0, 0)
    assert admitted("CronJob", "200m", parallelism=5, completions=2) == (2, 2)
    nodes = [
        node("a"),
        node("b", unschedulable=True),
        node("c", taints=[{"key": "x", "effect": "NoSchedule"}]),
    ]
    assert admitted("DaemonSet", "100m", nodes=nodes) == (2, 2)
    assert admitted("Deployment", "9", given=policy(), replicas=99) == (99, 99)
    assert (
        outlook("Job", "200m", parallelism=3)
        .warnings()[0]
        .startswith("Only 2 of the 3 pods of Job/server fit")
    )
    observed = outlook("Job", "1", given=policy("free", observe=True))
    assert observed.warnings()[0].startswith("Observe mode: The pods of Job/server would be refused.")


def test_a_stateful_sets_claim_templates_are_held_to_the_limit():
    given = policy("pro", limit=values.limit(volumes={"data": {"size": "1Gi"}}))

    def refusal(size):
        templates = [{"metadata": {"name": "data"}, "spec": objects.claim_spec(size)}]
        return outlook("StatefulSet", "10m", given=given, volumeClaimTemplates=templates).refusal

    assert refusal("1Gi") is None
    assert "volume 'data' claims 2Gi, but may have 1Gi" in refusal("2Gi")


def test_each_node_fails_for_its_first_reason():
    right = {"pool": "a", "cores": "8"}
    nodes = [
        node(
            "good",
            right,
            taints=[{"key": "ours", "effect": "NoSchedule"}, {"key": "soft", "effect": "PreferNoSchedule"}],
        ),
        node("cordoned", right, unschedulable=True),
        node("tainted", right, taints=[{"key": "theirs", "effect": "NoExecute"}]),
        node("elsewhere"),
        node("weak", right | {"cores": "4"}),
    ]
    spec = {
        "nodeSelector": {"pool": "a"},
        "tolerations": [{"key": "ours", "operator": "Exists"}],
        "affinity": {"nodeAffinity": required(term(expression("cores", "Gt", "4")))},
    }

    found = qualify(values.pod(**spec), nodes)

    assert (found.passed, list(found.failures)) == (
        ["good"],
        [
            "cordoned",
            "the taint theirs is not tolerated",
            "the nodeSelector does not match",
            "the node affinity does not match",
        ],
    )
    assert qualify(values.pod(nodeName="weak"), nodes).passed == ["weak"]
    asking = qualify(values.pod(small(asks={"x": 1}), **spec), nodes, Snapshot(0, {}, {}))
    assert (asking.passed, asking.failures["nobody publishes berth.mcp/x"]) == ([], 1)


def test_a_server_does_not_match_rules_without_bound_against_the_nodes():
    nodes = [node(f"n{number}") for number in range(100)]

    def dead_ends(rules, **options):
        affinity = {"nodeAffinity": required(term(*(expression(f"k{n}", "Exists") for n in range(rules))))}
        made = Workload.model_validate(objects.workload("Job", "ns", pod_spec={"affinity": affinity}))
        return len(forecast(made, policy(), {}, {}, nodes, ForecastInputs(**options)).dead_ends)

    assert (dead_ends(9, is_hurried=True), dead_ends(900, is_hurried=True), dead_ends(900)) == (1, 0, 1)


def test_an_account_that_is_over_in_storage_gets_no_ephemeral_claim():
    volumes = {"volumes": [objects.ephemeral_volume("data", "1Mi")]}

    assert (
        "even if that pod has finished"
        in outlook("Job", "10m", amounts(storage="6Gi"), pod_spec=volumes).refusal
    )
