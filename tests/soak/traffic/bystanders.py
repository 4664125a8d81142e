"""Scenes in which an account that has nothing asks for a pod that fits, just after others did it harm.

They disturb every account, so they are played before all else.
"""

import signal

from tests.harness import objects
from tests.soak.observer.history import ADMISSION
from tests.soak.traffic import faults, manifests, world


def _come_and_go(tenant, pod, **options):
    """Return whether the pod was made and deleted. A create that failed may rightly hold its room."""
    return tenant.post(pod, **options).ok and tenant.delete(pod).ok


def _each_comes_and_goes(tenant, **options):
    pods = [objects.pod(tenant.account, manifests.sized(500), **objects.PARKED) for _ in range(4)]
    return all(_come_and_go(tenant, pod, **options) for pod in pods)


def _with_long_names(namespace):
    """A pod with as many device names, of as many characters in all, as Berth admits."""
    container = manifests.sized(1)
    domain = "d" * 20 + ".example"
    container["resources"]["limits"] |= {f"{domain}/n{number:02}": 1 for number in range(32)}
    return objects.pod(namespace, container, name="taken", **objects.PARKED)


def _create_amid_failed_creates(stage, tenants):
    """Many accounts create a large pod under a name that is taken. Each is admitted, and never stored."""
    bystander = world.open_account(stage, "bystander", "free")
    small = {
        tenant.client: objects.pod(tenant.namespaces[0], manifests.sized(1), name="taken", **objects.PARKED)
        for tenant in tenants
    }
    for client, pod in small.items():
        client.post(pod)
    for tenant in 6 * tenants:
        tenant.client.post(_with_long_names(tenant.namespaces[0]), retry=False)
    _come_and_go(bystander, _with_long_names("bystander"), is_sure_to_fit=True)
    for client, pod in small.items():
        client.delete(pod)


def play(stage, tenants):
    restarted, other = ADMISSION
    # A replica that starts must not hold room for pods that came and went just before.
    tenant = world.open_account(stage, "restarted", "free")
    is_empty = _each_comes_and_goes(tenant)
    faults.end(stage, [restarted], signal.SIGKILL)
    # While the other replica is up, the API server may send it every request.
    with faults.down(stage, [other], signal.SIGTERM):
        _each_comes_and_goes(tenant, is_sure_to_fit=is_empty)
        _create_amid_failed_creates(stage, tenants)
