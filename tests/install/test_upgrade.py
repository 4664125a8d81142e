"""Upgrading from the previous release while it is in use."""

import json
import shlex
import sys
from functools import partial

import pytest
import yaml
from kubernetes.utils import parse_quantity

from berth.install import install
from berth.install.manifests import pod_spec, settings_of
from berth.runtime.shipped import shipped
from berth.sandbox.control_plane import free_ports
from tests.harness import objects
from tests.harness.cluster import ROOT, run
from tests.harness.collector import collecting
from tests.harness.load import Churn, is_charged, peak
from tests.harness.local_node import empty_cluster, package_of
from tests.harness.objects import LIMIT, PARKED, pod, small
from tests.harness.releases import FIRST_RELEASE, PREVIOUS_RELEASE, check_out
from tests.harness.waiting import becomes, eventually

pytestmark = pytest.mark.faults

# Of the creates during an upgrade. Old and new replicas grant side by side, so none should have to wait.
MAX_THROTTLED_SHARE = 0.01
LIST_FLAGS = """
import typer

def walk(command, words):
    for parameter in command.params:
        for flag in (*parameter.opts, *parameter.secondary_opts):
            if flag.startswith("-"):
                print(*words, flag)
    for name in list(getattr(command, "commands", ())):
        walk(command.resolve_command(typer.Context(command), [name])[1], [*words, name])

walk(typer.main.get_command(app), [])
"""
# One process for all, since each would spend a second on its imports.
RUN_EACH = """
import json, sys
from typer.testing import CliRunner

results = [CliRunner().invoke(app, words, catch_exceptions=False) for words in json.load(sys.stdin)]
assert not any(result.exit_code for result in results), [result.output for result in results]
json.dump([result.stdout for result in results], sys.stdout)
"""
# The commands in the previous release's docs that have JSON output, and those that do not.
QUERIES = """
account list
account get acme
account get veteran
bill
check --account acme --cpu 1 --memory 2Gi --disk 10Gi
check -f {folder}/deployment.yaml
check --offline -f {folder}/setup.yaml -f {folder}/deployment.yaml
explain server -n acme
explain account/acme
limit get small
limit get first
limit list
recommend
refusals -A
report --account acme
resource queue seat
resource snapshot --holders --waiters
status
usage history server -n acme
usage history server -n veteran
usage show server -n acme -c main
usage show --account acme
"""
CHANGES = """
account create other --plan pro --namespace other-prod --namespace other-test
account update acme --override total.cpu=6
account update acme --mode enforce --dry-run
explain deploy/server -n acme
limit create gpu --cpu 2 --memory 4Gi --node-selector gpu=true --resource seat=1
limit update gpu --cpu 1
limit delete gpu
resource set --floating licences seat=10,outside=4 --ttl 5m
resource set --host node001 gpu=4 swap=16Gi
usage record -f {folder}/sample.json
report --html {folder}/report.html
enforcement observe
enforcement off
enforcement on
uninstall
"""


@pytest.fixture(scope="module")
def previous(tmp_path_factory):
    return check_out(PREVIOUS_RELEASE, tmp_path_factory.mktemp("previous"))


@pytest.fixture
def first(tmp_path_factory):
    return check_out(FIRST_RELEASE, tmp_path_factory.mktemp("first"))


def python(checkout, script, **options):
    """Run a script in which `app` is that checkout's command."""
    folder, package = package_of(checkout)
    command = [sys.executable, "-P", "-c", f"from {package}.cli.main import app\n{script}"]
    return run(command, PYTHONPATH=str(folder), **options)


def lines(commands, folder):
    return [
        shlex.split(line.format(folder=shlex.quote(str(folder)))) for line in commands.strip().splitlines()
    ]


def berth_of(checkout, cluster, folder, commands):
    """What each of a release's commands prints."""
    return python(checkout, RUN_EACH, kubeconfig=cluster.kubeconfig, stdin=lines(commands, folder)).json()


def fields(value, path=""):
    """Every field of a JSON answer that has a value."""
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in fields(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {found for item in value for found in fields(item, f"{path}[]")}
    return set() if value is None else {path}


def stored(cluster):
    """What users made, and the certificates, without what servers write beside it."""
    kinds = [("Plan",), ("Account",), ("ResourceSet",), ("Secret", "berth-system")]
    items = [item for kind in kinds for item in cluster.list(*kind)]
    limits = ("resource-limit-first", "resource-limit-small", "rl-old")
    items += [cluster.get("ConfigMap", name, "berth-system") for name in limits]
    return {
        item["metadata"]["uid"]: {key: item[key] for key in item.keys() - {"metadata", "status"}}
        for item in items
    }


def cpu(pod):
    limit = pod["spec"]["containers"][0]["resources"]["limits"]["cpu"]
    return {"cpu": parse_quantity(limit)} if is_charged(pod) else {}


def test_every_command_and_flag_is_still_there(previous):
    before, now = (set(python(tree, LIST_FLAGS).must().splitlines()) for tree in (previous, ROOT))

    assert "limit create --cpu" in before
    assert before - now == {"serve extender --volume-wait"}  # The changelog has the step.


def write_sample(folder, account):
    sample = {"containerId": f"{account}/server/main", "cpuUsageMilicores": 100, "memoryUsageBytes": 1 << 26}
    (folder / "sample.json").write_text(json.dumps(sample | {"accountId": account}))


def fill_as_the_first_release(cluster, first, folder):
    """Its definitions, roles and plans, and one of each thing that its commands store. No server runs."""
    for name in ("namespace", "crds", "rbac", "plans"):
        apply = (
            "apply",
            "--server-side",
            "--field-manager=berth-install",
            "-f",
            first / "manifests" / f"{name}.yaml",
        )
        eventually(lambda apply=apply: cluster.kubectl(*apply).must())
    commands = """
        limit create first --cpu 100m --memory 64Mi
        account create veteran --plan free --namespace veteran --override total.cpu=2
        resource set --floating first-licences first-seat=3
    """
    berth_of(first, cluster, folder, commands)
    eventually(lambda: cluster.get("ServiceAccount", "default", "veteran"))
    cluster.running(cluster.create(pod("veteran", small(), name="server")))
    write_sample(folder, "veteran")
    berth_of(first, cluster, folder, "usage record -f {folder}/sample.json")
    ledger = {"asOf": "1", "scope": ["veteran"], "reservations": ["a veteran/late b 0 cpu=100m pods=1"]}
    cluster.patch(objects.account("veteran"), {"status": ledger}, "status").must()


def fill(cluster, old_berth, folder):
    """One of each thing that the previous release stores, made through it."""
    team = objects.plan("team", total={"cpu": "4", "berth.mcp/*": 0, "berth.mcp/seat": 2, "pods": 20})
    cluster.create(team)
    cluster.create(objects.orchestrator_limit("old"))
    old_berth("""
        limit create small --cpu 250m --memory 256Mi
        account create acme --plan team --namespace acme --override total.cpu=5
        resource set --floating licences seat=1
        resource set --host node001 gpu=2
    """)
    eventually(lambda: cluster.get("ServiceAccount", "default", "acme"))
    asking = objects.container(asks={"seat": 1})
    holder = cluster.running(cluster.create(pod("acme", asking, name="server", labels={LIMIT: "small"})))
    waiter = cluster.create(pod("acme", small(asks={"seat": 1})))
    cluster.parked(waiter)
    write_sample(folder, "acme")
    old_berth("usage record -f {folder}/sample.json")
    (folder / "setup.yaml").write_text(
        yaml.safe_dump_all([team, objects.account("acme", "team"), objects.namespace("acme", "acme")])
    )
    (folder / "deployment.yaml").write_text(json.dumps(objects.workload("Deployment", "acme", small())))
    return holder, waiter


def test_an_installation_in_use_is_upgraded(first, previous, tmp_path, monkeypatch):
    with empty_cluster(tmp_path, {"berth:old": previous, "berth:new": ROOT}) as node:
        cluster, port = node.cluster, free_ports(1)[0]
        old_berth = partial(berth_of, previous, cluster, tmp_path)

        def adapted(manifests):
            return node.adapted(manifests, port, admission_replicas=2)

        manifests = adapted(shipped())
        monkeypatch.setattr(install, "shipped", lambda _: manifests)
        for file in (previous / "manifests").glob("*.yaml"):
            if file.name != "kustomization.yaml":
                file.write_text(yaml.safe_dump_all(adapted(list(yaml.safe_load_all(file.read_text())))))

        fill_as_the_first_release(cluster, first, tmp_path)
        assert (
            "release 0.2.0 first" in cluster.berth("install", "--image=berth:new", "--timeout=1s").failure()
        )
        assert cluster.list("Deployment", "berth-system") == []

        settings = {"BERTH_USAGE_INTERVAL": "1h", "BERTH_ALERT_THRESHOLD": "90"}
        old_berth("install --image=berth:old " + " ".join(f"--set={key}={settings[key]}" for key in settings))
        holder, waiter = fill(cluster, old_berth, tmp_path)
        busy = cluster.capped(cpu="200m")
        queries = lines(QUERIES, tmp_path)
        answers = [json.loads(text) for text in old_berth(QUERIES.lstrip().replace("\n", " -ojson\n"))]
        cluster.remove(objects.plan("pro"))
        before = stored(cluster)

        churn = Churn(cluster, busy.namespaces)
        with cluster.watching("Pod", busy.namespace) as events, churn.running():
            # An image that does not start leaves the previous release serving.
            stuck = cluster.berth("install", "--image=berth:mistyped", "--timeout=2s").failure()
            assert "berth-admission is rolling out" in stuck
            churn.go_on()
            assert churn.failures == []

            said = cluster.berth("install", "--image=berth:new", "--timeout=2m").must()

        assert set(churn.codes) <= {201, 403, 429}, churn.failures[-3:]
        assert churn.codes[429] <= MAX_THROTTLED_SHARE * churn.codes.total(), churn.codes
        assert peak(events, cpu)["cpu"] <= parse_quantity("200m")
        restored = cluster.get("Plan", "pro")
        assert restored["spec"]["surge"]["pods"] == 1
        assert stored(cluster).keys() - before.keys() == {restored["metadata"]["uid"]}
        assert stored(cluster).items() >= before.items()
        assert "Note: the Plan free lacks " in said
        [controller] = pod_spec(cluster.get("Deployment", "berth-controller", "berth-system"))["containers"]
        assert settings.items() <= settings_of(controller).items()
        for query, answer in zip(queries, answers, strict=True):
            if query[:2] in (["usage", "history"], ["limit", "get"]):
                assert cluster.berth(*query, "-ojson").json() == answer
        # After a slow upgrade, the earlier sample is too old to be shown as current use.
        cluster.berth("usage", "record", "-f", tmp_path / "sample.json").must()
        for query, answer in zip(queries, answers, strict=True):
            assert fields(answer) - fields(cluster.berth(*query, "-ojson").json()) == set(), query
            cluster.berth(*query).must()

        # The seat that the previous release granted is still held, and is handed on.
        assert cluster.node_of(waiter) is None
        gated = cluster.create(pod("default", small(asks={"seat": 1})))
        assert "scheduling gates" in cluster.parked(gated)
        cluster.remove(holder)
        cluster.placed(waiter)
        assert cluster.node_of(gated) is None
        cluster.remove(gated)
        becomes(lambda: cluster.get("Account", "acme")["status"]["used"].get("pods"), "1")
        assert "Insufficient CPU" in cluster.post(pod("acme", small(cpu="5"), **PARKED)).refusal()
        cluster.running(cluster.create(pod("acme", small(), name="server")))
        cluster.create(objects.workload("Deployment", "acme", small()))
        with collecting(cluster, tmp_path, "resource", "collect", "--host=node001", "--", "echo", "1 gpu 3"):
            becomes(lambda: cluster.get("ResourceSet", "node001")["spec"]["resources"]["gpu"]["value"], 3)
        for command in lines(CHANGES, tmp_path):
            cluster.berth(*command).must()
