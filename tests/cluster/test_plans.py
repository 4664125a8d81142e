"""Plans and Accounts, one request at a time."""

import pytest
import yaml

from tests.harness import objects
from tests.harness.cluster import Tenant
from tests.harness.objects import ACCOUNT, LIMIT, PARKED, container, pod, small, unique
from tests.harness.waiting import becomes, eventually, stays

pytestmark = pytest.mark.portable

# Millicores and MiB: the most for one container, and in all.
FIGURES = {
    "free": {"cpu": (500, 500), "memory": (512, 512), "disk": (5120, 5120)},
    "pro": {"cpu": (2000, 4000), "memory": (4096, 8192), "disk": (51200, 102400)},
    "enterprise": {"cpu": (8000, 64000), "memory": (32768, 262144), "disk": (512000, 5120000)},
}
EACH_FIGURE = pytest.mark.parametrize(
    ("plan", "size"), [(plan, size) for plan in FIGURES for size in FIGURES[plan]]
)


def sized(namespace, size, figure, extra=0):
    """A pod that is tiny but for one size. `extra` is in the smallest unit: millicores or bytes."""
    value = f"{figure + extra}m" if size == "cpu" else str(figure * 2**20 + extra)
    return pod(namespace, container(**{"cpu": "1m", "memory": "1Mi", "disk": "1Mi", size: value}), **PARKED)


@EACH_FIGURE
def test_a_container_passes_at_its_maximum_and_not_above(cluster, plan, size):
    namespace, most = cluster.tenant(plan).namespace, FIGURES[plan][size][0]

    refusal = cluster.post(sized(namespace, size, most, extra=1)).refusal()

    assert f"{size} limit (" in refusal.lower()
    assert "exceeds per-container max" in refusal
    assert cluster.post(sized(namespace, size, most)).ok


@EACH_FIGURE
def test_a_total_passes_at_its_cap_and_not_above_across_namespaces(cluster, plan, size):
    first, second = cluster.tenant(plan, namespaces=2).namespaces
    most, total = FIGURES[plan][size]
    half = most // 2
    for _ in range(total // half - 1):
        cluster.create(sized(first, size, half))

    refusal = cluster.post(sized(second, size, half, extra=1)).refusal()

    assert f"insufficient {size} quota" in refusal.lower()
    assert "per-container" not in refusal
    assert cluster.post(sized(second, size, half)).ok


def test_a_refusal_lists_everything_and_names_account_plan_and_remedy(cluster):
    tenant = cluster.tenant("free")
    cluster.create(pod(tenant.namespace, small(cpu="350m"), **PARKED))

    assert cluster.post(pod(tenant.namespace, container("main", "1500m", "1Gi", "1Mi"))).refusal() == (
        "Container 'main': CPU limit (1500m) exceeds per-container max (500m). "
        "Container 'main': Memory limit (1Gi) exceeds per-container max (512Mi). "
        "Insufficient CPU quota. Available: 150m, Requested: 1500m. "
        "Insufficient memory quota. Available: 496Mi, Requested: 1Gi. "
        f"Refused for account '{tenant.name}' on plan 'free'. "
        "Set lower limits, delete pods that the account no longer needs, "
        "or ask an administrator for a larger plan. "
        f"For more, run: berth explain account/{tenant.name}"
    )
    by_default = cluster.post(pod(tenant.namespace)).refusal()
    assert "Insufficient CPU quota. Available: 150m, Requested: 500m" in by_default
    assert "get the plan's defaults: cpu 500m for 'main'" in by_default


def test_containers_without_limits_get_the_defaults(cluster):
    namespace = cluster.tenant().namespace
    containers = [container("proxy", cpu="0", requests={"memory": "1Gi"}), container("mcp")]

    spec = cluster.create(pod(namespace, *containers, initContainers=[container("setup")], **PARKED))["spec"]

    proxy, server = (each["resources"] for each in spec["containers"])
    assert server == {
        "limits": {"cpu": "500m", "memory": "512Mi", "ephemeral-storage": "5Gi"},
        "requests": {"cpu": "50m", "memory": "512Mi", "ephemeral-storage": "512Mi"},
    }
    assert proxy["limits"] == {"cpu": "100m", "memory": "1Gi", "ephemeral-storage": "512Mi"}
    assert spec["initContainers"][0]["resources"]["limits"] == proxy["limits"] | {"memory": "128Mi"}


def test_the_first_pod_opens_a_free_account(cluster):
    name = unique("account")
    tenant = Tenant(name, [], cluster.adopt(objects.account(name)))

    cluster.create(pod(cluster.namespace(name), **PARKED))

    assert cluster.get("Account", name)["spec"] == {"plan": "free", "mode": "enforce"}
    becomes(lambda: cluster.used(tenant), {"cpu": "500m", "memory": "512Mi", "disk": "5Gi", "pods": "1"})
    header, row = cluster.kubectl("get", "accounts", name).must().splitlines()
    assert " ".join(header.split()) == "NAME PLAN MODE CPU MEMORY DISK PODS STORAGE DEVICES AGE"
    assert " ".join(row.split()[1:-1]) == "free enforce 500m/500m 512Mi/512Mi 5Gi/5Gi 1/10 0/5Gi none"


def test_a_deleted_pod_frees_its_room(cluster):
    tenant = cluster.tenant("free")
    first = cluster.create(pod(tenant.namespace, **PARKED))
    assert cluster.post(pod(tenant.namespace)).code == 403

    cluster.remove(first)

    becomes(lambda: cluster.used(tenant), {"cpu": "0", "memory": "0", "disk": "0", "pods": "0"})
    assert cluster.post(pod(tenant.namespace)).ok


def test_a_dry_run_gives_the_same_answer_and_changes_nothing(cluster):
    tenant, unopened = cluster.tenant("free"), unique("account")
    elsewhere = cluster.namespace(unopened)
    cluster.create(pod(tenant.namespace, small(cpu="300m"), **PARKED))
    becomes(lambda: cluster.used_cpu(tenant), "300m")
    eventually(lambda: cluster.reread(tenant.account)["metadata"].get("finalizers"))
    fits, too_large = (
        pod(tenant.namespace, small(cpu=cpu), automountServiceAccountToken=False) for cpu in ("200m", "201m")
    )

    def everything():
        kinds = [
            cluster.list(kind, each) for kind in ("Pod", "Event") for each in (tenant.namespace, elsewhere)
        ]
        return [cluster.get("Account", tenant.name), cluster.get("Account", unopened), *kinds]

    before = everything()
    answers = [cluster.dry_run(each) for each in (too_large, fits, fits)]
    assert cluster.dry_run(pod(elsewhere)).ok
    assert "on plan 'free'" in cluster.dry_run(pod(elsewhere, small(cpu="1"))).refusal()
    stays(everything, before)

    assert before[1] is None
    assert answers[0].refusal() == cluster.post(too_large).refusal()
    assert answers[1].must()["spec"] == answers[2].must()["spec"] == cluster.create(fits)["spec"]


def test_overrides_merge_key_by_key(cluster):
    overrides = {
        "total": {"cpu": 0.7, "pods": 2},
        "perContainer": {"cpu": "600m"},
        "defaults": {"memory": "8Mi"},
    }
    namespace = cluster.tenant("free", overrides=overrides).namespace

    made = cluster.create(pod(namespace, container(cpu="600m", disk="1Mi"), **PARKED))
    assert made["spec"]["containers"][0]["resources"]["limits"]["memory"] == "8Mi"
    assert "Available: 100m" in cluster.post(pod(namespace, small(cpu="101m"))).refusal()
    assert "Insufficient disk" in cluster.post(pod(namespace, container(cpu="1m", disk="5Gi"))).refusal()
    cluster.create(pod(namespace, small(), **PARKED))
    assert (
        "Insufficient pod quota. Available: 0, Requested: 1"
        in cluster.post(pod(namespace, small())).refusal()
    )


def test_caps_on_named_resources(cluster):
    free = cluster.tenant("free").namespace
    capped = cluster.capped(**{"berth.mcp/seat": 3, "berth.mcp/*": 1}).namespace

    def attempt(namespace, **asks):
        return cluster.post(pod(namespace, small(asks=asks)))

    assert "Insufficient berth.mcp/seat quota. Available: 0, Requested: 1" in attempt(free, seat=1).refusal()
    assert attempt(capped, seat=2, a=1, b=1).ok
    assert "berth.mcp/seat quota. Available: 1, Requested: 2" in attempt(capped, seat=2).refusal()
    assert "berth.mcp/a quota. Available: 0" in attempt(capped, a=1).refusal()


def test_a_lowered_plan_evicts_nothing_and_blocks_only_what_grows(cluster):
    name = unique("plan")
    plan = cluster.own(objects.plan(name, total={"cpu": "1", "berth.mcp/seat": 2}))
    tenant = cluster.tenant(name)
    seated = cluster.create(pod(tenant.namespace, small(asks={"seat": 2})))

    cluster.patch(plan, {"spec": {"total": {"berth.mcp/seat": 1}}}).must()

    eventually(lambda: cluster.dry_run(pod(tenant.namespace, small(asks={"seat": 1}))).code == 403)
    assert cluster.post(pod(tenant.namespace, small(), **PARKED)).ok
    assert "deletionTimestamp" not in cluster.reread(seated)["metadata"]


def test_a_missing_plan_or_an_impossible_account_name_is_named(cluster):
    tenant = cluster.tenant("no-such-plan")

    assert "The Plan 'no-such-plan' does not exist" in cluster.post(pod(tenant.namespace)).refusal()
    assert (
        "is 'Not_A_Name', which no Account can be called"
        in cluster.post(pod(cluster.namespace("Not_A_Name"))).refusal()
    )


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"total": {"memroy": "1Gi"}}, "total cannot cap memroy"),
        ({"total": {"*": 0}}, "total cannot cap *"),
        ({"total": {"*.com/gpu": 0}}, "total cannot cap *.com/gpu"),
        ({"total": {"nvidia.com/mig-*": 0}}, "total cannot cap nvidia.com/mig-*"),
        ({"total": {"hugepages": 0}}, "total cannot cap hugepages"),
        ({"total": {"requests.nvidia.com/gpu": 1}}, "cap requests.nvidia.com/gpu: write nvidia.com/gpu"),
        ({"total": {"hugepages-2048Ki": 0}}, "with a SIZE such as 2Mi"),
        ({"total": {"count/pods": 1}}, "cap count/pods: write pods"),
        ({"total": {"limits.ephemeral-storage": 1}}, ": write disk"),
        ({"total": {"count/jobs.batch": 1}}, "A ResourceQuota can cap other things"),
        ({"total": {"fast.storageclass.storage.k8s.io/requests.storage": 1}}, "A ResourceQuota can"),
        ({"total": {"gpu.deviceclass.resource.k8s.io/devices": 1}}, "A ResourceQuota can"),
        ({"prices": {"currency": "USD", "perHour": {"count/pods": 1}}}, "price count/pods: write pods"),
        ({"requestShare": {"memory": "1.5"}}, "spec.requestShare.memory"),
        ({"requestShare": {"memory": 2}}, "spec.requestShare.memory"),
        ({"maxGraceSeconds": 0}, "spec.maxGraceSeconds"),
        ({"total": {"cpu": "1 core"}}, "spec.total.cpu"),
        ({"total": {"cpu": "1e999999999"}}, "spec.total.cpu"),
        ({"total": {"cpu": -1}}, "spec.total.cpu"),
        ({"total": {"cpu": True}}, "spec.total.cpu"),
        ({"total": {"cpu": {"max": 1}}}, "spec.total.cpu"),
        ({"defaults": {"disk": []}}, "spec.defaults.disk"),
    ],
)
def test_a_plan_that_berth_could_not_read_cannot_be_stored(cluster, spec, cause):
    assert cause in cluster.dry_run(objects.plan("bad", **spec)).refusal(422)
    assert cause.removeprefix("spec.") in cluster.dry_run(objects.account("bad", overrides=spec)).refusal(422)


def test_observe_mode_counts_and_warns_but_changes_and_refuses_nothing(cluster):
    tenant = cluster.tenant("free", mode="observe", defaultResourceLimit=cluster.limit(cpu="600m"))

    reply = cluster.post(pod(tenant.namespace, container(cpu="2"), **PARKED))

    assert reply.must()["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "2"}
    assert "annotations" not in reply.body["metadata"]
    assert reply.warnings[0].startswith(
        "Observe mode: Berth would change /metadata/annotations/berth.mcp~1applied, /spec/containers/0/"
    )
    assert "CPU limit (600m) exceeds per-container max (500m)" in reply.warnings[1]
    assert cluster.post(pod(tenant.namespace, labels={LIMIT: "absent"}, **PARKED)).ok
    assert (
        cluster.create(pod(tenant.namespace, container(asks={"seat": 1})))["spec"]["schedulerName"] == "berth"
    )
    becomes(
        lambda: cluster.used(tenant),
        {"cpu": "2", "memory": "0", "disk": "0", "pods": "3", "berth.mcp/seat": "1"},
    )


def test_one_file_with_everything_works_the_first_time(cluster):
    for _ in range(10):
        name = unique("all")
        items = [
            cluster.adopt(objects.namespace(name, name)),
            cluster.adopt(objects.account(name, "pro", defaultResourceLimit="large")),
            objects.limit("large", name, cpu="2"),
            # The API server waits only a second or two for the namespace's default one to be made.
            objects.manifest("v1", "ServiceAccount", "server", name),
            pod(name, name="p", serviceAccountName="server", **PARKED),
        ]
        cluster.kubectl("apply", "-f-", stdin=yaml.safe_dump_all(items)).must()

        assert cluster.get("Pod", "p", name)["spec"]["containers"][0]["resources"]["limits"]["cpu"] == "2"


def test_a_pod_right_after_an_upgrade_or_a_new_label_works(cluster):
    for _ in range(10):
        tenant, joining = cluster.tenant("free"), cluster.namespace()
        cluster.create(pod(tenant.namespace, **PARKED))

        cluster.patch(tenant.account, {"spec": {"plan": "pro"}}).must()
        assert cluster.post(pod(tenant.namespace, small(cpu="2"), **PARKED), retry=False).ok

        cluster.label(objects.namespace(joining), {ACCOUNT: tenant.name}).must()
        assert cluster.post(pod(joining, **PARKED)).ok


def test_an_account_in_use_is_held_by_a_finalizer(cluster):
    tenant = cluster.tenant("pro")
    eventually(lambda: cluster.reread(tenant.account)["metadata"].get("finalizers"))

    cluster.delete(tenant.account).must()

    assert cluster.reread(tenant.account)
    assert cluster.post(pod(tenant.namespace, small(cpu="2"), **PARKED)).ok
    cluster.label(objects.namespace(tenant.namespace), {ACCOUNT: None}).must()
    becomes(lambda: cluster.reread(tenant.account), None)
