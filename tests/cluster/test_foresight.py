"""Hearing beforehand: warnings on workloads, and `berth check`."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import objects, strategies
from tests.harness.cluster import amounts, berth
from tests.harness.objects import LIMIT, PARKED, pod, small, unique, workload
from tests.harness.waiting import becomes, eventually

KINDS = ["Deployment", "StatefulSet", "ReplicaSet", "DaemonSet", "Job", "CronJob"]


@pytest.mark.portable
@pytest.mark.parametrize("kind", KINDS)
def test_a_workload_whose_pods_would_be_refused_is_warned_of_and_not_blocked(cluster, kind):
    made = workload(kind, cluster.tenant("free").namespace, small(cpu="1"))

    for reply in (cluster.dry_run(made), cluster.post(made)):
        [warning] = reply.warnings
        assert reply.ok
        assert warning.startswith(f"The pods of {kind}/server would be refused.")
        assert "CPU limit (1000m) exceeds per-container max (500m)" in warning
        assert "Set lower limits" in warning


def test_kubectl_shows_how_many_replicas_fit(cluster):
    tenant = cluster.tenant("free")
    namespace = tenant.namespace

    result = cluster.kubectl(
        "apply", "-f-", stdin=workload("Deployment", namespace, small(cpu="200m"), replicas=3)
    )

    assert result.must() == "deployment.apps/server created\n"
    assert result.err.startswith("Warning: Only 2 of the 3 pods of Deployment/server fit; lower its replicas")
    becomes(lambda: cluster.used_cpu(tenant), "400m")
    # A replica that has yet to hear of those pods finds nothing to warn of.
    [daemons] = eventually(
        lambda: cluster.dry_run(workload("DaemonSet", namespace, small(cpu="50m"))).warnings
    )
    assert daemons.startswith("Only 2 of the 3 pods of DaemonSet/server fit")


def test_the_warning_of_a_stalled_rollout_is_true_and_so_is_its_remedy(cluster):
    tenant = cluster.tenant("free", overrides={"surge": {"pods": 0}})
    reply = cluster.post(workload("Deployment", tenant.namespace))
    [warning] = reply.warnings
    assert "A rolling update of Deployment/server would stall" in warning
    assert "maxSurge: 0 and maxUnavailable: 1" in warning
    becomes(lambda: cluster.used_cpu(tenant), "500m")

    def versions():
        return [each["metadata"]["labels"].get("version") for each in cluster.list("Pod", tenant.namespace)]

    smaller, larger = (workload("Deployment", tenant.namespace, small(cpu=cpu)) for cpu in ("250m", "1"))
    for update in (smaller, larger):  # Stalled or refused, it leaves its old pod where it is.
        files = [update, workload("Job", tenant.namespace, small(cpu="250m"))]
        first, job = json.loads(cluster.berth("check", "-f-", "-ojson", stdin=files).out)["workloads"]
        assert (first["warnings"], job["allowed"]) == ([warning] * (update is smaller), False)

    # Two of the smaller pods would fit, but one does not fit beside the old pod.
    template = smaller["spec"]["template"] | {"metadata": {"labels": {"version": "2"}}}
    assert cluster.patch(reply.body, {"spec": {"template": template}}).warnings == [warning]
    becomes(lambda: len(cluster.berth("refusals", "-n", tenant.namespace, "-ojson").json()), 1)
    assert versions() == [None]

    remedy = {"spec": {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}}
    assert cluster.patch(reply.body, remedy).warnings == []
    becomes(versions, ["2"])


def test_check_reads_the_cluster_and_changes_nothing(cluster):
    tenant, pool = cluster.tenant("pro"), {"pool": unique("pool")}
    node, name = cluster.node(pool), cluster.limit(cpu="1", node_selector=pool)
    cluster.node(pool, spec={"unschedulable": True})
    cluster.create(pod(tenant.namespace, small(cpu="1500m"), **PARKED))
    labels = {"app": "a", LIMIT: name}

    def check(replicas, *flags):
        made = workload("Deployment", None, labels=labels, replicas=replicas, strategy={"type": "Recreate"})
        return cluster.berth("check", "-f-", "-n", tenant.namespace, *flags, stdin=made)

    said = check(2).must()
    assert f"Deployment/server in {tenant.namespace} (<stdin>:1): admitted" in said
    assert "Quota left after 2 pod(s): cpu 500m, memory 8048Mi, disk 92159Mi" in said
    assert f"Nodes: 1 qualify ({node}); 3 fail: the nodeSelector does not match; 1 fail: cordoned" in said
    assert f"  +  nodeSelector:\n  +    pool: {pool['pool']}\n" in said

    refused = check(3, "-ojson")
    [found] = json.loads(refused.out)["workloads"]
    assert (refused.code, found["admitted"], found["nodes"], found["quotaLeft"]["cpu"]) == (
        1,
        2,
        [node],
        "500m",
    )
    assert "Insufficient CPU quota. Available: 500m, Requested: 1000m" in found["message"]
    assert len(cluster.list("Pod", tenant.namespace)) == 1


def test_check_does_not_count_a_running_workload_against_itself(cluster):
    tenant = cluster.tenant("free")
    made = workload("Deployment", tenant.namespace, strategy={"type": "Recreate"})
    cluster.create(made)
    becomes(lambda: cluster.used_cpu(tenant), "500m")

    assert cluster.berth("check", "-f-", stdin=made).code == 0
    for listed, judged in (("all", "Deployment"), ("rs,pods", "ReplicaSet"), ("pods", "Pod")):
        running = cluster.kubectl("get", listed, "-n", tenant.namespace, "-oyaml").must()
        [found] = cluster.berth("check", "-f-", "-ojson", stdin=running).json()["workloads"]
        assert (found["kind"], found["admitted"], found["quotaLeft"]["cpu"]) == (judged, 1, "0")
    assert (
        cluster.berth("check", "-f-", stdin=workload("Deployment", tenant.namespace, name="another")).code
        == 1
    )


def test_a_namespace_in_the_files_has_the_labels_that_applying_it_would_leave(cluster):
    tenant = cluster.tenant("free")
    bare = objects.namespace(tenant.namespace)

    def outcome(namespace):
        files = yaml.safe_dump_all([namespace, workload("Job", tenant.namespace, small(cpu="2"))])
        result = cluster.berth("check", "-f-", "-ojson", stdin=files)
        return result.code, json.loads(result.out)["workloads"][0]["account"]

    assert outcome(bare) == (1, tenant.name)
    assert outcome(objects.namespace(tenant.namespace, "another")) == (1, "another")
    cluster.kubectl("apply", "-f-", stdin=objects.namespace(tenant.namespace, tenant.name)).must()
    assert outcome(bare) == (0, None)


def test_would_this_fit(cluster):
    tenant = cluster.tenant("pro", overrides={"total": {"cpu": "1150m"}})
    asked = ["check", "--account", tenant.name, "--cpu=1", "--memory=2Gi", "--disk=10Gi", "-ojson"]
    assert cluster.berth(*asked).json() == {
        "allowed": True,
        "message": "It fits, and would leave cpu 150m, memory 6Gi, disk 90Gi, pods 99, storage 100Gi, "
        "persistentvolumeclaims 200.",
    }

    cluster.create(pod(tenant.namespace, small(cpu="1"), **PARKED))

    refused = cluster.berth(*asked)
    assert (refused.code, json.loads(refused.out)["allowed"]) == (1, False)
    assert "Insufficient CPU quota. Available: 150m, Requested: 1000m" in refused.out


def berths_paths(made):
    """With what the API server adds or respells by itself taken out."""
    spec = made["spec"]

    def terms(value):
        if isinstance(value, dict):
            return {key: terms(each) for key, each in value.items() if each not in ([], None)}
        return [terms(each) for each in value] if isinstance(value, list) else value

    def claim(volume):
        found = volume.get("ephemeral", {}).get("volumeClaimTemplate", {}).get("spec")
        return found and (found.get("storageClassName"), amounts(found["resources"]["requests"]))

    return {
        "annotations": {
            key: each
            for key, each in made.get("metadata", {}).get("annotations", {}).items()
            if "berth" in key
        },
        "nodeSelector": spec.get("nodeSelector", {}),
        "affinity": terms(spec.get("affinity", {})),
        "tolerations": [
            each for each in spec.get("tolerations", []) if not each["key"].startswith("node.kubernetes.io")
        ],
        "scheduler": spec.get("schedulerName", "default-scheduler"),
        "volumes": {
            each["name"]: claim(each) for each in spec.get("volumes", []) if each["name"] in ("data", "cache")
        },
        "resources": [
            {side: amounts(sizes) for side, sizes in each["resources"].items() if sizes}
            for each in spec.get("initContainers", []) + spec["containers"]
        ],
    }


def test_check_offline_and_a_server_dry_run_agree(cluster, tmp_path):
    plain, tenants = (
        cluster.namespace(),
        [cluster.tenant(plan) for plan in ("free", "pro", "enterprise", "enterprise")],
    )
    verdicts = []
    # Offline, a name is taken to be floating. The cluster gates a pod only once a set says so.
    cluster.own(objects.resource_set(unique("licences"), seat=1))
    asking = pod(plain, objects.small(asks={"seat": 1}))
    eventually(lambda: all(cluster.dry_run(asking).must()["spec"].get("schedulingGates") for _ in range(10)))

    @strategies.on_a_cluster(100)
    @given(
        strategies.pod_specs(pod_level=cluster.minor >= 34),
        st.none() | strategies.limit_data,
        st.sampled_from(tenants),
    )
    def check(spec, data, tenant):
        if not cluster.dry_run(pod(plain, **spec)).ok:
            return
        name = unique("limit")
        files = [tenant.account, objects.namespace(tenant.namespace, tenant.name)]
        files += [cluster.create(objects.limit(name, tenant.namespace, **data))] if data else []
        made = pod(tenant.namespace, labels=data and {LIMIT: name}, **spec)

        offline = berth("check", "--offline", "-ojson", "-f-", stdin=yaml.safe_dump_all([*files, made]))
        online = cluster.dry_run(made)

        [found] = json.loads(offline.out)["workloads"]
        verdicts.append(found["allowed"])
        assert (not offline.code) == online.ok == found["allowed"], online.message
        if found["allowed"]:
            assert berths_paths(found["pod"]) == berths_paths(online.body)
        else:
            assert online.message.endswith(found["message"])

    check()
    assert min(verdicts.count(True), verdicts.count(False)) > 15
