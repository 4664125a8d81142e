"""Races that a storm seldom hits on. Each is given a world and its three processes."""

import asyncio
from contextlib import suppress

from webhook.ledger.driver import Busy
from webhook.model.journal import JOURNAL_LABEL
from webhook.model.surge import SURGE_LABEL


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


async def the_surge_record_is_late(world, *processes):
    await _add_three(world, "v1", processes)
    for each in processes:
        each.network.stalls = {SURGE_LABEL: 60}
    await _add_three(world, "v2", processes)


async def one_old_pod_ends_while_two_are_being_replaced(world, *processes):
    await _add_three(world, "v1", processes)
    await _add_three(world, "v2", processes)
    world.storage.delete("pods", next(iter(world.storage.all("pods"))))
    await _add_three(world, "v2", processes)
