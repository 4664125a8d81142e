"""Grants while the extender is killed, frozen, and lied to by the network."""

import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from berth.model.base import Key
from berth.model.journal import JOURNAL_LABEL, Intent, Target, journal_annotations
from berth.model.quantity import UNIT
from tests.harness import objects
from tests.harness.cluster import intents_in
from tests.harness.load import at_once, peak
from tests.harness.objects import PARKED, manifest, pod, resource_set, small, unique
from tests.harness.proxy import faulty_network
from tests.harness.waiting import becomes, eventually, stays

pytestmark = pytest.mark.faults

NODES = ("node001", "node002", "node003")


def test_200_pods_churn_through_10_licences_and_never_exceed_a_capacity(cluster, sandbox):
    namespace, licence, gpu = cluster.namespace(), cluster.licence(10), unique("gpu")
    for node in NODES:
        cluster.own(resource_set(node, "Host", **{gpu: 4}))
    shapes = itertools.cycle([{licence: 1}, {licence: 1, gpu: 1}, {gpu: 2}, {licence: 2, gpu: 3}])
    # These fill the licence and one host, which the churn might never do on a slow machine.
    filling = [pod(namespace, small(asks=asks)) for asks in [{licence: 1, gpu: 4}, *[{licence: 1}] * 9]]
    pods = [pod(namespace, small(asks=next(shapes))) for _ in range(200 - len(filling))]
    ran, stop, calls = set(), threading.Event(), itertools.count()

    def reap():
        """Half of the pods are deleted, and half finish."""
        while not stop.wait(0.3):
            for each in cluster.list("Pod", namespace, fieldSelector="status.phase=Running"):
                ran.add(each["metadata"]["name"])
                if len(ran) % 2:
                    cluster.delete(each)
                else:
                    cluster.patch(each, {"status": {"phase": "Succeeded"}}, "status")

    def more_ran():
        target = len(ran) + 15
        eventually(lambda: len(ran) >= target, 90)

    def held(each):
        node, limits = each["spec"].get("nodeName"), each["spec"]["containers"][0]["resources"]["limits"]
        if each["status"]["phase"] == "Succeeded":
            return {}
        if asks := each["metadata"].get("annotations", {}).get("berth.mcp/asks"):
            return {} if "schedulingGates" in each["spec"] else {"licences": int(asks.partition("=")[2])}
        if not node:
            return {}
        return {
            "licences": int(limits.get(f"berth.mcp/{licence}", 0)),
            node: int(limits.get(f"berth.mcp/{gpu}", 0)),
        }

    with (
        faulty_network(cluster, "berth-scheduler") as (faults, kubeconfig),
        sandbox.settings("extender", KUBECONFIG=kubeconfig),
        cluster.watching("Pod", namespace) as events,
        ThreadPoolExecutor() as pool,
    ):
        faults.lose_reply = lambda call: call.startswith(("POST", "PUT")) and next(calls) % 15 == 0
        for each in at_once(cluster.create, filling, workers=8):
            cluster.placed(each)
        at_once(cluster.create, pods, workers=8)
        reaper = pool.submit(reap)
        try:
            for _ in range(2):
                more_ran()
                sandbox.restart("extender", by=signal.SIGKILL)
                more_ran()
                timeouts = sandbox.log("berth-scheduler").count("Timeout exceeded")
                with sandbox.frozen("extender"):
                    eventually(
                        lambda seen=timeouts: sandbox.log("berth-scheduler").count("Timeout exceeded") > seen
                    )
            becomes(lambda: len(ran), 200, 240)
        finally:
            stop.set()
        reaper.result()

    highest = peak(events, held)
    assert highest.pop("licences") == 10
    assert max(highest.values()) == 4
    assert faults.lost > 10


def test_the_claim_of_an_extender_that_died_before_binding_expires(cluster, sandbox):
    licence = cluster.licence(2)
    # No scheduler will ever touch this pod, so only expiry can end its claim.
    orphan = cluster.own(pod("kube-system", small(asks={licence: 1}), **PARKED))
    unwritable = cluster.own(
        pod("kube-system", small(asks={licence: 1}), annotations=objects.unwritable(), **PARKED)
    )
    lines = []
    for metadata in (unwritable["metadata"], orphan["metadata"]):
        key, uid, version = Key("kube-system", metadata["name"]), metadata["uid"], metadata["resourceVersion"]
        seat = {f"berth.mcp/{licence}": UNIT}
        lines.append(Intent(uid, "pools", Target.POD, key, uid, seat, int(version), node=NODES[0]).to_line())
    labels, annotations = {JOURNAL_LABEL: "pools"}, journal_annotations(1, lines, ())
    cluster.own(
        manifest("coordination.k8s.io/v1", "Lease", unique("dead"), "berth-system", labels, annotations)
    )
    cluster.until_sets_are_heard()

    waiter = cluster.create(pod(cluster.namespace(), small(asks={licence: 1})))

    stays(lambda: cluster.node_of(waiter), None, 5)
    eventually(lambda: cluster.node_of(waiter), 80)
    assert cluster.reread(orphan)["metadata"]["resourceVersion"] != orphan["metadata"]["resourceVersion"]
    # The other could not be revoked, so it still holds its seat, and held up nothing.
    last = cluster.create(pod(cluster.namespace(), small(asks={licence: 1}), schedulerName="berth"))
    assert "not enough" in cluster.parked(last)


def test_a_claim_is_never_made_on_a_pod_as_it_was_before_its_wake(cluster, sandbox):
    """It would be void, and a waiter of lower priority could take the seat before it was made again."""
    licence = cluster.licence(0)
    waiter = cluster.create(pod(cluster.namespace(), small(asks={licence: 1}), schedulerName="berth"))
    cluster.parked(waiter)
    parked_at = int(cluster.reread(waiter)["metadata"]["resourceVersion"])

    with (
        faulty_network(cluster, "berth-scheduler") as (faults, kubeconfig),
        sandbox.settings("extender", KUBECONFIG=kubeconfig),
        cluster.watching("Lease", "berth-system", labelSelector=f"{JOURNAL_LABEL}=pools") as events,
    ):
        faults.silence_watch = lambda url: url.endswith("/pods")
        more = {"spec": {"resources": {licence: {"value": 1, "version": 2}}}}
        cluster.patch(resource_set(licence), more).must()
        cluster.placed(waiter)
        uid = waiter["metadata"]["uid"]
        claims = eventually(
            lambda: [each for event in events for each in intents_in(event["object"]) if each.uid == uid]
        )

    assert claims[0].after > parked_at
