"""Pods that were given one version of a ResourceLimit, under the next."""

import pytest

from berth.model.core import Node
from berth.model.resource_limit import LimitConfigMap
from berth.policy.forecast.limit_change import limit_dead_ends, limit_violations
from berth.policy.injection.inject import inject
from berth.policy.injection.standing import before_injection, can_resize_in_place
from tests.harness import objects, values
from tests.harness.values import amounts, policy

POOL = {"node_selector": {"pool": "a"}}


@pytest.mark.parametrize(
    ("old", "new", "in_place"),
    [
        (POOL, POOL | {"cpu": "0.2", "memory": "1Gi"}, True),
        ({"cpu_limit": "100m"}, {"cpu": "200m"}, True),
        ({"cpu_limit": "1"}, {"memory_limit": "1Gi"}, True),
        ({}, {"cpu_limit": "1"}, False),
        (POOL, {"cpu": "200m"}, False),
        ({}, POOL, False),
        ({}, {"ephemeral_storage_limit": "1Gi"}, False),
        ({}, {"resources": {"seat": 1}}, False),
    ],
)
@pytest.mark.parametrize("build", [objects.limit, objects.orchestrator_limit])
def test_only_a_change_of_cpu_or_memory_within_a_qos_class_is_made_in_place(build, old, new, in_place):
    before, after = (LimitConfigMap.model_validate(build("l", **data)) for data in (old, new))
    running = inject(values.pod(), policy("pro", limit=before.limit)).pod

    assert can_resize_in_place(running, after, after.limit) == in_place


def test_a_running_pod_stands_for_its_manifest():
    affinity = objects.required(objects.term(objects.expression("zone", "Exists")))
    old = values.limit(
        **POOL, node_affinity=affinity, resources={"seat": 1}, volumes={"data": {"size": "2Gi"}}
    )
    new = policy(limit=values.limit(node_selector={"pool": "b"}, volumes={"data": {"size": "1Gi"}}))
    written = values.pod(nodeSelector={"own": "x"}, volumes=[{"name": "data", "emptyDir": {}}])
    running = inject(written, policy(limit=old)).pod.with_spec(node_name="n")

    again, fresh = inject(before_injection(running, old), new), inject(written, new).pod.spec

    assert again.violations == ()
    assert again.pod.spec.but(scheduler_name=fresh.scheduler_name).model_dump() == fresh.model_dump()


def test_what_admission_can_tell_from_sizes_alone():
    def reasons(cpu, given):
        found = limit_violations(values.limit(cpu=cpu), given, amounts(cpu="3"), [amounts(cpu="1")] * 2)
        return [violation.reason for violation in found]

    assert reasons("1500m", policy("pro")) == []
    assert reasons("2", policy("pro")) == ["quota"]
    assert reasons("3", policy("pro")) == ["per-container", "quota"]
    assert reasons("3", policy()) == []


def test_a_limit_that_matches_no_node_but_not_one_whose_nodes_are_tainted():
    spec = {"taints": [{"key": "x", "effect": "NoSchedule"}]}
    nodes = [Node.model_validate({"metadata": {"name": "n", "labels": {"pool": "a"}}, "spec": spec})]

    assert limit_dead_ends(values.limit(**POOL), nodes, {}) == []
    selector, seat = limit_dead_ends(
        values.limit(node_selector={"pool": "b"}, resources={"seat": 1}), nodes, {}
    )
    assert ("nodeSelector pool=b" in selector, "Nobody publishes berth.mcp/seat" in seat) == (True, True)


def test_a_forged_digest_gets_no_resize_in_place_of_its_placement():
    before, after = (LimitConfigMap.model_validate(objects.limit("l", cpu=cpu, **POOL)) for cpu in "12")
    admitted = inject(values.pod(), policy("pro", limit=before.limit)).pod

    assert can_resize_in_place(admitted, after, after.limit)
    assert not can_resize_in_place(admitted.with_spec(node_selector={}), after, after.limit)
