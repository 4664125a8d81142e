"""How a replacement's loan ends, in the simulated cluster."""

import asyncio
import time
from datetime import UTC, datetime

import pytest

from tests.harness.ledger_world import CAP, key_of
from tests.harness.surge_world import SURGE_SECONDS, SurgeWorld
from webhook.policy.quota import surge
from webhook.policy.quota.surge import STOPPING_SECONDS


def pods(world):
    return list(world.storage.all("pods").values())


def start_to_stop(world, pod, grace):
    ends = datetime.fromtimestamp(time.time() + grace, UTC).isoformat()
    metadata = pod["metadata"] | {"deletionTimestamp": ends, "deletionGracePeriodSeconds": grace}
    world.storage.put("pods", pod | {"metadata": metadata})


@pytest.mark.parametrize(
    ("grace", "stops_in", "is_kept"),
    [(30, 32, True), (SURGE_SECONDS, SURGE_SECONDS + 1, True), (50, 99, False), (3600, 32, False)],
)
def test_a_replacement_is_kept_while_its_old_pod_is_about_to_end(grace, stops_in, is_kept):
    async def race(world, process, *_):
        await world.add("v1", CAP, process)
        await world.add("v2", CAP, process)
        old, new = pods(world)
        await asyncio.sleep(SURGE_SECONDS - 10)

        start_to_stop(world, old, grace)
        await asyncio.sleep(min(stops_in, STOPPING_SECONDS + 15))
        world.storage.delete("pods", key_of(old))
        await asyncio.sleep(STOPPING_SECONDS)

        assert pods(world) == [new] * is_kept

    SurgeWorld(0).run(race)


def test_a_replacement_is_not_let_off_while_another_that_counts_on_it_is_on_its_way():
    async def race(world, process, *_):
        for revision, size in (("v1", 2), ("v1", 2), (None, 1), ("v2", 2)):
            await world.add(revision, size, process)
        old, _, other, _ = pods(world)
        await asyncio.sleep(SURGE_SECONDS - 5)

        world.delay = 10
        slow = world.spawn(world.add("v2", 3, process))
        await asyncio.sleep(1)
        world.storage.delete("pods", key_of(other))
        await slow
        assert world.grants == 5
        world.storage.delete("pods", key_of(old))
        await asyncio.sleep(3 * SURGE_SECONDS)

        assert sum(world.held()) <= CAP

    SurgeWorld(0).run(race)


def test_a_rollout_goes_on_when_the_pods_that_stop_are_more_than_a_pair_can_name(monkeypatch):
    monkeypatch.setattr(surge, "MAX_OLD_PODS", 2)

    async def race(world, process, *_):
        for _ in range(CAP):
            await world.add("v1", 1, process)
        old = {pod["metadata"]["uid"]: key_of(pod) for pod in pods(world)}

        for _ in range(CAP):
            await world.add("v2", 1, process)
            await asyncio.sleep(1)
            named = {uid for pair in process.ledger.surge_record("a").pairs for uid in pair.old_uids}
            world.storage.delete("pods", old.pop(min(old.keys() - named or old)))
            await asyncio.sleep(1)

    assert SurgeWorld(0).run(race).grants == 2 * CAP


def test_a_namesake_does_not_repay_the_loan_of_a_replacement_that_is_on_its_way():
    async def race(world, process, *_):
        await world.add("v1", CAP, process)
        world.delay = 10
        for _ in range(2):
            world.spawn(world.add("v2", CAP, process, name="same"))
            await asyncio.sleep(1)

        assert len(world.promised) == 1

    SurgeWorld(0).run(race)
