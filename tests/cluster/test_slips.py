"""An administrator's slips: a tenant in a shared namespace, and a Plan deleted while it is in use."""

import pytest

from tests.harness import objects
from tests.harness.objects import ACCOUNT, LIMIT, PARKED, pod, small, unique
from tests.harness.waiting import becomes, eventually, stays

SHARED = "mcp-orchestrator"
PLAN_IN_USE = ["berth.mcp/plan-in-use"]


def finalizers(cluster, item):
    return cluster.reread(item)["metadata"].get("finalizers", [])


@pytest.fixture
def shared(cluster):
    namespace = cluster.get("Namespace", SHARED) or cluster.create(objects.namespace(SHARED))
    eventually(lambda: cluster.get("ServiceAccount", "default", SHARED))
    yield cluster.adopt(namespace)
    cluster.label(namespace, {ACCOUNT: None})


def test_a_shared_namespace_cannot_join_an_account(cluster, shared):
    name = unique("account")

    for command in (["create", name], ["apply", name], ["update", cluster.tenant().name]):
        said = cluster.berth("account", *command, "-n", SHARED).failure()
        assert f"{SHARED} cannot belong to an account: its ResourceLimits are shared" in said

    assert cluster.get("Account", name) is None
    assert ACCOUNT not in cluster.reread(shared)["metadata"]["labels"]


def test_a_namespace_that_belongs_to_an_account_is_not_shared(cluster, shared):
    name, squatter = unique("limit"), cluster.tenant(namespaces=0)
    victim = cluster.tenant(defaultResourceLimit=name)
    theirs = cluster.own(objects.limit(name, SHARED, cpu="2"))
    own = cluster.own(objects.limit(name, victim.namespace, cpu="200m"))

    def cpu_in(namespace):
        made = cluster.dry_run(pod(namespace, labels={LIMIT: name}, **PARKED)).must()
        return made["spec"]["containers"][0]["resources"]["limits"]["cpu"]

    becomes(lambda: cpu_in(victim.namespace), "2")
    eventually(lambda: finalizers(cluster, theirs))

    cluster.label(shared, {ACCOUNT: squatter.name})

    becomes(lambda: (cpu_in(victim.namespace), cpu_in(SHARED)), ("200m", "2"))
    becomes(lambda: [bool(finalizers(cluster, limit)) for limit in (theirs, own)], [False, True])
    assert "200m" in cluster.berth("check", "-f-", stdin=pod(victim.namespace)).must()
    cluster.create(pod(victim.namespace, **PARKED))
    update = cluster.berth("limit", "update", name, "-n", SHARED, "--cpu=1", "--dry-run", "-ojson").json()
    assert update["effects"] == []
    editor = cluster.user(SHARED, roles=["berth-tenant", "berth-limit-editor"])
    assert editor.berth("limit", "sync", name, "-n", SHARED, "-ojson").json()["steps"] == []

    cluster.patch(squatter.account, {"spec": {"allowedResourceLimits": [name]}}).must()
    assert "was not found" in cluster.post(pod(SHARED, labels={LIMIT: name})).refusal()


def test_a_plan_stays_in_force_until_its_last_account_has_left(cluster):
    name = unique("plan")
    plan = cluster.own(objects.plan(name, total={"cpu": "1"}))
    unused = cluster.own(objects.plan(unique("plan")))
    tenant = cluster.tenant(name)
    becomes(lambda: finalizers(cluster, plan), PLAN_IN_USE)
    assert finalizers(cluster, unused) == []

    cluster.delete(plan).must()

    stays(lambda: cluster.dry_run(pod(tenant.namespace, small(cpu="1"))).ok, True, 0.5)
    assert "Insufficient CPU quota" in cluster.post(pod(tenant.namespace, small(cpu="2"))).refusal()
    [note] = (line for line in cluster.status().out.splitlines() if line.startswith("note  plans: "))
    assert f"the Plan {name} is marked for deletion" in note
    newcomer = cluster.berth("account", "create", unique("account"), f"--plan={name}", "--dry-run")
    newcomer.must()
    assert f"The Plan {name!r} is marked for deletion" in newcomer.err

    cluster.berth("account", "update", tenant.name, "--plan=pro").must()
    becomes(lambda: cluster.reread(plan), None)


def test_the_controller_may_change_only_the_finalizers_of_a_plan(cluster):
    controller = type(cluster)(cluster.kubeconfig_for("berth-controller", "berth-system"), cluster.scratch)
    plan = cluster.own(objects.plan(unique("plan")))

    reply = controller.patch(plan, {"spec": {"total": {"cpu": "1"}}})

    assert "may change only the finalizers" in reply.refusal()


def test_a_stored_plan_with_a_name_that_is_never_counted_opens_and_status_names_it(cluster):
    binding = cluster.get("ValidatingAdmissionPolicyBinding", "berth-plan-totals")
    stored = objects.plan(unique("plan"), total={"requests.nvidia.com/gpu": 1, "cpu": "1"})
    try:  # As an earlier release stored it.
        cluster.patch(binding, {"spec": {"validationActions": ["Audit"]}}).must()
        eventually(lambda: cluster.post(cluster.adopt(stored)).ok)
    finally:
        cluster.patch(binding, {"spec": {"validationActions": ["Deny"]}}).must()
    more = {"spec": {"total": {"count/pods": 1}}}
    eventually(lambda: "write pods" in cluster.patch(stored, more, dryRun="All").message)
    tenant = cluster.tenant(stored["metadata"]["name"])

    assert cluster.patch(stored, {"spec": {"total": {"cpu": "2"}}}).ok
    assert cluster.post(pod(tenant.namespace, **objects.PARKED)).ok
    assert "requests.nvidia" not in cluster.berth("account", "get", tenant.name).must()
    said = " ".join(cluster.status().out.split())
    assert "has total.requests.nvidia.com/gpu, which Berth never counts: write nvidia.com/gpu" in said
