"""Accounts whose pods come before they do, as in a restore."""

import pytest

from tests.harness import objects
from tests.harness.cluster import Cluster
from tests.harness.load import Churn, pod_writer
from tests.harness.objects import PARKED, pod, small, unique
from tests.harness.waiting import eventually

RESTORED = {"velero.io/restore-name": "nightly"}
OPENED = {"berth.mcp/opened": "true"}


@pytest.fixture
def real(cluster):
    """An Account that is yet to be created."""
    return cluster.adopt(objects.account(unique("account"), "enterprise"))


@pytest.fixture
def namespace(cluster, real):
    return cluster.namespace(real["metadata"]["name"])


@pytest.fixture
def opened(cluster, real, namespace):
    cluster.create(pod(namespace, small(), **PARKED))
    return cluster.reread(real)


def test_a_refused_or_restored_pod_opens_no_account(cluster, real, namespace):
    restored = objects.namespace(unique("ns"), real["metadata"]["name"])
    restored["metadata"]["labels"] |= RESTORED
    name = cluster.own(restored)["metadata"]["name"]
    eventually(lambda: cluster.get("ServiceAccount", "default", name))

    assert "on plan 'free'" in cluster.post(pod(namespace, small(cpu="2"))).refusal()
    cluster.create(pod(namespace, small(), labels=RESTORED, **PARKED))
    cluster.create(pod(name, small(), **PARKED))

    assert cluster.reread(real) is None
    assert cluster.post(real).warnings == []
    assert cluster.post(pod(namespace, small(cpu="2"), **PARKED)).ok


def test_an_opened_account_gives_way_to_the_real_one_but_not_to_a_dry_run(cluster, real, namespace, opened):
    cluster.dry_run(real)
    assert cluster.reread(real)["metadata"]["uid"] == opened["metadata"]["uid"]

    reply = cluster.post(real)

    assert reply.must()["spec"]["plan"] == "enterprise"
    assert reply.warnings == [
        f"This replaces the Account {real['metadata']['name']!r} that Berth had opened on the default plan"
    ]
    assert cluster.post(pod(namespace, small(cpu="2"), **PARKED)).ok
    assert cluster.post(real).code == 409


def test_pods_that_keep_coming_do_not_open_it_again_meanwhile(cluster, real, namespace):
    real["spec"]["overrides"] = {"total": {"cpu": "300m"}}  # The churn ends only at a cap.

    with Churn(pod_writer(cluster), [namespace]).running() as churn, churn.flat_out():
        churn.go_on(20)
        assert cluster.reread(real)["spec"]["plan"] == "free"

        assert cluster.create(real)["spec"]["plan"] == "enterprise"


@pytest.mark.parametrize("change", [{"spec": {"plan": "pro"}}, {"metadata": {"labels": {"team": "a"}}}])
def test_an_opened_account_that_someone_changed_stays(cluster, real, opened, change):
    cluster.patch(opened, change).must()

    assert cluster.post(real).code == 409
    eventually(lambda: cluster.reread(real)["metadata"].get("finalizers"))


def test_admission_may_delete_no_other_account(cluster, opened):
    admission = Cluster(cluster.kubeconfig_for("berth-admission", "berth-system"), cluster.scratch)
    upgraded_then_restored = objects.account(unique("account"), "pro")
    upgraded_then_restored["metadata"]["annotations"] = OPENED

    for other in (cluster.tenant("free").account, cluster.own(upgraded_then_restored)):
        assert "only an Account that it opened" in admission.delete(other).refusal()
    assert admission.delete(opened).ok


@pytest.mark.parametrize("plan", ["enterprise", "free"])
def test_account_create_takes_over_an_opened_account_once_and_keeps_enforcing(cluster, opened, plan):
    command = ("account", "create", opened["metadata"]["name"], f"--plan={plan}", "-ojson")
    cluster.berth(*command, "--dry-run").must()
    assert cluster.reread(opened)["metadata"]["annotations"].items() >= OPENED.items()

    result = cluster.berth(*command).json()

    assert (result["outcome"], result["mode"]) == ("created", "enforce")
    assert cluster.reread(opened)["spec"] == {"plan": plan, "mode": "enforce"}
    assert "already exists" in cluster.berth(*command).failure()


def test_account_create_leaves_an_opened_account_that_someone_changed(cluster, opened):
    cluster.patch(opened, {"spec": {"plan": "pro"}}).must()

    assert "already exists" in cluster.berth("account", "create", opened["metadata"]["name"]).failure()
