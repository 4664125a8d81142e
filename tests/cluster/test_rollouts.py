"""What happens to an honest tenant's updates in a full account."""

import time

import pytest

from berth.policy.forecast.waking import KEPT_SECONDS
from tests.harness import objects
from tests.harness.api import path_of
from tests.harness.load import is_charged, peak
from tests.harness.objects import PARKED, container, manifest, small, unique, workload
from tests.harness.waiting import becomes, eventually, stays

READY_DELAY, STOP_DELAY = "sandbox.berth.mcp/ready-delay", "sandbox.berth.mcp/stop-delay"


def on_free(cluster, seconds=600):
    return cluster.tenant("free", overrides={"surge": {"seconds": seconds}})


def is_serving(pod):
    conditions = {found["type"]: found["status"] for found in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def states(cluster, tenant):
    """Each pod's image, and whether it serves."""
    pods = cluster.list("Pod", tenant.namespace)
    return sorted((pod["spec"]["containers"][0]["image"], is_serving(pod)) for pod in pods)


def deploy(cluster, tenant, kind="Deployment", annotations=None, **spec):
    made = workload(kind, tenant.namespace, container(image="v1"), **spec)
    made["spec"]["template"]["metadata"]["annotations"] = annotations or {}
    made = cluster.create(made)
    becomes(lambda: states(cluster, tenant), [("v1", True)])
    return made


def update(cluster, made, image, annotations=None, **spec):
    template = {
        "metadata": {"annotations": annotations or {}},
        "spec": {"containers": [{"name": "main", "image": image}], **spec},
    }
    cluster.patch(made, {"spec": {"template": template}}, style="strategic-merge").must()


def undo(cluster, tenant):
    cluster.kubectl("-n", tenant.namespace, "rollout", "undo", "deploy/server").must()


def evict(cluster, pod):
    eviction = manifest("policy/v1", "Eviction", pod["metadata"]["name"], pod["metadata"]["namespace"])
    cluster.call("POST", path_of(pod, "eviction"), eviction).must()


def expiries(cluster, tenant):
    return cluster.list("Event", tenant.namespace, fieldSelector="reason=SurgeExpired")


def test_after_a_bad_rollout_and_a_drain_the_pod_that_serves_stays_and_undo_recovers(cluster, sandbox):
    tenant = on_free(cluster, seconds=8)
    made = deploy(cluster, tenant)
    [good] = cluster.list("Pod", tenant.namespace)
    with sandbox.frozen("controller"):  # So that no deadline passes before the scene is set.
        update(cluster, made, "bad", {READY_DELAY: "never"})
        becomes(lambda: states(cluster, tenant), [("bad", False), ("v1", True)])
        evict(cluster, good)
        becomes(lambda: cluster.reread(good), None)
        becomes(lambda: states(cluster, tenant), [("bad", False), ("v1", True)])
    [serving] = filter(is_serving, cluster.list("Pod", tenant.namespace))

    assert "it is not Ready, and" in eventually(lambda: expiries(cluster, tenant))[0]["message"]
    undo(cluster, tenant)

    becomes(lambda: states(cluster, tenant), [("v1", True)])
    assert is_serving(cluster.reread(serving))


def test_a_drained_pod_that_is_slow_to_start_again_outlasts_the_bad_revision(cluster, sandbox):
    tenant, mark = on_free(cluster), {unique("pool"): "up"}
    node = cluster.get("Node", cluster.node(labels=mark))
    made = deploy(cluster, tenant, pod_spec={"nodeSelector": mark})
    [good] = cluster.list("Pod", tenant.namespace)
    with sandbox.frozen("controller"):
        update(cluster, made, "bad", {READY_DELAY: "never"})
        becomes(lambda: states(cluster, tenant), [("bad", False), ("v1", True)])
        cluster.patch(tenant.account, {"spec": {"overrides": {"surge": {"seconds": 3}}}}).must()
        cluster.patch(node, {"spec": {"unschedulable": True}}).must()
        evict(cluster, good)
        becomes(lambda: cluster.reread(good), None)
        becomes(lambda: states(cluster, tenant), [("bad", False), ("v1", False)])

    assert "it is not Ready, and" in eventually(lambda: expiries(cluster, tenant))[0]["message"]
    cluster.patch(node, {"spec": {"unschedulable": False}}).must()
    undo(cluster, tenant)

    becomes(lambda: states(cluster, tenant), [("v1", True)])


def test_a_bad_rollout_does_not_keep_a_drained_neighbour_down(cluster):
    tenant = cluster.tenant("pro", overrides={"total": {"cpu": "20m"}})
    web, _ = (
        cluster.create(workload("Deployment", tenant.namespace, small(image=name), name=name))
        for name in ("web", "db")
    )
    becomes(lambda: states(cluster, tenant), [("db", True), ("web", True)])
    db = next(
        pod for pod in cluster.list("Pod", tenant.namespace) if pod["metadata"]["name"].startswith("db")
    )
    update(cluster, web, "bad", {READY_DELAY: "never"})
    becomes(lambda: len(states(cluster, tenant)), 3)

    evict(cluster, db)
    becomes(lambda: cluster.reread(db), None)

    becomes(lambda: states(cluster, tenant), [("bad", False), ("db", True), ("web", True)])
    [replacement] = cluster.berth("account", "get", tenant.name, "-ojson").json()["surge"]["replacements"]
    assert replacement["workload"] == "Deployment/web"


def test_an_update_that_must_wait_for_the_budget_is_warned_of(cluster, sandbox):
    tenant = on_free(cluster, seconds=1)
    made = deploy(cluster, tenant, annotations={STOP_DELAY: "never"})
    [old] = cluster.list("Pod", tenant.namespace)
    with sandbox.frozen("controller"):
        update(cluster, made, "v2")
        becomes(lambda: states(cluster, tenant), [("v1", False), ("v2", True)])

    def shown():
        return " ".join(cluster.berth("account", "get", tenant.name).must().split())

    eventually(lambda: "It has enough for a replacement of any size in" in shown())
    cluster.delete(old, gracePeriodSeconds=0).must()

    again = workload("Deployment", tenant.namespace, container(image="v3"))
    assert "nor surge budget for another" in " ".join(cluster.berth("check", "-f-", stdin=again).out.split())
    eventually(lambda: "nor surge budget" in str(cluster.patch(made, {"spec": again["spec"]}).warnings))


def test_a_revision_that_was_slow_once_tries_again_and_can_be_rolled_back_to(cluster):
    tenant, mark = on_free(cluster, seconds=12), {unique("pool"): "up"}
    made = deploy(cluster, tenant)
    update(cluster, made, "v2", nodeSelector=mark)
    eventually(lambda: expiries(cluster, tenant), 60)

    cluster.node(labels=mark)

    becomes(lambda: states(cluster, tenant), [("v2", True)], 90)
    cluster.patch(tenant.account, {"spec": {"overrides": {"surge": {"seconds": 600}}}}).must()
    update(cluster, made, "v3")
    becomes(lambda: states(cluster, tenant), [("v3", True)], 90)
    undo(cluster, tenant)
    becomes(lambda: states(cluster, tenant), [("v2", True)])


def test_a_server_that_is_slow_to_stop_keeps_its_replacement(cluster, sandbox):
    tenant = on_free(cluster, seconds=1)
    made = deploy(
        cluster, tenant, annotations={STOP_DELAY: "never"}, pod_spec={"terminationGracePeriodSeconds": 600}
    )
    with sandbox.frozen("controller"):
        update(cluster, made, "v2")
        becomes(lambda: states(cluster, tenant), [("v1", False), ("v2", True)])

    eventually(
        lambda: cluster.berth("account", "get", tenant.name, "-ojson").json()["surge"]["budgetSeconds"] < -2
    )

    assert (states(cluster, tenant), expiries(cluster, tenant)) == ([("v1", False), ("v2", True)], [])


def test_a_back_off_is_shown_and_ends_when_the_replicas_change(cluster, sandbox):
    tenant, mark = on_free(cluster, seconds=1), {unique("pool"): "up"}
    made = deploy(cluster, tenant)
    with sandbox.frozen("controller"):  # A deadline of a second, followed by a back-off of half an hour.
        update(cluster, made, "v2", nodeSelector=mark)
        becomes(lambda: len(states(cluster, tenant)), 2)
        cluster.patch(tenant.account, {"spec": {"overrides": {"surge": {"seconds": 3600}}}}).must()

    def back_offs():
        return cluster.berth("account", "get", tenant.name, "-ojson").json()["surge"]["backOffs"]

    eventually(
        lambda: (
            "It gets surge again in 29m"
            in " ".join(cluster.berth("explain", "deploy/server", "-n", tenant.namespace).must().split())
        ),
        60,
    )
    assert [found["workload"] for found in back_offs()] == ["Deployment/server"]
    eventually(lambda: "backs off" in str(cluster.reread(made)["status"]))
    cluster.node(labels=mark)

    cluster.patch(made, {"spec": {"replicas": 2}}).must()
    # The controller compares twice a second, so a change that is undone at once may be no change to it.
    becomes(back_offs, [])
    cluster.patch(made, {"spec": {"replicas": 1}}).must()

    becomes(lambda: states(cluster, tenant), [("v2", True)])


def test_scaling_past_the_plan_in_mid_rollout_leaves_the_rollout_and_its_rollback_able_to_finish(cluster):
    tenant, mark = cluster.tenant("pro", overrides={"total": {"cpu": "30m"}}), {unique("pool"): "up"}
    made = cluster.create(workload("Deployment", tenant.namespace, small(image="v1"), replicas=3))
    becomes(lambda: states(cluster, tenant), [("v1", True)] * 3)

    with cluster.watching("Pod", tenant.namespace) as events:
        update(cluster, made, "v2", nodeSelector=mark)
        becomes(lambda: len(states(cluster, tenant)), 4)
        cluster.patch(made, {"spec": {"replicas": 6}}).must()
        eventually(lambda: "exceeded quota" in str(cluster.reread(made)["status"]))
        cluster.node(labels=mark)
        cluster.patch(made, {"spec": {"replicas": 3}}).must()
        becomes(lambda: states(cluster, tenant), [("v2", True)] * 3, 60)
        undo(cluster, tenant)
        becomes(lambda: states(cluster, tenant), [("v1", True)] * 3, 60)

    assert peak(events, lambda pod: {"pods": int(is_charged(pod))})["pods"] == 4


@pytest.mark.parametrize(
    ("kind", "spec"), [("Deployment", {"strategy": {"type": "Recreate"}}), ("StatefulSet", {})]
)
def test_nobody_is_woken_into_the_room_that_an_update_frees(cluster, sandbox, kind, spec):
    tenant = on_free(cluster)
    made = deploy(cluster, tenant, kind, {STOP_DELAY: "never"}, **spec)
    [old] = cluster.list("Pod", tenant.namespace)
    waiter = cluster.create(workload("ReplicaSet", tenant.namespace, name="waiter"))
    eventually(lambda: cluster.reread(waiter)["status"].get("conditions"))
    update(cluster, made, "v2")
    becomes(lambda: states(cluster, tenant), [("v1", False)])

    with sandbox.backed_off():
        freed_at = time.monotonic()
        cluster.delete(old, gracePeriodSeconds=0).must()
        eventually(lambda: "berth.mcp/touched" in cluster.reread(waiter)["metadata"].get("annotations", {}))

    assert time.monotonic() - freed_at > KEPT_SECONDS


def test_a_stateful_set_keeps_its_room_while_its_pods_start_in_order(cluster, sandbox):
    tenant = cluster.tenant("pro", overrides={"total": {"cpu": "20m"}, "surge": {"pods": 0}})
    stateful = cluster.create(workload("StatefulSet", tenant.namespace, small(image="db"), replicas=2))
    becomes(lambda: states(cluster, tenant), [("db", True)] * 2)
    _, second = cluster.list("Pod", tenant.namespace)
    waiter = cluster.create(workload("ReplicaSet", tenant.namespace, small(), name="waiter"))
    eventually(lambda: cluster.reread(waiter)["status"].get("conditions"))
    first = cluster.get("Pod", f"{stateful['metadata']['name']}-0", tenant.namespace)

    def is_woken():
        return "berth.mcp/touched" in cluster.reread(waiter)["metadata"].get("annotations", {})

    def set_ready(status):
        changes = {"status": {"conditions": [{"type": "Ready", "status": status}]}}
        cluster.patch(first, changes, "status").must()

    with sandbox.backed_off():
        set_ready("False")
        cluster.remove(second)
        stays(is_woken, False, KEPT_SECONDS + 2)
        set_ready("True")
        eventually(is_woken)


def test_a_stateful_set_that_is_not_ready_gives_up_the_room_of_a_pod_that_it_scales_away(cluster, sandbox):
    tenant = cluster.tenant("pro", overrides={"total": {"cpu": "20m"}, "surge": {"pods": 0}})
    broken = workload("StatefulSet", tenant.namespace, small(), replicas=2, pod_spec=PARKED)
    broken["spec"]["podManagementPolicy"] = "Parallel"
    stateful = cluster.create(broken)
    becomes(lambda: cluster.reread(stateful)["status"]["replicas"], 2)
    _, second = cluster.list("Pod", tenant.namespace)
    waiter = cluster.create(workload("ReplicaSet", tenant.namespace, small(), name="waiter"))
    eventually(lambda: cluster.reread(waiter)["status"].get("conditions"))

    with sandbox.backed_off():
        cluster.patch(stateful, {"spec": {"replicas": 1}}).must()
        cluster.remove(second)
        eventually(lambda: "berth.mcp/touched" in cluster.reread(waiter)["metadata"].get("annotations", {}))


def test_a_blue_green_rollout_gets_no_surge_for_an_update_and_is_told_why(cluster):
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1alpha1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": "Rollout", "plural": "rollouts"}
    spec = {"group": "argoproj.io", "scope": "Namespaced", "names": names, "versions": [version]}
    cluster.own(
        manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", "rollouts.argoproj.io", spec=spec)
    )
    tenant = on_free(cluster)
    rollout = workload(
        "Rollout", tenant.namespace, name="web", strategy={"blueGreen": {"activeService": "web"}}
    )
    rollout["apiVersion"] = "argoproj.io/v1alpha1"

    def revision(name):
        made = objects.pod(tenant.namespace, labels={"rollouts-pod-template-hash": name}, **objects.PARKED)
        owner = {"kind": "ReplicaSet", "name": f"web-{name}", "uid": name, "controller": True}
        made["metadata"]["ownerReferences"] = [{"apiVersion": "example.com/v1", **owner}]
        return made

    [warning] = eventually(lambda: cluster.dry_run(rollout).warnings)
    cluster.create(rollout)
    cluster.create(revision("blue"))

    assert "An update of Rollout/web would stall" in warning
    assert "would stall" in cluster.berth("check", "-f-", stdin=rollout).out
    assert "its Rollout moves traffic" in cluster.dry_run(revision("green")).refusal()
