"""A ResourceLimit's life: written, listed, changed and deleted, by kubectl and by `berth limit`."""

import base64
import json

import pytest
import yaml

from tests.harness import objects
from tests.harness.objects import LIMIT, PARKED, PREFERRED, expression, pod, required, term, unique
from tests.harness.waiting import becomes, eventually, stays

FINALIZER = "berth.mcp/limit-in-use"
AFFINITY = {
    "nodeAffinity": required(term(expression("zone", "In", "a")))
    | {PREFERRED: [{"weight": 100, "preference": term(expression("disk", "Exists"))}]}
}


def finalizers(cluster, item):
    return cluster.reread(item)["metadata"].get("finalizers", [])


@pytest.mark.portable
@pytest.mark.parametrize("form", [objects.limit, objects.orchestrator_limit])
def test_kubectl_is_told_every_error_at_once(cluster, form):
    affinity = required(term(expression("a", "Gt", "x")))
    bad = form("bad", cluster.namespace(), cpu="2", cpu_limit="1", memroy="1Gi", node_affinity=affinity)

    message = cluster.kubectl("apply", "-f-", stdin=bad).failure()

    assert "data.cpu_limit: 1 is below the request, cpu: 2" in message
    assert "data.memroy: unknown key; did you mean memory?" in message
    assert (
        f"data.node_affinity.{objects.REQUIRED}.nodeSelectorTerms[0].matchExpressions[0].values: Gt needs"
        in message
    )
    good = cluster.create(form("good", bad["metadata"]["namespace"]))
    assert "data.cpu: 'x' is not a quantity" in cluster.patch(good, {"data": {"cpu": "x"}}).refusal(422)


def test_an_invalid_limit_that_got_in_while_berth_was_down_refuses_only_its_own_pods(cluster, sandbox):
    tenant, good = cluster.tenant(), cluster.limit()
    with sandbox.down(*sandbox.replicas):
        bad = cluster.create(objects.limit("bad", tenant.namespace, cpu="lots"))
        binary = {"binaryData": {"node_selector": base64.b64encode("a: b".encode("utf-16")).decode()}}
        wide = cluster.create(objects.limit("wide", tenant.namespace) | binary)

    refusal = cluster.post(pod(tenant.namespace, labels={LIMIT: "bad"})).refusal()

    assert (
        f"is invalid in ConfigMap {tenant.namespace}/resource-limit-bad: data.cpu: 'lots' is not a quantity"
        in refusal
    )
    assert cluster.post(pod(tenant.namespace, labels={LIMIT: good}, **PARKED)).ok
    assert "Invalid" in cluster.berth("limit", "list", "-n", tenant.namespace).must()
    assert cluster.patch(bad, {"metadata": {"finalizers": []}}).ok
    cluster.berth("limit", "update", "bad", "-n", tenant.namespace, "--cpu=1").must()
    assert cluster.post(pod(tenant.namespace, labels={LIMIT: "bad"}, **PARKED)).ok

    placed = pod(tenant.namespace, labels={LIMIT: "wide"}, **PARKED)
    assert "binaryData.node_selector: is not UTF-8" in cluster.post(placed).refusal()
    repair = ("limit", "update", "wide", "-n", tenant.namespace)
    assert "binaryData.node_selector" in cluster.berth(*repair, "--cpu=1").failure()
    cluster.berth(*repair, "--node-selector=a=b").must()
    assert "binaryData" not in cluster.reread(wide)
    assert cluster.post(placed).must()["spec"]["nodeSelector"]["a"] == "b"


def test_create_from_flags_writes_the_specified_form_in_berth_system(cluster):
    name = unique("limit")
    cluster.adopt(objects.limit(name))
    flags = (
        "--cpu=2 --memory=4Gi --cpu-limit=4 --node-selector=gpu=true,zone=a --volume=data=10Gi:fast "
        "--resource=seat=1"
    )

    cluster.berth(
        "limit", "create", name, *flags.split(), "--label=team=ml", "--description=GPU nodes"
    ).must()

    stored = cluster.get("ConfigMap", f"resource-limit-{name}", "berth-system")
    assert stored["data"] == {
        "cpu": "2",
        "memory": "4Gi",
        "cpu_limit": "4",
        "node_selector": '{"gpu":"true","zone":"a"}',
        "volumes": '{"data":{"size":"10Gi","storage_class":"fast"}}',
        "resources": '{"seat":"1"}',
    }
    labels = {
        objects.SPECIFIED: "resource-limit",
        "mcp-orchestrator.egoavara.net/managed": "true",
        "team": "ml",
    }
    shown = cluster.berth("limit", "get", name, "-ojson").json()
    assert (shown["name"], shown["description"], shown["labels"]) == (name, "GPU nodes", labels)
    assert (shown["createdAt"], shown["deletedAt"]) == (stored["metadata"]["creationTimestamp"], None)
    assert shown["limits"]["volumes"] == {"data": {"size": "10Gi", "storageClass": "fast"}}
    assert (
        "already exists"
        in cluster.berth("limit", "create", name, "--cpu=1", "--memory=1Gi", "--form=orchestrator").failure()
    )
    assert cluster.berth("limit", "update", "-f-", stdin=shown).code == 0
    assert cluster.reread(stored)["data"] == stored["data"]


def test_a_request_body_in_the_orchestrators_form_keeps_that_form_through_updates(cluster):
    namespace = cluster.namespace()
    body = {
        "name": "west",
        "description": "West",
        "limits": {"cpu": "2000m", "memory": "4Gi", "nodeAffinity": AFFINITY},
    }

    def limit(*arguments, **options):
        return cluster.berth("limit", *arguments, "-n", namespace, **options)

    def data():
        return {
            key: json.loads(each)
            for key, each in cluster.get("ConfigMap", "rl-west", namespace)["data"].items()
        }

    limit("create", "-f-", "--form=orchestrator", stdin=body).must()
    unset = dict.fromkeys(["cpu_limit", "memory_limit", "ephemeral_storage"]) | {
        "volumes": {},
        "node_selector": {},
    }
    assert data() == unset | {"cpu": "2000m", "memory": "4Gi", "node_affinity": AFFINITY}

    limit("update", "west", "--memory-limit=8Gi", "--unset=nodeAffinity").must()
    assert data() == unset | {"cpu": "2000m", "memory": "4Gi", "memory_limit": "8Gi", "node_affinity": None}
    limit("update", "-f-", stdin=yaml.safe_dump(objects.limit("west", namespace, cpu="1"))).must()
    assert data() == unset | {"cpu": "1", "memory": "64Mi", "node_affinity": None}
    assert limit("get", "west", "-ojson").json()["description"] == "West"


def test_the_command_checks_a_limit_before_it_writes(cluster):
    def create(name, *flags):
        return cluster.berth("limit", "create", name, "--cpu=1", "--memory=1Gi", *flags)

    errors = create("Bad_Name", "--cpu-limit=500m", "--label=a b=c", "--description", "x" * 2049).failure()

    assert [line.split(":")[0].strip() for line in errors.splitlines()[1:]] == [
        "metadata.name",
        "metadata.annotations.mcp-orchestrator.egoavara.net/description",
        "data.cpu_limit",
        "metadata.labels.a b",
    ]
    misspelt = cluster.berth("limit", "create", "-f-", stdin="name: x\nlimts: {cpu: 1, memory: 1Gi}")
    assert "<stdin>:2: unknown field 'limts'; did you mean limits?" in misspelt.failure(2)
    assert "--node-selector takes KEY=VALUE" in create("x", "--node-selector=gpu").failure(2)
    assert (
        "there is no ResourceLimit 'absent' in berth-system"
        in cluster.berth("limit", "get", "absent").failure()
    )


def test_list_by_label_query_and_in_pages(cluster):
    namespace = cluster.namespace()
    for name, form in zip("dcba", [objects.limit, objects.orchestrator_limit] * 2, strict=True):
        made = form(name, namespace)
        made["metadata"]["labels"]["tier"] = "gold" if name != "b" else "tin"
        cluster.create(made)

    def page(*flags):
        found = cluster.berth("limit", "list", "-n", namespace, "-ojson", *flags).json()
        return [each["name"] for each in found["data"]], found["endCursor"], found["hasNextPage"]

    assert page() == (["a", "b", "c", "d"], "d", False)
    assert page("-l", "tier in (gold)", "--first=2") == (["a", "c"], "c", True)
    assert page("-l", "tier in (gold)", "--first=2", "--after=c") == (["d"], "d", False)
    assert page("-l", "!tier") == ([], None, False)


@pytest.mark.portable
def test_a_limit_in_use_is_only_marked_and_goes_with_its_last_reference(cluster):
    name = cluster.limit(cpu="123m")
    stored = objects.limit(name)
    tenant = cluster.tenant(resourceLimitRules=[{"selector": {}, "resourceLimit": name}])
    template = cluster.create(objects.template("t", cluster.namespace(), name))
    becomes(lambda: finalizers(cluster, stored), [FINALIZER])

    message = cluster.berth("limit", "delete", name).must()

    assert f"used by Account {tenant.name}, template {template['metadata']['namespace']}/mt-t" in message
    assert cluster.berth("limit", "get", name, "-ojson").json()["deletedAt"]
    assert (
        cluster.dry_run(pod(tenant.namespace)).must()["spec"]["containers"][0]["resources"]["limits"]["cpu"]
        == "123m"
    )
    cluster.patch(tenant.account, {"spec": {"resourceLimitRules": None}}).must()
    stays(lambda: finalizers(cluster, stored), [FINALIZER])
    cluster.delete(template).must()
    becomes(lambda: cluster.reread(stored), None)


def test_force_deletes_a_limit_in_use_and_an_unused_one_just_goes(cluster):
    used, unused = cluster.limit(), cluster.limit()
    tenant = cluster.tenant(defaultResourceLimit=used)
    becomes(lambda: finalizers(cluster, objects.limit(used)), [FINALIZER])

    assert cluster.berth("limit", "delete", used, "--force", "-ojson").json() == {
        "success": True,
        "message": f"ResourceLimit {used} deleted; it was used by Account {tenant.name}",
    }
    assert cluster.berth("limit", "delete", unused).must() == f"ResourceLimit {unused} deleted\n"
    assert cluster.reread(objects.limit(used)) is cluster.reread(objects.limit(unused)) is None


def test_the_orchestrators_own_limit_keeps_its_finalizer_and_gets_none_of_ours(cluster):
    namespace, theirs = cluster.namespace(), "mcp-orchestrator.egoavara.net/resource-limit"
    made = objects.orchestrator_limit("theirs", namespace)
    made["metadata"]["finalizers"] = [theirs]
    stored, ours = cluster.create(made), cluster.create(objects.limit("ours", namespace))
    for name in ("theirs", "ours"):
        cluster.create(objects.template(name, namespace, name))
    becomes(lambda: finalizers(cluster, ours), [FINALIZER])
    cluster.berth("limit", "update", "theirs", "-n", namespace, "--cpu=1").must()

    assert (
        "is the orchestrator's, and is used by template"
        in cluster.berth("limit", "delete", "theirs", "-n", namespace).failure()
    )
    assert (
        f"waits for {theirs}" in cluster.berth("limit", "delete", "theirs", "-n", namespace, "--force").must()
    )
    assert finalizers(cluster, stored) == [theirs]


def test_a_finalizer_strands_neither_a_namespace_nor_an_unlabelled_config_map(cluster):
    tenant = cluster.tenant(defaultResourceLimit="own", namespaces=2)
    doomed, unlabelled = (cluster.create(objects.limit("own", each)) for each in tenant.namespaces)
    becomes(lambda: finalizers(cluster, doomed) + finalizers(cluster, unlabelled), [FINALIZER] * 2)

    cluster.delete(objects.namespace(tenant.namespace)).must()
    cluster.label(unlabelled, {objects.SPECIFIED: None}).must()

    becomes(lambda: finalizers(cluster, unlabelled), [])
    eventually(lambda: not (cluster.reread(doomed) or {"metadata": {}})["metadata"].get("finalizers"))


def test_what_get_prints_can_be_edited_and_goes_back_where_it_came_from(cluster):
    name, namespace = cluster.limit(cpu="100m"), cluster.namespace()
    flags = ["--cpu=1", "--memory=1Gi", "--label=a=1,b=2,c=3", "--description=old"]
    cluster.berth("limit", "create", name, "-n", namespace, *flags).must()
    edited = yaml.safe_load(cluster.berth("limit", "get", name, "-n", namespace).must())
    edited["limits"]["cpu"], edited["description"] = "2", ""
    del edited["labels"]["a"]

    found = cluster.berth("limit", "update", "-f-", "--label=b-", "-ojson", stdin=edited).json()

    assert (found["namespace"], found["limits"]["cpu"], found["description"]) == (namespace, "2", "")
    assert found["labels"].keys() & {"a", "b", "c"} == {"c"}
    assert cluster.reread(objects.limit(name))["data"]["cpu"] == "100m"


def test_a_yaml_body_keeps_the_text_that_was_typed(cluster):
    namespace = cluster.namespace()
    body = """
        name: 010
        description: Größe 日本
        labels: {release: 1.10, audited: no}
        limits:
          cpu: 0.50
          memory: 256Mi
          memoryLimit: null
          nodeSelector: {<<: {rack: 010}, driver: 535.10, gpu: yes, on: 1_0}
          tolerations: [{key: a, value: 1.0, effect: NoExecute, tolerationSeconds: 5}]
    """

    def limit(*arguments, **options):
        return cluster.berth("limit", *arguments, "-n", namespace, **options)

    shown = limit("create", "-f-", "-ojson", stdin=body).json()

    assert shown["limits"] == {
        "cpu": "0.50",
        "memory": "256Mi",
        "nodeSelector": {"rack": "010", "driver": "535.10", "gpu": "yes", "on": "1_0"},
        "tolerations": [{"key": "a", "value": "1.0", "effect": "NoExecute", "tolerationSeconds": 5}],
    }
    assert (shown["labels"]["release"], shown["labels"]["audited"]) == ("1.10", "no")
    assert "description: Größe 日本\n" in limit("get", "010").must()
    assert "data.node_selector.gpu: " in limit("update", "-f-", stdin=body.replace("yes", "")).failure()
    assert '"a\\u202Eb"' in limit("update", "010", "--description=a\u202eb", "-oyaml").must()


@pytest.mark.parametrize("form", [objects.limit, objects.orchestrator_limit])
def test_a_key_that_is_not_utf8_makes_the_limit_invalid(cluster, form):
    made = form("wide", cluster.namespace())
    binary = {"binaryData": {"tolerations": base64.b64encode("[]".encode("utf-16")).decode()}}
    cause = "binaryData.tolerations: is not UTF-8"

    assert cause in cluster.post(made | binary).refusal(422)
    assert cause in cluster.berth("limit", "create", "-f-", stdin=made | binary).failure()
    assert cause in cluster.patch(cluster.create(made), binary).refusal(422)


def test_a_limit_that_berth_writes_in_the_orchestrators_form_is_held_like_any_other(cluster):
    namespace = cluster.namespace()

    def limit(*arguments):
        return cluster.berth("limit", *arguments, "-n", namespace).must()

    limit("create", "made", "--cpu=1", "--memory=1Gi", "--form=orchestrator", "--node-affinity=")
    plain = objects.orchestrator_limit("plain", namespace)
    del plain["metadata"]["labels"]["app.kubernetes.io/managed-by"]
    cluster.create(plain)
    for name in ("made", "plain"):
        limit("update", name, "--cpu=2")
        stored = cluster.get("ConfigMap", f"rl-{name}", namespace)
        assert stored["metadata"]["labels"] == objects.orchestrator_limit(name)["metadata"]["labels"]
        assert stored["data"]["node_affinity"] == "null"
        template = cluster.create(objects.template(name, namespace, name))
        becomes(lambda stored=stored: finalizers(cluster, stored), [FINALIZER])
        assert "is marked for deletion, and keeps working" in limit("delete", name)
        cluster.delete(template).must()
        becomes(lambda stored=stored: cluster.reread(stored), None)
