"""`berth resource`, and the rules that the API server holds a ResourceSet to."""

import subprocess
import sys

import pytest
import yaml

from tests.harness.cluster import BERTH, EXAMPLES, ROOT, run
from tests.harness.collector import collecting
from tests.harness.load import at_once
from tests.harness.objects import pod, resource_set, small, unique
from tests.harness.waiting import becomes, eventually


@pytest.fixture
def name(cluster):
    """For a floating set, and a resource in it."""
    return cluster.adopt(resource_set(unique("pool")))["metadata"]["name"]


@pytest.fixture
def collector(cluster):
    return cluster.user(cluster.namespace(), cluster_roles=["berth-collector"])


def figures(cluster, name, *keys):
    entries = (cluster.get("ResourceSet", name) or {"spec": {}})["spec"].get("resources", {})
    return {
        each: tuple(entry.get(key) for key in keys or ("value", "version")) for each, entry in entries.items()
    }


def collect(name, *command, interval="0.5s"):
    return ["resource", "collect", "--floating", name, "--interval", interval, "--", *command]


@pytest.mark.portable
def test_the_api_server_refuses_a_change_whose_version_did_not_rise(cluster, name):
    stored = cluster.create(resource_set(name, **{name: {"value": 4, "version": 42}}))

    def change(**entry):
        return cluster.patch(stored, {"spec": {"resources": {name: entry or None}}})

    assert "42 is not above the stored 42" in change(value=5).refusal(422)
    assert "41 is not above the stored 42" in change(version=41).refusal(422)
    assert change(value=4, version=42).ok
    assert change(value=0.5, version=2**63 - 1).ok
    assert change().ok
    assert change(value=1, version=0).ok


def test_a_hosts_first_report_is_checked_against_floating_names(cluster, collector, name):
    node = cluster.node()
    cluster.adopt(resource_set(node))
    cluster.create(resource_set(name, **{name: 1}))
    eventually(lambda: name in str(cluster.list("ResourceSet", resourceVersion="0")))

    refusal = collector.berth("resource", "set", "--host", node, f"{name}=1").failure()

    assert f"{name} is already a floating resource" in refusal
    assert "admission webhook" not in refusal  # That one lets a name through while Berth is down.


@pytest.mark.portable
def test_the_api_server_refuses_what_could_never_work(cluster, name):
    cluster.create(resource_set(name, **{name: 1}))

    def refusal(type_="Floating", **resources):
        return cluster.dry_run(resource_set(unique("other"), type_, **resources)).refusal(422)

    assert "greater than or equal to 0" in refusal(x=-1)
    assert "must be of type number" in refusal(x="NaN")
    assert "no pod could request such a name" in refusal(**{"a/b": 1})
    assert "ttlSeconds needs observedAt" in refusal(x={"value": 1, "version": 1, "ttlSeconds": 5})
    assert f"already a floating resource in '{name}': a floating name lives in one set" in refusal(
        **{name: 1}
    )
    eventually(lambda: "a name is either host or floating" in refusal("Host", **{name: 1}))


def test_set_changes_all_of_its_values_or_none(cluster, collector, name):
    a, b = f"{name}-a", f"{name}-b"

    def publish(*arguments):
        return collector.berth("resource", "set", "--floating", name, *arguments)

    assert publish(f"{a}=10,outside=4", f"{b}=16Gi", "--ttl=1m30s").must() == (
        f"{name}: {a}=10,outside=4 (version 1, stale after 90 s)\n"
        f"{name}: {b}=16Gi,outside=0 (version 1, stale after 90 s)\n"
    )
    assert figures(cluster, name, "value", "usedOutside", "ttlSeconds") == {
        a: (10, 4, 90),
        b: (2**34, None, 90),
    }
    publish(f"{b}=0.5", "--version=42").must()
    before = cluster.get("ResourceSet", name)

    assert publish(f"{b}=0.5", "--version=42").code == 0
    assert "version 42 is already stored, with other figures" in publish(f"{b}=1", "--version=42").failure()
    assert (
        "version 7 is older than the stored version 42"
        in publish(f"{a}=1", f"{b}=1", "--version=7").failure()
    )
    assert "'NaN' is not a quantity" in publish(f"{a}=1", f"{b}=NaN").failure(2)
    assert cluster.get("ResourceSet", name) == before

    publish(f"{a}=9").must()
    assert figures(cluster, name, "value", "version", "usedOutside") == {a: (9, 2, None), b: (0.5, 42, None)}
    assert collector.patch(before, {"status": {"used": {}}}, "status").code == 403
    assert "lives in one set" in collector.berth("resource", "set", "--floating=other", f"{a}=1").failure()
    assert (
        "either host or floating" in collector.berth("resource", "set", "--host=node001", f"{a}=1").failure()
    )

    cluster.berth("resource", "delete", "--floating", name, a).must()
    assert list(figures(cluster, name)) == [b]
    assert f"does not publish {a}" in cluster.berth("resource", "delete", "--floating", name, a).failure()
    cluster.berth("resource", "delete", "--floating", name).must()
    assert cluster.get("ResourceSet", name) is None


def test_concurrent_writers_each_get_a_version_and_disturb_no_other_name(cluster, collector, name):
    def publish(number):
        run(
            [*BERTH, "resource", "set", "--floating", name, f"{name}={number}", f"{name}-{number}=1"],
            collector.kubeconfig,
        ).must()

    at_once(publish, range(8))

    stored = figures(cluster, name)
    assert stored.pop(name)[1] == 8
    assert stored == {f"{name}-{number}": (1, 1) for number in range(8)}


def test_a_host_goes_by_its_name_hostname_or_address(cluster, collector):
    gpu, addresses = unique("gpu"), [{"type": "InternalIP", "address": "127.0.9.1"}]
    node = cluster.node({"kubernetes.io/hostname": "rack1-7"}, status={"addresses": addresses})
    cluster.adopt(resource_set(node))

    def publish(host, *more):
        return collector.berth("resource", "set", "--host", host, f"{gpu}=1", *more)

    publish(node, "--address=2001:db8::1").must()
    for host in ("RACK1-7", "127.0.9.1", "2001:DB8:0::1"):
        publish(host).must()

    assert figures(cluster, node) == {gpu: (1, 4)}
    assert "unknown host 'rack9': no Node has that name, hostname or address" in publish("rack9").failure()
    assert "is a Node" in collector.berth("resource", "set", "--floating", node, "x=1").failure()


def test_a_reader_never_sees_half_of_an_update(cluster, collector, name, tmp_path):
    counter = f"n=0; while :; do n=$((n+1)); echo {name}-a=$n; echo {name}-b=$n; sleep 0.25; done"

    def values():
        rows = cluster.berth("resource", "snapshot", "-ojson").json()["resources"]
        return tuple(each["capacity"] for each in rows if each["set"] == name)

    with (
        cluster.watching("ResourceSet", fieldSelector=f"metadata.name={name}") as events,
        collecting(collector, tmp_path, *collect(name, "sh", "-c", counter, interval="5s")),
    ):
        eventually(lambda: figures(cluster, name))
        seen = set()
        eventually(lambda: seen.add(values()) or len(seen) > 5, pause=0)

    seen |= {
        tuple(each["value"] for each in event["object"]["spec"]["resources"].values()) for event in events
    }
    assert len(seen) > 4
    assert all(a == b for a, b in seen)


def test_the_snapshot_shows_holders_and_waiters(cluster, collector, name):
    namespace = cluster.namespace()
    collector.berth("resource", "set", "--floating", name, f"{name}=3,outside=0.5", "--ttl=1h").must()
    cluster.placed(cluster.create(pod(namespace, small(asks={name: 2}), name="holder")))
    cluster.parked(cluster.create(pod(namespace, small(asks={name: 1, "absent": 1}), name="waiter")))

    lines = cluster.berth("resource", "snapshot", "--holders", "--waiters").must().splitlines()

    assert lines[0].startswith("Snapshot at version ")
    assert " ".join(lines[1].split()) == "RESOURCE TYPE SET CAPACITY HELD OUTSIDE FREE VERSION AGE STALE"
    row = next(each.split() for each in lines if each.startswith(name))
    assert row[:8] == [name, "Floating", name, "3", "2", "0.5", "0.5", "1"]
    assert row[9:] == ["no"]
    text = " ".join(" ".join(lines).split())
    assert f"Holding {name} in {name}: {namespace}/holder (2)" in text
    assert f"Waiting for {name}: {namespace}/waiter" in text
    assert f"Nobody publishes absent. Waiting for it: {namespace}/waiter" in lines

    def held():
        """A collector may not list pods, and reads the set's status instead."""
        shown = collector.berth("resource", "snapshot", "-ojson").json()["resources"]
        return [each["held"] for each in shown if each["set"] == name]

    becomes(held, [2])


@pytest.mark.parametrize(
    "script",
    [
        "printf '# seats\\r\\nother-NAME=1\\r\\nNAME=2,outside=1\\r\\n'",
        """printf '{\\n"NAME": {"value": 2, "outside": 1},\\n'; sleep 0.3; echo '"other-NAME": "1Ki"}'""",
        "echo 2 NAME 1 other-NAME 16",
        "while :; do echo 1 NAME 1; sleep 0.3; done",
    ],
    ids=["assignments", "JSON", "elim", "elim that keeps running"],
)
def test_collect_feeds_scheduling_and_its_death_ends_new_grants(cluster, collector, name, tmp_path, script):
    namespace = cluster.namespace()
    first = cluster.create(pod(namespace, small(asks={name: 1})))

    with collecting(
        collector, tmp_path, *collect(name, "sh", "-c", script.replace("NAME", name), interval="0.6s")
    ) as errors:
        cluster.placed(first)
        eventually(lambda: figures(cluster, name)[name][1] >= 2)
    assert errors.read_text() == ""
    assert figures(cluster, name, "ttlSeconds")[name] == (2,)

    cluster.remove(first)
    eventually(
        lambda: [
            each
            for each in collector.berth("resource", "snapshot", "-ojson").json()["resources"]
            if each["name"] == name and each["stale"]
        ]
    )
    assert "is stale" in cluster.parked(
        cluster.create(pod(namespace, small(asks={name: 1}), schedulerName="berth"))
    )


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo NAME=1; sleep 0.2; echo NAME=0; sleep 0.3; exit 3", "it exited with status 3"),
        ("echo NAME=1; sleep 600", "it neither finished nor reported anew within 3 s"),
        ("echo NAME=1; echo cannot reach server", "its output cannot be read: 'cannot' is not NAME=VALUE"),
        ("yes NAME=1", "it printed more than 1 MiB at once"),
        ("true", "it printed no resource"),
    ],
    ids=["fails", "hangs", "rubbish", "floods", "silent"],
)
def test_a_bad_script_publishes_nothing_and_is_reported(
    cluster, collector, name, tmp_path, monkeypatch, script, cause
):
    # On a busy machine a script may repeat a name so late that it would pass for one that keeps running.
    patient = "import berth.__main__ as m, berth.collector as s\ns.SETTLED_SECONDS += 30\nm.main('berth')"
    monkeypatch.setattr("tests.harness.collector.BERTH", [sys.executable, "-c", patient])

    with collecting(collector, tmp_path, *collect(name, "sh", "-c", script.replace("NAME", name))) as errors:
        eventually(lambda: f"nothing new published: sh failed: {cause}" in errors.read_text())

    assert cluster.get("ResourceSet", name) is None


FLEXLM = [sys.executable, EXAMPLES / "collectors" / "flexlm.py", "--ours=solver-.*", "--"]


def test_a_seat_left_by_a_pod_that_is_gone_is_not_granted_and_a_reserved_one_is(cluster, name, tmp_path):
    namespace = cluster.namespace()
    lmstat = (
        "Users of cad_seat:  (Total of 1 license issued;  Total of 1 license in use)\n\n"
        "    app solver-old /dev/tty (v2) (lic1/27000 7), start Thu 12/31 8:00 (linger: 90 / 600)\n\n"
        "Users of mesh_seat:  (Total of 4 licenses issued;  Total of 4 licenses in use)\n\n"
        "    2 RESERVATIONs for HOST_GROUP cluster (lic1/27000)\n"
        "    1 RESERVATION for HOST solver-0 (lic1/27000)\n"
        "    1 RESERVATION for HOST_GROUP desktops (lic1/27000)\n"
    )

    with collecting(cluster, tmp_path, *collect(name, *FLEXLM, "echo", lmstat, interval="20s")):
        becomes(
            lambda: figures(cluster, name, "value", "usedOutside"), {"cad_seat": (1, 1), "mesh_seat": (4, 1)}
        )
        waiting = cluster.create(
            pod(namespace, small(asks={"cad_seat": 1}), name="solver-next", schedulerName="berth")
        )
        cluster.placed(cluster.create(pod(namespace, small(asks={"mesh_seat": 3}))))
        assert "cad_seat" in cluster.parked(waiting)


def test_an_elim_line_keeps_its_numbers_beside_text_and_negative_values(cluster, collector, name, tmp_path):
    with collecting(collector, tmp_path, *collect(name, "echo", f"3 os linux {name} 4 temp -5")) as errors:
        eventually(lambda: "left out: temp: -5 is negative" in errors.read_text())

    assert figures(cluster, name, "value") == {name: (4,)}


def test_the_flexlm_example_leaves_out_only_what_pods_hold(cluster, collector, name, tmp_path):
    script, namespace = FLEXLM, cluster.namespace()
    cluster.berth("resource", "set", "--floating", name, "solver=10").must()
    # By the sample, each of these two has checked out what the other holds.
    for host, seats in (("solver-0", 1), ("solver-7d9f-abcde", 2)):
        cluster.placed(cluster.create(pod(namespace, small(asks={"solver": seats}), name=host)))
    command = collect(name, *script, "cat", ROOT / "tests" / "data" / "lmstat.txt", interval="5s")

    with collecting(cluster, tmp_path, *command):
        becomes(
            lambda: figures(cluster, name, "value", "usedOutside"), {"solver": (10, 5), "mesher": (1, None)}
        )
    with collecting(collector, tmp_path, *command) as errors:
        eventually(lambda: "may not list pods" in errors.read_text())
    assert figures(cluster, name, "usedOutside")["solver"] == (7,)

    down = subprocess.run(
        [*script, "echo", "Cannot connect to license server system"], capture_output=True, text=True
    )
    assert (down.returncode, down.stdout) == (1, "")

    counted = ":  (Total of 2 licenses issued;  Total of 0 licenses in use)\n"
    lmstat = "".join(f"Users of {each}{counted}" for each in ("CFD_", "CFD2", "other"))
    picked = run([*script[:-1], "--features=CFD.*", "--", "echo", lmstat])
    assert picked.json() == {"CFD2": {"value": 2, "outside": 0, "checkouts": {}}}
    assert "'CFD_' skipped" in picked.err


def test_the_daemonset_example_is_accepted_and_its_command_publishes(cluster, collector, tmp_path):
    result = cluster.kubectl("apply", "--dry-run=server", "-f", EXAMPLES / "collectors")
    assert (result.code, result.err) == (0, "")
    node = cluster.node()
    cluster.adopt(resource_set(node))
    [spec] = yaml.safe_load((EXAMPLES / "collectors" / "daemonset.yaml").read_bytes())["spec"]["template"][
        "spec"
    ]["containers"]

    with collecting(collector, tmp_path, *(each.replace("$(NODE)", node) for each in spec["args"])):
        becomes(lambda: figures(cluster, node, "ttlSeconds"), {"swap": (90,)})


def test_a_hosts_set_that_a_collector_made_goes_with_its_node(cluster, collector, tmp_path):
    gpu, collected, by_hand = unique("gpu"), cluster.node(), cluster.node()
    cluster.adopt(resource_set(by_hand))
    collector.berth("resource", "set", "--host", by_hand, f"{gpu}=1").must()
    arguments = ("resource", "collect", "--host", collected, "--interval=1s", "--", "echo", f"{gpu}=1")

    with collecting(collector, tmp_path, *arguments) as errors:
        eventually(lambda: cluster.get("ResourceSet", collected))
        for node in (by_hand, collected):
            cluster.remove(cluster.get("Node", node))
        eventually(lambda: f"the Node {collected!r} is gone" in errors.read_text(), 60)

    assert cluster.get("ResourceSet", collected) is None
    assert cluster.get("ResourceSet", by_hand)
