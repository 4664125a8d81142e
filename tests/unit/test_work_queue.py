"""The work queue, on a virtual clock."""

import asyncio
import time

import pytest

from berth.cluster.errors import ApiError
from berth.runtime.work_queue import WorkQueue
from tests.harness.simulation import virtual_loop


def played(script, work=None, **options):
    """Each key that was worked on, with the time at which that began."""
    served = []

    async def main():
        began = time.monotonic()

        async def serve(key):
            served.append((key, round(time.monotonic() - began, 2)))
            return await work(queue, key, len(served)) if work else None

        queue = WorkQueue("test", serve, clock=time.monotonic, **options)
        script(queue)
        running = asyncio.create_task(queue.run())
        await asyncio.sleep(100)
        assert not running.done()
        running.cancel()

    with virtual_loop() as runner:
        runner.run(main())
    return served


def test_a_key_waits_once_and_at_its_earliest_time():
    def script(queue):
        for key, after in (("a", 9), ("b", 5), ("a", 2), ("a", 7), ("c", 0)):
            queue.add(key, after)

    assert played(script) == [("c", 0), ("a", 2), ("b", 5)]


async def write(queue, key, count):
    if key != "-":
        queue.count_write()


def test_keys_are_served_in_order_and_only_writes_count_towards_the_rate():
    served = played(lambda queue: list(map(queue.add, "a-bc")), write, per_second=2)

    assert served == [("a", 0), ("-", 0.5), ("b", 0.5), ("c", 1)]


@pytest.mark.parametrize(("turns", "order"), [((0,), "abczxy"), ((0, 0, 1), "abxczy")])
def test_a_lower_priority_waits_but_for_its_turns_and_a_key_at_two_is_served_once(turns, order):
    def script(queue):
        queue.replace("old", priority=1)
        queue.replace("xyz", priority=1)
        for key in "abcz":
            queue.add(key)

    assert "".join(key for key, _ in played(script, write, turns=turns)) == order


def test_a_key_that_rests_keeps_its_place_and_holds_up_no_other():
    def script(queue):
        queue.rest("a", 1.5)
        queue.replace("abcd")

    assert played(script, write, per_second=1) == [("b", 0), ("c", 1), ("a", 2), ("d", 3)]


def test_a_key_that_is_added_while_it_is_worked_on_waits_for_that_and_holds_up_no_other():
    async def work(queue, key, count):
        if count == 1:
            queue.add("a")
            queue.add("b")
            await asyncio.sleep(3)

    assert played(lambda queue: queue.add("a"), work, workers=2) == [("a", 0), ("b", 0), ("a", 3)]


def test_a_key_comes_again_when_its_work_says_or_after_a_failure():
    async def work(queue, key, count):
        if count == 2:
            raise ApiError(500, "no")
        return 2 if count == 1 else None

    assert played(lambda queue: queue.add("a"), work, retry_seconds=5) == [("a", 0), ("a", 2), ("a", 7)]
