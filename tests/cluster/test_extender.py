"""The extender as others may set it up, and calls that a scheduler makes only when things go wrong."""

import json
import subprocess

import pytest
import requests
import yaml

from tests.harness.cluster import BERTH, EXAMPLES, run
from tests.harness.load import at_once
from tests.harness.objects import PARKED, container, manifest, pod, resource_set, small, unique
from tests.harness.sandbox import is_ready
from tests.harness.servers import Authority, served
from tests.harness.waiting import becomes, eventually, stays


def call(url, verb, body, **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.post(
            f"{url}/{verb}", data=body if isinstance(body, bytes) else json.dumps(body), timeout=30, **options
        )


def bind(url, made, node, **changes):
    metadata = made["metadata"]
    body = {
        "PodName": metadata["name"],
        "PodNamespace": metadata["namespace"],
        "PodUID": metadata["uid"],
        "Node": node,
    }
    return call(url, "bind", body | changes).json()["Error"]


def unwatched(cluster, **asks):
    """A pod that Berth does not route and no scheduler takes, so that the test alone binds it."""
    return cluster.own(pod("kube-system", small(asks=asks), **PARKED))


def held(cluster, name):
    return list(cluster.get("ResourceSet", name).get("status", {}).get("used", {}).values())


def test_bind_is_safe_to_repeat_and_checks_the_pod(cluster, sandbox):
    url, licence = sandbox.addresses["extender"], cluster.licence(1)
    cluster.until_sets_are_heard()
    made = unwatched(cluster, **{licence: 1})

    assert bind(url, made, "node001", PodUID="another") == "the pod is gone"
    assert at_once(lambda _: bind(url, made, "node001"), range(5)) == [""] * 5
    assert bind(url, made, "node001") == ""
    assert bind(url, made, "node002") == "the pod is already bound to node001"
    becomes(lambda: held(cluster, licence), ["1"])


def test_two_extenders_never_grant_one_seat_twice(cluster, sandbox, tmp_path):
    licence = cluster.licence(5)
    pods = [unwatched(cluster, **{licence: 1}) for _ in range(30)]

    with served("extender", cluster.kubeconfig_for("berth-scheduler", "berth-system"), tmp_path) as second:
        eventually(lambda: is_ready(second.health))
        urls = [sandbox.addresses["extender"], f"http://127.0.0.1:{second.port}"] * 15
        errors = at_once(lambda each: bind(*each, "node001"), zip(urls, pods, strict=True))

    assert errors.count("") == 5 == sum(bool(cluster.node_of(each)) for each in pods)


def test_a_bind_that_one_set_refuses_holds_nothing_of_the_others(cluster, sandbox):
    first, second = sorted([unique("a"), unique("b")])
    cluster.own(resource_set(first, **{first: 1}))
    cluster.own(resource_set(second, **{second: 0}))
    cluster.until_sets_are_heard()
    made = unwatched(cluster, **{first: 1, second: 1})

    assert bind(sandbox.addresses["extender"], made, "node001") == f"not enough berth.mcp/{second} is free"

    assert bind(sandbox.addresses["extender"], unwatched(cluster, **{first: 1}), "node001") == ""


def test_a_name_in_two_floating_sets_grants_nothing(cluster, sandbox):
    namespace, licence = cluster.namespace(), cluster.licence(5)
    with sandbox.down(*sandbox.replicas):
        rival = cluster.own(resource_set(unique("rival"), **{licence: 5}))
    cluster.until_sets_are_heard()

    waiter = cluster.create(pod(namespace, small(asks={licence: 1}), schedulerName="berth"))

    assert f"conflicting ResourceSets publish berth.mcp/{licence}" in cluster.parked(waiter)
    cluster.delete(rival).must()
    cluster.placed(waiter)


@pytest.mark.parametrize("verb", ["filter", "prioritize", "preempt", "bind"])
def test_a_malformed_call_gets_a_400(sandbox, verb):
    for body in (
        b"",
        b"{",
        b"{}",
        {"pod": {}, "nodenames": []},
        {"Pod": {}, "Nodes": {"items": [7]}, "NodeNameToVictims": 1},
    ):
        response = call(sandbox.addresses["extender"], verb, body)
        assert (response.status_code, response.text.startswith(f"not a {verb} request: ")) == (400, True)


def test_off_loopback_it_does_not_start_without_client_certificates(cluster):
    # Never reached: the check comes before the socket is opened.
    result = run(
        [*BERTH, "serve", "extender", "--listen=:0", "--health-listen=127.0.0.1:0"], cluster.kubeconfig
    )

    assert "off loopback it needs --client-ca" in result.failure(2)


def test_a_scheduler_of_ones_own_with_managed_resources_whole_nodes_and_tls(cluster, sandbox, tmp_path):
    name, gpu, authority = unique("own"), unique("gpu"), Authority(tmp_path)
    client, pool = authority.issue("kube-scheduler"), {"pool": name}
    small_node = {"allocatable": {"cpu": "1", "memory": "1Gi", "ephemeral-storage": "1Gi", "pods": "9"}}
    nodes = [cluster.node(pool, status=small_node) for _ in range(3)]
    for node, count in zip(nodes, (2, 4), strict=False):
        cluster.own(resource_set(node, "Host", **{gpu: count}))
    high = cluster.own(manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=100))["metadata"]["name"]
    kubeconfig = cluster.kubeconfig_for("berth-scheduler", "berth-system")

    def create(cpu, count=0, **spec):
        main = container(cpu=cpu, asks={gpu: count} if count else None)
        return cluster.own(pod("kube-system", main, schedulerName=name, nodeSelector=pool, **spec))

    with served(
        "extender", kubeconfig, tmp_path, "--tls-dir", authority.issue(), "--client-ca", authority.file
    ) as server:
        eventually(lambda: is_ready(server.health))
        url = f"https://127.0.0.1:{server.port}"
        assert call(url, "bind", {}, verify=authority.file).status_code == 401

        # The documented example, with only its addresses and names changed.
        config = yaml.safe_load((EXAMPLES / "own-scheduler.yaml").read_bytes())
        config |= {
            "clientConnection": {"kubeconfig": str(cluster.kubeconfig)},
            "leaderElection": {"leaderElect": False},
        }
        config["profiles"][0]["schedulerName"] = name
        config["extenders"][0] |= {
            "urlPrefix": url,
            "nodeCacheCapable": False,
            "tlsConfig": {
                "caFile": str(authority.file),
                "certFile": f"{client}/tls.crt",
                "keyFile": f"{client}/tls.key",
            },
        }
        config["extenders"][0]["managedResources"][0]["name"] = f"berth.mcp/{gpu}"
        (tmp_path / "config.json").write_text(json.dumps(config))
        program = (sandbox.folder / "bin" / "kubectl").resolve().with_name("kube-scheduler")
        with subprocess.Popen(
            [program, f"--config={tmp_path}/config.json", "--secure-port=0"], stderr=subprocess.DEVNULL
        ) as scheduler:
            try:
                assert cluster.placed(create("100m", 1)) == nodes[1]
                assert cluster.placed(create("100m", 3)) == nodes[1]
                assert "not enough" in cluster.parked(create("100m", 3))
                fillers = [create("800m") for _ in nodes]
                assert sorted(map(cluster.placed, fillers)) == sorted(nodes)
                # Evicting would make room on any node, but only the first has the resource left.
                assert cluster.placed(create("800m", 2, priorityClassName=high)) == nodes[0]
                stays(lambda: sum(bool(cluster.reread(each)) for each in fillers), 2, 0.3)
            finally:
                scheduler.kill()
