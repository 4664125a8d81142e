"""Races that a storm seldom hits on. Each is given a world and its three processes."""

import asyncio
from contextlib import suppress

from berth.ledger.driver import Busy
from berth.model.base import Key
from berth.model.journal import JOURNAL_LABEL
from tests.harness import objects
from tests.harness.ledger_world import CAP


async def a_pod_cache_is_late(world, a, b, _):
    b.network.stalls = {"pods": 60}
    await world.take_all(a)
    await asyncio.sleep(10)
    await world.take_all(b)


async def an_intent_comes_and_goes_during_a_break(world, a, b, _):
    b.network.stalls, b.network.cuts = {"pods": 60, JOURNAL_LABEL: 3}, {JOURNAL_LABEL}
    await world.take_all(a)
    await asyncio.sleep(10)
    await world.take_all(b)


async def all_crash_and_their_journals_are_emptied(world, a, b, c):
    world.delay = 30
    world.spawn(world.take_all(a))
    await asyncio.sleep(1)
    for each in (a, b, c):
        world.kill(each)
    for each in world.journals().values():
        world.overwrite(each, "")
    await world.start_process()
    await world.take_all(*world.processes)
    await asyncio.sleep(world.delay)


async def a_cap_is_lowered_unseen(world, a, b, _):
    b.network.stalls = {"accounts": 60}
    await world.lower_cap(a)
    await world.take_all(b)
    await world.submit(world.new_pod("home", "fits", world.cap), b)


async def a_cap_is_lowered_behind_a_full_share(world, a, *_):
    await world.submit(world.new_pod("home", "a", 1), a)
    with suppress(Busy):
        while await world.admit(a, world.new_pod("home", "a", 1)):  # The API server finds that it exists.
            pass
    await world.lower_cap(a)


async def require_a_grant(world, process):
    before = world.grants
    await world.take_all(process)
    world.require(world.grants > before, "a pod that fits is never refused")


async def many_accounts_fill_their_shares(world, a, b, _):
    async def fill(account, amounts):
        with suppress(Busy):
            for _ in range(1000):
                await world.hold_room(a, account, amounts)
            world.require(False, "what one account has in flight is bounded")

    crowd = [f"crowd-{number}" for number in range(2000)]
    for account in crowd:
        world.storage.put("namespaces", objects.namespace(account, account))
    await asyncio.sleep(1)
    long_names = {f"{'x' * 200}.example/{number}": 1 for number in range(5)}
    await asyncio.gather(*(fill(account, long_names) for account in crowd[:-100]))
    await asyncio.gather(*(fill(account, {}) for account in crowd[-100:]))
    world.delay = 10
    bystander = world.spawn(require_a_grant(world, a))
    await asyncio.sleep(1)
    await world.take_all(b)
    await bystander


async def a_pod_comes_and_goes_as_its_replica_dies(world, a, *_):
    await world.take_all(a)
    world.kill(a)
    world.storage.delete("pods", world.some_pod()[0])
    await asyncio.sleep(3)
    await world.start_process()
    await asyncio.sleep(5)
    await require_a_grant(world, world.processes[-1])


async def _die_before_the_write(world, process):
    world.delay = 30
    write = world.spawn(world.take_all(process))
    await asyncio.sleep(1)
    world.kill(process)
    world.delay = 0.005
    return write


async def a_dead_replicas_intent_has_expired(world, a, *_):
    (await _die_before_the_write(world, a)).cancel()
    world.promised.clear()
    await asyncio.sleep(60)
    await world.start_process()
    await asyncio.sleep(5)
    await require_a_grant(world, world.processes[-1])


async def a_dead_replicas_write_is_slow(world, a, b, _):
    write = await _die_before_the_write(world, a)
    await asyncio.sleep(10)
    await world.take_all(b)
    await write


async def only_one_replica_sees_a_dead_ones_pod(world, a, b, _):
    b.network.stalls = {"pods": 60}
    await world.take_all(a)
    world.kill(a)
    await asyncio.sleep(10)
    await world.take_all(b)


async def a_revoke_times_out_once(world, a, b, c):
    world.kill(c)
    b.network.lost_patches = 1
    (await _die_before_the_write(world, a)).cancel()
    world.promised.clear()
    await asyncio.sleep(50)
    await require_a_grant(world, b)


async def a_namespace_joins_unseen(world, a, b, _):
    b.network.stalls = {"namespaces": 60}
    await world.move()
    await asyncio.sleep(1)
    await world.take_all(a, list(world.accounts)[-1])
    await asyncio.sleep(1)
    await world.take_all(b)


async def _add_three(world, revision, processes):
    for each in processes:
        await world.add(revision, 2, each)
        await asyncio.sleep(2)


async def _require_the_plan_after_the_surge(world):
    await asyncio.sleep(180)
    world.require(sum(world.held()) <= CAP, "an account never grows past its plan for longer than its surge")


async def a_pair_opens_while_the_controller_closes_another(world, process, *_):
    for revision in ("v1", "v1", "v2"):
        await world.add(revision, CAP // 2, process)
    await asyncio.sleep(2)
    read = world.replacements.read

    async def read_slowly(account):
        record = await read(account)
        await asyncio.sleep(5)
        return record

    world.replacements.read = read_slowly
    world.storage.delete("pods", next(iter(world.storage.all("pods"))))
    await asyncio.sleep(2)
    await world.add("v2", CAP // 2, process)
    await _require_the_plan_after_the_surge(world)


async def a_replacement_is_renewed_before_each_deadline(world, process, *_):
    await world.add("v1", CAP, process)
    for _ in range(10):
        await world.add("v2", CAP, process, name="renewed")
        await asyncio.sleep(50)
        world.storage.delete("pods", Key("home", "renewed"))
        await asyncio.sleep(1)


async def one_old_pod_ends_while_two_are_being_replaced(world, *processes):
    await _add_three(world, "v1", processes)
    await _add_three(world, "v2", processes)
    world.storage.delete("pods", next(iter(world.storage.all("pods"))))
    await _add_three(world, "v2", processes)
    await _require_the_plan_after_the_surge(world)
