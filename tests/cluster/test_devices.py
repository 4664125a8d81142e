"""Plans cap extended resources, huge pages and DRA claims, and every view shows the totals."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import strategies
from tests.harness.cluster import amounts
from tests.harness.load import at_once, codes
from tests.harness.objects import LIMIT, PARKED, claim, manifest, pod, small, unique, workload
from tests.harness.sandbox import samples
from tests.harness.waiting import becomes, eventually

GPU, FPGA, PAGES = "nvidia.com/gpu", "example.com/fpga", "hugepages-2Mi"


def asking(devices, name="main", **more):
    made = small(name, **more)
    made["resources"]["limits"] |= devices
    return made


def wanting(tenant, devices):
    return pod(tenant.namespace, asking(devices), **PARKED)


def test_free_refuses_a_gpu_with_its_figures_but_not_what_an_add_on_injects(cluster):
    tenant = cluster.tenant("free")

    reply = cluster.post(wanting(tenant, {GPU: 4}))

    assert reply.refusal().startswith("Insufficient nvidia.com/gpu quota. Available: 0, Requested: 4. ")
    assert [(each["reason"], each["field"]) for each in reply.body["details"]["causes"]] == [("quota", GPU)]
    for name in ("nvidia.com/mig-1g.5gb", "amd.com/gpu", "google.com/tpu", "aws.amazon.com/neuron"):
        assert f"Insufficient {name} quota" in cluster.dry_run(wanting(tenant, {name: 1})).refusal()
    assert cluster.dry_run(wanting(tenant, {"vpc.amazonaws.com/pod-eni": 1})).ok
    assert cluster.dry_run(wanting(cluster.tenant("pro"), {GPU: 4})).ok


def test_a_name_comes_before_its_domain_which_caps_each_other_name(cluster):
    tenant = cluster.capped(**{GPU: 2, "nvidia.com/*": 1, PAGES: "4Mi"})

    for devices in ({GPU: 2}, {"nvidia.com/a": 1}, {"nvidia.com/b": 1}, {PAGES: "4Mi"}):
        cluster.create(wanting(tenant, devices))
        assert f"Insufficient {min(devices)} quota" in cluster.post(wanting(tenant, devices)).refusal()


def test_of_20_pods_racing_for_3_gpus_exactly_3_exist(cluster):
    tenant = cluster.capped(namespaces=2, **{GPU: 3})

    replies = at_once(
        cluster.post, [pod(each, asking({GPU: 1}), **PARKED) for each in tenant.namespaces * 10]
    )

    assert codes(replies) == {201: 3, 403: 17}


def test_a_gpu_does_not_escape_its_cap_among_many_other_names(cluster):
    tenant, others = cluster.tenant("free"), {f"a.example/n{number}": 1 for number in range(32)}

    assert "asks for 33 kinds" in cluster.post(wanting(tenant, others | {GPU: 1})).refusal()
    assert cluster.post(wanting(tenant, others)).ok
    wordy = {f"{'a' * 63}.example/{name[10:]}": 1 for name in others}
    assert "1024 characters in all" in cluster.post(wanting(tenant, wordy)).refusal()


def test_dra_claims_are_counted(cluster):
    if cluster.minor < 34:
        pytest.skip("DRA is off before Kubernetes 1.34")
    claims = [{"name": name, "resourceClaimTemplateName": "gpu"} for name in ("one", "two")]
    free, capped = cluster.tenant("free"), cluster.capped(resourceclaims=3)

    def create(tenant):
        return cluster.post(pod(tenant.namespace, small(), resourceClaims=claims, **PARKED))

    assert "Insufficient resourceclaims quota. Available: 0, Requested: 2" in create(free).refusal()
    assert create(capped).ok
    assert "Available: 1, Requested: 2" in create(capped).refusal()
    by_class = wanting(free, {"deviceclass.resource.kubernetes.io/gpu": 1})
    assert "exceeded quota" in cluster.post(by_class).refusal()


def test_a_plan_that_caps_a_gpu_refuses_a_device_class_that_it_cannot_count_as_one(cluster):
    own = "deviceclass.resource.kubernetes.io/gpu.nvidia.com"

    assert (
        "names no extended resource" in cluster.post(wanting(cluster.capped(**{GPU: 2}), {own: 8})).refusal()
    )
    assert cluster.post(wanting(cluster.capped(**{GPU: 2, own: 8}), {own: 8})).ok
    assert cluster.post(wanting(cluster.capped(), {own: 8})).ok


def test_free_has_room_for_ten_pods_however_small(cluster):
    tenant = cluster.tenant("free")

    replies = at_once(cluster.post, [wanting(tenant, {}) for _ in range(11)])

    assert codes(replies) == {201: 10, 403: 1}


def test_devices_are_charged_as_by_a_resource_quota(cluster):
    tenant, names = cluster.capped(), (GPU, FPGA, PAGES)
    hard = {f"requests.{name}": "1Pi" for name in names}
    quota = cluster.create(manifest("v1", "ResourceQuota", "all", tenant.namespace, spec={"hard": hard}))
    eventually(lambda: cluster.reread(quota)["status"].get("used"))
    overhead = {"podFixed": {"cpu": "1m", "memory": "1Mi", FPGA: 1, PAGES: "2Mi"}}
    runtime = unique("vm")
    cluster.own(manifest("node.k8s.io/v1", "RuntimeClass", runtime, handler="vm", overhead=overhead))
    eventually(lambda: cluster.dry_run(pod("default", runtimeClassName=runtime)).ok)
    counts, pages = st.integers(0, 4), st.sampled_from(["0", "2Mi", "6Mi", "1Gi"])
    devices = st.fixed_dictionaries({}, optional={GPU: counts, FPGA: counts, PAGES: pages})
    shapes = [{}, {"runtimeClassName": runtime}]
    if cluster.minor >= 34:
        shapes.append({"resources": {"limits": {"cpu": "1", "memory": "1Gi", PAGES: "8Gi"}}})

    @strategies.on_a_cluster(60)
    @given(
        st.lists(devices, min_size=1, max_size=3),
        st.lists(st.tuples(devices, st.sampled_from([None, "Always"])), max_size=3),
        st.sampled_from(shapes),
    )
    def create(running, starting, shape):
        containers = [asking(each, f"c{number}") for number, each in enumerate(running)]
        inits = [
            asking(each, f"i{number}", restartPolicy=restart)
            for number, (each, restart) in enumerate(starting)
        ]
        cluster.create(pod(tenant.namespace, *containers, initContainers=inits, **shape, **PARKED))

    create()

    caps = itertools.count(1025)

    def agree():
        """Kubernetes' periodic recount misses a pod that is being stored. A new cap makes it count again."""
        changed = cluster.patch(quota, {"spec": {"hard": {f"requests.{PAGES}": f"{next(caps)}Ti"}}})
        theirs, ours = amounts(changed.must()["status"]["used"]), amounts(cluster.used(tenant))
        assert {f"requests.{name}": ours.get(name) for name in names} == theirs
        return theirs

    assert all(eventually(agree, pause=0.2).values())


def test_a_limit_names_devices_and_the_default_scheduler_places_the_pod(cluster):
    device = f"{unique('vendor')}.example/gpu"
    room = {"cpu": "4", "memory": "8Gi", "ephemeral-storage": "1Ti", "pods": "10", device: "8"}
    node = cluster.node(status={"allocatable": room, "capacity": room})
    tenant, labels = cluster.capped(**{device: 3}), {LIMIT: cluster.limit(resources={device: 2})}

    made = cluster.create(pod(tenant.namespace, labels=labels))

    assert (made["spec"]["schedulerName"], cluster.placed(made)) == ("default-scheduler", node)
    assert "Available: 1, Requested: 2" in cluster.post(pod(tenant.namespace, labels=labels)).refusal()


def test_every_view_shows_devices_and_storage(cluster, sandbox):
    room = {"cpu": "0", "pods": "0", GPU: "1"}
    cluster.node(status={"allocatable": room, "capacity": room})
    tenant = cluster.tenant("free", overrides={"total": {"nvidia.com/*": 2}})
    cluster.create(wanting(tenant, {GPU: 2, "nvidia.com/made-up": 1}))
    cluster.create(claim(tenant.namespace, "4608Mi"))

    def printed(*arguments):
        return " ".join(cluster.berth(*arguments).must().split())

    becomes(
        lambda: cluster.kubectl("get", "account", tenant.name, "--no-headers").must().split()[6:-1],
        ["1/10", "4608Mi/5Gi", "nvidia.com/gpu=2/2,nvidia.com/made-up=1/2"],
    )
    explained = printed("explain", f"account/{tenant.name}")
    assert all(part in explained for part in ("nvidia.com/gpu 2/2", "storage 4608Mi/5Gi"))
    shown = printed("account", "get", tenant.name)
    assert all(part in shown for part in ("nvidia.com/gpu 2 2", "storage 4608Mi 5Gi"))
    assert all(part in shown for part in ("Each name of nvidia.com/*: 2", "amd.com/*"))
    checked = cluster.berth("check", "-f-", stdin=claim(tenant.namespace, "1Gi"))
    assert (checked.code, "Available: 512Mi, Requested: 1Gi" in checked.out) == (1, True)
    another = workload("Deployment", tenant.namespace, asking({GPU: 1}))
    assert "Insufficient nvidia.com/gpu quota" in cluster.dry_run(another).warnings[0]
    assert "Insufficient nvidia.com/gpu quota" in cluster.berth("check", "-f-", stdin=another).out

    def gauges(family):
        return {
            each.labels["resource"]: each.value
            for each in samples(sandbox.health["controller"])
            if each.name == f"berth_account_{family}" and each.labels["account"] == tenant.name
        }

    with sandbox.settings("controller", BERTH_USAGE_INTERVAL="0.5s"):
        allocated = eventually(lambda: gauges("allocated"))
        assert (allocated[GPU], allocated["storage"]) == (2, 4608 << 20)
        assert (gauges("quota")[GPU], gauges("quota")["storage"]) == (2, 5 << 30)
        assert [name for name in allocated if "/" in name] == [GPU]
        becomes(
            lambda: cluster.reread(tenant.account)["metadata"].get("annotations"),
            {"berth.mcp/alerts": f"{GPU},storage"},
        )
    [alert] = cluster.berth("report", "--account", tenant.name, "-ojson").json()["alerts"]
    assert alert["figures"] == f"has allocated 4608Mi of 5Gi storage, 2 of 2 {GPU}"
