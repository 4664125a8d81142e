"""What the controller writes and what bills then say, on a simulated cluster and a virtual clock."""

import asyncio
import time
from collections import Counter
from random import Random

import pytest
from prometheus_client import REGISTRY

from berth.billing.observer import Measurements
from berth.install.plans import create_first_plans
from berth.model.base import Key
from berth.model.statement import Month
from tests.harness import objects, simulation
from tests.harness.calm import CalmCluster, on_virtual_clock
from tests.harness.metered import PRICES, MeteredCluster

MIDNIGHT = Month(2027, 2).start
NAMES = [f"a{number}" for number in range(24)]


@pytest.fixture(autouse=True)
def ten_minutes_before_february(monkeypatch):
    monkeypatch.setattr(simulation, "EPOCH", MIDNIGHT - 600)


async def run_pods(cluster, names, seconds):
    for name in names:
        cluster.run_pod(name)
    await asyncio.sleep(seconds)
    for name in names:
        cluster.end_pod(name)


def core_seconds(bill):
    return sum(line.amount for line in bill.lines if line.resource == "cpu")


@on_virtual_clock
async def test_an_update_loses_nothing_and_shows_no_gap():
    cluster = MeteredCluster(*NAMES)
    old = (await cluster.replica()).lead()
    await asyncio.sleep(20)
    cluster.unwritable = {f"{name}-2027-01" for name in NAMES}
    await run_pods(cluster, NAMES, 15)

    new = await cluster.replica()
    await old.stop()
    cluster.unwritable = set()
    new.lead()
    await asyncio.sleep(40)

    assert [(core_seconds(bill), bill.gaps) for bill in await cluster.bills()] == [(15, ())] * len(NAMES)
    await new.crash()


@pytest.mark.parametrize("seconds", range(30, 38, 2))
@on_virtual_clock
async def test_a_crash_of_every_replica_loses_at_most_15_seconds(seconds):
    cluster = MeteredCluster("acme")
    cluster.unwritable = {"acme-2027-01"}
    crashing = (await cluster.replica()).lead()
    cluster.run_pod("acme")
    await asyncio.sleep(seconds)

    await crashing.crash()
    cluster.end_pod("acme")
    cluster.unwritable = set()
    await asyncio.sleep(60)
    restarted = (await cluster.replica()).lead()
    await asyncio.sleep(30)

    [bill] = await cluster.bills()
    assert seconds - 15 <= core_seconds(bill) <= seconds
    assert [gap.start.timestamp() for gap in bill.gaps] == [MIDNIGHT - 600 + core_seconds(bill)]
    await restarted.crash()


@on_virtual_clock
async def test_what_started_in_an_outage_is_billed_although_the_lease_takes_time_to_get():
    cluster = MeteredCluster("acme")
    crashing = (await cluster.replica()).lead()
    await asyncio.sleep(20)
    await crashing.crash()
    for name in ("first", "second"):
        await asyncio.sleep(20)
        cluster.run_pod("acme", name)
    await asyncio.sleep(20)

    restarted = await cluster.replica()
    await asyncio.sleep(14)
    restarted.lead()
    await asyncio.sleep(20)

    [bill] = await cluster.bills()
    assert core_seconds(bill) == 2 * (bill.through.timestamp() - (MIDNIGHT - 540)) + 20
    await restarted.crash()


@on_virtual_clock
async def test_only_what_changes_is_written_soon_and_no_bill_is_a_minute_behind():
    cluster = MeteredCluster(*NAMES, "never")
    cluster.open("subscriber", "paid")
    leader = (await cluster.replica()).lead()
    await run_pods(cluster, NAMES, 30)
    await asyncio.sleep(60)
    cluster.writes.clear()

    await asyncio.sleep(80)
    assert Counter(write.name for write in cluster.writes) == {"berth-metering": 10}
    for name in NAMES:
        cluster.run_pod(name)
    await asyncio.sleep(60)
    cluster.writes.clear()
    await asyncio.sleep(80)

    assert len(cluster.written("statements")) == 80 / 4
    bills = await cluster.bills()
    assert [bill.account for bill in bills] == sorted([*NAMES, "subscriber"])
    assert all(time.time() - bill.through.timestamp() < 15 for bill in bills)
    assert core_seconds(bills[0]) == 30 + bills[0].through.timestamp() - (MIDNIGHT - 430)
    await leader.crash()


@on_virtual_clock
async def test_2000_accounts_that_change_at_once_are_billed_within_a_minute_and_then_cost_few_writes():
    cluster = MeteredCluster(*(names := [f"a{number}" for number in range(2000)]))
    leader = (await cluster.replica()).lead()
    await asyncio.sleep(5)
    for name in names:
        cluster.run_pod(name)
    await asyncio.sleep(60)
    assert len(cluster.storage.all("statements")) == 2000
    cluster.writes.clear()
    await asyncio.sleep(16)

    assert len(cluster.written("statements")) == 16 / 4
    assert max(time.time() - bill.through.timestamp() for bill in await cluster.bills()) < 15
    await leader.crash()


@on_virtual_clock
async def test_a_new_leader_soon_has_the_gauges_of_unchanged_accounts():
    cluster = MeteredCluster(*NAMES)
    old = (await cluster.replica()).lead()
    for name in NAMES:
        cluster.run_pod(name)
    await asyncio.sleep(40)
    new = await cluster.replica()
    await asyncio.sleep(20)
    await old.stop()
    new.lead()
    await asyncio.sleep(20)

    for name in NAMES:
        assert REGISTRY.get_sample_value("berth_account_cost", {"account": name, "currency": "USD"})
    await new.crash()


@on_virtual_clock
async def test_measurements_wait_hours_for_their_statement():
    measurements, began = Measurements(), int(time.time())
    for _ in range(300):
        measurements.add({"acme": {"cpu": 100}}, {"acme": {"cpu": 500}}, 90)
        await asyncio.sleep(60)

    kept = list(measurements.of("acme"))
    assert (len(kept), kept[0].start, {found.used["cpu"] for found in kept}) == (8, began, {100})
    measurements.forget("acme", kept[-1].start)
    assert list(measurements.of("acme")) == kept[-1:]


@on_virtual_clock
async def test_a_month_closes_for_accounts_that_stay_leave_and_are_restored():
    cluster = MeteredCluster("stays", "idle", "leaves", "restored", "lost")
    cluster.put(objects.namespace("unregistered", "unregistered"))
    leader = (await cluster.replica()).lead()
    for name in ("stays", "leaves", "restored", "lost", "unregistered"):
        cluster.run_pod(name)
    await asyncio.sleep(100)
    backup = {name: cluster.stored("statements", f"{name}-2027-01") for name in ("restored", "lost")}
    outdated = cluster.stored("statements", "leaves-2027-01")
    backed_up = {bill.account: core_seconds(bill) for bill in await cluster.bills()}
    cluster.end_pod("leaves")
    cluster.close("leaves")
    await asyncio.sleep(30)
    cluster.put(outdated)
    cluster.open("leaves")
    await run_pods(cluster, ["leaves"], 7)
    await asyncio.sleep(400)
    [successor] = await cluster.bills(account="leaves")
    await asyncio.sleep(MIDNIGHT + 40 - time.time())

    january = await cluster.bills("2027-01")
    assert [(bill.account, core_seconds(bill), bool(bill.deleted)) for bill in january] == [
        ("idle", 0, False),
        ("leaves", 100, True),
        ("leaves", 7, False),
        ("lost", 600, False),
        ("restored", 600, False),
        ("stays", 600, False),
        ("unregistered", 600, False),
    ]
    assert core_seconds(successor) == 7
    assert all(bill.complete and not bill.gaps for bill in january)
    assert {bill.account for bill in await cluster.bills()} == {"stays", "restored", "lost", "unregistered"}
    await leader.crash()

    # A new cluster gets two of the Statements, and only later one of their accounts.
    anew = MeteredCluster()
    leader = (await anew.replica()).lead()
    await asyncio.sleep(20)
    anew.put(*backup.values())
    await asyncio.sleep(20)
    anew.open("restored")
    await run_pods(anew, ["restored"], 9)
    await asyncio.sleep(40)

    for bill in await anew.bills("2027-01"):
        assert bill.complete
        assert [gap.end.timestamp() for gap in bill.gaps] == [MIDNIGHT]
        assert (
            backed_up.pop(bill.account) - 24
            <= core_seconds(bill)
            == bill.gaps[0].start.timestamp() - MIDNIGHT + 600
        )
    assert not backed_up.keys() & backup.keys()
    assert [(bill.account, core_seconds(bill)) for bill in await anew.bills()] == [("restored", 9)]
    await leader.crash()


@on_virtual_clock
async def test_a_statement_whose_account_never_comes_is_written_once_and_closes_with_its_month():
    cluster = MeteredCluster()
    cluster.open("gone", "paid")
    leader = (await cluster.replica()).lead()
    cluster.run_pod("gone")
    await asyncio.sleep(60)
    await leader.crash()
    [before] = await cluster.bills()

    anew = MeteredCluster()
    anew.put(cluster.stored("statements", "gone-2027-01"))
    leader = (await anew.replica()).lead()
    await asyncio.sleep(MIDNIGHT + 40 - time.time())

    [bill] = await anew.bills("2027-01")
    assert (bill.complete, len(bill.gaps), len(anew.written("statements"))) == (True, 1, 2)
    assert 0 < bill.total <= before.total
    await leader.crash()


@on_virtual_clock
async def test_a_checkpoint_that_is_deleted_or_from_another_cluster_does_no_harm():
    cluster = MeteredCluster("acme")
    leader = (await cluster.replica()).lead()
    cluster.run_pod("acme")
    await asyncio.sleep(30)
    for key in list(cluster.storage.all("leases")):
        cluster.storage.delete("leases", key)
    await asyncio.sleep(30)
    await leader.stop()
    assert len(cluster.storage.all("leases")) == 17

    cluster.storage.delete("namespaces", Key("", "berth-system"))
    cluster.put(objects.namespace("berth-system"), objects.account("acme", "free"))
    leader = (await cluster.replica()).lead()
    await asyncio.sleep(40)

    [bill] = await cluster.bills()
    [gap] = bill.gaps
    assert bill.deleted is None
    assert core_seconds(bill) == (bill.through - bill.since - (gap.end - gap.start)).total_seconds()
    await leader.crash()


@on_virtual_clock
async def test_a_namespace_that_outlasts_its_account_opens_no_second_bill():
    cluster = MeteredCluster()
    cluster.put(objects.plan("free", prices=PRICES | {"perMonth": "5"}))
    cluster.open("acme", "paid")
    leader = (await cluster.replica()).lead()
    await asyncio.sleep(20)
    leaving = cluster.stored("namespaces", "acme")
    cluster.put(leaving | {"metadata": leaving["metadata"] | {"deletionTimestamp": "2027-01-31T23:50:20Z"}})
    await asyncio.sleep(1)
    cluster.storage.delete("accounts", Key("", "acme"))
    await asyncio.sleep(60)

    assert [(bill.plans, bill.complete) for bill in await cluster.bills(account="acme")] == [
        (("paid",), True)
    ]
    await leader.crash()


@pytest.mark.parametrize("priced", ["nvidia.com/gpu", "nvidia.com/*"])
@on_virtual_clock
async def test_junk_names_in_a_pod_hide_none_of_its_devices_that_has_a_price(priced):
    cluster = MeteredCluster()
    cluster.put(
        objects.account("acme", "free", overrides={"prices": {"perHour": {priced: "3600"}}}),
        objects.namespace("acme", "acme"),
    )
    cluster.run_pod("acme", devices=[*(f"a{number}.io/junk" for number in range(200)), "nvidia.com/gpu"])
    leader = (await cluster.replica()).lead()
    await asyncio.sleep(40)

    [bill] = await cluster.bills()
    assert [line.amount for line in bill.lines if line.resource == priced] == [core_seconds(bill)]
    assert len(bill.lines) < 40
    await leader.crash()


@on_virtual_clock
async def test_a_statement_that_cannot_be_written_holds_back_no_other_bill():
    cluster = MeteredCluster("stuck", *(names := [f"a{number}" for number in range(150)]))
    leader = (await cluster.replica()).lead()
    for name in ("stuck", *names):
        cluster.run_pod(name)
    await asyncio.sleep(30)
    cluster.unwritable = {"stuck-2027-01"}
    cluster.end_pod("stuck")
    await asyncio.sleep(120)

    *others, stuck = await cluster.bills()
    assert max(time.time() - bill.through.timestamp() for bill in others) < 15
    assert core_seconds(stuck) == 30
    await leader.crash()


@on_virtual_clock
async def test_a_tenant_that_overfills_the_checkpoint_takes_nothing_from_the_bills_of_others():
    cluster, random = MeteredCluster("junk", *NAMES), Random(0)
    cluster.unwritable = {f"{name}-2027-01" for name in ("junk", *NAMES)}
    old = (await cluster.replica()).lead()
    for number in range(50):
        domains = (".".join(random.randbytes(30).hex() for _ in range(4)) for _ in range(32))
        cluster.run_pod(
            "junk", f"p{number}", [f"{domain}/{random.randbytes(30).hex()}" for domain in domains]
        )
    await run_pods(cluster, NAMES, 15)
    await asyncio.sleep(2)

    await old.stop()
    cluster.unwritable = set()
    new = (await cluster.replica()).lead()
    await asyncio.sleep(40)

    *others, junk = await cluster.bills()
    assert [core_seconds(bill) for bill in others] == [15] * len(NAMES)
    assert core_seconds(junk) == 50 * (junk.through - junk.since).total_seconds()
    await new.crash()


def holding(cluster, account="acme"):
    return cluster.stored("statements", f"{account}-2027-01")["holding"]


LARGE = objects.limit("large", cpu="3", memory="2Gi", resources={"seat": 1})
TEMPLATE = objects.template("t", "acme", "large")
TEMPLATE["metadata"]["uid"] = "template"
RULE = {"selector": {"matchLabels": {"tier": "gold"}}, "resourceLimit": "large"}


@pytest.mark.parametrize(
    ("spec", "pod"),
    [
        ({}, objects.pod("acme", labels={objects.LIMIT: "large"})),
        ({}, objects.pod("acme", annotations={objects.LIMIT: "large"})),
        ({}, objects.orchestrator_pod(TEMPLATE)),
        ({"resourceLimitRules": [RULE]}, objects.pod("acme", labels={"tier": "gold"})),
        ({"defaultResourceLimit": "large"}, objects.pod("acme")),
        ({"defaultResourceLimit": "large", "plan": "missing"}, objects.pod("acme")),
    ],
    ids=["label", "annotation", "template", "rule", "default", "no plan"],
)
@on_virtual_clock
async def test_a_pod_without_limits_is_billed_at_the_size_of_its_resource_limit(spec, pod):
    cluster = MeteredCluster("acme")
    cluster.put(objects.account("acme", **{"plan": "free", "mode": "observe"} | spec), LARGE, TEMPLATE)
    cluster.put(pod | {"spec": pod["spec"] | {"nodeName": "node"}})
    leader = (await cluster.replica()).lead()
    await asyncio.sleep(40)

    assert holding(cluster) == {"cpu": "3", "memory": "2Gi", "disk": "5Gi", "unsizedpods": "1"}
    await leader.crash()


@on_virtual_clock
async def test_the_size_of_a_pod_without_limits_follows_all_that_decides_it():
    cluster = MeteredCluster("acme")
    leader = (await cluster.replica()).lead()
    for namespace in ("acme", "joins"):
        cluster.put(objects.pod(namespace, nodeName="node"))
    for change, cpu in (
        (objects.plan("free", defaults={"cpu": "2"}), "2"),
        (objects.limit("own", "acme", cpu="3"), "2"),
        (objects.account("acme", "free", defaultResourceLimit="own"), "3"),
        (objects.limit("own", "acme", cpu="1m"), "2"),
        (objects.limit("own", cpu="4"), "4"),
        (objects.namespace("joins", "acme"), "8"),
    ):
        if change["kind"] == "Account":
            change["metadata"] = cluster.stored("accounts", "acme")["metadata"]
        cluster.put(change)
        await asyncio.sleep(40)
        assert holding(cluster)["cpu"] == cpu, change
    await leader.crash()


@on_virtual_clock
async def test_an_account_whose_plan_is_missing_keeps_its_prices_and_the_operator_is_told():
    def is_missing(account):
        return REGISTRY.get_sample_value("berth_account_plan_missing", {"account": account})

    cluster = MeteredCluster("acme", "other")
    cluster.open("unpriced", "por")
    leader = (await cluster.replica()).lead()
    for name in ("acme", "other", "unpriced"):
        cluster.run_pod(name)
    await asyncio.sleep(100)
    cluster.put(cluster.stored("accounts", "acme") | {"spec": {"plan": "por"}})
    await asyncio.sleep(40)
    assert list(map(is_missing, ("acme", "other", "unpriced"))) == [1, 0, 1]

    await asyncio.sleep(MIDNIGHT + 40 - time.time())
    cluster.put(objects.plan("por", prices=PRICES | {"perHour": {"cpu": "7200"}}))
    await asyncio.sleep(40)

    january = [(bill.total, bill.to_json()["missingPlans"]) for bill in await cluster.bills("2027-01")]
    assert january == [(600, ["por"]), (600, []), (None, ["por"])]
    [february] = await cluster.bills(account="acme")
    assert (february.total, february.missing_plans) == (2 * (february.through.timestamp() - MIDNIGHT), ())
    assert is_missing("acme") == 0
    await leader.crash()


@pytest.mark.parametrize(("stored", "created"), [([], ["free", "pro", "enterprise"]), ([Key("", "own")], [])])
@on_virtual_clock
async def test_the_shipped_plans_are_created_only_where_there_is_no_plan(stored, created):
    cluster = CalmCluster()
    async with cluster.running([], lambda: create_first_plans(cluster, stored)):
        await asyncio.sleep(60)

    assert [write.name for write in cluster.writes] == created
