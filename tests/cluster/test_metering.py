"""Statements and bills on the real control plane."""

import asyncio
import csv
import io
import json
import time
from datetime import datetime
from decimal import Decimal

import pytest

from berth import Berth
from berth.model.statement import Month, readable_statements
from tests.harness import objects
from tests.harness.objects import manifest, unique
from tests.harness.waiting import becomes, eventually

# So that a core-second costs 1.00.
PRICES = {"currency": "USD", "perHour": {"cpu": 3600, "storage": "3600"}}
LONGEST_TEST_SECONDS = 600


def seconds(text):
    return int(datetime.fromisoformat(text).timestamp())


def bound_at(pod):
    return next(
        seconds(each["lastTransitionTime"])
        for each in pod["status"]["conditions"]
        if each["type"] == "PodScheduled"
    )


def bills_of(cluster, account):
    async def read():
        async with Berth.connect(kubeconfig=str(cluster.kubeconfig)) as berth:
            return (await berth.bill(account)).to_json()["accounts"]

    return asyncio.run(read())


def bill_through(cluster, account, instant):
    def read():
        found = bills_of(cluster, account)
        return found and seconds(found[0]["through"]) >= instant and found[0]

    return eventually(read, 90, pause=0.5)


def amount(bill, resource):
    return sum(Decimal(line["amount"]) for line in bill["lines"] if line["resource"] == resource)


def finish(cluster, pod, at):
    state = {"terminated": {"exitCode": 0, "finishedAt": time.strftime("%FT%TZ", time.gmtime(at))}}
    [status] = pod["status"]["containerStatuses"]
    changes = {
        "phase": "Succeeded",
        "containerStatuses": [status | {"state": state, "ready": False, "started": False}],
    }
    cluster.patch(pod, {"status": changes}, "status").must()


def statement(account, month, days, **fields):
    labels = {"berth.mcp/account": account, "berth.mcp/month": str(month)}
    times = {
        name: time.strftime("%FT%TZ", time.gmtime(at))
        for name, at in (("since", month.start), ("through", month.end))
    }
    fields = {"terms": [{"plan": "pro", "prices": {"currency": "EUR", "perHour": {"cpu": "0.03"}}}], **fields}
    made = manifest("berth.mcp/v1", "Statement", f"{account}-{month}", labels=labels, **times, **fields)
    return made | {"account": account, "month": str(month), "days": days}


def this_month():
    return Month.of(int(time.time()))


@pytest.fixture(autouse=True)
def within_one_month():
    """A bill covers one month, so a test that could run into the next waits for it."""
    eventually(lambda: this_month().end - time.time() > LONGEST_TEST_SECONDS, LONGEST_TEST_SECONDS + 30)


def test_the_bill_is_right_although_the_controller_is_killed(sandbox, cluster):
    tenant = cluster.tenant("enterprise", overrides={"prices": PRICES})
    expired = cluster.own(statement(unique("old"), this_month().plus(-14), []))
    kept = cluster.own(statement(unique("old"), this_month().plus(-13), []))

    def run(cpu):
        return cluster.running(
            cluster.create(objects.pod(tenant.namespace, objects.small(cpu=cpu), restartPolicy="Never"))
        )

    cluster.create(objects.pod(tenant.namespace, objects.small(cpu="8"), **objects.PARKED))
    steady, brief, lost = run("1"), run("3"), run("5")
    claim = cluster.create(objects.claim(tenant.namespace, "1Gi"))
    eventually(lambda: time.time() >= bound_at(brief) + 2)
    finish(cluster, brief, brief_end := int(time.time()))
    eventually(lambda: cluster.reread(claim)["status"].get("phase") == "Bound")
    bill_through(cluster, tenant.name, brief_end + 1)

    with sandbox.down("controller"):
        progress = cluster.get("Lease", "berth-metering", "berth-system")["metadata"]["annotations"]
        killed_at = seconds(json.loads(progress["berth.mcp/metering"])["through"])
        cluster.delete(lost, gracePeriodSeconds=0).must()
        newcomer, job = run("2"), run("7")
        eventually(lambda: time.time() >= bound_at(job) + 2)
        finish(cluster, job, job_end := int(time.time()))
        cluster.label(objects.namespace(tenant.namespace), {"edited": "meanwhile"}).must()
        # The Lease of a killed leader would otherwise have to run out first.
        cluster.delete(cluster.get("Lease", "berth-controller", "berth-system"))
        released_at = time.time()
    bill = bill_through(cluster, tenant.name, time.time())

    through = seconds(bill["through"])
    assert amount(bill, "cpu") == (
        1 * (through - bound_at(steady))
        + 3 * (brief_end - bound_at(brief))
        + 5 * (killed_at - bound_at(lost))
        + 2 * (through - bound_at(newcomer))
        + 7 * (job_end - bound_at(job))
    )
    provided = max(
        seconds(each["time"])
        for each in cluster.reread(claim)["metadata"]["managedFields"]
        if each.get("subresource") == "status"
    )
    assert amount(bill, "storage") == through - provided
    [gap] = bill["gaps"]
    assert seconds(gap["start"]) == killed_at
    assert int(released_at) <= seconds(gap["end"]) <= through
    assert Decimal(bill["projection"]["total"]) == Decimal(bill["total"]) + (3 + 1) * (
        this_month().end - through
    )
    eventually(
        lambda: sandbox.metric("berth_account_cost", "controller", account=tenant.name, currency="USD")
    )
    eventually(lambda: cluster.reread(expired) is None)
    assert cluster.reread(kept)


def test_what_is_billed_for_volumes_and_for_pods_without_limits(cluster):
    prices = PRICES | {"perHour": PRICES["perHour"] | {"persistentvolumeclaims": "3600"}}
    tenant = cluster.tenant("enterprise", 5, overrides={"prices": prices})
    forged, waiting, running, larger, unbound = tenant.namespaces
    volumes = [objects.ephemeral_volume("tmp", "1Gi")]
    owner = cluster.create(objects.pod(forged, objects.small(), name="p"))
    pretender = objects.claim(forged, "1Gi", name="p-tmp")
    pretender["metadata"] |= objects.owned_by(owner)
    cluster.create(pretender)
    # Another pod could mount the volume of one that waits for ever.
    cluster.create(objects.pod(waiting, objects.small(), volumes=volumes, **objects.PARKED))
    late = cluster.create(objects.pod(running, objects.small(), volumes=volumes, **objects.PARKED))
    volume = {
        "capacity": {"storage": "50Gi"},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": "example.com", "volumeHandle": larger},
        # Without a class of its own, the volume could go to any of the claims above.
        "storageClassName": "by-hand",
    }
    cluster.own(manifest("v1", "PersistentVolume", larger, spec=volume))
    for namespace in (larger, unbound):
        claim = objects.claim(namespace, "2Gi")
        claim["spec"] |= {"volumeName": namespace, "storageClassName": "by-hand"}
        cluster.create(claim)
    observed = cluster.tenant(mode="observe", overrides={"prices": prices})
    bare = cluster.running(cluster.create(objects.pod(observed.namespace, {"name": "main", "image": "bare"})))
    for namespace in (forged, waiting, running, larger):
        eventually(
            lambda name=namespace: any(
                "capacity" in each["status"] for each in cluster.list("PersistentVolumeClaim", name)
            )
        )
    cluster.post(
        manifest("v1", "Binding", late["metadata"]["name"], running, target={"name": "node001"})
    ).must()
    # These claims start and stop counting when the controller sees the change, which a later bill proves.
    for _ in range(2):
        bill_through(cluster, tenant.name, time.time())

    stored = cluster.get("Statement", f"{tenant.name}-{this_month()}")
    held = {share["name"]: share["holding"] for share in stored["namespaces"]}
    assert {name: holding.get("storage") for name, holding in held.items()} == {
        forged: "1Gi",
        waiting: "1Gi",
        running: None,
        larger: "50Gi",
    }
    assert [holding["persistentvolumeclaims"] for holding in held.values()] == ["1"] * 4
    becomes(lambda: cluster.reread(tenant.account)["status"]["used"]["storage"], "55Gi")
    bill = bill_through(cluster, observed.name, bound_at(bare) + 1)
    assert amount(bill, "cpu") == Decimal(seconds(bill["through"]) - bound_at(bare)) / 2
    assert bill["unsizedPodHours"]


def test_a_customer_leaves_and_its_bill_is_final_and_not_its_successors(cluster):
    prices = PRICES | {"perMonth": "29", "included": {"memory": "730"}}
    first, second = (cluster.tenant("enterprise", count, overrides={"prices": prices}) for count in (1, 0))
    pod = cluster.running(cluster.create(objects.pod(first.namespace, objects.small(cpu="1"))))
    bill_through(cluster, first.name, bound_at(pod) + 1)
    older_copy = cluster.get("Statement", f"{first.name}-{this_month()}")
    del older_copy["metadata"]
    moved = cluster.label(objects.namespace(first.namespace), {objects.ACCOUNT: second.name}).must()
    moved_at = max(seconds(each["time"]) for each in moved["metadata"]["managedFields"])
    cluster.remove(first.account)

    [final] = eventually(
        lambda: [bill for bill in bills_of(cluster, first.name) if bill["complete"]], 90, pause=0.5
    )

    assert amount(final, "cpu") == moved_at - bound_at(pod)
    assert (final["lines"][0]["resource"], final["lines"][0]["until"]) == ("subscription", final["deleted"])
    after = bill_through(cluster, second.name, moved_at + 1)
    assert amount(after, "cpu") == seconds(after["through"]) - moved_at
    [closed] = cluster.list("Statement", labelSelector=f"{objects.ACCOUNT}={first.name}")
    assert "is complete" in cluster.patch(closed, older_copy).refusal()
    cluster.label(closed, {"invoice": "17"}).must()
    still_open = cluster.get("Statement", f"{second.name}-{this_month()}")
    assert "an older copy" in cluster.patch(still_open, {"through": still_open["since"]}).refusal()

    cluster.own(objects.account(first.name, "free"))
    said = cluster.berth("bill", "--account", first.name, "--by", "namespace", "-o", "json")
    assert said.json()["accounts"] == []
    assert f"there is no Statement for {this_month()} yet of {first.name}" in said.err


def test_deleting_an_account_with_its_namespaces_closes_its_bill(cluster):
    tenant = cluster.tenant("enterprise", overrides={"prices": PRICES})
    pod = cluster.running(cluster.create(objects.pod(tenant.namespace, objects.small(cpu="1"))))
    eventually(lambda: time.time() >= bound_at(pod) + 1)
    asked_at = int(time.time())

    cluster.berth("account", "delete", tenant.name, "--delete-namespaces").must()

    eventually(lambda: cluster.get("Account", tenant.name) is None, 60)
    selector = f"{objects.ACCOUNT}={tenant.name}"
    becomes(
        lambda: ["deleted" in found for found in cluster.list("Statement", labelSelector=selector)], [True]
    )
    [final] = bills_of(cluster, tenant.name)
    assert final["complete"]
    assert asked_at <= bound_at(pod) + amount(final, "cpu") <= seconds(final["deleted"])


def test_a_tenant_reads_its_own_bill_and_no_other(cluster, tmp_path):
    month, mine, other = this_month().plus(-1), unique("account"), unique("account")
    for name in (mine, other):
        closed = cluster.own(statement(name, month, ["1 0 cpu=86400", "2 0 cpu=43200,4320,43200"]))
    assert "is complete" in cluster.patch(closed, {"days": ["1 0 cpu=85"]}).refusal()
    rule = {"apiGroups": ["berth.mcp"], "resources": ["statements"], "verbs": ["get"]}
    rules = [rule | {"resourceNames": readable_statements(mine, this_month())}]
    cluster.own(manifest("rbac.authorization.k8s.io/v1", "ClusterRole", mine, rules=rules))
    namespace = cluster.namespace()
    tenant = cluster.user(namespace, roles=["berth-tenant"], cluster_roles=[mine])

    out = tenant.berth("bill", "--account", mine, "--month", month).must()
    assert "36.00 core-hours 1.20 (10%, measured for 33%) 0.03 1.08" in " ".join(out.split())
    assert "Total: 1.08 EUR" in out
    page = tmp_path / "bill.html"
    tenant.berth("bill", "--account", mine, "--month", month, "--issuer", "Ships Ltd", "--html", page).must()
    assert "Issued by <b>Ships Ltd</b>" in page.read_text()
    eventually(lambda: tenant.get("Lease", "berth-metering", "berth-system"))
    assert "forbidden" in tenant.berth("bill", "--account", other, "--month", month).failure()
    assert "name your own with --account" in tenant.berth("bill").failure()

    accountant = cluster.user(namespace, cluster_roles=["berth-billing"])
    rows = csv.DictReader(io.StringIO(accountant.berth("bill", "--month", month, "-o", "csv").must()))
    assert {row["BillingAccountId"]: row["BilledCost"] for row in rows}.items() >= {
        (mine, "1.08"),
        (other, "1.08"),
    }


@pytest.mark.parametrize(
    ("field", "mark"),
    [
        ("annotations", "argocd.argoproj.io/tracking-id"),
        ("annotations", "kubectl.kubernetes.io/last-applied-configuration"),
        ("labels", "app.kubernetes.io/instance"),
        ("labels", "kustomize.toolkit.fluxcd.io/name"),
        ("labels", "applyset.kubernetes.io/part-of"),
    ],
)
def test_no_sync_prunes_a_shipped_plan(cluster, field, mark):
    shipped, own = cluster.get("Plan", "enterprise"), cluster.own(objects.plan(unique("plan")))
    for plan in (shipped, own):
        cluster.patch(plan, {"metadata": {field: {mark: "berth"}}}).must()
    pruned = cluster.delete(shipped, dryRun=["All"])
    cluster.patch(shipped, {"metadata": {field: {mark: None}}}).must()

    assert mark in pruned.refusal()
    for plan in (shipped, own):
        cluster.delete(plan, dryRun=["All"]).must()


def test_check_gives_the_monthly_cost_where_there_are_prices(cluster):
    prices = {"currency": "USD", "perHour": {"cpu": "0.03", "memory": "0.004"}}
    priced, unpriced = cluster.tenant(overrides={"prices": prices}), cluster.tenant()
    size = ["--cpu", "1", "--memory", "2Gi"]
    deployment = objects.workload(
        "Deployment", priced.namespace, objects.container("main", "1", "2Gi"), replicas=2
    )

    assert (
        "It would cost 27.74 USD a month." in cluster.berth("check", "--account", priced.name, *size).must()
    )
    assert "cost" not in cluster.berth("check", "--account", unpriced.name, *size).must()
    [found] = cluster.berth("check", "-f-", "-ojson", stdin=deployment).json()["workloads"]
    assert found["monthlyCost"] == {"amount": "55.48", "currency": "USD"}


def test_bad_questions_about_bills(cluster):
    assert "not a month such as 2027-01" in cluster.berth("bill", "--month", "01/2027").failure(2)
    assert "has not begun" in cluster.berth("bill", "--month", this_month().plus(1)).failure(2)
    assert "there is no Account 'nobody'" in cluster.berth("bill", "--account", "nobody").failure()
    assert cluster.berth("bill", "--month", "2001-01").must() == "Nothing has been metered for 2001-01.\n"


@pytest.mark.parametrize(
    ("prices", "cause"),
    [
        ({"currency": "USD", "perHour": {"cpus": "1"}}, "perHour cannot price cpus"),
        ({"currency": "USD", "perHour": {"cpu": "-1"}}, "spec.prices.perHour.cpu"),
        ({"currency": "USD", "perHour": {"cpu": "0,03"}}, "spec.prices.perHour.cpu"),
        ({"currency": "USD", "included": {"cpus": "1"}}, "included cannot cover cpus"),
        ({"currency": "USD", "perMonth": "-1"}, "spec.prices.perMonth"),
        ({"currency": "usd"}, "spec.prices.currency"),
        ({"perHour": {"cpu": "1"}}, "spec.prices.currency: Required"),
    ],
)
def test_a_plan_with_a_bad_price_is_refused(cluster, prices, cause):
    plan = manifest("berth.mcp/v1", "Plan", unique("plan"), spec={"prices": prices})

    assert cause in cluster.dry_run(plan).refusal(422)
