"""A month's end on a real API server. The controller's metering runs here, on a clock that is put forward."""

import asyncio
import time
from types import SimpleNamespace

import pytest
import yaml

from berth.billing.bills import read_bill
from berth.cluster.client import connect
from berth.cluster.credentials import Target
from berth.model.statement import Month
from tests.harness import objects
from tests.harness.cluster import ROOT
from tests.harness.local_node import bare_cluster
from tests.harness.metered import PRICES, Replica
from tests.harness.waiting import becomes, eventually

NAMES = ("leaves", "restored", "stays")
# Not this one, whose end could be too near to put the clock forward.
MONTH = Month.of(int(time.time())).plus(2)


@pytest.fixture
def bare(tmp_path):
    with bare_cluster(tmp_path) as cluster:
        cluster.kubectl("create", "-f", ROOT / "manifests" / "crds.yaml").must()
        for item in yaml.safe_load_all((ROOT / "manifests" / "policies.yaml").read_text()):
            if item["metadata"]["name"] == "berth-final-statements":
                cluster.create(item)
        cluster.create(objects.namespace("berth-system"))
        eventually(lambda: cluster.post(objects.plan("free", prices=PRICES)).ok)
        for name in NAMES:
            eventually(lambda name=name: cluster.post(objects.account(name, "free")).ok)
            cluster.create(objects.namespace(name, name))
            cluster.create(objects.manifest("v1", "ServiceAccount", "default", name))
            cluster.create(objects.pod(name, objects.small(cpu="1"), name="p", nodeName="node"))
        yield cluster


def test_a_month_closes_for_good_for_accounts_that_stay_leave_and_are_restored(bare, monkeypatch):
    target, real_time = Target(str(bare.kubeconfig)), time.time
    clock = SimpleNamespace(ahead=MONTH.end - 3600 - real_time())
    monkeypatch.setattr(time, "time", lambda: real_time() + clock.ahead)

    def bills(month):
        async def read():
            async with connect(target) as client:
                return (await read_bill(client, None, str(month))).accounts

        return asyncio.run(read())

    def backed_up(name):
        stored = eventually(lambda: bare.get("Statement", f"{name}-{MONTH}"))
        return stored | {"metadata": {key: stored["metadata"][key] for key in ("name", "labels")}}

    def play():
        backup = {name: backed_up(name) for name in NAMES}
        bare.delete(objects.pod("leaves", name="p"), gracePeriodSeconds=0).must()
        for item in (objects.namespace("leaves"), objects.account("leaves")):
            bare.delete(item).must()
        becomes(lambda: bare.reread(backup["leaves"]), None)
        final = bills(MONTH)[0]

        bare.create(backup["leaves"])
        eventually(lambda: bare.delete(backup["restored"]).ok and bare.post(backup["restored"]).ok)
        orphan = backup["stays"] | {"account": "unclaimed"}
        labels = orphan["metadata"]["labels"] | {objects.ACCOUNT: "unclaimed"}
        bare.create(orphan | {"metadata": {"name": f"unclaimed-{MONTH}", "labels": labels}})
        clock.ahead = MONTH.end - real_time()

        becomes(lambda: [bill.account for bill in bills(MONTH) if bill.complete], [*NAMES, "unclaimed"])
        becomes(lambda: [bill.account for bill in bills(MONTH.plus(1))], ["restored", "stays"])
        becomes(lambda: bare.reread(backup["leaves"]), None)
        left, *stayed, unclaimed = bills(MONTH)
        assert (left, left.total > 0, left.deleted) == (final, True, left.through)
        assert [bill.total for bill in stayed] == [MONTH.end - bill.since.timestamp() for bill in stayed]
        assert {bill.since.timestamp() for bill in bills(MONTH.plus(1))} == {MONTH.end}
        assert unclaimed.total == (unclaimed.gaps[0].start - unclaimed.since).seconds
        closed = bare.list("Statement", labelSelector=f"berth.mcp/month={MONTH}")
        assert len(closed) == 4
        for statement in closed:
            assert "is complete" in bare.patch(statement, {"days": ["1 0 cpu=85"]}).refusal()

    async def metering():
        async with connect(target) as client:
            leader = (await Replica(client, interval=1).start()).lead()
            try:
                await asyncio.to_thread(play)
            finally:
                await leader.crash()

    asyncio.run(metering())
