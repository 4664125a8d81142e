"""`berth status`, and what `berth install` says to a cluster that has Berth."""

import shlex
from ipaddress import ip_address

import pytest

from tests.harness import objects
from tests.harness.cluster import berth
from tests.harness.objects import expression, manifest, unique
from tests.harness.waiting import eventually

VALIDATING = "ValidatingWebhookConfiguration"
AKS_EXEMPTION = expression("control-plane", "NotIn", "true")


@pytest.mark.portable
def test_status_of_a_healthy_installation(cluster):
    found = eventually(lambda: (result := cluster.status("-ojson")).must() and result.json())

    assert [each["check"] for each in found["checks"]] == [
        "enforcement",
        "berth-admission",
        "berth-scheduler",
        "berth-controller",
        "certificates",
        "webhooks",
        "definitions",
        "plans",
        "pods",
        "scheduler",
        "controller",
        "version skew",
        "round trip",
    ]
    assert cluster.berth("enforcement", "-ojson").json() == {"enforcement": "on"}


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("namespaceSelector", {"op": "add", "path": "/matchExpressions/-", "value": AKS_EXEMPTION}),
        ("namespaceSelector", {"op": "remove", "path": "/matchExpressions/1"}),
        ("objectSelector", {"op": "add", "path": "", "value": {"matchExpressions": [AKS_EXEMPTION]}}),
        ("matchConditions", {"op": "add", "path": "", "value": [{"name": "all", "expression": "true"}]}),
        ("rules", {"op": "remove", "path": "/1"}),
    ],
)
def test_status_fails_when_someone_changes_what_a_webhook_is_sent(cluster, field, change):
    before = cluster.get(VALIDATING, "berth")
    cluster.patch(before, [change | {"path": f"/webhooks/0/{field}{change['path']}"}], style="json").must()
    try:
        status = cluster.berth("status")
    finally:
        cluster.patch(before, {"webhooks": before["webhooks"]}).must()

    assert status.code == 1
    assert (
        f"FAIL  webhooks: the validating webhook account-pods.berth.mcp has had its {field} changed\n"
        in status.out
    )


def test_status_fails_when_an_accounts_plan_is_missing(cluster):
    plan = unique("plan")
    cluster.own(objects.account(unique("account"), plan))

    status = cluster.berth("status")

    assert status.code == 1
    assert f"the Plan {plan} is missing or unreadable, so the pods of 1 account(s) are refused" in status.out


def test_a_dry_run_says_which_plans_it_would_keep(cluster):
    items = berth("install", "--image=x", "--dry-run", "-ojson").json()["items"]
    new = manifest("berth.mcp/v1", "Plan", unique("plan"), spec={})

    lines = cluster.berth("install", "-f-", "--dry-run", stdin=[*items, new]).must().splitlines()

    assert "Plan/free exists, and would be kept as it is" in lines
    assert f"Plan/{new['metadata']['name']} would be applied" in lines


def test_a_sandboxs_services_have_loopback_addresses(cluster):
    service = manifest("v1", "Service", unique("service"), "default", spec={"ports": [{"port": 443}]})

    assert ip_address(cluster.own(service)["spec"]["clusterIP"]).is_loopback


def test_install_does_not_cut_a_sandbox_off_from_its_processes(cluster):
    service = cluster.get("Service", "berth-admission", "berth-system")
    deployments = [each["spec"] for each in cluster.list("Deployment", "berth-system")]
    items = berth("install", "--image=x", "--dry-run", "-ojson").json()["items"]
    other_port = [each | {"spec": service["spec"]} if each["kind"] == "Service" else each for each in items]

    for flag, given in (("--image=x", None), ("-f-", items), ("-f-", other_port)):
        assert (
            "this cluster is a sandbox"
            in cluster.berth("install", flag, "--timeout=1s", stdin=given).failure()
        )

    assert cluster.reread(service) == service
    assert [each["spec"] for each in cluster.list("Deployment", "berth-system")] == deployments


def test_status_names_what_a_shipped_plan_lacks_with_a_command_that_adds_only_that(cluster):
    free = cluster.get("Plan", "free")
    # As the first release shipped it, but for one cap that was edited and one that was removed.
    older = {
        "perContainer": free["spec"]["perContainer"],
        "total": {"cpu": "9", "memory": "512Mi", "berth.mcp/*": "0"},
    }
    expected = free["spec"] | {"total": free["spec"]["total"] | {"cpu": "9"}}
    del expected["total"]["disk"]
    cluster.patch(free, [{"op": "replace", "path": "/spec", "value": older}], style="json").must()
    try:
        [line] = [line for line in cluster.status().must().splitlines() if "shipped plans" in line]
        lacks, _, command = line.partition(". To add the shipped values: kubectl ")
        cluster.kubectl(*shlex.split(command)).must()

        assert lacks.startswith("note  shipped plans: the Plan free lacks ")
        assert "maxPriority" in lacks
        assert cluster.reread(free)["spec"] == expected
        assert "shipped plans" not in cluster.status().must()
    finally:
        cluster.patch(free, [{"op": "replace", "path": "/spec", "value": free["spec"]}], style="json").must()
