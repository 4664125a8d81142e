"""Installing, upgrading and uninstalling with the real Helm, in a namespace that is not the default."""

import pytest

from berth.install import install
from berth.runtime.shipped import shipped
from berth.sandbox.control_plane import free_ports
from tests.harness import objects
from tests.harness.cluster import ROOT, berth
from tests.harness.helm import CHART, helm
from tests.harness.local_node import empty_cluster
from tests.harness.objects import LIMIT, PARKED, pod, small
from tests.harness.waiting import becomes, eventually

pytestmark = pytest.mark.faults

IMAGES = {"berth:1": ROOT, "berth:2": ROOT}
WEBHOOK_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


@pytest.fixture
def node(tmp_path):
    with empty_cluster(tmp_path, IMAGES) as node:
        yield node
        assert "Traceback" not in node.logs()


def until_healthy(cluster):
    return eventually(lambda: cluster.berth("status").must(), 90, pause=0.5)


def use_berth(cluster):
    """Commands and servers must agree on where shared limits are, and a tenant's commands too."""
    cluster.berth("limit", "create", "small", "--cpu=100m", "--memory=64Mi").must()
    cluster.berth("account", "create", "acme", "--plan=pro", "--namespace=acme").must()
    cluster.patch(objects.account("acme"), {"spec": {"defaultResourceLimit": "small"}}).must()
    eventually(lambda: cluster.get("ServiceAccount", "default", "acme"))
    limit = cluster.get("ConfigMap", "resource-limit-small", "platform")
    wanted = pod("acme", labels={LIMIT: "small"}, **PARKED)
    cluster.berth("check", "-f-", stdin=wanted).must()
    assert cluster.create(wanted)["spec"]["containers"][0]["resources"]["limits"]["cpu"] == "100m"
    assert "platform" in cluster.berth("account", "create", "own", "--namespace=platform").failure()
    labelled = cluster.patch(objects.namespace("platform"), objects.namespace("platform", "acme"))
    assert "cannot belong to an account" in labelled.message
    kept = [limit, objects.account("acme"), objects.plan("pro")]
    eventually(lambda: all(cluster.reread(each)["metadata"].get("finalizers") for each in kept))
    return kept


def stall_a_rollout(cluster):
    """In a full account, so that Berth has a surge record."""
    cluster.berth("account", "create", "hobby", "--namespace=hobby").must()
    eventually(lambda: cluster.get("ServiceAccount", "default", "hobby"))
    cluster.create(objects.workload("Deployment", "hobby", pod_spec=PARKED))
    eventually(lambda: cluster.list("Pod", "hobby"))
    cluster.kubectl("-n", "hobby", "rollout", "restart", "deploy/server").must()
    eventually(lambda: cluster.get("Lease", "berth-surge-hobby", "platform"))


def assert_nothing_is_left(cluster, kept):
    assert [cluster.reread(each)["metadata"].get("finalizers") for each in kept] == [None] * len(kept)
    for kind in (*WEBHOOK_KINDS, "ValidatingAdmissionPolicy", "Secret"):
        assert cluster.list(kind) == []
    assert cluster.list("Deployment", "platform") == cluster.list("Lease", "platform") == []
    names = [each["metadata"]["name"] for each in cluster.list("ConfigMap", "platform")]
    assert [name for name in names if name.startswith("berth-")] == []
    assert not [each for each in cluster.list("ClusterRole") if "berth" in each["metadata"]["name"]]


def test_the_life_of_a_release(node, tmp_path):
    cluster = node.cluster
    values = {
        "image": {"repository": "berth", "tag": "1"},
        "startInObserveMode": True,
        # Only root could listen on 443.
        "admission": {"replicas": 1, "servicePort": free_ports(1)[0]},
        "scheduler": {"replicas": 1},
        "controller": {"replicas": 1},
    }

    def release(*arguments):
        flags = ("-n", "platform", "--timeout=2m")
        return helm(*arguments, *flags, home=tmp_path, kubeconfig=cluster.kubeconfig, stdin=values).must()

    release("install", "berth", CHART, "--create-namespace", "--wait", "-f-")
    assert "enforcement: observe" in until_healthy(cluster)
    cluster.berth("enforcement", "on").must()
    kept = use_berth(cluster)
    cluster.create(objects.resource_set("licences", seat=1))
    cluster.placed(cluster.create(pod("acme", small(asks={"seat": 1}))))
    stall_a_rollout(cluster)
    for command in ("install --image=berth:2", "uninstall"):
        assert "Helm manages this installation" in cluster.berth(*command.split()).failure()
    assert "still installed" in cluster.berth("uninstall", "--leftovers").failure()

    # An upgrade brings the CRDs up to date, and keeps edited Plans, certificates and the mode.
    cluster.berth("enforcement", "off").must()
    free = cluster.patch(objects.plan("free"), {"spec": {"total": {"cpu": "9"}}}).must()
    cluster.remove(objects.plan("enterprise"))
    definition = cluster.get("CustomResourceDefinition", "plans.berth.mcp")
    cluster.patch(definition, [{"op": "remove", "path": "/spec/names/categories"}], style="json").must()
    secret = cluster.get("Secret", "berth-admission-tls", "platform")
    values |= {"image": {"repository": "berth", "tag": "2"}, "scheduler": {"enabled": False}}
    release("upgrade", "berth", CHART, "-f-", "--wait")
    assert cluster.berth("enforcement").must() == "off\n"
    cluster.berth("enforcement", "on").must()
    assert "scheduler: is not installed" in until_healthy(cluster)
    assert cluster.reread(definition)["spec"] == definition["spec"]
    assert (cluster.reread(free), cluster.reread(secret)) == (free, secret)
    assert cluster.get("Plan", "enterprise")

    assert cluster.get("Lease", "berth-surge-hobby", "platform")
    release("uninstall", "berth")
    assert_nothing_is_left(cluster, [*kept, free])
    assert cluster.post(pod("acme", **PARKED)).ok


def test_berth_install_joins_a_namespace_and_leaves_it_as_it_was(node, monkeypatch, tmp_path):
    cluster, port = node.cluster, free_ports(1)[0]
    monkeypatch.setattr(install, "shipped", lambda namespace: node.adapted(shipped(namespace), port))
    namespace = cluster.create(objects.namespace("platform"))
    cluster.create(objects.namespace("tenants", "someone"))
    assert (
        "belongs to the account someone"
        in cluster.berth("install", "--image=berth:1", "-n", "tenants").failure()
    )
    assert "cannot be Berth's namespace" in berth("install", "--image=berth:1", "-n", "a.b").failure(2)

    # The API server would refuse this pod now, with Berth or without.
    older = cluster.namespace()
    cluster.create(pod(older, small(cpu="2"), **PARKED))
    cluster.create(objects.limit_range(older, {"type": "Container", "max": {"cpu": "1"}}))

    cluster.berth("install", "--image=berth:1", "-n", "platform").must()

    cluster.berth("status").must()
    kept = use_berth(cluster)
    # The default name means nothing once Berth is elsewhere.
    cluster.berth("account", "create", "odd", "--namespace=berth-system").must()
    eventually(lambda: cluster.get("ServiceAccount", "default", "berth-system"))
    assert (
        "exceeds per-container max" in cluster.post(pod("berth-system", small(cpu="9"), **PARKED)).refusal()
    )
    stall_a_rollout(cluster)
    assert cluster.berth("install", "--image=berth:1", "-ojson").json()["namespace"] == "platform"
    assert (
        "Berth is installed in platform"
        in cluster.berth("install", "--image=berth:1", "-n", "other").failure()
    )
    cluster.berth("uninstall").must()
    assert_nothing_is_left(cluster, kept)

    # Helm takes over what was kept. Its image never starts, so the Job that tidies up could not run either.
    def release(*arguments):
        return helm(*arguments, "-n", "platform", home=tmp_path, kubeconfig=cluster.kubeconfig)

    installing = ("install", "berth", CHART, f"--set=admission.servicePort={port}")
    assert "cannot be imported" in release(*installing).failure()
    release(*installing, "--take-ownership", "--force-conflicts").must()
    release("uninstall", "berth", "--no-hooks").must()
    cluster.berth("uninstall", "--leftovers").must()
    assert_nothing_is_left(cluster, kept)

    cluster.berth("uninstall", "--purge").must()
    becomes(lambda: cluster.list("CustomResourceDefinition"), [])
    assert cluster.reread(namespace) == namespace
