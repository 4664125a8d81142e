"""A plan's `maxPriority`, at admission."""

from tests.harness.objects import PARKED, manifest, pod, resource_quota, small, unique
from tests.harness.waiting import eventually


def priority_class(cluster, value, **fields):
    made = manifest("scheduling.k8s.io/v1", "PriorityClass", unique("class"), value=value, **fields)
    name = cluster.own(made)["metadata"]["name"]
    eventually(lambda: cluster.dry_run(pod("kube-system", priorityClassName=name)).ok)
    return name


def test_a_pod_may_name_a_class_up_to_its_plans_priority(cluster):
    tenant = cluster.tenant("pro")
    within, above = priority_class(cluster, 1000), priority_class(cluster, 1001)

    def post(name):
        return cluster.post(pod(tenant.namespace, small(), priorityClassName=name, **PARKED))

    assert post(within).ok
    assert f"1001 of PriorityClass '{above}' exceeds the plan's maxPriority (1000)" in post(above).refusal()
    assert "exceeds the plan's maxPriority" in post("system-cluster-critical").refusal()
    cluster.patch(tenant.account, {"spec": {"overrides": {"maxPriority": 1001}}}).must()
    assert post(above).ok


def test_the_clusters_default_class_is_allowed_above_the_cap(cluster):
    namespace = cluster.tenant("free").namespace
    default = cluster.adopt(
        manifest("scheduling.k8s.io/v1", "PriorityClass", priority_class(cluster, 7, globalDefault=True))
    )

    try:
        assert cluster.create(pod(namespace, small(), **PARKED))["spec"]["priority"] == 7
        scope = {"scopeName": "PriorityClass", "operator": "In", "values": [default["metadata"]["name"]]}
        cluster.create(resource_quota(namespace, {"pods": "1"}, scopeSelector={"matchExpressions": [scope]}))
        second, admin = pod(namespace, small()), cluster.user(namespace, cluster_roles=["berth-admin"])
        eventually(lambda: "exceeded quota: quota" in cluster.dry_run(second).body.get("message", ""))
        assert "exceeded quota: quota" in admin.berth("check", "-f-", stdin=[second]).out
    finally:
        cluster.delete(default).must()
        eventually(lambda: cluster.dry_run(pod("kube-system")).body.get("spec", {}).get("priority") == 0)
