"""What one tenant does costs the others nothing. These count reads and writes, and time nothing."""

from contextlib import contextmanager

import pytest

from tests.harness import objects
from tests.harness.cluster import intents_in
from tests.harness.load import at_once, codes, pod_writer
from tests.harness.objects import PARKED, manifest, pod, small, unique, workload
from tests.harness.waiting import becomes, eventually, quiet


@contextmanager
def counting(sandbox, name, **labels):
    """Yields a function that says how much the replicas' counter has risen."""
    before = sandbox.metric(name, **labels)
    yield lambda: sandbox.metric(name, **labels) - before


def announced(events, tenant):
    return [each for event in events for each in intents_in(event["object"]) if each.scope == tenant.name]


def journal_events(cluster):
    return cluster.watching("Lease", "berth-system", labelSelector="berth.mcp/journal=accounts")


def until_no_intent_is_left(cluster, sandbox):
    """Each replica ends an intent with a read of pods, and an earlier test's may last for 90 s."""
    becomes(lambda: [each for lease in cluster.journals() for each in intents_in(lease)], [], 120)
    quiet(lambda: sandbox.metric("berth_cache_refreshes_total", cache="pods"), 1.5)


def deployments(namespace, count):
    return [workload("Deployment", namespace, small(), name=f"server-{each}") for each in range(count)]


def test_deployments_over_their_plan_are_refused_with_no_read_and_no_write(cluster, sandbox):
    tenant = cluster.capped(cpu="10m")
    cluster.create(pod(tenant.namespace, small(), **PARKED))
    until_no_intent_is_left(cluster, sandbox)

    with (
        journal_events(cluster) as events,
        counting(sandbox, "berth_decisions_total", outcome="refused") as refusals,
        counting(sandbox, "berth_cache_refreshes_total", cache="pods") as reads,
    ):
        at_once(cluster.create, deployments(tenant.namespace, 20), workers=4)
        eventually(lambda: refusals() >= 100)

    assert (reads(), announced(events, tenant)) == (0, [])


def test_pods_that_a_resource_quota_refuses_hold_no_room_in_their_account(cluster, sandbox):
    tenant = cluster.capped(namespaces=2, cpu="370m")
    closed, open_ = tenant.namespaces
    quota = cluster.create(manifest("v1", "ResourceQuota", "none", closed, spec={"hard": {"pods": "0"}}))
    eventually(lambda: cluster.reread(quota)["status"].get("used"))
    eventually(lambda: "ResourceQuota has no room" in cluster.dry_run(pod(closed, small())).message)

    with counting(sandbox, "berth_decisions_total", reason="resource-quota") as refusals:
        at_once(cluster.create, deployments(closed, 20), workers=4)
        eventually(lambda: refusals() >= 60)

    assert codes(at_once(cluster.post, [pod(open_, small(), **PARKED) for _ in range(37)])) == {201: 37}


def test_a_status_that_changes_goes_ahead_of_those_that_a_plans_edit_outdated(cluster):
    plan, other = cluster.own(objects.plan(unique("plan"), total={"cpu": "1"})), cluster.tenant()
    names = {
        cluster.own(objects.account(unique("many"), plan["metadata"]["name"]))["metadata"]["name"]
        for _ in range(40)
    }

    def accounts(*wanted):
        return [each for each in cluster.list("Account") if each["metadata"]["name"] in wanted]

    def with_cap(cpu, found):
        capped = (each for each in found if each.get("status", {}).get("hard", {}).get("cpu") == cpu)
        return {each["metadata"]["name"] for each in capped}

    becomes(lambda: with_cap("1", accounts(*names)), names)
    eventually(lambda: all(each["metadata"].get("finalizers") for each in accounts(*names, other.name)))
    with cluster.watching("Account") as events:
        cluster.patch(plan, {"spec": {"total": {"cpu": "2"}}}).must()
        cluster.create(pod(other.namespace, **PARKED))
        eventually(lambda: with_cap("2", [each["object"] for each in events]) >= names)

    written = [each["object"]["metadata"]["name"] for each in events]
    assert written.index(other.name) < len(written) - 1
    assert sum(each in names for each in written) == 40


def test_a_refusal_reads_only_the_namespaces_that_hold_pods(cluster, sandbox):
    tenant = cluster.capped(namespaces=25, cpu="10m")
    cluster.create(pod(tenant.namespace, small(), **PARKED))
    until_no_intent_is_left(cluster, sandbox)

    with counting(sandbox, "berth_cache_refreshes_total", cache="pods") as reads:
        assert cluster.post(pod(tenant.namespaces[-1], small())).code == 403

    assert reads() == 1


@pytest.mark.parametrize(
    "status",
    [
        {"used": {"cpu": "0"}, "hard": {"cpu": "99"}, "scope": []},
        {"used": {"cpu": "99"}},
        {"used": {"cpu": "junk"}},
    ],
    ids=["too little", "too much", "junk"],
)
def test_no_status_changes_a_verdict_and_a_wrong_one_is_overwritten(cluster, sandbox, status):
    tenant = cluster.tenant("free")
    cluster.create(pod(tenant.namespace, small(cpu="400m"), **PARKED))

    with sandbox.frozen("controller"):
        cluster.patch(tenant.account, {"status": status}, "status").must()
        assert cluster.post(pod(tenant.namespace, small(cpu="101m"))).code == 403
        assert cluster.post(pod(tenant.namespace, small(cpu="100m"), **PARKED)).ok

    becomes(lambda: cluster.used_cpu(tenant), "500m")
    assert cluster.reread(tenant.account)["status"]["hard"]["cpu"] == "500m"


def test_creates_in_many_accounts_share_writes_and_none_conflicts(cluster, sandbox):
    user, namespaces = pod_writer(cluster), [cluster.tenant().namespace for _ in range(16)]

    with (
        counting(sandbox, "berth_ledger_writes_total", outcome="ok") as writes,
        counting(sandbox, "berth_ledger_writes_total", outcome="conflict") as conflicts,
    ):
        replies = at_once(user.post, [pod(each, small(), **PARKED) for each in namespaces * 12], workers=64)

    assert (codes(replies), conflicts()) == ({201: 192}, 0)
    assert writes() < 192


@pytest.mark.parametrize("damage", ["deleted", "emptied", "junk"])
def test_a_damaged_journal_frees_no_room_and_is_written_again(cluster, damage):
    tenant = cluster.tenant("free")
    # The API server finds that this name is taken only after Berth has held the larger pod's room.
    cluster.create(pod(tenant.namespace, small(), name="taken", **PARKED))
    assert cluster.post(pod(tenant.namespace, small(cpu="500m"), name="taken")).code == 409
    [held] = eventually(lambda: [each for each in cluster.intents(tenant) if each.amounts["cpu"] == 500])
    [journal] = [each for each in cluster.journals() if held in intents_in(each)]

    if damage == "deleted":
        cluster.delete(journal).must()
    else:
        text = "" if damage == "emptied" else "junk"
        cluster.patch(journal, {"metadata": {"annotations": {"berth.mcp/intents": text}}}).must()

    assert codes(at_once(cluster.post, [pod(tenant.namespace, small()) for _ in range(9)])) == {403: 9}
    eventually(lambda: held.id in str(cluster.reread(journal)))
    assert held in intents_in(cluster.reread(journal))
