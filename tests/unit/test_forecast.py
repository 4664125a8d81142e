"""What would become of a workload, and on which nodes."""

import pytest

from tests.harness import objects, values
from tests.harness.objects import expression, required, small, term
from tests.harness.values import amounts, terms
from webhook.model.core import Node
from webhook.model.workload import Workload
from webhook.policy.fit import Snapshot
from webhook.policy.forecast import forecast
from webhook.policy.nodes import qualify


def node(name, labels=None, **spec):
    return Node.model_validate({"metadata": {"name": name, "labels": labels or {}}, "spec": spec})


def outlook(kind, cpu, used=None, own=None, nodes=None, given=None, **spec):
    workload = Workload.model_validate(objects.workload(kind, "ns", small(cpu=cpu), **spec))
    return forecast(workload, given or terms("free"), used or {}, own or {}, nodes)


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


def test_how_many_replicas_fit():
    def admitted(*arguments, **options):
        result = outlook(*arguments, **options)
        return result.admitted, result.replicas

    assert admitted("Deployment", "200m", replicas=3) == (2, 3)
    assert admitted("Deployment", "200m", amounts(cpu="400m"), amounts(cpu="200m"), replicas=3) == (1, 3)
    assert admitted("Deployment", "1", replicas=0) == (0, 0)
    assert admitted("CronJob", "200m", parallelism=5, completions=2) == (2, 2)
    assert admitted("DaemonSet", "200m", nodes=[node("a"), node("b"), node("c", unschedulable=True)])[0] == 2
    assert admitted("Deployment", "9", given=terms(), replicas=99) == (99, 99)
    assert (
        outlook("Job", "200m", parallelism=3)
        .warnings()[0]
        .startswith("Only 2 of the 3 pods of Job/server fit")
    )
    observed = outlook("Job", "1", given=terms("free", observe=True))
    assert observed.warnings()[0].startswith("Observe mode: The pods of Job/server would be refused.")


def test_a_stateful_sets_claim_templates_are_held_to_the_limit():
    given = terms("pro", limit=values.limit(volumes={"data": {"size": "1Gi"}}))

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
