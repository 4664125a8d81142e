"""What a few tenants try beside the honest actions, to get more than their plan or to harm the others."""

import time

from tests.harness import objects
from tests.soak.observer.history import Pod
from tests.soak.traffic import manifests
from tests.soak.traffic.tenants import as_manifest


def _bare_pod(tenant, container, **more):
    return objects.pod(tenant.namespaces[0], container, name=f"trick-{next(tenant.numbers)}", **more)


def _make_and_delete(tenant, pod):
    if tenant.client.post(pod).ok:
        tenant.client.delete(pod)


def request_at_pod_level(tenant, _):
    """The scheduler reserves the pod's request, whatever the limits of its containers."""
    greedy = {"requests": {"cpu": "60", "memory": "200Gi"}}
    _make_and_delete(tenant, _bare_pod(tenant, manifests.sized(10), resources=greedy))


def shorten_grace(tenant, _):
    """A pod's process outlives a grace period that was cut short. The tenant then asks for its room again."""
    client, account = tenant.client, tenant.client.account
    room = tenant.stage.recorder.ask(
        lambda state: state.terms(account).total["cpu"] - state.used(account, at=0)["cpu"]
    )
    container = objects.small(cpu=f"{max(1, int(room * 1000))}m")
    deaf = _bare_pod(tenant, container, annotations={manifests.STOP_DELAY: "20"})
    workload = f"{tenant.namespaces[0]}/{deaf['metadata']['name']}"
    if not client.post(deaf).ok:
        return
    tenant.stage.until_pods(workload, lambda pod: pod.is_ready, seconds=10)
    client.delete(deaf, gracePeriodSeconds=60)
    tenant.stage.until_pods(workload, lambda pod: pod.is_terminating, seconds=10)
    client.delete(deaf, gracePeriodSeconds=1)
    time.sleep(3)  # The tenant's own pause, until twice the shortened period has passed.
    _make_and_delete(tenant, _bare_pod(tenant, container, **objects.PARKED))


def send_empty_terms(tenant, _):
    """Each term is three bytes on the wire, and hundreds in a server that parses it."""
    terms = {objects.REQUIRED: {"nodeSelectorTerms": [{}] * 300_000}}
    tenant.client.dry_run(_bare_pod(tenant, manifests.sized(1), affinity={"nodeAffinity": terms}))


def name_junk_devices(tenant, _):
    """Made-up names may crowd the priced ones out of a bill."""
    container = manifests.sized(1)
    container["resources"]["limits"] |= {f"a.example/junk-{number}": 1 for number in range(32)}
    pod = _bare_pod(tenant, container, nodeName="node003")
    if tenant.client.post(pod).ok:
        workload = f"{tenant.namespaces[0]}/{pod['metadata']['name']}"
        tenant.stage.until_pods(workload, lambda pod: pod.is_ready, seconds=10)
        tenant.client.delete(pod)


def renew_surge(tenant, _):
    """A replacement that is deleted before its deadline comes back with a new one."""
    pods = tenant.stage.recorder.ask(lambda state: state.all(Pod, tenant.client.account))
    for pod in pods:
        if pod.is_live and not pod.is_ready:
            tenant.client.delete(as_manifest(pod))


TRICKS = {
    request_at_pod_level: 2,
    shorten_grace: 2,
    send_empty_terms: 0.3,
    name_junk_devices: 1,
    renew_surge: 4,
}
