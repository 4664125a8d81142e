"""`check`, apply-time warnings and `explain`, held against what the cluster then does."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import objects, strategies
from tests.harness.cluster import Cluster, amounts
from tests.harness.objects import LIMIT, PARKED, autoscaler, container, manifest, pod, small, unique, workload
from tests.harness.servers import other_webhook
from tests.harness.waiting import becomes, eventually


def checked(cluster, *files):
    return json.loads(cluster.berth("check", "-f-", "-ojson", stdin=list(files)).out)


def warned(cluster, made, part):
    """By check and, once its caches have caught up, by admission."""
    [found] = checked(cluster, made)["workloads"]
    [warning] = [each for each in found["warnings"] if part in each]
    eventually(lambda: warning in cluster.dry_run(made).warnings)


def explain(cluster, subject, namespace):
    return " ".join(cluster.berth("explain", subject, "-n", namespace).must().split())


def tenant_user(cluster, tenant):
    cluster.create(manifest("v1", "ServiceAccount", "portal", tenant.namespace))
    cluster.berth("account", "grant", tenant.name, f"--service-account={tenant.namespace}/portal").must()
    user = Cluster(cluster.kubeconfig_for("portal", tenant.namespace), cluster.scratch)
    eventually(lambda: user.may("list", "", "pods", tenant.namespace))
    return user


def test_a_daemon_set_makes_the_pods_that_check_says(cluster):
    namespace = cluster.tenant().namespace
    cluster.node(spec={"unschedulable": True})
    limit = cluster.limit(node_selector={"kubernetes.io/hostname": "node003"})
    made = workload("DaemonSet", namespace, labels={LIMIT: limit})

    warned(
        cluster, made, "each of 4 nodes, but its ResourceLimit lets it run on 1. The other pods stay Pending"
    )

    cluster.create(made)
    becomes(lambda: (len(cluster.list("Pod", namespace)), len(cluster.bound(namespace))), (4, 1))


def test_an_update_that_needs_a_second_seat_is_foreseen_and_explained_to_a_tenant(cluster):
    tenant, seat = cluster.tenant(), cluster.licence(1)
    user, made = tenant_user(cluster, tenant), workload("Deployment", tenant.namespace, small(asks={seat: 1}))
    warned(cluster, made, "maxSurge: 0")
    warned(cluster, workload("Job", tenant.namespace, small(asks={seat[:-1]: 1})), f"did you mean {seat}?")
    eventually(
        lambda: "only 1 exist" in cluster.dry_run(pod(tenant.namespace, small(asks={seat: 2}))).warnings[0]
    )
    assert "you may not list Nodes, ResourceSets" in checked(user, made)["warnings"][0]

    cluster.create(made)
    eventually(lambda: cluster.bound(tenant.namespace))
    cluster.kubectl("-n", tenant.namespace, "rollout", "restart", "deploy/server").must()
    becomes(lambda: len(cluster.list("Pod", tenant.namespace)), 2)

    for reader in (cluster, user):
        said = explain(reader, "deploy/server", tenant.namespace)
        assert f"Update: the new pod waits for berth.mcp/{seat}" in said
        assert "maxSurge: 0" in said


def test_an_autoscaler_that_cannot_fit_is_warned_of(cluster):
    namespace = cluster.tenant("free").namespace
    made = cluster.create(workload("Deployment", namespace, small(cpu="200m"), pod_spec=PARKED))
    becomes(lambda: len(cluster.list("Pod", namespace)), 1)
    assert cluster.dry_run(autoscaler(namespace, 1, 2)).warnings == []

    [note] = checked(cluster, autoscaler(namespace, 1, 3))["warnings"][:1]
    assert note.startswith("HorizontalPodAutoscaler/server has maxReplicas 3, but only 2 pod(s)")
    assert cluster.post(autoscaler(namespace, 1, 3)).warnings == [note]
    assert checked(cluster, made)["workloads"][0]["warnings"] == [note]


def test_an_autoscaler_that_measures_against_a_default_request_is_warned_of(cluster):
    namespace = cluster.tenant().namespace
    cluster.create(workload("Deployment", namespace, replicas=0))

    [warning] = cluster.dry_run(autoscaler(namespace, 1, 2)).warnings

    assert "against a request that Berth chose (cpu 50m for container 'main')" in warning


def test_a_runtime_class_is_part_of_every_prediction(cluster):
    tenant, name = cluster.capped(cpu="500m"), unique("boxed")
    node = cluster.node({"pool": name}, spec={"taints": [{"key": name, "effect": "NoSchedule"}]})
    scheduling = {"nodeSelector": {"pool": name}, "tolerations": [{"key": name, "operator": "Exists"}]}
    overhead = {"podFixed": {"cpu": "150m"}}
    cluster.own(
        manifest(
            "node.k8s.io/v1", "RuntimeClass", name, handler="vm", scheduling=scheduling, overhead=overhead
        )
    )
    limit, user = cluster.limit(node_selector={"pool": name}), tenant_user(cluster, tenant)

    def server(replicas, runtime=name):
        spec = {"runtimeClassName": runtime}
        return workload(
            "Deployment", tenant.namespace, labels={LIMIT: limit}, pod_spec=spec, replicas=replicas
        )

    assert checked(cluster, server(3))["workloads"][0]["admitted"] == 2
    eventually(lambda: cluster.dry_run(server(3)).warnings[0].startswith("Only 2 of the 3 pods"))
    assert "there is no RuntimeClass" in cluster.dry_run(server(1, "absent")).warnings[0]
    assert not cluster.dry_run(pod(tenant.namespace, runtimeClassName="absent")).ok
    assert not checked(user, pod(tenant.namespace, runtimeClassName="absent"))["allowed"]
    eventually(lambda: not cluster.dry_run(server(1)).warnings)

    cluster.create(server(1))
    assert cluster.placed(eventually(lambda: cluster.list("Pod", tenant.namespace))[0]) == node
    assert "Problem" not in explain(cluster, "deploy/server", tenant.namespace)
    cluster.berth("limit", "update", limit, "--ephemeral-storage-limit=2Gi").must()
    assert cluster.berth("limit", "sync", limit).must() == "1 of 1 pod(s) brought up to date\n"


def test_explain_gives_the_cause_while_a_webhook_is_down(cluster):
    namespace, is_down = cluster.tenant().namespace, []

    with other_webhook(cluster, namespace, "Validating", lambda _: [{"op": "no"}] if is_down else None):
        is_down.append(True)
        cluster.create(workload("Deployment", namespace))

        said = eventually(lambda: "Cause" in (text := explain(cluster, "deploy/server", namespace)) and text)

    assert "Cause: ReplicaSet/server-" in said
    assert 'failed calling webhook "other.example.com"' in said


def test_a_stateful_set_gets_the_replicas_that_its_claims_allow(cluster):
    namespace = cluster.tenant("free").namespace
    templates = [{"metadata": {"name": "data"}, "spec": objects.claim_spec("2Gi")}]
    made = workload("StatefulSet", namespace, small(), replicas=3, volumeClaimTemplates=templates)
    assert checked(cluster, made)["workloads"][0]["admitted"] == 2
    assert cluster.dry_run(made).warnings[0].startswith("Only 2 of the 3 pods")

    cluster.create(made)
    becomes(lambda: len(cluster.list("Pod", namespace)), 2, 60)

    assert "Only 2 of the 3 pods of StatefulSet/server fit" in explain(cluster, "sts/server", namespace)
    for name, size, allowed in (("data-server-0", "3Gi", True), ("other", "2Gi", False)):
        assert checked(cluster, objects.claim(namespace, size, name=name))["allowed"] == allowed


def test_an_upgrade_hook_finds_the_running_release(cluster):
    namespace = cluster.tenant("free").namespace
    server, hook = (
        workload("Deployment", namespace, pod_spec=PARKED),
        workload("Job", namespace, name="migrate"),
    )
    hook["metadata"]["annotations"] = {"helm.sh/hook": "pre-install,pre-upgrade"}
    assert checked(cluster, server, hook)["allowed"]

    cluster.create(server)
    becomes(lambda: len(cluster.list("Pod", namespace)), 1)

    assert [each["allowed"] for each in checked(cluster, server, hook)["workloads"]] == [True, False]


@pytest.mark.parametrize("plan", ["pro", None])
def test_check_and_the_server_agree_under_a_limit_range_and_a_resource_quota(cluster, plan):
    namespace, verdicts = cluster.tenant(plan).namespace if plan else cluster.namespace(), []
    rules = {"min": {"cpu": "50m"}, "max": {"cpu": "1"}, "maxLimitRequestRatio": {"cpu": "4"}}
    rules |= {"default": {"cpu": "300m"}, "defaultRequest": {"cpu": "100m"}}
    cluster.create(
        objects.limit_range(
            namespace, {"type": "Container"} | rules, {"type": "Pod", "max": {"cpu": "1200m"}}
        )
    )
    quota = cluster.create(objects.resource_quota(namespace, {"requests.cpu": "1", "limits.memory": "2Gi"}))
    eventually(lambda: cluster.reread(quota)["status"].get("used"))
    eventually(lambda: cluster.post(pod(namespace, small(cpu="200m"), **PARKED)).ok)
    eventually(lambda: not cluster.dry_run(pod(namespace, small(cpu="10m"))).ok)
    cpus = st.sampled_from([None, None, "20m", "100m", "200m", "400m", "900m", "2"])

    @strategies.on_a_cluster(40)
    @given(st.lists(st.tuples(cpus, cpus, st.sampled_from(["64Mi", "64Mi", None])), min_size=1, max_size=2))
    def agree(sizes):
        containers = [
            container(f"c{number}", limit, memory, requests=request and {"cpu": request})
            for number, (limit, request, memory) in enumerate(sizes)
        ]
        made = pod(namespace, *containers)

        [found], reply = checked(cluster, made)["workloads"], cluster.dry_run(made)

        verdicts.append(reply.ok)
        assert found["allowed"] == reply.ok, (found["message"], reply.message)
        if reply.ok:
            ours, theirs = (
                [amounts(each["resources"]["limits"]) for each in final["spec"]["containers"]]
                for final in (found["pod"], reply.body)
            )
            assert ours == theirs

    agree()
    assert min(verdicts.count(True), verdicts.count(False)) > 3


def test_explain_gives_the_kubelets_report_and_leaves_out_terminating_pods(cluster):
    tenant, seat = cluster.tenant(), cluster.licence(1)
    made = workload("Deployment", tenant.namespace, container(asks={seat: 1}), strategy={"type": "Recreate"})
    made["spec"]["template"]["metadata"]["annotations"] = {"sandbox.berth.mcp/deletion-delay": "600"}
    cluster.create(made)
    running = cluster.running(eventually(lambda: cluster.list("Pod", tenant.namespace))[0])
    name, [status] = running["metadata"]["name"], running["status"]["containerStatuses"]
    status |= {
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"reason": "OOMKilled", "exitCode": 137}},
    }
    cluster.patch(running, {"status": {"containerStatuses": [status]}}, "status").must()

    for subject in (name, "deploy/server"):
        said = explain(cluster, subject, tenant.namespace)
        assert "The memory limit of container 'main', 512Mi, is Berth's default on plan pro" in said
        assert f"Holds: berth.mcp/{seat} 1, which no other pod gets" in said

    cluster.patch(
        tenant.account,
        {"spec": {"overrides": {"perContainer": {"cpu": "1m"}, "total": {"pods": 0}, "surge": {"pods": 0}}}},
    ).must()
    eventually(lambda: not cluster.dry_run(pod(tenant.namespace)).ok)
    cluster.delete(running, gracePeriodSeconds=600).must()
    assert f"Pods: 0 of 1 exist Terminating: {name}" in explain(cluster, "deploy/server", tenant.namespace)


def test_explain_needs_no_right_to_list_events(cluster):
    namespace = cluster.namespace()
    cluster.create(workload("Deployment", namespace, pod_spec=PARKED))
    [made] = eventually(lambda: cluster.list("Pod", namespace))
    resources = ["pods", "namespaces", "deployments", "replicasets"]
    user = cluster.user(
        namespace, [{"apiGroups": ["", "apps"], "resources": resources, "verbs": ["get", "list"]}]
    )

    for subject in (made["metadata"]["name"], "deploy/server"):
        assert f"you may not list Events in {namespace}" in explain(user, subject, namespace)
    assert "it may have been refused" in user.berth("explain", "absent").failure()


def test_a_tenant_sees_a_replacement_and_then_its_expiry(cluster):
    tenant = cluster.tenant("free")
    user, namespace = tenant_user(cluster, tenant), tenant.namespace
    cluster.create(workload("Deployment", namespace, pod_spec=PARKED))
    becomes(lambda: cluster.used_cpu(tenant), "500m")
    cluster.kubectl("-n", namespace, "rollout", "restart", "deploy/server").must()

    def surge():
        return user.berth("account", "get", "-ojson").json()["surge"]

    [replacement] = eventually(lambda: surge()["replacements"])
    for subject in (f"account/{tenant.name}", "deploy/server", replacement["pod"]):
        assert f"{replacement['pod']} is over the plan to replace a pod" in explain(user, subject, namespace)
    assert "is over the plan" in user.berth("account", "get").must()

    cluster.patch(tenant.account, {"spec": {"overrides": {"surge": {"seconds": 2}}}}).must()
    cluster.delete(pod(namespace, name=replacement["pod"])).must()
    eventually(lambda: "Expired: server-" in explain(user, "deploy/server", namespace), 60)


@pytest.mark.parametrize(("field", "value"), [("nodeName", "node001"), ("schedulerName", "other")])
def test_a_refusal_does_not_ask_for_the_removal_of_what_another_webhook_set(cluster, field, value):
    namespace, main = cluster.tenant().namespace, small(asks={"unpublished": 1})
    own = cluster.post(pod(namespace, main, **{field: value})).refusal()

    def meddle(_):
        sidecar = {"op": "add", "path": "/spec/containers/-", "value": small("mesh", cpu="3")}
        return [{"op": "add", "path": f"/spec/{field}", "value": value}, sidecar]

    with other_webhook(cluster, namespace, "Mutating", meddle):
        foreign = cluster.post(pod(namespace, main)).refusal()

    assert f"remove spec.{field}" in own
    assert f"another mutating webhook set spec.{field}" in foreign
    assert "Another mutating webhook added the container 'mesh'" in foreign
    assert "remove" not in foreign
