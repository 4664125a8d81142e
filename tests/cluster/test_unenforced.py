"""Pods that came in while enforcement was off."""

from contextlib import contextmanager

from tests.harness import objects
from tests.harness.objects import LIMIT, PARKED, container, pod, small, workload
from tests.harness.queues import end, holding, waiting
from tests.harness.waiting import becomes, eventually


@contextmanager
def switched_off(cluster):
    try:
        cluster.berth("enforcement", "off").must()
        yield
    finally:
        cluster.berth("enforcement", "on").must()


def report(cluster, tenant):
    return cluster.berth("report", "--account", tenant.name, "-ojson").json()


def alerts(cluster, tenant):
    return {
        alert["subject"].removeprefix(f"{tenant.namespace}/"): alert["figures"]
        for alert in report(cluster, tenant)["alerts"]
        if alert["resource"] == "unenforced"
    }


def sync(cluster, *arguments):
    steps = cluster.berth("limit", "sync", *arguments, "-ojson").json()["steps"]
    return {step["workload"]: (step["action"], step["outcome"]) for step in steps}


def test_while_enforcement_is_off_a_gated_pod_still_waits_and_gets_its_turn(cluster):
    namespace, seat = cluster.tenant("enterprise").namespace, cluster.licence(1)
    cluster.until_sets_are_heard()
    holder, waiter = holding(cluster, namespace, **{seat: 1}), waiting(cluster, namespace, **{seat: 1})

    with switched_off(cluster):
        assert "scheduling gates" in cluster.parked(waiter)
        end(cluster, holder)
        cluster.placed(waiter)


def test_pods_that_slipped_in_raise_alerts_until_sync_replaces_them(cluster, sandbox):
    tenant, observed = cluster.tenant("enterprise"), cluster.tenant(mode="observe")
    limit, seat = cluster.limit(node_selector={"kubernetes.io/os": "linux"}), cluster.licence(1)
    namespace, named = tenant.namespace, {LIMIT: limit}
    admitted = cluster.create(pod(namespace, name="admitted", labels=named, **PARKED))
    notes = admitted["metadata"]["annotations"]
    server = container(resources=admitted["spec"]["containers"][0]["resources"])

    def gauge(name, **labels):
        return sandbox.metric(f"berth_{name}", "controller", **labels)

    with switched_off(cluster):
        becomes(lambda: gauge("enforcement_mode", mode="off"), 1)
        cluster.create(workload("Deployment", namespace, name="named", labels=named))
        cluster.create(workload("Deployment", namespace, name="unsized"))
        cluster.create(workload("Deployment", namespace, small(asks={seat: 1}), name="seated"))
        cluster.create(pod(namespace, server, name="forged", labels=named, annotations=notes, **PARKED))
        cluster.create(pod(namespace, container(cpu="1", memory="1Gi", disk="1Gi"), name="fit", **PARKED))
        cluster.create(pod(observed.namespace, labels=named, **PARKED))
        becomes(lambda: len(cluster.list("Pod", namespace)), 6)

    found = alerts(cluster, tenant)
    assert found.keys() == {"Deployment/named", "Deployment/unsized", "Deployment/seated", "Pod/forged"}
    assert f"ResourceLimit {limit!r}" in found["Pod/forged"]
    assert f"berth.mcp/{seat}" in found["Deployment/seated"]
    assert report(cluster, tenant)["outdatedPods"] == {f"berth-system/{limit}": 2}
    assert cluster.berth("limit", "list", "-ojson").json()["outdatedPods"][f"berth-system/{limit}"] == 2
    assert alerts(cluster, observed) == {}
    assert "Unenforced:" in cluster.berth("explain", "forged", "-n", namespace).must()
    assert "note  pods: " in cluster.status().out
    becomes(lambda: [gauge("unenforced_pods", account=one.name) for one in (tenant, observed)], [4, 0])
    assert (gauge("enforcement_mode", mode="off"), gauge("enforcement_mode", mode="on")) == (0, 1)

    done, left = ("restart", "done"), {"Pod/forged": ("leave", "left")}
    assert sync(cluster, limit) == {"Deployment/named": done} | left
    assert sync(cluster, "-n", namespace) == {"Deployment/unsized": done, "Deployment/seated": done} | left
    cluster.remove(objects.pod(namespace, name="forged"))

    assert alerts(cluster, tenant) == {}
    becomes(lambda: gauge("unenforced_pods", account=tenant.name), 0)

    cluster.patch(observed.account, {"spec": {"mode": "enforce"}}).must()
    eventually(lambda: gauge("unenforced_pods", account=observed.name))


def test_sync_spares_a_workload_whose_new_pods_would_be_refused(cluster):
    tenant = cluster.tenant("free", mode="observe")
    cluster.create(workload("Deployment", tenant.namespace, container(cpu="8"), pod_spec=PARKED))
    (before,) = eventually(lambda: cluster.list("Pod", tenant.namespace))
    cluster.patch(tenant.account, {"spec": {"mode": "enforce"}}).must()

    said = cluster.berth("limit", "sync", "-n", tenant.namespace).failure()

    assert "Its pods would be refused" in said
    assert cluster.get("Deployment", "server", tenant.namespace)["metadata"]["generation"] == 1
    assert "deletionTimestamp" not in cluster.reread(before)["metadata"]
