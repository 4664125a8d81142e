"""A tenant's large objects, which a server that kept them would need hundreds of MiB for."""

import sys
from contextlib import ExitStack

import pytest

from tests.harness import objects
from tests.harness.load import at_once
from tests.harness.objects import PARKED, pod, small, unique
from tests.harness.sandbox import is_ready, peak_mib
from tests.harness.servers import served
from tests.harness.waiting import eventually

pytestmark = [pytest.mark.faults, pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")]

LIMITS, PODS = 300, 80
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
