"""A DeviceClass that names an extended resource. Kubernetes 1.34 has that behind a feature gate."""

import shlex

import pytest

from tests.harness.objects import manifest, pod, resource_set, small, unique
from tests.harness.sandbox import started
from tests.harness.waiting import becomes, eventually

pytestmark = pytest.mark.faults

GPU, OWN = "nvidia.com/gpu", "deviceclass.resource.kubernetes.io/gpu.nvidia.com"


@pytest.fixture(scope="module")
def gated(sandbox, tmp_path_factory):
    """A sandbox whose API server and schedulers have the gate on."""
    programs = tmp_path_factory.mktemp("programs")
    for program in (sandbox.folder / "bin" / "kubectl").resolve().parent.iterdir():
        (programs / program.name).symlink_to(program)
    for server in (programs / "kube-apiserver", programs / "kube-scheduler"):
        command = shlex.join([str(server.resolve()), "--feature-gates=DRAExtendedResource=true"])
        server.unlink()
        server.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        server.chmod(0o755)
    settings = {"BERTH_SANDBOX_BINARIES": str(programs), "BERTH_METERING_INTERVAL": "2s"}
    with started(tmp_path_factory.mktemp("gated"), **settings) as running:
        spec = {"extendedResourceName": GPU}
        running.cluster.create(manifest("resource.k8s.io/v1", "DeviceClass", "gpu.nvidia.com", spec=spec))
        yield running.cluster


def asking(tenant, name, count, **spec):
    main = small()
    main["resources"]["limits"][name] = count
    return pod(tenant.namespace, main, **spec)


@pytest.mark.parametrize("listed", [GPU, OWN])
def test_both_names_of_a_class_share_one_cap_and_one_price(gated, listed):
    prices = {"currency": "USD", "perHour": {listed: "3600"}}
    tenant = gated.tenant("enterprise", overrides={"total": {listed: 2}, "prices": prices})
    room = {"cpu": "4", "memory": "8Gi", "ephemeral-storage": "1Ti", "pods": "10", GPU: "8"}
    gated.node(status={"allocatable": room, "capacity": room})
    eventually(lambda: f"Insufficient {GPU}" in gated.dry_run(asking(tenant, OWN, 3)).message)

    for name in (OWN, GPU):
        gated.running(gated.create(asking(tenant, name, 1)))

    for name in (OWN, GPU):
        assert f"Insufficient {GPU} quota. Available: 0" in gated.post(asking(tenant, name, 1)).refusal()
        assert f"Insufficient {GPU}" in gated.berth("check", "-f-", stdin=asking(tenant, name, 1)).out

    def priced():
        bills = gated.berth("bill", "--account", tenant.name, "-ojson").json()["accounts"]
        return [line["resource"] for bill in bills for line in bill["lines"] if line["amount"]]

    becomes(priced, [GPU], 90)


def test_a_pod_gets_a_device_with_a_licence_and_is_refused_one_with_a_host_resource(gated):
    namespace, seat, slot, pool = (
        gated.namespace(),
        gated.licence(2),
        unique("slot"),
        {"pool": unique("pool")},
    )
    node = gated.node(pool)
    gated.own(resource_set(node, "Host", **{slot: 1}))
    devices = {
        "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": "gpu-0"}],
    }
    spec = {"driver": "gpu.nvidia.com", "nodeName": node, **devices}
    gated.own(manifest("resource.k8s.io/v1", "ResourceSlice", node, spec=spec))
    gated.until_sets_are_heard()

    def with_gpu(**asks):
        main = small(asks=asks)
        main["resources"]["limits"][GPU] = 1
        return pod(namespace, main, nodeSelector=pool)

    first = gated.running(gated.create(with_gpu(**{seat: 1})))

    assert "extendedResourceClaimStatus" in first["status"]
    for rival in (with_gpu(), with_gpu(**{seat: 1})):
        made = gated.create(rival)
        eventually(lambda made=made: "cannot allocate all claims" in gated.parked(made))
    assert f"{GPU}, which a DeviceClass provides" in gated.post(with_gpu(**{slot: 1})).refusal()
