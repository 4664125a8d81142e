"""How a replacement's loan ends, in the simulated cluster."""

import asyncio
import time
from datetime import UTC, datetime

import pytest

from berth.model.base import Key, Object
from berth.model.surge import read_surge_record
from berth.policy.quota import surge
from tests.harness.ledger_world import CAP, key_of
from tests.harness.surge_world import SURGE_SECONDS, SurgeWorld


def pods(world):
    return list(world.storage.all("pods").values())


def record(world):
    lease = world.storage.all("leases").get(Key("berth-system", "berth-surge-a"))
    return lease and read_surge_record(Object.model_validate(lease))


def start_to_stop(world, pod, grace):
    ends = datetime.fromtimestamp(time.time() + grace, UTC).isoformat()
    metadata = pod["metadata"] | {"deletionTimestamp": ends, "deletionGracePeriodSeconds": grace}
    world.storage.put("pods", pod | {"metadata": metadata})


@pytest.mark.parametrize("grace", [30, 3600])
def test_a_replacement_is_kept_for_as_long_as_its_old_pod_takes_to_stop(grace):
    async def race(world, process, *_):
        world.check = world.storage.after_write = lambda: None  # The budget goes into debt for this.
        await world.add("v1", CAP, process)
        await world.add("v2", CAP, process)
        old, new = pods(world)
        await asyncio.sleep(SURGE_SECONDS - 10)

        start_to_stop(world, old, grace)
        await asyncio.sleep(grace + 2)
        world.storage.delete("pods", key_of(old))
        await asyncio.sleep(1)

        assert pods(world) == [new]
        await world.add("v3", CAP, process)
        assert len(pods(world)) == (2 if grace < SURGE_SECONDS else 1)

    SurgeWorld(0).run(race)


@pytest.mark.parametrize(
    ("old_is_ready", "new_is_ready", "kept"),
    [(True, True, "old"), (True, False, "old"), (False, True, "new"), (False, False, "new")],
)
def test_which_pod_stays_when_time_is_up(old_is_ready, new_is_ready, kept):
    async def race(world, process, *_):
        await world.add("v1", CAP, process, "old", old_is_ready)
        await world.add("v2", CAP, process, "new", new_is_ready)

        await asyncio.sleep(SURGE_SECONDS + 1)

        assert [pod["metadata"]["name"] for pod in pods(world)] == [kept]

    SurgeWorld(0).run(race)


def test_a_replacement_that_has_come_to_fit_is_kept_and_its_pair_closes():
    async def race(world, process, *_):
        for revision in ("v1", None, "v2"):
            await world.add(revision, CAP // 2, process, revision or "other")
        world.storage.delete("pods", Key("home", "other"))

        await asyncio.sleep(2 * SURGE_SECONDS)

        assert (len(pods(world)), record(world).pairs) == (2, ())

    SurgeWorld(0).run(race)


def test_a_replacement_is_not_let_off_before_a_pod_that_was_in_flight_has_landed():
    async def race(world, process, *_):
        await world.add("v1", CAP // 2, process)
        world.delay = 10
        world.spawn(world.add(None, CAP // 2, process))
        await asyncio.sleep(1)
        world.delay = 0
        await world.add("v2", CAP // 2, process)

        await asyncio.sleep(2 * SURGE_SECONDS)

        assert (world.grants, sum(world.held()) <= CAP) == (3, True)

    SurgeWorld(0).run(race)


def test_the_record_goes_once_the_budget_has_refilled():
    async def race(world, process, *_):
        await world.add("v1", CAP, process)
        await world.add("v2", CAP, process)
        await asyncio.sleep(5)
        world.storage.delete("pods", key_of(pods(world)[0]))

        await asyncio.sleep(250)
        assert record(world).full_at > time.time()
        await asyncio.sleep(150)
        assert record(world) is None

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
            named = {uid for pair in record(world).pairs for uid in pair.old_uids}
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


def test_room_that_a_neighbour_frees_goes_back_to_it_and_the_replacement_keeps_its_deadline():
    async def race(world, process, *_):
        await world.add("v1", CAP // 2, process, "v1", is_ready=True)
        await world.add(None, CAP // 2, process, "neighbour")
        await world.add("bad", CAP // 2, process, "bad", is_ready=False)
        await asyncio.sleep(SURGE_SECONDS - 5)
        world.storage.delete("pods", Key("home", "neighbour"))
        await asyncio.sleep(1)

        world.delay = 10  # So it lands after the deadline.
        await world.add("db", CAP // 2, process, "neighbour", workload="db")
        await asyncio.sleep(SURGE_SECONDS)

        assert [pod["metadata"]["name"] for pod in pods(world)] == ["v1", "neighbour"]

    SurgeWorld(0).run(race)


@pytest.mark.parametrize(("kept", "pairs"), [(0, 0), (1000, 1)])
def test_a_pair_that_has_come_to_fit_stays_open_only_for_a_neighbour_that_needs_its_room_back(kept, pairs):
    async def race(world, process, *_):
        for revision in ("v1", None, "v2"):
            await world.add(revision, CAP // 2, process, revision or "other")
        world.kept_room = {"cpu": kept, "memory": 1}
        world.storage.delete("pods", Key("home", "other"))

        await asyncio.sleep(2 * SURGE_SECONDS)

        assert (len(pods(world)), len(record(world).pairs)) == (2, pairs)

    SurgeWorld(0).run(race)
