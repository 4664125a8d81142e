"""A full account can still replace its pods, and can keep no extra one that way."""

import pytest

from tests.harness import objects
from tests.harness.load import at_once, codes, is_charged, peak, pod_writer
from tests.harness.objects import PARKED, manifest, pod, small, unique, workload
from tests.harness.waiting import becomes, eventually, stays

SLOW_TO_STOP = {"sandbox.berth.mcp/deletion-delay": "600"}


def images(cluster, namespace):
    return sorted(each["spec"]["containers"][0]["image"] for each in cluster.list("Pod", namespace))


def set_image(cluster, deployment, image):
    changes = {"spec": {"template": {"spec": {"containers": [{"name": "main", "image": image}]}}}}
    reply = cluster.patch(deployment, changes, style="strategic-merge")
    assert reply.ok, reply.message
    return reply


def surge_of(cluster, tenant):
    return cluster.berth("account", "get", tenant.name, "-ojson").json()["surge"]


def record_of(cluster, tenant):
    return cluster.get("Lease", f"berth-surge-{tenant.name}", "berth-system")


def forged(namespace, revision, cpu="10m", label="pod-template-hash", **more):
    """A pod that claims to be of one revision of a workload. The owner's group keeps the collector away."""
    made = pod(namespace, small(cpu=cpu), labels={label: revision}, **(more or PARKED))
    owner = {"kind": "ReplicaSet", "name": f"web-{revision}", "uid": revision, "controller": True}
    made["metadata"]["ownerReferences"] = [{"apiVersion": "example.com/v1", **owner}]
    return made


def full(cluster, count=1, pods=1, seconds=600, **options):
    overrides = {"total": {"cpu": f"{10 * count}m"}, "surge": {"pods": pods, "seconds": seconds}}
    tenant = cluster.tenant("enterprise", overrides=overrides)
    return tenant, [cluster.create(forged(tenant.namespace, "v1", **options)) for _ in range(count)]


def admitted(cluster, made):
    """A controller's pod is refused from the caches, and its controller tries again."""
    return eventually(lambda: cluster.post(made).must())


def test_a_deployment_that_fills_free_rolls_out_and_back_but_does_not_scale_up(cluster):
    tenant = cluster.tenant("free")
    deployment = cluster.create(workload("Deployment", tenant.namespace))
    becomes(lambda: images(cluster, tenant.namespace), [objects.IMAGE])

    with cluster.watching("Pod", tenant.namespace) as events:
        for image in ("example.com/server:2", objects.IMAGE):
            assert set_image(cluster, deployment, image).warnings == []
            becomes(lambda: images(cluster, tenant.namespace), [image])
        cluster.patch(deployment, {"spec": {"replicas": 2}}).must()
        eventually(lambda: "exceeded quota" in str(cluster.reread(deployment)["status"]))

    assert sum(each["type"] == "ADDED" for each in events) == 2
    assert surge_of(cluster, tenant)["replacements"] == []


def test_a_rollout_of_three_goes_on_whichever_old_pod_is_stopped(cluster):
    tenant = cluster.tenant("pro", overrides={"total": {"cpu": "30m"}})

    with cluster.watching("Pod", tenant.namespace) as events:
        deployment = cluster.create(workload("Deployment", tenant.namespace, small(), replicas=3))
        becomes(lambda: cluster.reread(deployment)["status"].get("readyReplicas"), 3)
        set_image(cluster, deployment, "example.com/server:2")
        becomes(lambda: images(cluster, tenant.namespace), ["example.com/server:2"] * 3, 60)

    assert peak(events, lambda each: {"pods": int(is_charged(each))})["pods"] == 4


@pytest.mark.parametrize("kind", ["Deployment", "Job"])
def test_an_evicted_pod_that_is_slow_to_stop_is_replaced_at_once(cluster, kind):
    tenant = cluster.tenant("free")
    made = workload(kind, tenant.namespace)
    made["spec"]["template"]["metadata"]["annotations"] = SLOW_TO_STOP
    made["spec"] |= {"backoffLimit": 9} if kind == "Job" else {}
    cluster.create(made)
    [old] = eventually(lambda: cluster.list("Pod", tenant.namespace))
    cluster.running(old)
    name = old["metadata"]["name"]

    eviction = manifest("policy/v1", "Eviction", name, tenant.namespace)
    cluster.call("POST", f"/api/v1/namespaces/{tenant.namespace}/pods/{name}/eviction", eviction).must()

    if kind == "Job":  # Its controller would first wait out ten seconds of back-off.
        again = pod(tenant.namespace, **PARKED)
        again["metadata"]["ownerReferences"] = old["metadata"]["ownerReferences"]
        admitted(cluster, again)
    else:
        becomes(lambda: len(cluster.list("Pod", tenant.namespace)), 2)


def test_argos_rollouts_surge_too(cluster):
    label = "rollouts-pod-template-hash"
    tenant, _ = full(cluster, label=label)

    admitted(cluster, forged(tenant.namespace, "v2", label=label))


def test_forged_owners_racing_over_three_replicas_get_only_the_plans_surge(cluster):
    tenant, _ = full(cluster, count=5, pods=2)
    user = pod_writer(cluster)

    def count_after_a_burst():
        replies = at_once(user.post, [forged(tenant.namespace, unique("v")) for _ in range(20)])
        assert codes(replies).keys() <= {201, 403, 429}
        return len(cluster.list("Pod", tenant.namespace))

    eventually(lambda: count_after_a_burst() >= 7)
    assert count_after_a_burst() == 7
    assert "surge is in use" in cluster.dry_run(forged(tenant.namespace, "v9")).refusal()


def test_a_replacement_must_fit_in_the_old_pods_place_and_an_account_over_its_plan_gets_none(cluster):
    tenant, _ = full(cluster, count=2)

    assert "even in place of" in cluster.dry_run(forged(tenant.namespace, "v2", "11m")).refusal()
    assert cluster.dry_run(forged(tenant.namespace, "v1")).code == 403
    cluster.patch(tenant.account, {"spec": {"overrides": {"total": {"cpu": "19m"}}}}).must()
    assert (
        "over its plan, so it gets no surge"
        in cluster.dry_run(forged(tenant.namespace, "v2", "1m")).refusal()
    )
    assert "gets no surge" in cluster.berth("account", "get", tenant.name).must()


def test_a_replacement_that_outstays_its_time_is_deleted_whatever_its_tenant_does(cluster, sandbox):
    tenant, [old] = full(cluster, seconds=2, annotations={})
    cluster.running(old)
    stubborn = {"annotations": SLOW_TO_STOP, "terminationGracePeriodSeconds": 86_400}

    with sandbox.frozen("controller"):  # Or the pod's time might be up before it runs.
        extra = cluster.running(admitted(cluster, forged(tenant.namespace, "v2", **stubborn)))
        cluster.patch(extra, {"metadata": {"ownerReferences": None, "labels": None}}).must()

    becomes(lambda: cluster.reread(extra)["metadata"].get("deletionGracePeriodSeconds"), 30)
    [event] = eventually(lambda: cluster.list("Event", tenant.namespace, fieldSelector="reason=SurgeExpired"))
    assert "Deployment/web" in event["message"]
    assert "surge is in use" in cluster.dry_run(forged(tenant.namespace, "v3")).refusal()
    assert "deletionTimestamp" not in cluster.reread(old)["metadata"]


def test_a_replacement_whose_grace_period_has_begun_stays_charged(cluster, sandbox):
    tenant, _ = full(cluster, seconds=1)
    with sandbox.frozen("controller"):
        extra = cluster.running(admitted(cluster, forged(tenant.namespace, "v2", annotations=SLOW_TO_STOP)))
        cluster.delete(extra, gracePeriodSeconds=3600).must()

    eventually(lambda: surge_of(cluster, tenant)["budgetSeconds"] < 0)

    stays(lambda: cluster.reread(extra)["metadata"]["deletionGracePeriodSeconds"], 3600)


def test_a_plan_without_surge_has_none_and_says_that_a_rollout_would_stall(cluster):
    plan = cluster.own(objects.plan(unique("plan"), total={"cpu": "10m"}))
    tenant = cluster.tenant(plan["metadata"]["name"])
    cluster.create(forged(tenant.namespace, "v1"))

    assert cluster.dry_run(forged(tenant.namespace, "v2")).code == 403
    other = cluster.tenant(plan["metadata"]["name"])
    assert "would stall" in cluster.dry_run(workload("Deployment", other.namespace, small())).warnings[0]


def test_renewing_a_replacement_spends_the_budget_which_nobody_can_reset(cluster):
    tenant, [old] = full(cluster, seconds=2, annotations={})
    cluster.running(old)

    def renew():
        made = forged(tenant.namespace, unique("v"))
        if (reply := cluster.post(made)).ok:
            eventually(lambda: cluster.reread(made) is None)
        return "spent its surge budget, and has enough again in" in reply.message

    eventually(renew, 60)

    record = record_of(cluster, tenant)
    for reply in (cluster.delete(record), cluster.label(record, {"berth.mcp/surge": None})):
        assert "only Berth may change or delete" in reply.refusal()
    assert "The surge budget has 0 s left" in " ".join(
        cluster.berth("account", "get", tenant.name).must().split()
    )


def test_claims_that_outlive_replaced_pods_cannot_be_piled_up(cluster):
    tenant, spec = cluster.tenant("free"), {"volumes": [objects.ephemeral_volume("tmp", "4Gi")], **PARKED}
    old = cluster.create(forged(tenant.namespace, "v1", **spec))
    name = f"{old['metadata']['name']}-tmp"
    kept = eventually(lambda: cluster.get("PersistentVolumeClaim", name, tenant.namespace))
    cluster.patch(kept, {"metadata": {"finalizers": ["example.com/keep"]}}).must()
    admitted(cluster, forged(tenant.namespace, "v2", **spec))

    cluster.remove(old)

    assert "over its plan" in cluster.dry_run(forged(tenant.namespace, "v3", **spec)).refusal()
