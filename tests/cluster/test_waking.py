"""Refused workloads are made to try again when their pods would fit, and not before."""

import signal

import pytest

from tests.harness import objects
from tests.harness.cluster import Cluster
from tests.harness.objects import LIMIT, PARKED, manifest, pod, small, unique, workload
from tests.harness.waiting import becomes, eventually, quiet

TOUCHED = "berth.mcp/touched"
KINDS = ("ReplicaSet", "StatefulSet", "DaemonSet", "Job")


def touched(cluster, item):
    return cluster.reread(item)["metadata"].get("annotations", {}).get(TOUCHED)


def refused(cluster, item):
    """Create a workload, and wait until its status and Events show that it lacks a pod."""
    made = cluster.create(item)
    selector = f"involvedObject.uid={made['metadata']['uid']},reason=FailedCreate"
    eventually(lambda: cluster.list("Event", made["metadata"]["namespace"], fieldSelector=selector))
    eventually(
        lambda: (
            (status := cluster.reread(made)["status"]).get("observedGeneration") or status.get("startTime")
        )
    )
    return made


def server(kind, namespace, cpu="100m", name="server", **options):
    return workload(kind, namespace, small(cpu=cpu), name=name, **{"pod_spec": PARKED, **options})


def failing_replica_sets(cluster, namespace):
    return [each for each in cluster.list("ReplicaSet", namespace) if each["status"].get("conditions")]


def owners(cluster, namespace):
    pods = cluster.list("Pod", namespace)
    return sorted(owner["name"] for each in pods for owner in each["metadata"].get("ownerReferences", []))


def test_each_kind_is_touched_when_the_plan_grows_and_nothing_else_of_it_changes(cluster, sandbox):
    tenant, mark = cluster.capped(cpu="50m"), {unique("mark"): "yes"}
    cluster.node(labels=mark)
    placed = {"nodeSelector": mark, **PARKED}
    made = [
        refused(cluster, server(kind, tenant.namespace, name=kind.lower(), pod_spec=placed)) for kind in KINDS
    ]
    assert [touched(cluster, each) for each in made] == [None] * 4

    with sandbox.backed_off():
        cluster.patch(tenant.account, {"spec": {"overrides": {"total": {"cpu": "1"}}}}).must()
        eventually(lambda: all(touched(cluster, each) for each in made))

    becomes(lambda: owners(cluster, tenant.namespace), sorted(kind.lower() for kind in KINDS))
    for each in made:
        now = cluster.reread(each)
        assert (now["spec"], now["metadata"]["generation"]) == (each["spec"], 1)


def test_a_touch_makes_every_controller_try_again_whatever_its_back_off(cluster, sandbox):
    """Each failure doubles the back-off, and each change of a workload brings on another."""
    tenant, mark = cluster.capped(cpu="400m"), {unique("mark"): "yes"}
    cluster.node(labels=mark)
    holder = cluster.create(pod(tenant.namespace, small(cpu="400m"), **PARKED))
    placed, kinds = {"nodeSelector": mark, **PARKED}, KINDS[:3]  # A Job's back-off ends at a minute.
    made = [
        refused(cluster, server(kind, tenant.namespace, name=kind.lower(), pod_spec=placed)) for kind in kinds
    ]

    def refusals():
        return sandbox.metric("berth_decisions_total", outcome="refused")

    # Twenty failures put the next attempt 1,000 s away, but for the one attempt that is already queued.
    for number in range(20):
        before = refusals()
        for each in made:
            cluster.patch(each, {"metadata": {"annotations": {"nudge": str(number)}}}).must()
        eventually(lambda before=before: refusals() >= before + len(made))
    quiet(refusals, 1.5)

    cluster.remove(holder)

    becomes(lambda: owners(cluster, tenant.namespace), sorted(kind.lower() for kind in kinds))


def test_the_oldest_that_fits_is_touched_and_no_other(cluster, sandbox):
    tenant = cluster.capped(namespaces=2, cpu="100m")
    one, other = tenant.namespaces
    holder = cluster.create(pod(one, small(cpu="100m"), **PARKED))
    becomes(lambda: cluster.used_cpu(tenant), "100m")
    refused(cluster, server("ReplicaSet", one, "200m", name="large"))
    refused(cluster, server("ReplicaSet", other, name="older"))
    refused(cluster, server("ReplicaSet", one, name="younger"))
    elsewhere = cluster.capped(cpu="50m")
    marker = refused(cluster, server("ReplicaSet", elsewhere.namespace))

    with sandbox.backed_off(), cluster.watching("ReplicaSet") as events:

        def order():
            changed = (event["object"]["metadata"] for event in events)
            return [
                each["name"]
                for each in changed
                if each["namespace"] in tenant.namespaces and "annotations" in each
            ]

        # When the controller touches this last one, it has seen that the earlier ones do not fit.
        cluster.patch(elsewhere.account, {"spec": {"overrides": {"total": {"cpu": "1"}}}}).must()
        eventually(lambda: touched(cluster, marker))

        cluster.remove(holder)
        eventually(lambda: "younger" in order())

    # The older one makes no pod, so it keeps the room for its first tries only.
    assert order()[:4] == ["older", "older", "older", "younger"]


def test_a_missing_limit_that_appears_wakes_a_deployment_outside_accounts_without_a_rollout(cluster, sandbox):
    namespace, name = cluster.namespace(), unique("limit")
    made = cluster.create(server("Deployment", namespace, labels={LIMIT: name}))
    [replicas] = eventually(lambda: failing_replica_sets(cluster, namespace))

    with sandbox.backed_off():
        cluster.own(objects.limit(name))
        eventually(lambda: touched(cluster, replicas))

    becomes(lambda: owners(cluster, namespace), [replicas["metadata"]["name"]])
    assert (len(cluster.list("ReplicaSet", namespace)), cluster.reread(made)["metadata"]["generation"]) == (
        1,
        1,
    )
    assert touched(cluster, made) is None


def test_a_restart_forgets_no_refusal_and_takes_no_other_failure_for_one(cluster, sandbox):
    tenant = cluster.capped(cpu="50m")
    no_account = {"serviceAccountName": "absent", **PARKED}
    broken = refused(
        cluster, server("ReplicaSet", tenant.namespace, "1m", name="broken", pod_spec=no_account)
    )
    waiting = refused(cluster, server("StatefulSet", tenant.namespace))

    with sandbox.backed_off():
        with sandbox.down("controller", by=signal.SIGTERM):
            cluster.patch(tenant.account, {"spec": {"overrides": {"total": {"cpu": "1"}}}}).must()
        eventually(lambda: touched(cluster, waiting))

    assert touched(cluster, broken) is None


def test_a_workload_is_touched_when_its_resource_quota_goes(cluster, sandbox):
    namespace = cluster.tenant().namespace
    quota = cluster.create(manifest("v1", "ResourceQuota", "pods", namespace, spec={"hard": {"pods": "0"}}))
    eventually(lambda: cluster.reread(quota)["status"].get("used"))
    made = refused(cluster, server("ReplicaSet", namespace))

    with sandbox.backed_off():
        cluster.delete(quota).must()
        eventually(lambda: touched(cluster, made))


def test_a_pod_is_judged_at_the_size_that_its_limit_range_gives_it(cluster, sandbox):
    namespace = cluster.capped(cpu="500m").namespace
    limits = [{"type": "Container", "default": {"cpu": "100m"}}]
    cluster.create(manifest("v1", "LimitRange", "defaults", namespace, spec={"limits": limits}))
    _, holder = (cluster.create(pod(namespace, small(cpu=cpu), **PARKED)) for cpu in ("400m", "100m"))
    made = refused(cluster, server("ReplicaSet", namespace, cpu=None))

    with sandbox.backed_off():
        cluster.remove(holder)
        eventually(lambda: touched(cluster, made))


def test_a_pod_is_judged_with_the_overhead_of_its_runtime_class(cluster, sandbox):
    tenant, name = cluster.capped(cpu="50m"), unique("boxed")
    overhead = {"podFixed": {"cpu": "150m"}}
    runtime = cluster.own(manifest("node.k8s.io/v1", "RuntimeClass", name, handler="vm", overhead=overhead))
    spec = {"runtimeClassName": name, **PARKED}
    eventually(lambda: "exceeded quota" in cluster.dry_run(pod(tenant.namespace, small(), **spec)).message)
    boxed = refused(cluster, server("ReplicaSet", tenant.namespace, name="boxed", pod_spec=spec))
    younger = refused(cluster, server("ReplicaSet", tenant.namespace, name="plain"))

    with sandbox.backed_off():
        cluster.patch(tenant.account, {"spec": {"overrides": {"total": {"cpu": "200m"}}}}).must()
        eventually(lambda: touched(cluster, younger))
        assert touched(cluster, boxed) is None

        cluster.patch(runtime, {"overhead": None}).must()
        eventually(lambda: touched(cluster, boxed))

    becomes(lambda: owners(cluster, tenant.namespace), ["boxed", "plain"])


@pytest.mark.parametrize("total", [{"storage": "5Gi"}, {"persistentvolumeclaims": 1}], ids=min)
def test_a_stateful_set_whose_claim_was_refused_is_touched_when_room_returns(cluster, sandbox, total):
    namespace = cluster.capped(**total).namespace
    holder = cluster.create(
        manifest("v1", "PersistentVolumeClaim", "held", namespace, spec=objects.claim_spec("4Gi"))
    )
    templates = [{"metadata": {"name": "data"}, "spec": objects.claim_spec("2Gi")}]
    made = refused(cluster, server("StatefulSet", namespace, volumeClaimTemplates=templates))

    with sandbox.backed_off():
        cluster.delete(holder).must()
        cluster.patch(holder, {"metadata": {"finalizers": None}}).must()
        eventually(lambda: touched(cluster, made))

    becomes(lambda: owners(cluster, namespace), ["server"])


def test_a_rollout_is_touched_when_its_pod_would_be_admitted_as_a_replacement(cluster, sandbox):
    tenant = cluster.tenant("free", overrides={"surge": {"pods": 0}})
    made = cluster.create(server("Deployment", tenant.namespace, "500m"))
    eventually(lambda: owners(cluster, tenant.namespace))
    cluster.patch(made, {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}).must()
    [new] = eventually(lambda: failing_replica_sets(cluster, tenant.namespace))

    with sandbox.backed_off():
        assert touched(cluster, new) is None
        cluster.patch(tenant.account, {"spec": {"overrides": None}}).must()
        eventually(lambda: touched(cluster, new))

    eventually(lambda: new["metadata"]["name"] in owners(cluster, tenant.namespace))


@pytest.mark.parametrize("kind", ["ReplicaSet", "Job"])
def test_the_controller_may_change_nothing_else_of_a_workload(cluster, kind):
    controller = Cluster(cluster.kubeconfig_for("berth-controller", "berth-system"), cluster.scratch)
    item = server(kind, cluster.namespace())
    item["metadata"]["annotations"] = {"kept": "yes"}
    made = cluster.create(item)

    assert controller.patch(made, {"metadata": {"annotations": {TOUCHED: "now"}}}).ok
    for change in (
        {"spec": {"replicas" if kind == "ReplicaSet" else "parallelism": 0}},
        {"metadata": {"labels": {"a": "b"}}},
        {"metadata": {"finalizers": ["example.com/held"]}},
        {"metadata": {"annotations": {"added": "yes"}}},
        {"metadata": {"annotations": {"kept": None}}},
    ):
        assert "may change only the annotation" in controller.patch(made, change).refusal()
