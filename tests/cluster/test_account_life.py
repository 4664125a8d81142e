"""Suspending, resuming, downgrading, trimming and deleting an account."""

import json
import signal
import subprocess

import pytest

from berth.api.accounts import deletion
from tests.harness import objects
from tests.harness.cluster import BERTH, Cluster, environment
from tests.harness.objects import PARKED, manifest, pod, small, unique, workload
from tests.harness.waiting import becomes, eventually

HELD = {"finalizers": ["example.com/hold"]}
STOP_DELAY = "sandbox.berth.mcp/stop-delay"
WILDCARD = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}


def condition(cluster, item, name):
    conditions = cluster.reread(item).get("status", {}).get("conditions", [])
    return next((found for found in conditions if (found["type"], found["status"]) == (name, "True")), {})


def live(cluster, namespace):
    pods = cluster.list("Pod", namespace)
    return [made for made in pods if "deletionTimestamp" not in made["metadata"]]


def apps(cluster, namespace):
    return sorted(made["metadata"].get("labels", {}).get("app", "") for made in live(cluster, namespace))


def test_a_suspension_ends_every_pod_whatever_its_tenant_does_and_a_resume_wakes_every_workload(cluster):
    tenant = cluster.tenant(mode="observe", overrides={"total": {"cpu": "64"}})
    namespace, seat, mark = tenant.namespace, cluster.licence(1), {unique("mark"): "yes"}
    cluster.node(labels=mark)
    ignore = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    kinds = {
        "Deployment": {},
        "StatefulSet": {},
        "DaemonSet": {},
        "Job": {"backoffLimit": 0, "podFailurePolicy": ignore},
    }
    for kind, spec in kinds.items():
        cluster.create(
            workload(kind, namespace, small(), name=kind.lower(), pod_spec={"nodeSelector": mark}, **spec)
        )
    fragile = cluster.create(workload("Job", namespace, small(), name="fragile", backoffLimit=0))
    budget = {"maxUnavailable": 0, "selector": {}}
    cluster.create(manifest("policy/v1", "PodDisruptionBudget", "all", namespace, spec=budget))
    claim = cluster.create(objects.claim(namespace, "1Gi"))
    slow = cluster.create(
        pod(
            namespace,
            small(),
            name="slow",
            annotations={STOP_DELAY: "never"},
            terminationGracePeriodSeconds=3600,
        )
    )
    holder = pod(namespace, small(asks={seat: 1}), name="holder")
    holder["metadata"] |= HELD
    cluster.running(cluster.create(holder))
    cluster.create(pod(namespace, small(asks={seat: 1}), name="waiter"))
    next_in_line = cluster.create(pod(cluster.tenant().namespace, small(asks={seat: 1})))
    becomes(lambda: sum(made["status"]["phase"] == "Running" for made in live(cluster, namespace)), 7)
    user = cluster.user(namespace, rules=[WILDCARD])

    *lost, last = cluster.berth("account", "suspend", tenant.name).must().splitlines()

    assert last == f"Account {tenant.name} suspended, with 8 pod(s) to end"
    assert [line.partition(" will not come back: ")[2][:13] for line in lost] == [
        "its Job fails",
        *["it has no con"] * 3,
    ]
    for refused in (pod(namespace, small()), objects.claim(namespace, "1Gi")):
        assert user.post(refused).refusal().startswith("The account is suspended")
    assert "suspended" in cluster.berth("check", "--account", tenant.name, "--cpu=1m").out
    assert user.patch(tenant.account, {"spec": {"suspended": False}}).code == 403
    becomes(lambda: live(cluster, namespace), [])
    assert cluster.reread(slow)["metadata"]["deletionGracePeriodSeconds"] == 600
    assert condition(cluster, slow, "DisruptionTarget")["reason"] == "AccountSuspended"
    cluster.placed(next_in_line)
    eventually(lambda: condition(cluster, fragile, "Failed"))
    becomes(lambda: condition(cluster, tenant.account, "Suspended").get("reason"), "PodsRemain")
    assert "Suspended since 20" in cluster.berth("account", "get", tenant.name).must()
    assert "deletionTimestamp" not in cluster.reread(claim)["metadata"]
    assert cluster.berth("account", "suspend", tenant.name, "-ojson").json()["outcome"] == "unchanged"
    busy = cluster.namespace()
    cluster.create(pod(busy, **PARKED))
    assert "would end 1 pod(s)" in cluster.berth("account", "update", tenant.name, "-n", busy).failure()

    assert cluster.berth("account", "resume", tenant.name).must() == f"Account {tenant.name} resumed\n"

    becomes(lambda: apps(cluster, namespace), sorted(kind.lower() for kind in kinds))
    for kind in ("ReplicaSet", "StatefulSet", "DaemonSet"):
        [woken] = cluster.list(kind, namespace)
        eventually(
            lambda woken=woken: (
                "berth.mcp/touched" in cluster.reread(woken)["metadata"].get("annotations", {})
            )
        )
    becomes(lambda: condition(cluster, tenant.account, "Suspended"), {})
    cluster.patch(holder, {"metadata": {"finalizers": None}}).must()


def test_a_lowered_plan_is_flagged_everywhere_and_a_trim_evicts_what_its_dry_run_lists(cluster, tmp_path):
    plan = cluster.own(objects.plan(unique("plan")))
    tenant, _ = (cluster.tenant(plan["metadata"]["name"]) for _ in range(2))
    name, namespace = tenant.name, tenant.namespace
    cluster.create(
        workload("Deployment", namespace, small(cpu="100m"), name="web", replicas=3, pod_spec=PARKED)
    )
    cluster.create(workload("Deployment", namespace, small(cpu="100m"), name="api", pod_spec=PARKED))
    cluster.create(pod(namespace, small(cpu="1"), name="wide", **PARKED))
    claim = cluster.create(objects.claim(namespace, "2Gi"))
    becomes(lambda: cluster.used_cpu(tenant), "1400m")
    lowered = {"spec": {"perContainer": {"cpu": "500m"}, "total": {"cpu": "200m", "storage": "1Gi"}}}

    warnings = cluster.patch(plan, lowered).warnings

    assert warnings[0].startswith("This puts 1 account(s) over the plan")
    assert name in warnings[1]
    cause = cluster.berth("account", "get", name, "-ojson").json()["overPlan"]["cause"]
    assert f"such as {namespace}/wide, exceeds the per-container max (500m)" in cause
    assert "cpu (1400m) exceeds the total (200m)" in cause
    becomes(lambda: condition(cluster, tenant.account, "OverPlan").get("message"), cause)
    since = condition(cluster, tenant.account, "OverPlan")["lastTransitionTime"]
    page = tmp_path / "report.html"
    cluster.berth("report", "--account", name, "--html", page).must()
    commands = (["account", "get", name], ["explain", f"account/{name}"], ["report", "--account", name])
    for text in (page.read_text(), *(cluster.berth(*command).must() for command in commands)):
        assert f"since {since}" in text
        assert cause in " ".join(text.split())

    admin = cluster.user(cluster.namespace(), cluster_roles=["berth-admin"])
    planned = json.loads(admin.berth("account", "trim", name, "--dry-run", "-ojson").out)
    assert len(live(cluster, namespace)) == 5
    trimmed = admin.berth("account", "trim", name, "-ojson")

    assert (trimmed.code, json.loads(trimmed.out)) == (1, planned | {"dryRun": False})
    assert planned["remaining"] == ["storage (2Gi) exceeds the total (1Gi)"]
    assert apps(cluster, namespace) == ["api", "web"]
    becomes(lambda: condition(cluster, tenant.account, "OverPlan")["message"], planned["remaining"][0])
    assert condition(cluster, tenant.account, "OverPlan")["lastTransitionTime"] == since
    cluster.remove(claim)
    assert cluster.berth("account", "trim", name).must() == f"Account {name} fits its plan\n"
    becomes(lambda: condition(cluster, tenant.account, "OverPlan"), {})

    cluster.berth("account", "update", name, "--mode=observe", "--override=total.pods=1").must()
    assert "would come straight back" in cluster.berth("account", "trim", name).failure()
    becomes(lambda: len(live(cluster, namespace)), 4)
    assert "4 pod(s) run on with no quota" in cluster.berth("account", "delete", name, "--force").must()


def test_a_trim_during_an_update_ends_what_its_dry_run_lists_and_then_fits(cluster):
    tenant = cluster.capped(cpu="300m")
    web = cluster.create(workload("Deployment", tenant.namespace, small(cpu="100m"), name="web", replicas=2))
    cluster.create(workload("Deployment", tenant.namespace, small(cpu="100m"), name="db"))
    becomes(lambda: cluster.reread(web)["status"].get("readyReplicas"), 2)
    becomes(lambda: apps(cluster, tenant.namespace), ["db", "web", "web"])
    never_ready = {"metadata": {"annotations": {"sandbox.berth.mcp/ready-delay": "never"}}}
    cluster.patch(web, {"spec": {"template": never_ready}}).must()
    becomes(lambda: len(live(cluster, tenant.namespace)), 4)
    cluster.berth("account", "update", tenant.name, "--override=total.cpu=200m").must()

    planned = cluster.berth("account", "trim", tenant.name, "--dry-run", "-ojson").json()

    assert (len(planned["pods"]), planned["remaining"]) == (2, [])
    assert cluster.berth("account", "trim", tenant.name, "-ojson").json() == planned | {"dryRun": False}
    assert set(apps(cluster, tenant.namespace)) == {"db", "web"}


@pytest.mark.parametrize("interruption", ["SIGTERM", "a larger plan"])
def test_a_trim_that_is_overtaken_ends_no_pod_and_claims_none(cluster, sandbox, interruption):
    tenant = cluster.capped(cpu="20m")
    for _ in range(2):
        cluster.create(pod(tenant.namespace, small(), **PARKED))
    cluster.berth("account", "update", tenant.name, "--override=total.cpu=10m").must()
    command, variables = [*BERTH, "account", "trim", tenant.name], environment(cluster.kubeconfig)

    def is_asked():
        return "berth.mcp/trim" in cluster.reread(tenant.account)["metadata"].get("annotations", {})

    with sandbox.down("controller", by=signal.SIGTERM):
        trimming = subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True)
        eventually(is_asked)
        if interruption == "SIGTERM":
            trimming.terminate()
            assert (trimming.wait(), is_asked()) == (128 + signal.SIGTERM, False)
        else:
            cluster.berth("account", "update", tenant.name, "--override=total.cpu=20m").must()

    said = "" if interruption == "SIGTERM" else f"Account {tenant.name} fits its plan\n"
    assert (trimming.communicate()[0], len(live(cluster, tenant.namespace))) == (said, 2)


def test_an_account_leaves_with_its_namespaces_and_no_finalizer_of_its_tenant_keeps_it(cluster):
    tenant = cluster.tenant(namespaces=2)
    kept, interrupted = tenant.namespaces
    cluster.running(cluster.create(pod(kept, small())))
    held = manifest("v1", "ConfigMap", "held", kept)
    held["metadata"] |= HELD
    cluster.create(held)
    claim = objects.claim(kept, "1Gi")
    claim["metadata"] |= HELD
    claim = cluster.create(claim)
    becomes(lambda: cluster.reread(tenant.account).get("status", {}).get("used", {}).get("storage"), "1Gi")
    leave = ("account", "delete", tenant.name, "--delete-namespaces", "-ojson")
    assert "both kept and deleted" in cluster.berth(*leave, "--force").failure(2)
    cluster.delete(objects.namespace(interrupted)).must()

    first = cluster.berth(*leave).json()

    assert (first["outcome"], first["deletedNamespaces"]) == ("deleting", [kept])
    assert cluster.berth(*leave).json()["deletedNamespaces"] == []
    for too_late in (["resume", tenant.name], ["apply", tenant.name, "-n", unique("ns")]):
        assert f"{tenant.name!r} is being deleted" in cluster.berth("account", *too_late).failure()
    cluster.patch(claim, {"metadata": {"finalizers": None}}).must()
    becomes(lambda: cluster.reread(tenant.account), None)
    assert f"{kept} is being deleted" in cluster.berth("account", "apply", tenant.name, "-n", kept).failure()
    assert cluster.berth(*leave).json()["outcome"] == "absent"
    assert cluster.get("Namespace", kept)["status"]["phase"] == "Terminating"
    cluster.patch(held, {"metadata": {"finalizers": None}}).must()


def test_the_controller_may_only_mark_an_accounts_pod_and_delete_it_gracefully(cluster):
    controller = Cluster(cluster.kubeconfig_for("berth-controller", "berth-system"), cluster.scratch)
    ours = cluster.running(cluster.create(pod(cluster.tenant().namespace, small())))
    theirs = cluster.create(pod(cluster.namespace(), **PARKED))

    def write_status(target, **changes):
        return controller.patch(target, changes, "status", style="strategic-merge", dryRun="All")

    def delete(target, grace):
        options = {"preconditions": {"uid": target["metadata"]["uid"]}, "dryRun": ["All"]}
        return controller.delete(target, gracePeriodSeconds=grace, **options)

    marked = {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}
    assert write_status(ours, status=marked).ok
    assert delete(ours, 5).ok
    for reply in (
        write_status(theirs, status=marked),
        write_status(ours, status={"phase": "Failed"}),
        write_status(ours, status={"conditions": [{"type": "Ready", "status": "False"}]}),
        write_status(ours, metadata={"labels": {"a": "b"}}),
    ):
        assert "may change only the condition DisruptionTarget" in reply.refusal()
    assert "only a pod of an account" in delete(theirs, 5).refusal()
    for grace in (0, 601):
        assert "its own grace period or 30 s, and at most 600 s" in delete(ours, grace).refusal()


def test_a_namespace_that_moves_while_its_account_leaves_is_not_deleted(cluster, monkeypatch):
    leaving, staying = cluster.tenant(namespaces=2), cluster.tenant()
    moved, left_behind = leaving.namespaces
    list_members = deletion.namespaces_naming

    async def list_and_move(*arguments, **options):
        members = await list_members(*arguments, **options)
        cluster.label(objects.namespace(moved), {objects.ACCOUNT: staying.name}).must()
        return members

    monkeypatch.setattr(deletion, "namespaces_naming", list_and_move)

    said = cluster.berth("account", "delete", leaving.name, "--delete-namespaces", "-ojson").json()

    assert said["deletedNamespaces"] == [left_behind]
    assert cluster.get("Namespace", moved)["status"]["phase"] == "Active"
