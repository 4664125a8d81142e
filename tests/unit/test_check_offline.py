"""`berth check --offline`, on files as people save them."""

import json

import pytest
import yaml

from tests.harness import objects
from tests.harness.cluster import EXAMPLES, berth
from tests.harness.objects import small, workload

CLEAN = """\
apiVersion: v1
kind: Namespace
metadata:
  name: team
  labels: {berth.mcp/account: acme}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: resource-limit-small
  namespace: berth-system
  labels: {mcp-orchestrator.egoavara.net/type: resource-limit}
data:
  cpu: 200m
  memory: 64Mi
  ephemeral_storage_limit: 1Gi
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: server, namespace: team}
spec:
  replicas: 2
  template:
    metadata:
      labels: {berth.mcp/resource-limit: small, built: "2026-01-02"}
    spec:
      containers:
        - name: main
        - name: log
          resources:
            limits: {cpu: 50m}
"""
DOCUMENTS = list(yaml.safe_load_all(CLEAN))


def check(content, *flags):
    return berth("check", "--offline", "-f-", *flags, stdin=content)


def outcome(result):
    [found] = result.json()["workloads"]
    return found | {"source": None}


def test_it_needs_no_cluster_and_knows_the_shipped_plans():
    found = outcome(check(CLEAN, "-ojson"))

    assert (found["allowed"], found["plan"], found["resourceLimit"], found["nodes"]) == (
        True,
        "free",
        "small",
        None,
    )
    assert found["quotaLeft"] == {
        "cpu": "0",
        "memory": "128Mi",
        "disk": "2Gi",
        "pods": "8",
        "storage": "5Gi",
        "persistentvolumeclaims": "20",
    }
    assert found["warnings"] == []


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "# Source: chart\n---\n---\n" + CLEAN.replace("---", "---\n# nothing\n...\n---") + "---\n",
        CLEAN.replace("cpu: 50m", "cpu: 0.05")
        .replace("cpu: 200m", "cpu: 0.2")
        .replace('"2026-01-02"', "2026-01-02"),
        CLEAN.replace("- name: main", "- name: main\n          resources:") + "      nodeSelector: ~\n",
        CLEAN
        + "---\napiVersion: example.com/v1\nkind: Account\nspec: 7\n"
        + "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: other}\ndata: {a: [1]}",
        yaml.safe_dump_all(reversed(DOCUMENTS)),
        json.dumps(
            {"apiVersion": "v1", "kind": "List", "items": DOCUMENTS, "note": "\U0001f680 \\ud83d"},
            indent="\t",
        ),
        CLEAN.replace("{berth.mcp/account: acme}", "{berth.mcp/account: other, berth.mcp/account: acme}"),
        "\n".join(json.dumps(each, indent=2) for each in DOCUMENTS),
        "".join(map(json.dumps, DOCUMENTS)).encode("utf-16"),
        b"".join(json.dumps(each).encode("utf-8-sig") for each in DOCUMENTS),
        "\n---\n".join(map(json.dumps, DOCUMENTS)),
        b"---\n".join(each.encode("utf-8-sig") for each in CLEAN.split("---\n")),
    ],
    ids=[
        "CRLF",
        "BOM",
        "UTF-16",
        "comments and empty documents",
        "bare values",
        "nulls",
        "unrelated kinds",
        "any order",
        "a JSON list",
        "a repeated label",
        "a JSON stream",
        "a JSON stream on one line in UTF-16",
        "joined JSON files with BOMs",
        "JSON documents",
        "joined files with BOMs",
    ],
)
def test_a_file_as_people_save_it_gives_the_same_result(content):
    assert outcome(check(content, "-ojson")) == outcome(check(CLEAN, "-ojson"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CLEAN.replace("replicas: 2", "replicas: two"),
            "<stdin>:22: spec.replicas: Input should be a valid integer",
        ),
        (
            CLEAN.replace("cpu: 50m", "cpu: 50mb"),
            "<stdin>:31: spec.template.spec.containers[1].resources.limits.cpu: '50mb' is not",
        ),
        (CLEAN.replace("  replicas", "\treplicas"), "; it has a tab, so use plain spaces"),
        (
            CLEAN.replace("  replicas", "\xa0\xa0replicas"),
            "<stdin>:22: not valid YAML or JSON: a word starts",
        ),
        (CLEAN.replace("cpu: 50m", "cpu:\xa050m"), "; it has a no-break space, so use plain spaces"),
        (CLEAN.replace("Deployment", "Deploymnet"), "no Deploymnet in apps/v1; did you mean Deployment?"),
        (CLEAN.replace("apps/v1", "app/v1"), "Kubernetes has no Deployment in app/v1"),
        (CLEAN.replace("ConfigMap", "Configmap"), "no Configmap in v1; did you mean ConfigMap?"),
        (yaml.safe_dump(objects.plan(None)), "<stdin>:1: this Plan has no metadata.name"),
        (
            CLEAN.replace("apps/v1", "extensions/v1beta1"),
            "<stdin>:18: Kubernetes has no Deployment in extensions/v1beta1",
        ),
        (CLEAN.replace("containers:", "container:"), "<stdin>:22: Deployment/server has no containers"),
        (CLEAN.replace("kind: Namespace\n", ""), "<stdin>:1: not a Kubernetes object"),
        (CLEAN.encode() + b"# caf\xe9\n", "<stdin>:32: not UTF-8 text"),
        (yaml.safe_dump(objects.plan("p", total={"memroy": "1Gi"})), "<stdin>:7: total cannot hold 'memroy'"),
        (CLEAN.replace("---\n", ""), "<stdin>:6: not valid YAML or JSON: the key 'apiVersion' comes twice"),
        (CLEAN.replace("Deployment", "deployment"), "<stdin>:18: Kubernetes has no deployment in apps/v1"),
        (
            CLEAN.replace("resources:", "resource:"),
            "<stdin>:31: unknown field 'resource'; did you mean resources?",
        ),
        ('{"apiVersion": "v1", "kind": "Service"}\n\n{"kind": "Pod"}', "<stdin>:3: not a Kubernetes object"),
        ('{"a": 1}\n{"a": 2}\n{"a": "b" "c"}', "<stdin>:3: not valid YAML or JSON"),
        ("spec: !!bool foo", "a value does not suit its type"),
        ("", "the input holds no Kubernetes object"),
        ("[" * 1000, "nested over 100 deep"),
        ("a: &a [*a]", "has over 2,000,000 values"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)),
            "has over 2,000,000 values",
        ),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(1200)),
            "nested over 100 deep",
        ),
        (
            "a0: &a0 {}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: *a{n}}}\n" for n in range(1200)),
            "nested over 100 deep",
        ),
        (
            f"a: &a {'x' * 100_000}\nb: [{'*a,' * 100_000}]",
            "is larger than 32 MiB once its aliases are expanded",
        ),
    ],
    ids=[
        "type",
        "quantity",
        "tab",
        "no-break indent",
        "no-break space after a key",
        "misspelt kind",
        "misspelt-group",
        "misspelt core kind",
        "no name",
        "old version",
        "misspelt",
        "no kind",
        "Latin-1",
        "plan",
        "no separator",
        "kind in lower case",
        "misspelt resources",
        "no version in a stream",
        "broken stream",
        "tag",
        "empty",
        "deep",
        "cycle",
        "aliases",
        "a chain of aliases",
        "a chain of merges",
        "a large aliased scalar",
    ],
)
def test_a_broken_file_gets_its_name_and_line(content, message):
    assert message in check(content).failure(2)


@pytest.mark.parametrize(
    ("kind", "body", "message"),
    [
        ("Plan", "spec:\n  totals:\n    cpu: 1", "5: unknown field 'totals'; did you mean total?"),
        ("Plan", "spec: {percontainer: {}}", "4: unknown field 'percontainer'; did you mean perContainer?"),
        ("Plan", "spec: {per_container: {}}", "4: unknown field 'per_container'; did you mean perContainer?"),
        ("Plan", "specs: {}", "4: unknown field 'specs'; did you mean spec?"),
        ("Plan", "spec: {caps: {}}", "4: unknown field 'caps'; it takes perContainer, total, defaults,"),
        ("Plan", "spec: {total: {memroy: 1Gi}}", "4: total cannot hold 'memroy'; did you mean memory?"),
        ("Plan", "spec: {total: {count/pods: 1}}", "4: total cannot hold 'count/pods'; write pods"),
        ("Plan", "spec: {prices: {perHour: {count/jobs.batch: 1}}}", "A ResourceQuota can cap other things"),
        ("Plan", "spec: {requestShare: {cpu: 1.5}}", "a share must be from 0 to 1"),
        ("Account", "spec: {overide: {}}", "4: unknown field 'overide'; did you mean overrides?"),
        ("Account", "spec: {overrides: {totl: {}}}", "4: unknown field 'totl'; did you mean total?"),
        ("Account", "spec: {defaultResourcelimit: a}", "did you mean defaultResourceLimit?"),
        ("Account", "spec: {resourceLimitRules: [{selector: {matchLabel: {}}}]}", "mean matchLabels?"),
    ],
)
def test_a_misspelt_field_of_a_plan_or_an_account_is_not_read_as_no_cap(kind, body, message):
    content = f"apiVersion: berth.mcp/v1\nkind: {kind}\nmetadata: {{name: a, managedFields: []}}\n{body}"

    assert message in check(content).failure(2)


def test_workloads_share_their_accounts_room_across_files_and_folders(tmp_path):
    (tmp_path / "chart").mkdir()
    (tmp_path / "chart" / "values.yaml").write_text("kind: Deployment\nreplicas: 3\n")
    (tmp_path / "chart" / "Chart.yaml").write_text("apiVersion: v2\nname: chart\n")
    for name in ("a.yaml", "b.json"):
        (tmp_path / "chart" / name).write_text(
            json.dumps(workload("Job", None, small(cpu="300m"), name=name[0]))
        )

    result = berth("check", "--offline", "--account=acme", "-f", tmp_path)

    assert result.code == 1
    assert f"Job/a in default ({tmp_path}/chart/a.yaml:1): admitted" in result.out
    assert "b.json:1): 1 of 1 refused" in result.out
    assert (
        "The namespace is unknown: add it, or pass --account"
        in berth("check", "--offline", "-f", tmp_path).must()
    )
    assert "absent: No such file" in berth("check", "--offline", "-f", tmp_path / "absent").failure(2)
    (tmp_path / "c.yaml").write_text("kind: Job\nmetadata: {name: c}\n")
    assert "c.yaml:1: not a Kubernetes object" in berth("check", "--offline", "-f", tmp_path).failure(2)


def test_an_invalid_limit_fails_the_check_and_observe_mode_does_not():
    invalid = check(CLEAN.replace("memory: 64Mi", "memroy: 64Mi"))
    observed = check(
        CLEAN.replace("replicas: 2", "replicas: 3")
        + "---\n"
        + yaml.safe_dump(objects.account("acme", "free", mode="observe"))
    )

    assert (invalid.code, "data.memroy: unknown key; did you mean memory?" in invalid.out) == (1, True)
    assert "1 of 3 would be refused under enforcement" in observed.must()


def test_nodes_and_resources_may_come_from_the_files():
    nodes = yaml.safe_dump_all(objects.manifest("v1", "Node", f"node00{number}") for number in (1, 2))

    found = berth("check", "--offline", "-ojson", "-f", EXAMPLES / "tour", "-f-", stdin=nodes).json()[
        "workloads"
    ]

    assert {each["name"]: each["nodes"] for each in found}["vision"] == ["node002"]


def test_a_name_cannot_steer_the_terminal():
    said = check(workload("Job", "ns", name="a\x1b[2J\u202e[red]")).must()

    assert "Job/a\\x1b[2J\\u202e[red] in ns" in said


def test_the_items_of_a_typed_list_need_no_kind():
    found = check(
        {
            "apiVersion": "v1",
            "kind": "PodList",
            "items": [{"metadata": {"name": "p"}, "spec": {"containers": [small()]}}],
        },
        "-ojson",
    )

    assert outcome(found)["kind"] == "Pod"


def test_sizes_are_not_taken_beside_workloads_nor_without_their_unit():
    assert "not both" in check(CLEAN, "--account=acme", "--cpu=1").failure(2)
    assert "2048 is under 1Mi" in berth("check", "--offline", "--account=acme", "--memory=2048").failure(2)


def test_a_request_above_its_limit_fails_the_check_in_observe_mode_too():
    content = CLEAN.replace("{cpu: 50m}", "{cpu: 50m}\n            requests: {cpu: 60m}")

    result = check(content + "---\n" + yaml.safe_dump(objects.account("acme", "free", mode="observe")))

    assert (result.code, "Deployment/server in team (<stdin>:18): invalid" in result.out) == (1, True)
    assert "requests.cpu of container 'log' (60m) is above its limit (50m)" in result.out


def test_a_daemon_set_with_no_nodes_says_that_it_is_judged_as_one_pod():
    daemons, node = workload("DaemonSet", "ns"), objects.manifest("v1", "Node", "a")

    assert "Warning: No Nodes are known, so DaemonSet/server is judged as one pod" in check(daemons).must()
    assert outcome(check([daemons, node], "-ojson"))["warnings"] == []


def test_a_plans_other_fields_are_not_taken_for_sizes():
    plan = objects.plan("p", maxPriority=5, weight=2, surge={"pods": 1}, total={"cpu": "1", "storage": "1Gi"})

    said = check([plan, objects.account("acme", "p", overrides={"weight": 3})], "--account=acme", "--cpu=1")

    assert said.must().startswith("It fits")


def test_the_shipped_plans_can_be_among_the_files():
    plans = (EXAMPLES.parent / "manifests" / "plans.yaml").read_text()

    assert outcome(check(f"{plans}---\n{CLEAN}", "-ojson"))["allowed"]
