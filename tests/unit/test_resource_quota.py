"""A pod against its namespace's own ResourceQuotas."""

import pytest

from berth.model.bounds import ResourceQuota
from berth.policy.quota.namespace import check_resource_quotas
from tests.harness.objects import container
from tests.harness.values import pod


def refusals(made, hard, used, **spec):
    quota = {"metadata": {"name": "team"}, "spec": spec, "status": {"hard": hard, "used": used}}
    return [each.message for each in check_resource_quotas(made, [ResourceQuota.model_validate(quota)])]


def test_only_the_limits_that_a_pod_has_are_counted_and_with_its_overhead():
    made = pod(container(cpu="1"), overhead={"cpu": "50m", "memory": "1Mi"})
    full = {"limits.cpu": "2", "limits.memory": "1Gi"}

    assert refusals(made, full, full | {"limits.cpu": "950m"}) == []
    assert refusals(made, full, full | {"limits.cpu": "951m"}) == [
        "The namespace's ResourceQuota has no room: exceeded quota: team, "
        "requested: limits.cpu=1050m, used: limits.cpu=951m, limited: limits.cpu=2"
    ]


@pytest.mark.parametrize(("priority", "is_refused"), [("high", True), ("low", False), ("", False)])
def test_a_quota_for_one_priority_class_leaves_the_others_alone(priority, is_refused):
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}
    full = {"pods": "1"}

    found = refusals(pod(priorityClassName=priority), full, full, scopeSelector={"matchExpressions": [scope]})

    assert bool(found) == is_refused
