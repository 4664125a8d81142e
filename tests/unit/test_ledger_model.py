"""The real ledger keeps its promises in a simulated cluster, and breaks one when any rule is taken away."""

import asyncio

import pytest

from berth.ledger import driver, journals, own_journals
from berth.ledger.accounts import AccountLedger
from berth.ledger.driver import Ledger, Proposal
from berth.ledger.journals import Journals
from berth.ledger.pools import PoolLedger
from berth.ledger.replacements import Replacements
from berth.model.base import Key
from berth.model.journal import read_intent
from berth.policy.ledger import SHARED_BYTES
from berth.policy.quota import surge
from tests.harness import objects, races
from tests.harness.ledger_world import CAP, AccountWorld, Broken, PoolWorld
from tests.harness.surge_world import SurgeWorld

# A missing rule shows within a few seeds. The bound is for when it does not.
MOST_SEEDS = 200
PROMISES = "never grows|binds at once|granted twice"


@pytest.mark.parametrize("world", [AccountWorld, PoolWorld, SurgeWorld])
def test_the_rules_keep_both_promises(world):
    assert sum(world(seed).run().grants for seed in range(20)) > 200


def test_a_tenant_cannot_keep_a_change_to_its_account_from_being_announced():
    assert AccountWorld(0).run(races.a_cap_is_lowered_behind_a_full_share).cap < CAP


def test_a_revoke_that_times_out_is_soon_tried_again():
    assert PoolWorld(0).run(races.a_revoke_times_out_once).grants


def test_a_revoke_that_always_fails_is_tried_ever_less_often():
    async def race(world, a, b, c):
        for process in (b, c):
            world.kill(process)
        a.network.lost_patches = 1000
        assert await world.reserve(a, world.waiter(seat=1), "n1")
        await asyncio.sleep(600)
        assert a.ledger.binds_in_flight()
        assert 10 < 1000 - a.network.lost_patches < 20

    PoolWorld(0).run(race)


def test_nothing_is_kept_of_an_account_that_is_gone():
    async def race(world, a, b, _):
        a.ledger._ledger.journals.relist()
        b.network.stalls = {"namespaces": 5}
        world.storage.put("namespaces", objects.namespace("brief", "brief"))
        await asyncio.sleep(1)
        await world.hold_room(a, "brief", {"cpu": 1})
        await asyncio.sleep(1)
        assert "brief" in a.ledger._verified_at.keys() & b.ledger._namespaces_behind.keys()

        world.storage.delete("namespaces", Key("", "brief"))
        await asyncio.sleep(10)
        assert (a.ledger._verified_at, b.ledger._namespaces_behind) == ({}, {})

    AccountWorld(0).run(race)


async def do_nothing(*_):
    return True


def deciding_before_the_echo(patch):
    proposing = Ledger.proposing

    def remember(self, intent):
        self.known = self.in_force(intent.scope)
        return proposing(self, intent)

    patch(Ledger, "proposing", remember)
    patch(Proposal, "earlier", lambda self: self.ledger.known)


def forgetting_what_a_journal_drops(patch):
    on_written = Ledger.on_written

    def trusting(self, *change):
        on_written(self, *change)
        for id_ in [id_ for id_, entry in self._by_id.items() if entry.is_dropped]:
            self._forget(id_)

    patch(Ledger, "on_written", trusting)


def expiring_early(patch):
    patch(driver, "INTENT_SECONDS", 10)


def expiring_without_a_read(patch):
    for ledger in (AccountLedger, PoolLedger):
        patch(ledger, "refresh", do_nothing)


def not_reading_pods_after_a_break(patch):
    patch(AccountLedger, "_read_whole_account", do_nothing)
    patch(PoolLedger, "_check_caught_up", lambda _: None)


def ignoring_the_namespaces_version(patch):
    patch(AccountLedger, "on_heard", lambda *_: None)


def deleting_journals_that_are_still_needed(patch):
    async def tidy(self):
        while True:
            await driver.asyncio.sleep(1)
            for key, journal in self.journals.dead().items():
                await self.journals.delete(key, journal.version)

    keep_tidy = Ledger._keep_tidy
    patch(journals, "DEAD_SECONDS", 1)
    patch(journals, "ALIVE_SECONDS", 0)
    patch(Ledger, "_keep_tidy", lambda self: driver.first(tidy(self), keep_tidy(self)))
    patch(Ledger, "on_damaged", lambda self, *_: None)
    patch(AccountWorld, "require", only("never grows"))


def only(words):
    require = AccountWorld.require
    return lambda self, condition, promise: words in promise and require(self, condition, promise)


def taking_a_damaged_journal_for_empty(patch):
    patch(Journals, "_update_completeness", lambda self: self._unheard_since.clear() or complete(self))


complete = Journals._update_completeness


def not_announcing_changes_to_accounts(patch):
    patch(AccountLedger, "announce_change", do_nothing)


def expiring_a_bind_that_can_still_land(patch):
    patch(PoolLedger, "revoke", do_nothing)


def promising_no_account_a_share(patch):
    patch(
        own_journals, "has_journal_room", lambda size, own, total: own + size <= (SHARED_BYTES - total) // 4
    )


def not_announcing_what_is_over(patch):
    patch(own_journals.OwnJournals, "announce_over", lambda *_: None)


def announcing_intents_that_are_in_force(patch):
    patch(Journals, "announced_over", lambda self: {read_intent(line).id for line in self.lines_of_others()})


def writing_the_surge_record_blindly(patch):
    write = Replacements.write

    async def overwrite(self, account, record):
        return await write(self, account, record.but(version=(await self.read(account)).version))

    patch(Replacements, "write", overwrite)


def closing_a_pair_whose_replacement_is_on_its_way(patch):
    settled = Replacements.settled
    patch(
        Replacements,
        "settled",
        lambda self, account, record, _: settled(self, account, record, lambda _: False),
    )


def giving_back_all_of_the_budget(patch):
    patch(surge, "keeping", lambda record, pairs, _: record.but(pairs=pairs, full_at=0))


def replacing_a_pod_twice(patch):
    still_open = surge.still_open
    patch(surge, "still_open", lambda pairs, *sight: sum((still_open([each], *sight) for each in pairs), ()))


@pytest.mark.parametrize(
    ("world", "race", "mistake"),
    [
        (AccountWorld, races.a_pod_cache_is_late, forgetting_what_a_journal_drops),
        (AccountWorld, races.a_pod_cache_is_late, expiring_without_a_read),
        (AccountWorld, races.an_intent_comes_and_goes_during_a_break, not_reading_pods_after_a_break),
        (AccountWorld, races.a_namespace_joins_unseen, ignoring_the_namespaces_version),
        (AccountWorld, races.all_crash_and_their_journals_are_emptied, taking_a_damaged_journal_for_empty),
        (AccountWorld, races.a_cap_is_lowered_unseen, not_announcing_changes_to_accounts),
        (AccountWorld, races.a_dead_replicas_write_is_slow, announcing_intents_that_are_in_force),
        (AccountWorld, races.only_one_replica_sees_a_dead_ones_pod, expiring_without_a_read),
        (SurgeWorld, races.a_replacement_is_renewed_before_each_deadline, giving_back_all_of_the_budget),
        (
            SurgeWorld,
            races.a_pair_opens_while_the_controller_closes_another,
            writing_the_surge_record_blindly,
        ),
        (SurgeWorld, races.one_old_pod_ends_while_two_are_being_replaced, replacing_a_pod_twice),
        (PoolWorld, races.a_pod_cache_is_late, expiring_without_a_read),
        (PoolWorld, races.an_intent_comes_and_goes_during_a_break, not_reading_pods_after_a_break),
    ],
)
def test_a_race_is_lost_without_its_rule(monkeypatch, world, race, mistake):
    assert world(0).run(race).grants

    mistake(monkeypatch.setattr)
    with pytest.raises(Broken, match=PROMISES):
        world(0).run(race)


@pytest.mark.parametrize(
    ("world", "race", "mistake"),
    [
        (AccountWorld, races.many_accounts_fill_their_shares, promising_no_account_a_share),
        (AccountWorld, races.a_pod_comes_and_goes_as_its_replica_dies, not_announcing_what_is_over),
        (AccountWorld, races.a_dead_replicas_intent_has_expired, not_announcing_what_is_over),
        (PoolWorld, races.a_pod_comes_and_goes_as_its_replica_dies, not_announcing_what_is_over),
    ],
)
def test_a_pod_that_fits_is_refused_without_its_rule(monkeypatch, world, race, mistake):
    world(0).run(race)

    mistake(monkeypatch.setattr)
    with pytest.raises(Broken, match="never refused"):
        world(0).run(race)


@pytest.mark.parametrize(
    ("world", "mistake"),
    [
        (AccountWorld, deciding_before_the_echo),
        (AccountWorld, expiring_early),
        (AccountWorld, deleting_journals_that_are_still_needed),
        (SurgeWorld, closing_a_pair_whose_replacement_is_on_its_way),
        (PoolWorld, deciding_before_the_echo),
        (PoolWorld, expiring_a_bind_that_can_still_land),
    ],
)
def test_a_storm_finds_a_missing_rule(monkeypatch, world, mistake):
    mistake(monkeypatch.setattr)

    def run_all():
        for seed in range(MOST_SEEDS):
            world(seed).run()

    with pytest.raises(Broken, match=PROMISES):
        run_all()
