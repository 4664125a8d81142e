"""Hearing afterwards: `berth refusals` and `berth explain`."""

import re
import shlex
import time

import pytest

from tests.harness import objects
from tests.harness.load import at_once, codes
from tests.harness.objects import LIMIT, PARKED, pod, resource_set, small, unique, workload
from tests.harness.waiting import becomes, eventually


def refusals(cluster, namespace):
    return {each["object"]: each for each in cluster.berth("refusals", "-n", namespace, "-ojson").json()}


def explained(cluster, subject, namespace="default"):
    lines = {}
    for each in cluster.berth("explain", subject, "-n", namespace, "-ojson").json()["findings"]:
        lines[each["topic"]] = f"{lines.get(each['topic'], '')}\n{each['text']}".strip()
    return lines


@pytest.mark.portable
def test_refusals_are_listed_with_those_that_observe_mode_held_back(cluster):
    strict, lenient = cluster.tenant("free").namespace, cluster.tenant("free", mode="observe").namespace
    for namespace in (strict, lenient):
        cluster.dry_run(pod(namespace, small(cpu="1"), name="rehearsed"))
        cluster.post(pod(namespace, small(cpu="1"), name="large", **PARKED))

    for namespace, verdict in ((strict, "refused"), (lenient, "would-refuse")):
        found = eventually(lambda namespace=namespace: refusals(cluster, namespace))
        assert {name: (each["verdict"], each["count"]) for name, each in found.items()} == {
            "Pod/large": (verdict, 1)
        }
    assert re.search(
        rf"{strict} +Pod/large +refused +1 +\d+s +Container", cluster.berth("refusals", "-A").must()
    )
    assert "exceeds per-container max" in explained(cluster, "large", strict)["Refused"]


def test_a_flood_of_refusals_is_counted_in_few_events_and_few_writes(cluster):
    namespace, began = cluster.tenant("free").namespace, time.monotonic()

    with cluster.watching("Event", namespace) as writes:
        flood = [pod(namespace, small(cpu="1")) for _ in range(300)]
        assert codes(at_once(cluster.post, flood, workers=30)) == {403: 300}
        becomes(lambda: sum(each["count"] for each in refusals(cluster, namespace).values()), 300)

    # Ten subjects for each of three replicas, and one Event for the rest.
    assert len(refusals(cluster, namespace)) <= 31
    # Each replica writes at most five times a second, however long the flood takes.
    assert len(writes) <= 3 * (1 + 5 * (time.monotonic() - began))


def test_a_running_pod_names_its_limit_its_reference_and_its_charge(cluster):
    name = cluster.limit(cpu="250m")
    tenant = cluster.tenant(
        resourceLimitRules=[{"selector": {"matchLabels": {"a": "b"}}, "resourceLimit": name}]
    )
    made = cluster.running(cluster.create(pod(tenant.namespace, name="p", labels={"a": "b"})))

    assert cluster.berth("explain", "p", "-n", tenant.namespace).must() == (
        f"Pod/p in {tenant.namespace}\n"
        f"  State:         Running on {made['spec']['nodeName']}\n"
        f"  ResourceLimit: {name} (ConfigMap berth-system/resource-limit-{name}), "
        "named by rule 1 of the Account\n"
        f"  Charged:       cpu 250m, memory 64Mi, disk 5Gi, pods 1, to account {tenant.name} (plan pro)\n"
    )
    cluster.patch(objects.limit(name), {"data": {"cpu": "1"}}).must()
    assert explained(cluster, "pod/p", tenant.namespace)["ResourceLimit"].endswith(
        f"it has changed since this pod was made. See: berth limit sync {name} --dry-run"
    )
    assert "there is no pod 'absent'" in cluster.berth("explain", "absent").failure()
    assert "cannot explain a 'service'" in cluster.berth("explain", "service/x").failure(2)


def test_a_waiting_pod_counts_nodes_by_reason_and_names_the_holders(cluster):
    namespace, gpu, pool = cluster.namespace(), unique("gpu"), {"pool": unique("pool")}
    full, _ = cluster.node(pool), cluster.node(pool)
    cluster.node(pool, spec={"taints": [{"key": "spot", "effect": "NoSchedule"}]})
    cluster.adopt(resource_set(full))
    cluster.berth("resource", "set", "--host", full, f"{gpu}=3", "--version=42").must()
    cluster.placed(cluster.create(pod(namespace, small(asks={gpu: 2}), name="holder")))
    cluster.create(workload("Job", namespace, small(asks={gpu: 2}), pod_spec={"nodeSelector": pool}))
    waiter = eventually(
        lambda: [each for each in cluster.list("Pod", namespace) if each["metadata"]["name"] != "holder"]
    )[0]
    cluster.parked(waiter)

    for subject in (waiter["metadata"]["name"], "job/server"):
        found = explained(cluster, subject, namespace)
        assert set(found["Nodes"].split("; ")) == {
            "0 qualify",
            "3 fail: the nodeSelector does not match",
            "1 fail: the taint spot is not tolerated",
            f"1 fail: not enough berth.mcp/{gpu} is free",
            f"1 fail: berth.mcp/{gpu} is not published for this node",
        }
        assert re.sub(r"age \d+s", "age 1s", found["Needs"]) == (
            f"2 of berth.mcp/{gpu}: {full} has 1 of 3 free (version 42, age 1s), "
            f"held by {namespace}/holder (2)"
        )
        assert found["Scheduler"].startswith("0/6 nodes are available")
    assert '"version": 42' in explained(cluster, "holder", namespace)["Granted"]


def test_large_needs_are_shown_as_sizes_and_a_set_without_its_node_is_marked(cluster):
    namespace, swap, gone = cluster.namespace(), unique("swap"), unique("gone")
    cluster.own(resource_set(gone, "Host", **{swap: 16 << 30}))
    cluster.create(pod(namespace, small(asks={swap: 4 << 30}), name="waiter"))

    assert explained(cluster, "waiter", namespace)["Needs"] == (
        f"4Gi of berth.mcp/{swap}: {gone} has 16Gi of 16Gi free (version 1, age -, no such Node)"
    )


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "Job"])
def test_a_refused_workload_says_why_and_then_how_to_make_it_retry(cluster, sandbox, kind):
    tenant = cluster.tenant("free")
    cluster.create(workload(kind, tenant.namespace, labels={"app": "a", LIMIT: cluster.limit(cpu="1")}))
    eventually(lambda: refusals(cluster, tenant.namespace))

    found = explained(cluster, f"{kind.lower()}/server", tenant.namespace)
    assert (found["Pods"], "Retry" in found) == ("0 of 1 exist", False)
    assert "CPU limit (1000m) exceeds per-container max (500m)" in found["Problem"]
    assert "named by the pod's label berth.mcp/resource-limit" in found["ResourceLimit"]

    with sandbox.backed_off():
        cluster.patch(tenant.account, {"spec": {"plan": "pro"}}).must()
        found = explained(cluster, f"{kind}/server", tenant.namespace)
        assert "Problem" not in found
        program, *arguments = shlex.split(found["Retry"].partition("Run: ")[2])
        assert (program, cluster.kubectl(*arguments).code) == ("kubectl", 0)
    becomes(lambda: len(cluster.list("Pod", tenant.namespace)), 1)
    assert "Retry" not in explained(cluster, f"{kind}/server", tenant.namespace)


def test_an_account_shows_what_is_charged_to_it_and_its_refusals(cluster):
    tenant = cluster.tenant(
        "free", defaultResourceLimit=cluster.limit(cpu="250m", ephemeral_storage_limit="1Gi")
    )
    cluster.create(workload("Deployment", tenant.namespace, replicas=3, pod_spec=PARKED))
    # The second and third pods are sent together, so the refusal may be recorded before either is stored.
    becomes(lambda: len(cluster.list("Pod", tenant.namespace)), 2)
    eventually(lambda: refusals(cluster, tenant.namespace))

    found = explained(cluster, f"account/{tenant.name}")

    assert (found["Plan"], found["Namespaces"]) == ("free", tenant.namespace)
    assert found["Used"] == (
        "cpu 500m/500m, memory 128Mi/512Mi, disk 2Gi/5Gi, pods 2/10, storage 0/5Gi, "
        "persistentvolumeclaims 0/20"
    )
    assert (
        found["Charged"] == f"{tenant.namespace}/Deployment/server: cpu 500m, memory 128Mi, disk 2Gi, pods 2"
    )
    assert found["Refused"].startswith("ReplicaSet/server-")
    assert "Problem" not in found

    cluster.patch(cluster.get("Account", tenant.name), {"spec": {"defaultResourceLimit": "smal"}}).must()
    problem = explained(cluster, f"account/{tenant.name}")["Problem"]
    assert problem.startswith(
        "ResourceLimit 'smal', named by the Account's defaultResourceLimit, was not found"
    )


def test_observe_mode_sees_that_pods_without_limits_would_not_all_fit(cluster):
    tenant = cluster.tenant("free", mode="observe")
    cluster.create(pod(tenant.namespace, name="first", **PARKED))
    becomes(lambda: cluster.used(tenant).get("pods"), "1")

    cluster.create(pod(tenant.namespace, name="second", **PARKED))

    becomes(lambda: list(refusals(cluster, tenant.namespace)), ["Pod/second"])
    assert "Insufficient CPU quota" in explained(cluster, "second", tenant.namespace)["Would refuse"]


def test_a_cron_job_is_not_judged_against_its_own_pod(cluster):
    tenant = cluster.tenant("free")
    stored = cluster.create(workload("CronJob", tenant.namespace))
    job = workload("Job", tenant.namespace, name="server-29979840")
    owner = {"apiVersion": "batch/v1", "kind": "CronJob", "name": "server", "uid": stored["metadata"]["uid"]}
    job["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    cluster.create(job)
    becomes(lambda: cluster.used_cpu(tenant), "500m")

    for subject in ("cj/server", "job/server-29979840"):
        found = explained(cluster, subject, tenant.namespace)
        assert (found["Pods"], "Problem" in found) == ("1 of 1 exist", False)


def test_a_finished_job_is_not_judged_as_if_it_ran_again(cluster):
    namespace = cluster.tenant("free").namespace
    job = cluster.create(workload("Job", namespace))
    [made] = eventually(lambda: cluster.list("Pod", namespace))
    cluster.patch(cluster.running(made), {"status": {"phase": "Succeeded"}}, "status").must()
    eventually(lambda: cluster.reread(job)["status"].get("completionTime"))
    cluster.create(pod(namespace, **PARKED))

    assert explained(cluster, "job/server", namespace)["State"] == "finished"
    for each in (made, job):
        [found] = cluster.berth("check", "-f-", "-ojson", stdin=cluster.reread(each)).json()["workloads"]
        assert (found["replicas"], found["quotaLeft"]["cpu"]) == (0, "0")
    assert "has finished. If run again, a pod would be refused." in found["warnings"][0]


def test_a_tenant_who_cannot_read_a_shared_limit_is_told_so(cluster):
    tenant, name = cluster.tenant(), cluster.limit()
    made = pod(tenant.namespace, name="p", labels={LIMIT: name}, **PARKED)
    cluster.create(made)
    rules = [{"apiGroups": ["berth.mcp"], "resources": ["accounts", "plans"], "verbs": ["get"]}]
    role = cluster.own(
        objects.manifest("rbac.authorization.k8s.io/v1", "ClusterRole", unique("role"), rules=rules)
    )
    user = cluster.user(tenant.namespace, roles=["berth-tenant"], cluster_roles=[role["metadata"]["name"]])

    found = explained(user, "p", tenant.namespace)

    assert found["ResourceLimit"].startswith(f"{name} was applied")
    assert "you may not read ConfigMaps in berth-system" in found["Note"]
    assert "you may not read ConfigMaps in berth-system" in user.berth("check", "-f-", stdin=made).failure(2)
