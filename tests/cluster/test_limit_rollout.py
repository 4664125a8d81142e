"""Changing a ResourceLimit that pods already have."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor

from berth import Berth
from tests.harness import objects
from tests.harness.autoscaler import announced
from tests.harness.objects import LIMIT, pod, unique, workload
from tests.harness.servers import other_webhook
from tests.harness.waiting import becomes, eventually, stays


def deploy(cluster, tenant, limit, kind="Deployment", count=1, **spec):
    name = spec.setdefault("name", kind.lower())
    made = cluster.create(workload(kind, tenant.namespace, labels={"app": name, LIMIT: limit}, **spec))
    becomes(lambda: [each["status"]["phase"] for each in pods_of(cluster, made)], ["Running"] * count, 60)
    return made


def pods_of(cluster, made):
    metadata = made["metadata"]
    found = cluster.list("Pod", metadata["namespace"], labelSelector=f"app={metadata['name']}")
    return [each for each in found if "deletionTimestamp" not in each["metadata"]]


def cpus(cluster, made):
    return {
        each["metadata"]["uid"]: each["spec"]["containers"][0]["resources"]["limits"]["cpu"]
        for each in pods_of(cluster, made)
    }


def outdated(cluster, limit):
    listed, reported = (
        cluster.berth(*command, "-ojson").json().get("outdatedPods", {}).get(f"berth-system/{limit}", 0)
        for command in (["limit", "list"], ["report"])
    )
    assert listed == reported
    return listed


def sync(cluster, limit, *flags, code=0):
    result = cluster.berth("limit", "sync", limit, "-ojson", *flags)
    assert result.code == code, result.out + result.err
    return {step["workload"]: (step["action"], step["outcome"]) for step in json.loads(result.out)["steps"]}


def test_a_change_warns_who_would_be_refused_or_find_no_node(cluster):
    limit = cluster.limit(node_selector={"kubernetes.io/os": "linux"})
    small, large = cluster.tenant("free"), cluster.tenant("enterprise")
    deploy(cluster, small, limit)
    cluster.create(workload("CronJob", large.namespace, labels={LIMIT: limit}))
    cluster.running(cluster.create(pod(large.namespace, name="bare", labels={LIMIT: limit})))

    def effects(*flags):
        found = cluster.berth("limit", "update", limit, "--dry-run", "-ojson", *flags).json()["effects"]
        return {each["workload"]: (bool(each["refusal"]), len(each["waits"])) for each in found}

    def applied(**data):
        reply = cluster.patch(objects.limit(limit), {"data": data}, dryRun="All")
        return reply.must() and "\n".join(reply.warnings)

    fine = dict.fromkeys(["Deployment/deployment", "CronJob/server", "Pod/bare"], (False, 0))
    assert effects("--cpu=200m") == fine
    assert effects("--cpu=1") == fine | {"Deployment/deployment": (True, 0)}
    assert effects("--node-selector=kubernetes.io/os=plan9") == dict.fromkeys(fine, (False, 1))
    assert (
        "3 workload(s) get it: 1 would be refused"
        in cluster.berth("limit", "update", limit, "--dry-run", "--cpu=1").must()
    )
    assert cluster.reread(objects.limit(limit))["data"]["cpu"] == "100m"

    warned = eventually(lambda: "2 running pod(s)" in (said := applied(cpu="1")) and said)
    assert warned.startswith(f"Pods of account '{small.name}' would be refused when made again.")
    assert large.name not in warned
    assert applied(cpu="200m") == ""
    assert "No node can take the pod" in applied(node_selector='{"kubernetes.io/os": "plan9"}')

    updated = cluster.berth("limit", "update", limit, "--cpu=1")
    assert f"warning: {small.namespace}/Deployment/deployment: Its pods would be refused." in updated.err
    assert outdated(cluster, limit) == 2
    assert re.search(rf"{limit} +1 +64Mi +Active +\w+ +2", cluster.berth("limit", "list").must())
    said = cluster.berth("explain", "deploy/deployment", "-n", small.namespace).must()
    assert re.search(r"Charged: +cpu 100m.*\n +New pods: +cpu 1,", said)
    assert f"1 pod(s) do not have this version of the limit. See: berth limit sync {limit}" in said


def test_with_an_autoscaler_a_limit_may_move_pods_to_a_pool_at_zero(cluster):
    limit = cluster.limit()
    deploy(cluster, cluster.tenant("enterprise"), limit)

    with announced(cluster):
        update = ("limit", "update", limit, f"--node-selector=pool={unique('pool')}")
        becomes(lambda: cluster.berth(*update, "--dry-run", "-ojson").json()["effects"][0]["waits"], [])
        cluster.berth(*update).must()
        assert sync(cluster, limit, "--dry-run") == {"Deployment/deployment": ("restart", "planned")}

    assert sync(cluster, limit, "--dry-run", code=1) == {"Deployment/deployment": ("restart", "failed")}


def test_a_change_of_size_is_made_in_place(cluster, resizable):
    limit, tenant = cluster.limit(), cluster.tenant()
    server = deploy(cluster, tenant, limit, count=2, replicas=2)
    bare = cluster.running(
        cluster.create(pod(tenant.namespace, name="bare", labels={"app": "bare", LIMIT: limit}))
    )
    before = cpus(cluster, server) | cpus(cluster, bare)
    cluster.berth("limit", "update", limit, "--cpu=300m").must()

    assert set(sync(cluster, limit, "--dry-run").values()) == {("resize", "planned")}
    assert outdated(cluster, limit) == 3
    result = cluster.berth("limit", "sync", limit)

    assert result.must() == "3 of 3 pod(s) brought up to date\n"
    assert f"[1] {tenant.namespace}/Deployment/deployment (2 pod(s)) resized in place" in result.err
    assert cpus(cluster, server) | cpus(cluster, bare) == dict.fromkeys(before, "300m")
    assert (outdated(cluster, limit), sync(cluster, limit)) == (0, {})


def test_a_resize_that_the_node_does_not_make_is_taken_back(cluster, resizable):
    limit, tenant = cluster.limit(), cluster.tenant()
    slow = {"sandbox.berth.mcp/resize-delay": "600"}
    bare = cluster.running(
        cluster.create(
            pod(tenant.namespace, name="bare", labels={"app": "bare", LIMIT: limit}, annotations=slow)
        )
    )
    cluster.berth("limit", "update", limit, "--cpu=300m").must()

    assert sync(cluster, limit, "--timeout=1", code=1) == {"Pod/bare": ("resize", "failed")}
    assert (list(cpus(cluster, bare).values()), outdated(cluster, limit)) == (["100m"], 1)


def test_a_sync_that_is_cut_short_leaves_an_unresized_pod_outdated(cluster, resizable):
    limit, slow = cluster.limit(), {"sandbox.berth.mcp/resize-delay": "600"}
    labels = {"app": "bare", LIMIT: limit}
    bare = cluster.running(
        cluster.create(pod(cluster.tenant().namespace, name="bare", labels=labels, annotations=slow))
    )
    cluster.berth("limit", "update", limit, "--cpu=300m").must()

    async def interrupted():
        async with Berth.connect(kubeconfig=cluster.kubeconfig) as berth:
            syncing = asyncio.create_task(berth.limits.sync(limit))
            await asyncio.to_thread(becomes, lambda: list(cpus(cluster, bare).values()), ["300m"])
            await asyncio.to_thread(
                stays,
                lambda: cluster.reread(bare)["metadata"]["annotations"],
                bare["metadata"]["annotations"],
                0.3,
            )
            syncing.cancel()

    asyncio.run(interrupted())

    assert outdated(cluster, limit) == 1


def test_one_account_can_go_first(cluster):
    limit, first, second = cluster.limit(), cluster.tenant(), cluster.tenant()
    deploy(cluster, first, limit, name="first")
    deploy(cluster, second, limit, name="second")
    cluster.berth("limit", "update", limit, "--ephemeral-storage-limit=1Gi").must()

    assert sync(cluster, limit, f"--account={first.name}") == {"Deployment/first": ("restart", "done")}
    assert (
        "there is no Account 'absent'" in cluster.berth("limit", "sync", limit, "--account=absent").failure()
    )
    assert outdated(cluster, limit) == 1


def test_any_other_change_restarts_workloads_and_deletes_no_bare_pod(cluster):
    limit, full, roomy, pool = (
        cluster.limit(),
        cluster.tenant("free"),
        cluster.tenant(),
        {"pool": unique("pool")},
    )
    made = [deploy(cluster, full, limit), deploy(cluster, roomy, limit, "StatefulSet")]
    job = deploy(cluster, roomy, limit, "Job")
    bare = cluster.running(
        cluster.create(pod(roomy.namespace, name="bare", labels={"app": "bare", LIMIT: limit}))
    )
    untouched, node = cpus(cluster, bare) | cpus(cluster, job), cluster.node(pool)
    cluster.berth("limit", "update", limit, f"--node-selector=pool={pool['pool']}").must()

    assert sync(cluster, limit) == {
        "Deployment/deployment": ("restart", "done"),
        "StatefulSet/statefulset": ("restart", "done"),
        "Job/job": ("leave", "left"),
        "Pod/bare": ("leave", "left"),
    }
    assert [each["spec"]["nodeName"] for one in made for each in pods_of(cluster, one)] == [node, node]
    assert cpus(cluster, bare) | cpus(cluster, job) == untouched


def test_it_stops_at_the_first_that_fails_and_spares_what_it_would_break(cluster):
    limit, tenant = cluster.limit(), cluster.tenant()
    zoned = {"nodeSelector": {"kubernetes.io/hostname": "node001"}}
    first = deploy(cluster, tenant, limit, name="a", pod_spec=zoned, strategy={"type": "Recreate"})
    second = deploy(cluster, tenant, limit, name="b")
    before = cpus(cluster, first) | cpus(cluster, second)
    cluster.berth("limit", "update", limit, "--node-selector=kubernetes.io/hostname=node002").must()

    assert sync(cluster, limit, code=1) == {
        "Deployment/a": ("restart", "failed"),
        "Deployment/b": ("restart", "planned"),
    }
    assert cpus(cluster, first) | cpus(cluster, second) == before
    assert sync(cluster, limit, "--keep-going", code=1)["Deployment/b"] == ("restart", "done")


def test_it_ends_no_pod_whose_successor_another_webhook_would_refuse(cluster):
    limit, tenant = cluster.limit(), cluster.tenant()
    made = deploy(cluster, tenant, limit, "StatefulSet")
    cluster.berth("limit", "update", limit, "--ephemeral-storage-limit=3Gi").must()

    def is_allowed(pod):
        return pod["spec"]["containers"][0]["resources"]["limits"].get("ephemeral-storage") != "3Gi"

    with other_webhook(cluster, tenant.namespace, "Validating", is_allowed):
        said = cluster.berth("limit", "sync", limit, "--timeout=5").failure()

    assert '"other.example.com" denied the request' in said
    assert cluster.reread(made)["spec"] == made["spec"]

    # Someone who may not create pods gets no verdict from a dry run, and can sync all the same.
    rules = [{"apiGroups": ["apps"], "resources": ["statefulsets"], "verbs": ["patch"]}]
    operator = cluster.user(tenant.namespace, rules, cluster_roles=["berth-admin"])
    assert sync(operator, limit) == {"StatefulSet/statefulset": ("restart", "done")}


def test_a_rollout_fails_if_it_does_not_finish_or_brings_an_earlier_version(cluster):
    limit, tenant = (
        cluster.limit(),
        cluster.tenant("enterprise", overrides={"perContainer": {"cpu": "99"}, "total": {"cpu": "300"}}),
    )
    made = deploy(cluster, tenant, limit)
    cluster.berth("limit", "update", limit, "--cpu=99", "--ephemeral-storage-limit=1Gi").must()

    assert (
        "its new pods are not all ready after 1 s"
        in cluster.berth("limit", "sync", limit, "--timeout=1").failure()
    )

    def change_it_once_a_new_pod_is_made(old):
        eventually(lambda: cpus(cluster, made).keys() - old)
        cluster.patch(objects.limit(limit), {"data": {"cpu": "98"}}).must()

    with ThreadPoolExecutor() as pool:
        pool.submit(change_it_once_a_new_pod_is_made, cpus(cluster, made).keys())
        said = cluster.berth("limit", "sync", limit, "--timeout=20").failure()
    assert "its new pod is not up to date either" in said
