"""Scenes in which an account that has nothing asks for a pod that fits, just after others did it harm.

They disturb every account, so they are played one at a time.
"""

import signal

from tests.harness import objects
from tests.soak.observer.history import ADMISSION
from tests.soak.traffic import faults, manifests, world


def _come_and_go(tenant, name, **options):
    """Return whether the pod was made and deleted."""
    pod = objects.pod(tenant.account, manifests.sized(500), name=name, **objects.PARKED)
    return tenant.post(pod, **options).ok and tenant.delete(pod).ok


def create_after_a_restart(stage, _):
    """A replica that starts must not hold room for pods that came and went just before."""
    tenant = world.open_account(stage, "restarted", "free")
    # A create that failed may rightly hold its room.
    is_empty = all(_come_and_go(tenant, f"before-{number}") for number in range(4))
    faults.end(stage, ADMISSION[:1], signal.SIGKILL)
    for number in range(8):
        is_empty = is_empty and _come_and_go(tenant, f"after-{number}", is_sure_to_fit=True)


def _with_long_names(namespace, count):
    container = manifests.sized(1)
    domain = ".".join(["d" * 59] * 4)
    container["resources"]["limits"] |= {f"{domain}/n{number:02}": 1 for number in range(count)}
    return objects.pod(namespace, container, name="taken", **objects.PARKED)


def create_amid_failed_creates(stage, tenants):
    """Many accounts create a large pod under a name that is taken. Each is admitted, and never stored."""
    bystander = world.open_account(stage, "bystander", "free")
    for tenant in tenants:
        tenant.client.post(_with_long_names(tenant.namespaces[0], 0))
    for count in (32, 32, 32, 16, 8, 4, 2, 1, 0):
        for tenant in tenants:
            tenant.client.post(_with_long_names(tenant.namespaces[0], count), retry=False)
    all(_come_and_go(bystander, f"search-server-{number}", is_sure_to_fit=True) for number in range(4))
    for tenant in tenants:
        tenant.client.delete(_with_long_names(tenant.namespaces[0], 0))


SCENES = (create_after_a_restart, create_amid_failed_creates)
