"""How soon a pod starts, at first and after a refusal: in an account, and under a ResourceQuota alone."""

import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from bench.clusters import in_turns
from bench.load import create_all
from bench.peers import add_quotas
from bench.results import Row, Samples, Size
from berth.model.names import TOUCHED_ANNOTATION
from tests.harness.cluster import Cluster, Tenant
from tests.harness.objects import PARKED, pod, small, workload
from tests.harness.sandbox import started
from tests.harness.waiting import eventually

BUILT_IN, BERTH = "built-in", "Berth"
CPU = "500m"
# Between one namespace's room and the next one's, so that no wake waits for another.
GAP_SECONDS = 0.5


class Full(NamedTuple):
    contender: str
    namespace: str
    holder: dict


def _namespace(cluster: Cluster, contender: str) -> str:
    namespace = cluster.tenant("free").namespace if contender == BERTH else cluster.namespace()
    if contender == BUILT_IN:
        add_quotas(cluster, {namespace: {"limits.cpu": CPU}})
    return namespace


def _first_starts(cluster: Cluster, rounds: int, samples: Samples) -> None:
    """From the call that creates a Deployment, to its pod's binding."""
    namespaces = {contender: _namespace(cluster, contender) for contender in (BUILT_IN, BERTH)}
    with cluster.watching("Pod", fieldSelector="spec.nodeName!=") as events:
        for number, contender in enumerate(in_turns(list(namespaces), rounds)):
            time.sleep(GAP_SECONDS)
            name, began = f"first-{number}", time.monotonic()
            made = cluster.create(workload("Deployment", namespaces[contender], small(), name=name))
            bound = eventually(
                lambda name=name: [
                    each for each in events if each["object"]["metadata"]["labels"]["app"] == name
                ]
            )
            samples.add(bound[0]["at"] - began, "first start", contender)
            cluster.delete(made).must()  # The plan has room for only ten pods.


def _filled(cluster: Cluster, contender: str) -> Full:
    namespace = _namespace(cluster, contender)
    return Full(contender, namespace, cluster.create(pod(namespace, small(cpu=CPU), **PARKED)))


def _crowded(cluster: Cluster, deployments: int) -> Tenant:
    tenant = cluster.capped(pods=0)
    names = (f"d{number}" for number in range(deployments))
    create_all(
        cluster,
        (workload("Deployment", tenant.namespace, small(), name=name, pod_spec=PARKED) for name in names),
    )
    return tenant


def _until_refused(cluster: Cluster, count: int) -> None:
    def refused() -> int:
        return sum("conditions" in replicas["status"] for replicas in cluster.list("ReplicaSet"))

    eventually(lambda: refused() == count, 120, pause=0.5)


def _refuse_then_free(cluster: Cluster, field: list[Full], seconds: float, samples: Samples) -> None:
    """Each Deployment is refused for `seconds`, as a back-off's phase decides how long it has left."""
    due, freed = {}, {}
    for full in field:
        cluster.create(workload("Deployment", full.namespace, small(cpu=CPU)))
        due[full.namespace] = time.monotonic() + seconds
        time.sleep(GAP_SECONDS)
    assert all(len(cluster.list("Pod", full.namespace)) == 1 for full in field), "a pod was not refused"
    with cluster.watching("Pod", fieldSelector="status.phase=Running") as events:
        for full in field:
            time.sleep(max(0, due[full.namespace] - time.monotonic()))
            freed[full.namespace] = time.monotonic()
            cluster.delete(full.holder, gracePeriodSeconds=0).must()

        def running() -> dict[str, float]:
            return {event["object"]["metadata"]["namespace"]: event["at"] for event in reversed(events)}

        eventually(lambda: running().keys() == freed.keys(), 300, pause=0.2)
    for full in field:
        samples.add(running()[full.namespace] - freed[full.namespace], "room to running", full.contender)
        [replicas] = cluster.list("ReplicaSet", full.namespace)
        is_woken = TOUCHED_ANNOTATION in replicas["metadata"]["annotations"]
        assert full.contender == BERTH or not is_woken, "Berth helped the other contender"


def _seconds_to_wake_all(cluster: Cluster, tenant: Tenant, deployments: int) -> float:
    with cluster.watching("Pod", tenant.namespace) as events:
        began = time.monotonic()
        cluster.patch(tenant.account, {"spec": {"overrides": None}}).must()
        eventually(lambda: len(events) >= deployments, 300)
    return events[deployments - 1]["at"] - began


def measure(size: Size, samples: Samples) -> list[Row]:
    """Both contenders share one control plane, and are refused during the same minute."""
    seconds, crowds = size(60, 1), size((10, 100), (1, 2))
    with (
        tempfile.TemporaryDirectory() as folder,
        started(Path(folder), "--nodes=1", "--replicas=2") as sandbox,
    ):
        cluster = sandbox.cluster
        _first_starts(cluster, size(20, 1), samples)
        field = [_filled(cluster, contender) for contender in in_turns([BUILT_IN, BERTH], size(10, 1))]
        crowded = {count: _crowded(cluster, count) for count in crowds}
        _until_refused(cluster, sum(crowds))
        _refuse_then_free(cluster, field, seconds, samples)
        for count, tenant in crowded.items():
            samples.add(_seconds_to_wake_all(cluster, tenant, count), "waking all", str(count))

    ours, (few, many) = ("room to running", BERTH), crowds
    return [
        Row(
            "From a new Deployment to its pod's binding, against built-in",
            samples.ratios(("first start", BERTH), ("first start", BUILT_IN)),
            1.3,
        ),
        Row(
            f"From room to a running pod after {seconds} s of refusals: times sooner than built-in",
            samples.ratios(("room to running", BUILT_IN), ours),
            10,
            at_least=True,
        ),
        Row("The same wait with Berth", [1000 * each for each in samples.values[ours]], 2000, unit="ms"),
        Row(
            f"Waking {many} Deployments of an account whose plan grows, against {few}",
            samples.ratios(("waking all", str(many)), ("waking all", str(few))),
            12,
        ),
    ]
