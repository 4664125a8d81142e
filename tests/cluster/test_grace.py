"""A tenant cannot end a pod's charge and keep its processes, by way of its grace period."""

import pytest

from tests.harness.api import path, path_of
from tests.harness.objects import manifest, pod, small
from tests.harness.waiting import becomes, eventually

YEAR = 31_536_000
SLOW_TO_STOP = {"sandbox.berth.mcp/deletion-delay": "600"}
MAY_END_PODS = [{"apiGroups": [""], "resources": ["pods", "pods/eviction"], "verbs": ["*"]}]


@pytest.fixture
def owned(cluster):
    """Makes a running pod that is slow to stop, and returns it with its tenant's client."""

    def make(**spec):
        namespace = cluster.tenant(**spec).namespace
        made = cluster.running(cluster.create(pod(namespace, small(), annotations=SLOW_TO_STOP)))
        return made, cluster.user(namespace, MAY_END_PODS)

    return make


def evict(user, made, **options):
    metadata = made["metadata"]
    eviction = manifest(
        "policy/v1", "Eviction", metadata["name"], metadata["namespace"], deleteOptions=options
    )
    return user.call("POST", path_of(made, "eviction"), eviction)


def grace_of(cluster, made):
    return cluster.reread(made)["metadata"].get("deletionGracePeriodSeconds")


def test_a_pods_grace_periods_are_lowered_to_the_plans(cluster):
    probe = {"exec": {"command": ["true"]}, "terminationGracePeriodSeconds": YEAR}
    made = pod(cluster.tenant().namespace, small(livenessProbe=probe), terminationGracePeriodSeconds=YEAR)

    reply = cluster.dry_run(made)

    spec = reply.must()["spec"]
    assert spec["terminationGracePeriodSeconds"] == 3600
    assert spec["containers"][0]["livenessProbe"]["terminationGracePeriodSeconds"] == 3600
    assert reply.warnings == ["terminationGracePeriodSeconds is lowered to 3600, the plan's maxGraceSeconds"]


def test_a_tenant_can_neither_stretch_a_grace_period_nor_shorten_one_that_has_begun(cluster, owned):
    made, user = owned(overrides={"maxGraceSeconds": 900})
    every_pod = path("Pod", "", made["metadata"]["namespace"])

    assert "maxGraceSeconds (900)" in user.delete(made, gracePeriodSeconds=901).refusal()
    assert "maxGraceSeconds (900)" in user.call("DELETE", every_pod, gracePeriodSeconds=YEAR).refusal()
    assert "leave out gracePeriodSeconds" in evict(user, made, gracePeriodSeconds=YEAR).refusal()
    assert user.delete(made, gracePeriodSeconds=900).ok

    for seconds in (-1, 0, 1, 899):
        assert "cannot be shortened" in user.delete(made, gracePeriodSeconds=seconds).refusal()
        assert "cannot be shortened" in user.call("DELETE", every_pod, gracePeriodSeconds=seconds).refusal()
        assert "leave out gracePeriodSeconds" in evict(user, made, gracePeriodSeconds=seconds).refusal()
    assert user.delete(made).ok
    assert evict(user, made).ok
    assert grace_of(cluster, made) == 900
    assert cluster.delete(made, gracePeriodSeconds=0).ok
    assert cluster.reread(made) is None


def test_a_tenant_may_force_a_first_delete(cluster, owned):
    made, user = owned()

    user.delete(made, gracePeriodSeconds=0).must()

    assert cluster.reread(made) is None


def test_a_tenant_may_remove_a_pod_that_is_stuck_past_its_grace_period(cluster, owned):
    made, user = owned()
    user.delete(made, gracePeriodSeconds=1).must()

    eventually(lambda: user.delete(made, gracePeriodSeconds=0).ok)

    becomes(lambda: cluster.reread(made), None)


def test_observe_mode_only_warns_of_a_grace_period(owned):
    made, user = owned(mode="observe")

    reply = user.delete(made, gracePeriodSeconds=YEAR)

    assert reply.ok
    assert reply.warnings[0].startswith("Observe mode: A grace period of")


@pytest.mark.faults
def test_while_berth_is_down_a_tenant_can_delete_a_pod_but_not_shorten_its_grace(cluster, sandbox, owned):
    made, user = owned()

    with sandbox.down(*sandbox.replicas):
        assert user.delete(made).ok
        assert user.delete(made).ok
        assert user.delete(made, gracePeriodSeconds=0).code == 500

    assert grace_of(cluster, made) == 5
