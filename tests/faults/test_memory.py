"""A tenant's large objects, which a server that kept them would need hundreds of MiB for."""

import sys
from contextlib import ExitStack

import pytest

from tests.harness import objects
from tests.harness.load import at_once
from tests.harness.objects import PARKED, pod, required, small, unique
from tests.harness.sandbox import is_ready, peak_mib
from tests.harness.servers import served
from tests.harness.waiting import becomes, eventually

pytestmark = [pytest.mark.faults, pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")]

LIMITS, PODS = 240, 60  # Either, if kept, would pass the bound.
ROLES = {"admission": "berth-admission", "extender": "berth-scheduler", "controller": "berth-controller"}


def peaks_at_start(cluster, folder):
    with ExitStack() as stack:
        servers = {
            role: stack.enter_context(served(role, cluster.kubeconfig_for(user, "berth-system"), folder))
            for role, user in ROLES.items()
        }
        eventually(lambda: all(is_ready(each.health) for each in servers.values()), 120)
        return {role: peak_mib(each.process.pid) for role, each in servers.items()}


def test_large_limits_and_pods_add_under_50_mib_to_any_server(cluster, sandbox, tmp_path):
    tenant = cluster.capped(cpu=f"{PODS}m")
    running = (*sandbox.replicas, "extender", "controller")

    def peaks():
        return peaks_at_start(cluster, tmp_path) | {
            f"running {each}": peak_mib(sandbox.pid(each)) for each in running
        }

    def large_limit(_):
        made = objects.limit(unique("limit"), tenant.namespace)
        made["metadata"]["annotations"] = {"note": "x" * 250_000}
        cluster.own(made)

    def large_pod(_):
        settings = [{"name": "SETTING", "value": "x" * 2**20}]
        cluster.create(pod(tenant.namespace, small(cpu="1m", env=settings), **PARKED))

    before = peaks()
    at_once(large_limit, range(LIMITS), workers=2)
    at_once(large_pod, range(PODS), workers=2)
    for _ in range(6):
        assert cluster.post(pod(tenant.namespace, small())).code == 403

    growth = {name: round(peak - before[name]) for name, peak in peaks().items()}
    print(growth)
    assert max(growth.values()) < 50, growth


def test_a_flood_of_empty_objects_takes_no_server_past_250_mib(cluster, sandbox, tmp_path):
    tenant, empties = cluster.capped(cpu="30m"), [{}] * 400_000
    filled = {"affinity": {"nodeAffinity": required(*empties)}, **PARKED}
    workload = objects.workload("ReplicaSet", tenant.namespace, small(), pod_spec=filled, replicas=0)

    cluster.create(workload)
    pods = [pod(tenant.namespace, small(), **filled), pod(tenant.namespace, *empties[:30_000])]
    for reply in at_once(cluster.dry_run, pods, workers=2):
        assert "too large for Berth to check" in reply.refusal()

    running = {name: peak_mib(sandbox.pid(name)) for name in (*sandbox.replicas, "extender", "controller")}
    peaks = running | peaks_at_start(cluster, tmp_path)
    assert max(peaks.values()) < 250, peaks


@pytest.mark.usefixtures("resizable")
def test_a_pod_that_grows_too_large_to_read_is_charged_resized_and_deleted(cluster):
    tenant = cluster.capped(cpu="30m")
    made = cluster.create(pod(tenant.namespace, small(), **PARKED))
    tolerations = made["spec"]["tolerations"] + [{"operator": "Exists"}] * 50_000
    cluster.patch(made, {"spec": {"tolerations": tolerations}}).must()

    assert "Available: 20m" in cluster.post(pod(tenant.namespace, small(cpu="21m"))).refusal()
    assert "Insufficient CPU quota" in cluster.resize(made, cpu="31m").refusal()
    cluster.resize(made, cpu="30m").must()
    becomes(lambda: cluster.used_cpu(tenant), "30m")
    cluster.remove(made)
    becomes(lambda: cluster.used_cpu(tenant), "0")
