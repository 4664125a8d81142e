"""The controller's part in suspensions, trims and resumes, on a virtual clock."""

import asyncio
import time
from collections import Counter
from contextlib import nullcontext

import pytest

from berth.api.accounts.trim import PODS_PER_REQUEST, WAIT_SECONDS, _have_ended
from berth.cluster import kinds
from berth.cluster.errors import ApiError
from berth.cluster.resolve import Settings
from berth.controller import waiters
from berth.controller.audit import Audit
from berth.controller.evictor import Evictor
from berth.model.names import TRIM_ANNOTATION
from tests.harness import objects
from tests.harness.calm import on_virtual_clock
from tests.harness.values import pod
from tests.unit.test_controller import Controller, numbered, refused_replica_set, server


class Evicting(Controller):
    def __init__(self, *accounts):
        super().__init__(*accounts)
        self.mode = "on"
        self.graces = {}
        """The grace period of each pod that was deleted, in order."""
        self.unmarkable = {}
        """By a pod's name, the status with which a patch of it fails."""
        self.reads = 0

    def evicting(self):
        return self.running(self.caches, Evictor(self, self.footprints, lambda: self.mode).run)

    def suspend(self, *names, suspended=True):
        self.put(*(objects.account(name, "p", suspended=suspended) for name in names))

    def ask_to_trim(self, name, *pods, **spec):
        account = objects.account(name, "p", **spec)
        account["metadata"]["annotations"] = {TRIM_ANNOTATION: " ".join(f"uid-{pod}" for pod in pods)}
        self.put(account)

    def pages(self, *arguments, **query):
        self.reads += 1
        return super().pages(*arguments, **query)

    async def patch(self, kind, key, changes, *_, **options):
        if key.name in self.unmarkable:
            raise ApiError(self.unmarkable[key.name], "not marked")
        if kind.plural == "accounts":
            account = objects.account(key.name, "p")
            if uids := changes["metadata"]["annotations"][TRIM_ANNOTATION]:
                account["metadata"]["annotations"] = {TRIM_ANNOTATION: uids}
            return self.put(account)
        return await super().patch(kind, key, changes, **options)

    async def delete(self, kind, key, **options):
        await super().delete(kind, key)
        self.graces[key.name] = options["gracePeriodSeconds"]
        return True


def managed(made, owner):
    made["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": owner, "controller": True}]
    return made


def lasting(seconds):
    return {"terminationGracePeriodSeconds": seconds}


@on_virtual_clock
async def test_pods_are_marked_and_then_ended_with_their_own_grace_up_to_ten_minutes():
    cluster = Evicting("acme", "other")
    cluster.put(*(server("acme", f"p{grace}", **lasting(grace)) for grace in (0, 45, 3600)), server("other"))
    cluster.suspend("acme")  # While no controller leads.
    async with cluster.evicting():
        await asyncio.sleep(60)

    assert cluster.graces == {"p0": 1, "p45": 45, "p3600": 600}
    mark, deletion = (write.body for write in cluster.written("pods") if write.name == "p45")
    assert (mark["status"]["conditions"][0]["type"], deletion) == ("DisruptionTarget", None)


@on_virtual_clock
async def test_a_pod_that_lands_late_and_a_namespace_that_joins_are_ended_too():
    cluster = Evicting("acme", "other")
    cluster.put(server("other", "joined"))
    async with cluster.evicting():
        cluster.suspend("acme")
        await asyncio.sleep(60)
        cluster.put(server("acme", "late"))
        await asyncio.sleep(1)
        cluster.put(objects.namespace("other", "acme"))
        await asyncio.sleep(1)

    assert list(cluster.graces) == ["late", "joined"]


@on_virtual_clock
async def test_nothing_is_ended_while_enforcement_is_off_or_on_the_word_of_a_late_cache():
    cluster = Evicting("acme", "paid", "moved")
    cluster.put(*(server(name, name) for name in ("acme", "paid", "moved")))
    cluster.suspend("acme", "paid", "moved")
    cluster.mode = "off"
    async with cluster.evicting():
        await asyncio.sleep(60)
        assert cluster.writes == []

        cluster.stalls |= {"accounts": 30, "namespaces": 30}
        cluster.suspend("paid", suspended=False)
        cluster.put(objects.namespace("moved"))
        cluster.mode = "on"
        await asyncio.sleep(60)

    assert list(cluster.graces) == ["acme"]


@on_virtual_clock
async def test_a_pod_that_cannot_be_marked_or_deleted_holds_up_no_other():
    cluster = Evicting("acme")
    cluster.put(*(server("acme", name) for name in ("stuck", "full", "unanswered", "plain")))
    cluster.unwritable.add("stuck")
    cluster.unmarkable = {"full": 413, "unanswered": 0}
    cluster.suspend("acme")
    async with cluster.evicting():
        await asyncio.sleep(1)
        assert cluster.graces.keys() == {"full", "plain"}

        cluster.unwritable.clear()
        cluster.unmarkable.clear()
        await asyncio.sleep(10)

    assert len(cluster.graces) == 4


@on_virtual_clock
async def test_suspending_many_accounts_is_paced_costs_the_same_for_each_and_puts_long_graces_first():
    names = numbered(300)
    cluster = Evicting(*names)
    cluster.put(*(server(name, name, **lasting(3600 if name == "a299" else 30)) for name in names))
    async with cluster.evicting():
        await asyncio.sleep(1)
        cluster.reads = 0
        cluster.suspend(*names)
        await asyncio.sleep(600)

    assert "a299" in list(cluster.graces)[:3]
    assert (len(cluster.graces), len(cluster.writes), cluster.reads) == (300, 3 * 300, 2 * 300)
    assert max(Counter(int(write.at) for write in cluster.written("events")).values()) <= 3


@on_virtual_clock
async def test_pods_with_a_long_grace_period_are_ended_before_their_tenant_has_time_to_delete_them():
    names = numbered(40)
    cluster = Evicting("acme", *names)
    for name in names:
        long = managed(server("acme", f"long-{name}", "1m", **lasting(3600)), name)
        cluster.put(long, server(name, name, **lasting(600)))
    async with cluster.evicting():
        await asyncio.sleep(1)
        cluster.suspend(*names, "acme")
        await asyncio.sleep(1)

    assert cluster.graces.keys() >= {f"long-{name}" for name in names}
    assert len(cluster.graces.keys() & set(names)) <= 3


@on_virtual_clock
async def test_the_audit_lists_an_accounts_pods_after_a_resume_and_not_after_a_suspension():
    cluster = Evicting("acme")
    cluster.put(server("acme"))
    audit = Audit(cluster, cluster.policies, cluster.usage, Settings())
    listed = []

    async def review(namespace):
        listed.append(namespace)

    audit._review = review
    async with cluster.running(cluster.caches, audit.run):
        await asyncio.sleep(60)
        for suspended, expected in ((True, []), (False, ["acme"])):
            listed.clear()
            cluster.suspend("acme", suspended=suspended)
            await asyncio.sleep(60)
            assert listed == expected


@on_virtual_clock
async def test_a_trim_ends_only_the_accounts_own_chosen_pods_and_only_while_it_is_over_its_plan():
    cluster = Evicting("acme", "fits")
    cluster.put(server("acme", "kept", "1"), server("acme", "chosen"), server("fits", "theirs"))
    cluster.ask_to_trim("acme", "chosen", "theirs")
    cluster.ask_to_trim("fits", "theirs")
    async with cluster.evicting():
        await asyncio.sleep(1)

    assert list(cluster.graces) == ["chosen"]
    assert not any(account.pods_to_trim for account in cluster.policies.accounts.items.values())


@pytest.mark.parametrize(
    ("mode", "spec", "ended"),
    [
        ("on", {"overrides": {"total": {"cpu": "2"}}}, ["first"]),
        ("on", {"overrides": {"total": {"cpu": "3", "storage": "1Gi"}}}, []),
        ("on", {"overrides": {"total": {"cpu": "3"}, "perContainer": {"cpu": "500m"}}}, ["first", "second"]),
        ("on", {"mode": "observe"}, []),
        ("observe", {}, []),
        ("off", {}, []),
    ],
)
@on_virtual_clock
async def test_a_trim_that_has_had_to_wait_ends_only_the_pods_that_must_still_go(mode, spec, ended):
    cluster = Evicting("acme")
    claim = objects.claim("acme", "2Gi")
    claim["metadata"]["uid"] = "uid-claim"
    cluster.put(claim, *(server("acme", name, "1") for name in ("kept", "first", "second")))
    cluster.ask_to_trim("acme", "first", "second", **spec)
    cluster.mode = mode
    async with cluster.evicting():
        await asyncio.sleep(60)

    assert list(cluster.graces) == ended
    assert not cluster.policies.accounts.get("acme").pods_to_trim


@pytest.mark.parametrize("is_controlled", [True, False])
@on_virtual_clock
async def test_a_trim_waits_for_as_long_as_the_controller_ends_its_pods(is_controlled):
    """Behind other trims and a mass suspension, one request takes longer than WAIT_SECONDS."""
    names, trimmed = numbered(300), ["acme", "b", "c", "d", "e"]
    cluster = Evicting(*trimmed, *names)
    cluster.put(*(server(name, name) for name in names))
    cluster.suspend(*names)
    chosen = {name: [f"{name}-{number}" for number in range(PODS_PER_REQUEST)] for name in trimmed}
    for name, pods in chosen.items():
        cluster.put(server(name, f"{name}-kept", "1"), *(managed(server(name, each), each) for each in pods))
    victims = {name: [await cluster.get(kinds.PODS, each, name) for each in chosen[name]] for name in trimmed}

    async with cluster.evicting() if is_controlled else nullcontext():
        done = await asyncio.gather(*(_have_ended(cluster, name, victims[name]) for name in trimmed))

    assert (done, time.monotonic() > WAIT_SECONDS) == ([is_controlled] * 5, True)
    assert (cluster.graces.keys() >= set(chosen["acme"])) is is_controlled
    assert not (await cluster.get(kinds.ACCOUNTS, "acme")).pods_to_trim


@on_virtual_clock
async def test_no_number_of_small_pods_keeps_a_large_one_running():
    cluster = Evicting("acme")
    cluster.put(*(managed(server("acme", name, "1m", **lasting(31)), name) for name in numbered(30)))
    cluster.put(managed(server("acme", "large", "2"), "large"))
    cluster.suspend("acme")
    async with cluster.evicting():
        await asyncio.sleep(1)

    assert next(iter(cluster.graces)) == "large"


@on_virtual_clock
async def test_a_caller_that_gives_up_takes_its_trim_back():
    cluster, asked = Evicting("acme"), []

    async def record(kind, key, changes):
        asked.append(changes["metadata"]["annotations"][TRIM_ANNOTATION])
        cluster.ask_to_trim("acme", "chosen")

    cluster.patch = record
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(_have_ended(cluster, "acme", [pod(metadata={"uid": "uid-chosen"})]), 5)

    assert asked == ["uid-chosen", None]


@on_virtual_clock
async def test_a_resume_also_wakes_the_workloads_that_the_caches_have_no_room_for(monkeypatch):
    monkeypatch.setattr(waiters, "NAMESPACE_BYTES", 20 << 10)
    cluster = Evicting("acme")
    cluster.suspend("acme")
    cluster.put(*(refused_replica_set("acme", name) for name in numbered(9)))
    cluster.unwritable.add("a7")
    async with cluster.waking():
        await asyncio.sleep(600)
        assert cluster.writes == []

        cluster.suspend("acme", suspended=False)
        await asyncio.sleep(2)

    assert {write.name for write in cluster.writes} == set(numbered(9))
