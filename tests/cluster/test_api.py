"""The Python API, tenants' access, and objects that Berth cannot read."""

import ast
import asyncio
import copy
import json
from collections import Counter

import pytest

from berth import AlreadyExists, Berth, Incomplete, NotFound
from berth.cluster.client import Client
from tests.harness import objects
from tests.harness.cluster import Cluster
from tests.harness.docs import expected_output, python_examples
from tests.harness.objects import LIMIT, PARKED, manifest, pod, small, unique
from tests.harness.waiting import becomes, eventually


def using(cluster, work):
    async def connected():
        async with Berth.connect(kubeconfig=cluster.kubeconfig) as berth:
            return await work(berth)

    return asyncio.run(connected())


@pytest.fixture
def name(cluster):
    return cluster.adopt(objects.account(unique("acme")))["metadata"]["name"]


@pytest.fixture
def backend(cluster):
    """A ServiceAccount with the roles that the docs give a backend."""
    return cluster.user(
        "berth-system", roles=["berth-limit-editor"], cluster_roles=["berth-admin", "berth-backend"]
    )


def test_the_examples_in_the_docs_print_what_they_say(cluster, backend, name, capsys, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(backend.kubeconfig))
    cluster.adopt(objects.limit(f"{name}-small"))
    cluster.adopt(objects.resource_set(f"{name}-licences"))
    first, *others, whole_life = python_examples("backend.md", name)

    async def go_on(berth):
        for example in others:
            code = compile(example, "backend.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            await eval(code, {"berth": berth, "Berth": Berth})

    exec(first, {})
    using(backend, go_on)
    exec(whole_life.replace("globex", unique("globex")), {})

    assert capsys.readouterr().out.splitlines() == expected_output("\n".join([first, *others, whole_life]))


def test_applies_at_once_create_the_account_once_and_lose_no_change(cluster, name):
    namespace = cluster.adopt(objects.namespace(unique("ns")))["metadata"]["name"]

    async def work(berth):
        changes = [{"total": {size: "64Gi"}} for size in ("memory", "disk", "storage")]
        done = await asyncio.gather(
            *(
                berth.accounts.apply(name, plan="pro", namespaces=[namespace], overrides=each)
                for each in changes
            )
        )
        with pytest.raises(AlreadyExists):
            await berth.accounts.create(name)
        with pytest.raises(NotFound):
            await berth.accounts.update("absent", plan="pro")
        with pytest.raises(TypeError, match="did you mean namespaces"):
            await berth.accounts.apply(name, namespace=[namespace])
        return done

    assert Counter(change.outcome for change in using(cluster, work))["created"] <= 1
    stored = cluster.get("Account", name)
    assert stored["spec"]["overrides"] == {"total": dict.fromkeys(("memory", "disk", "storage"), "64Gi")}
    again = cluster.berth("account", "apply", name, "--plan=pro", "-n", namespace, "-ojson").json()
    assert (again["outcome"], again["labelled"]) == ("unchanged", [])
    assert cluster.get("Account", name)["metadata"]["generation"] == stored["metadata"]["generation"]
    assert cluster.berth("account", "delete", name, "--force", "-ojson").json()["released"] == [namespace]


def test_a_grant_covers_the_accounts_namespaces_as_they_come_and_go(cluster):
    mine, theirs, later = cluster.tenant(namespaces=2), cluster.tenant(), cluster.namespace()
    first, second = mine.namespaces
    cluster.create(pod(second, small(cpu="1"), **PARKED))
    cluster.create(manifest("v1", "PersistentVolumeClaim", "data", second, spec=objects.claim_spec("3Gi")))
    cluster.create(manifest("v1", "ServiceAccount", "portal", first))
    user = Cluster(cluster.kubeconfig_for("portal", first), cluster.scratch)

    def readable():
        return [
            each for each in (first, second, later, theirs.namespace) if user.may("list", "", "pods", each)
        ]

    cluster.berth("account", "grant", mine.name, "--group=team").must()
    granted = cluster.berth("account", "grant", mine.name, f"--service-account={first}/portal", "-ojson")
    assert [subject["name"] for subject in granted.json()["subjects"]] == ["team", "portal"]
    becomes(readable, [first, second])
    becomes(lambda: user.berth("account", "get", "-ojson").json()["used"].get("storage"), "3Gi")
    [reported] = user.berth("report", "-ojson").json()["accounts"]
    assert (reported["accountId"], reported["usedCpu"], reported["used"]["storage"]) == (
        mine.name,
        1000,
        "3Gi",
    )
    assert "forbidden" in user.berth("account", "get", theirs.name).failure()
    limited = pod(first, labels={LIMIT: cluster.limit()})
    eventually(lambda: user.berth("check", "-f-", stdin=limited).must())

    cluster.berth("account", "update", mine.name, "-n", later).must()
    cluster.berth("account", "update", theirs.name, "-n", second, "--move").must()
    becomes(readable, [first, later])
    admin = cluster.user(theirs.namespace, cluster_roles=["berth-admin"])
    assert (
        f"can still read {later}"
        in admin.berth("account", "update", mine.name, "--remove-namespace", later).err
    )

    cluster.berth("account", "revoke", mine.name, f"--service-account={first}/portal").must()
    becomes(readable, [])
    cluster.berth("account", "delete", mine.name, "--force").must()
    becomes(lambda: cluster.get("ClusterRoleBinding", f"berth-account-{mine.name}"), None, 60)


def test_a_backend_gives_edit_in_an_accounts_namespaces_and_nothing_more(cluster, backend):
    mine, theirs, outside, later = cluster.tenant(), cluster.tenant(), cluster.namespace(), unique("ns")
    cluster.create(manifest("v1", "ServiceAccount", "ci", mine.namespace))
    user = Cluster(cluster.kubeconfig_for("ci", mine.namespace), cluster.scratch)
    subject = f"--service-account={mine.namespace}/ci"

    def editable():
        places = (mine.namespace, later, theirs.namespace, outside)
        return [place for place in places if user.may("create", "apps", "deployments", place)]

    backend.berth("account", "grant", mine.name, subject, "--edit").must()
    access = backend.berth("account", "grant", mine.name, "--group=staff", "-ojson").json()
    assert [[found["name"] for found in access[key]] for key in ("subjects", "editors")] == [
        ["staff", "ci"],
        ["ci"],
    ]
    assert backend.berth("account", "update", mine.name, "-n", later, "-ojson").json()["warnings"] == []
    becomes(editable, [mine.namespace, later])
    backend.berth("account", "update", theirs.name, "-n", later, "--move").must()
    becomes(editable, [mine.namespace])
    backend.berth("account", "revoke", mine.name, subject).must()
    becomes(editable, [])

    rbac, labels = "rbac.authorization.k8s.io", {objects.ACCOUNT: theirs.name}
    own_role, editor = f"berth-account-{theirs.name}", f"berth-editor-{theirs.name}"

    def binding(name, namespace, role):
        reference = {"apiGroup": rbac, "kind": "ClusterRole", "name": role}
        kind = "RoleBinding" if namespace else "ClusterRoleBinding"
        return manifest(f"{rbac}/v1", kind, name, namespace, labels, roleRef=reference)

    def role(resource, more_labels=None, **rule):
        rules = [{"apiGroups": ["berth.mcp"], "resources": [resource], "verbs": ["get"], **rule}]
        return manifest(
            f"{rbac}/v1", "ClusterRole", own_role, None, labels | (more_labels or {}), rules=rules
        )

    assert backend.dry_run(binding(editor, theirs.namespace, "edit")).ok
    assert backend.dry_run(role("accounts", resourceNames=[theirs.name])).ok
    privileged = {"pod-security.kubernetes.io/enforce": "privileged"}
    for reply in (
        backend.dry_run(binding(own_role, None, "edit")),
        backend.dry_run(binding(own_role, None, "berth-admin")),
        backend.dry_run(binding(editor, theirs.namespace, "berth-admin")),
        backend.dry_run(binding(editor, outside, "edit")),
        backend.dry_run(binding(editor, "berth-system", "edit")),
        backend.dry_run(role("accounts")),
        backend.dry_run(role("statements", resourceNames=[f"{mine.name}-2027-01"])),
        backend.dry_run(role("plans", verbs=["patch"])),
        backend.dry_run(role("plans", {f"{rbac}/aggregate-to-view": "true"})),
        backend.dry_run(manifest("v1", "Namespace", unique("ns"), labels=labels | privileged)),
        backend.label(objects.namespace(theirs.namespace), privileged),
        backend.label(objects.namespace(outside), labels),
        backend.delete(objects.namespace(outside)),
        backend.delete(cluster.get("RoleBinding", "berth-settings-reader", "berth-system"), dryRun=["All"]),
    ):
        assert "a backend" in reply.refusal()


def test_a_caller_whose_namespace_has_no_account_must_name_one(cluster):
    assert "name an account: your namespace, default, belongs to none" in cluster.berth(
        "account", "get"
    ).failure(2)
    assert "name a group, a user or a service account" in cluster.berth("account", "grant", "x").failure(2)


@pytest.fixture
def later_schema(cluster):
    """As a later release might have it: a wider range, and a new field."""
    stored = cluster.get("CustomResourceDefinition", "accounts.berth.mcp")
    versions = copy.deepcopy(stored["spec"]["versions"])
    fields = versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    fields["region"] = {"type": "string"}
    del fields["overrides"]["properties"]["weight"]["maximum"]
    cluster.patch(stored, {"spec": {"versions": versions}}).must()
    eventually(lambda: cluster.dry_run(objects.account("probe", overrides={"weight": 10**7})).ok)
    yield
    cluster.patch(stored, {"spec": {"versions": stored["spec"]["versions"]}}).must()
    eventually(lambda: not cluster.dry_run(objects.account("probe", overrides={"weight": 10**7})).ok)


def test_an_unreadable_account_is_named_in_lists_and_mended_with_nothing_lost(cluster, later_schema):
    sound, broken, limit = cluster.tenant(), cluster.tenant(region="eu"), cluster.limit()
    for tenant in (sound, broken):
        cluster.create(pod(tenant.namespace, labels={LIMIT: limit}, **PARKED))
    cluster.patch(broken.account, {"spec": {"overrides": {"weight": 10**7, "total": {"pods": 3}}}}).must()
    cluster.berth("limit", "update", limit, "--cpu=200m").must()
    assert cluster.berth("limit", "list", "-ojson").json()["outdatedPods"] == {f"berth-system/{limit}": 1}

    for command in (["account", "list"], ["report"]):
        result = cluster.berth(*command, "-ojson")
        assert f"Account/{broken.name}: spec.overrides.weight" in result.failure()
        assert sound.name in json.dumps(json.loads(result.out))
    with pytest.raises(Incomplete) as raised:
        using(cluster, lambda berth: berth.accounts.list())
    assert raised.value.objects == (f"Account/{broken.name}",)

    assert f"FAIL  plans: Berth cannot read Account/{broken.name}" in cluster.berth("status").out
    eventually(lambda: not cluster.post(pod(broken.namespace), dry_run=True, retry=False).ok)

    cluster.berth("account", "update", broken.name, "--override=weight=").must()
    spec = cluster.reread(broken.account)["spec"]
    assert (spec["region"], spec["overrides"]) == ("eu", {"total": {"pods": 3}})
    assert broken.name in cluster.berth("account", "list").must()


def test_an_unreadable_resource_set_is_named_and_can_be_mended(cluster):
    name = unique("licence")
    cluster.own(
        objects.resource_set(name, **{name: {"value": 1, "version": 1, "observedAt": "0000-01-01T00:00:00Z"}})
    )

    for command in (["resource", "snapshot"], ["report"]):
        assert f"ResourceSet/{name}: spec.resources.{name}.observedAt" in cluster.berth(*command).failure()

    asking = pod("default", small(asks={name: 1}))
    assert f"Berth cannot read ResourceSet/{name}" in cluster.berth("check", "-f-", stdin=asking).err

    cluster.berth("resource", "set", "--floating", name, f"{name}=2").must()
    assert name in cluster.berth("resource", "snapshot").must()


def test_no_commands_requests_grow_with_the_accounts(cluster, monkeypatch):
    limit, sent, send = cluster.limit(), [], Client._send
    commands = [
        ["report"],
        ["account", "list"],
        ["refusals", "-A"],
        ["limit", "list"],
        ["limit", "update", limit, "--cpu=1", "--dry-run"],
        ["limit", "sync", limit, "--dry-run"],
        ["recommend"],
    ]

    def counted(client, method, path, query, *rest):
        if "continue" not in query:
            sent.append(path)
        return send(client, method, path, query, *rest)

    def requests_with_more_accounts(count):
        for _ in range(count):
            cluster.create(pod(cluster.tenant().namespace, labels={LIMIT: limit}, **PARKED))
        cluster.berth("limit", "update", limit, f"--memory={count}Gi").must()
        sent.clear()
        for command in commands:
            cluster.berth(*command).must()
        return len(sent)

    monkeypatch.setattr(Client, "_send", counted)
    assert requests_with_more_accounts(1) == requests_with_more_accounts(4) > 0
