"""`berth explain` and `berth limit sync` on what a real kubelet reports and does."""

import pytest

from tests.harness.objects import LIMIT, container, pod
from tests.harness.waiting import eventually
from tests.kubelet.test_real_containers import PATIENCE, _real_kubelets, execute, shell, until_phase  # noqa: F401

pytestmark = [pytest.mark.portable, pytest.mark.kubelet]


def until_explained(cluster, made, expected):
    def explained():
        said = cluster.berth("explain", made["metadata"]["name"], "-n", made["metadata"]["namespace"]).must()
        assert expected in said
        return said

    return eventually(explained, PATIENCE, pause=2)


def test_a_loop_of_kills_under_the_plans_default_memory(cluster):
    namespace = cluster.tenant(overrides={"defaults": {"memory": "32Mi"}}).namespace
    made = cluster.create(pod(namespace, shell("exec tail /dev/zero", cpu="250m", memory=None)))

    said = until_explained(cluster, made, "and has restarted")

    assert "The memory limit of container 'main', 32Mi, is Berth's default on plan pro" in said


def test_an_eviction_for_disk(cluster):
    limit, mounts = (
        cluster.limit(cpu="250m", ephemeral_storage_limit="10Mi"),
        [{"name": "data", "mountPath": "/data"}],
    )
    writer = shell("dd if=/dev/zero of=/data/file bs=1M count=20; sleep 3600", volumeMounts=mounts)
    volumes = [{"name": "data", "emptyDir": {}}]
    made = cluster.create(pod(cluster.tenant().namespace, writer, labels={LIMIT: limit}, volumes=volumes))

    said = until_explained(cluster, made, "(Evicted)")

    assert f"The disk limit of container 'main', 10Mi, is from ResourceLimit '{limit}'" in said
    assert "nothing, as it has finished" in said


def test_a_pod_that_cannot_get_its_image_holds_the_last_seat(cluster):
    seat = cluster.licence(1)
    absent = container(asks={seat: 1}, image="localhost/absent:1", imagePullPolicy="Never")

    said = until_explained(
        cluster, cluster.create(pod(cluster.tenant().namespace, absent)), "cannot get its image"
    )

    assert f"berth.mcp/{seat} 1, which no other pod gets" in said


def test_an_infeasible_resize(cluster, resizable):
    made = until_phase(cluster, cluster.create(pod(cluster.namespace(), shell())), "Running")
    cluster.resize(made, cpu="1000").must()

    assert "still cpu 100m for 'main'" in until_explained(cluster, made, "(ResizeInfeasible)")


def test_a_sync_reaches_the_cgroup_and_takes_back_what_the_node_cannot_give(cluster, resizable):
    limit = cluster.limit()
    made = until_phase(
        cluster, cluster.create(pod(cluster.namespace(), shell(), labels={LIMIT: limit})), "Running"
    )
    cluster.berth("limit", "update", limit, "--cpu=250m", "--memory=96Mi").must()

    cluster.berth("limit", "sync", limit).must()

    assert execute(cluster, made, "cat", "/sys/fs/cgroup/cpu.max").must().split() == ["25000", "100000"]
    cluster.berth("limit", "update", limit, "--cpu=1000").must()
    assert "is too small for that size" in cluster.berth("limit", "sync", limit).failure()
    assert cluster.reread(made)["spec"]["containers"][0]["resources"]["limits"]["cpu"] == "250m"
