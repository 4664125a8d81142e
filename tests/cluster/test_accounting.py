"""What is charged, as pods and namespaces change."""

import itertools
import time
from datetime import datetime

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from berth.model.quantity import parse_quantity
from tests.harness import objects, strategies
from tests.harness.cluster import amounts
from tests.harness.objects import ACCOUNT, PARKED, container, manifest, pod, small, unique
from tests.harness.waiting import becomes, eventually


def until_held(cluster, tenant):
    """The controller adds an Account's finalizer and writes its status in no fixed order."""
    eventually(lambda: cluster.reread(tenant.account)["metadata"].get("finalizers"))


def test_totals_equal_those_of_a_resource_quota(cluster):
    tenant = cluster.capped(cpu="10000", memory="1Pi", disk="1Pi")
    hard = {"limits.cpu": "10000", "limits.memory": "1Pi"}
    quota = cluster.create(manifest("v1", "ResourceQuota", "all", tenant.namespace, spec={"hard": hard}))
    eventually(lambda: cluster.reread(quota)["status"].get("used"))
    overhead = {"podFixed": {"cpu": "33m", "memory": "7Mi"}}
    runtime = cluster.own(
        manifest("node.k8s.io/v1", "RuntimeClass", unique("vm"), handler="vm", overhead=overhead)
    )
    eventually(lambda: cluster.dry_run(pod("default", runtimeClassName=runtime["metadata"]["name"])).ok)
    made, caps = [], itertools.count(1025)

    def ours():
        used = amounts(cluster.used(tenant))
        return {f"limits.{name}": used.get(name) for name in ("cpu", "memory")}

    def theirs():
        """Kubernetes' periodic recount misses a pod that is being stored. A new cap makes it count again."""
        changed = cluster.patch(quota, {"spec": {"hard": {"limits.memory": f"{next(caps)}Ti"}}})
        return amounts(changed.must()["status"]["used"])

    def agree():
        eventually(lambda: ours() == theirs(), pause=0.2)

    @strategies.on_a_cluster(120)
    @given(strategies.pod_specs())
    def check(spec):
        spec |= {"runtimeClassName": runtime["metadata"]["name"]} if len(made) % 3 == 0 else {}
        if spec.get("resources") == {"requests": {"cpu": "1"}}:
            # A request above the limits is charged in their place. A default limit rises to the request.
            spec["containers"][0]["resources"]["limits"].pop("cpu", None)
        if (reply := cluster.post(pod(tenant.namespace, **spec, **PARKED))).ok:
            made.append(reply.body["spec"])
            if len(made) % 10 == 0:  # Status is written a few times a second, and the sums accumulate.
                agree()

    check()
    agree()
    assert len(made) > 60
    assert any(each.get("restartPolicy") for spec in made for each in spec.get("initContainers", []))
    assert any("overhead" in spec for spec in made)
    assert any("resources" in spec for spec in made) == (cluster.minor >= 34)


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_a_finished_pod_is_free(cluster, phase):
    tenant = cluster.tenant("free")
    first = cluster.running(cluster.create(pod(tenant.namespace)))

    cluster.patch(first, {"status": {"phase": phase}}, "status").must()

    assert cluster.post(pod(tenant.namespace)).ok


def test_a_terminating_pod_counts_until_twice_its_grace_period_is_over(cluster):
    tenant = cluster.tenant("free")
    slow = {"sandbox.berth.mcp/deletion-delay": "600"}
    stuck = cluster.running(cluster.create(pod(tenant.namespace, name="stuck", annotations=slow)))
    becomes(lambda: cluster.used_cpu(tenant), "500m")

    grace = 4
    deadline = cluster.delete(stuck, gracePeriodSeconds=grace).must()["metadata"]["deletionTimestamp"]

    refusal = cluster.post(pod(tenant.namespace)).refusal()
    assert f"Terminating pods hold their room until they are gone: {tenant.namespace}/stuck" in refusal
    becomes(lambda: cluster.used_cpu(tenant), "0")
    assert time.time() >= datetime.fromisoformat(deadline).timestamp() + grace
    assert cluster.reread(stuck)
    assert cluster.post(pod(tenant.namespace)).ok


def test_pods_count_from_before_the_label_and_move_with_their_namespace(cluster):
    first, second, namespace = cluster.tenant("free"), cluster.tenant("free"), cluster.namespace()
    cluster.create(pod(namespace, small(cpu="400m"), **PARKED))

    cluster.label(objects.namespace(namespace), {ACCOUNT: first.name}).must()
    becomes(lambda: cluster.used_cpu(first), "400m")
    assert "Available: 100m" in cluster.post(pod(first.namespace, small(cpu="200m"))).refusal()

    cluster.label(objects.namespace(namespace), {ACCOUNT: second.name}).must()
    assert cluster.post(pod(first.namespace, small(cpu="500m"), **PARKED)).ok
    becomes(lambda: cluster.used_cpu(second), "400m")
    assert f"account '{second.name}'" in cluster.post(pod(namespace, small(cpu="200m"))).refusal()


def test_a_pod_cannot_choose_its_account(cluster):
    poor, rich = cluster.tenant("free"), cluster.tenant("enterprise")
    forged = {ACCOUNT: rich.name}

    refusal = cluster.post(pod(poor.namespace, small(cpu="1"), labels=forged, annotations=forged)).refusal()

    assert f"account '{poor.name}'" in refusal


def test_pod_level_limits_are_charged_and_get_no_default(cluster, pod_level):
    tenant = cluster.tenant()

    def attempt(cpu):
        return cluster.post(
            pod(tenant.namespace, container("a"), container("b"), resources={"limits": {"cpu": cpu}})
        )

    assert all(
        "cpu" not in each["resources"]["limits"] for each in attempt("1500m").must()["spec"]["containers"]
    )
    becomes(lambda: cluster.used_cpu(tenant), "1500m")
    assert "CPU limit (2100m) exceeds per-container max (2000m)" in attempt("2100m").refusal()
    assert "has no cpu limit" in attempt("0").refusal()


def test_a_pod_level_request_above_the_containers_limits_is_charged(cluster, pod_level):
    tenant = cluster.tenant("free")

    def attempt(cpu):
        return cluster.post(pod(tenant.namespace, small(), resources={"requests": {"cpu": cpu}}, **PARKED))

    assert "Available: 500m, Requested: 95000m" in attempt("95").refusal()
    assert attempt("400m").ok
    becomes(lambda: cluster.used_cpu(tenant), "400m")


def test_a_resize_up_is_judged_and_charged(cluster, resizable):
    tenant = cluster.tenant("pro", overrides={"total": {"cpu": "2500m"}})
    cluster.create(pod(tenant.namespace, small(cpu="1"), **PARKED))
    server = cluster.running(cluster.create(pod(tenant.namespace, small(cpu="1"))))

    assert "exceeds per-container max" in cluster.resize(server, cpu="3").refusal()
    assert "Available: 500m, Requested: 600m" in cluster.resize(server, cpu="1600m").refusal()
    assert cluster.resize(server, cpu="1500m").ok
    becomes(lambda: cluster.used_cpu(tenant), "2500m")


def test_a_resize_down_frees_nothing_until_the_kubelet_applied_it(cluster, resizable):
    tenant = cluster.tenant("free")
    delay = "sandbox.berth.mcp/resize-delay"
    server = cluster.running(
        cluster.create(pod(tenant.namespace, small(cpu="500m"), annotations={delay: "600"}))
    )

    assert cluster.resize(server, cpu="100m").ok
    assert "Available: 0m" in cluster.post(pod(tenant.namespace, small(cpu="400m"))).refusal()

    cluster.patch(server, {"metadata": {"annotations": {delay: None}}}).must()
    becomes(lambda: cluster.used_cpu(tenant), "100m")


def test_a_pod_over_a_lowered_plan_may_shrink_but_not_grow(cluster, resizable):
    tenant = cluster.tenant("pro")
    server = cluster.running(cluster.create(pod(tenant.namespace, small(cpu="2"))))
    cluster.patch(tenant.account, {"spec": {"plan": "free"}}).must()

    assert cluster.resize(server, cpu="1").ok
    assert cluster.resize(server, memory="32Mi").ok
    becomes(lambda: cluster.used_cpu(tenant), "1")
    assert cluster.resize(server, cpu="1001m").code == 403


def test_an_account_restored_with_its_old_status_recounts_by_itself(cluster):
    tenant = cluster.tenant("free")
    old = cluster.create(pod(tenant.namespace, small(cpu="100m"), **PARKED))
    becomes(lambda: cluster.used_cpu(tenant), "100m")
    until_held(cluster, tenant)
    backup = cluster.reread(tenant.account)
    cluster.remove(old)
    cluster.create(pod(tenant.namespace, small(cpu="400m"), **PARKED))
    cluster.delete(tenant.account).must()
    cluster.patch(tenant.account, {"metadata": {"finalizers": None}}).must()

    restored = cluster.create(objects.account(tenant.name, "free"))
    cluster.patch(restored, {"status": backup["status"]}, "status").must()

    becomes(lambda: cluster.used_cpu(tenant), "400m")
    assert cluster.post(pod(tenant.namespace, small(cpu="101m"))).code == 403
    assert cluster.post(pod(tenant.namespace, small(cpu="100m"))).ok


def test_quantities_are_read_as_the_api_server_reads_them(cluster):
    suffixes = [
        "",
        "n",
        "u",
        "m",
        "k",
        "M",
        "G",
        "T",
        "E",
        "Ki",
        "Mi",
        "Gi",
        "Ei",
        "e2",
        "E-4",
        "e+1",
        "K",
        "mi",
        "e",
        "e1.5",
        " ",
    ]
    numbers = st.text("0159", max_size=4) | st.from_regex(r"\+?[0-9]{0,4}\.[0-9]{0,12}", fullmatch=True)

    @strategies.on_a_cluster(300)
    @given(numbers, st.sampled_from(suffixes))
    def check(number, suffix):
        assume(any(map(str.isdigit, number)))
        reply = cluster.dry_run(pod("default", container(requests={"memory": number + suffix})))
        try:
            ours = parse_quantity((number + suffix).strip())
        except ValueError:
            assert reply.code == 400
        else:
            theirs = amounts(reply.must()["spec"]["containers"][0]["resources"]["requests"])["memory"]
            assert ours == 1000 * theirs

    check()
