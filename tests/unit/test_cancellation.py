"""A task that is told to stop does stop, whatever else happens at that moment.

A process that resumes from a freeze finds its watches timed out and its Lease lost, all at once.
"""

import asyncio

from berth.cluster import kinds
from berth.cluster.cache import Cache, whole
from berth.cluster.errors import ApiError
from berth.runtime.waiting import background


def stops_when_cancelled(make_work):
    """`make_work` gets a function that cancels the work, to call at the awkward moment."""

    async def main():
        task = asyncio.create_task(make_work(lambda: task.cancelling() or task.cancel()))
        done, _ = await asyncio.wait([task], timeout=5)
        return bool(done) and task.cancelled()

    return asyncio.run(main())


def test_a_cache_whose_watch_breaks_as_it_is_cancelled():
    def work(cancel):
        class Breaking(Cache):
            async def fill(self):
                pass

            async def _watch(self):
                cancel()
                raise ApiError(0, "timed out")

        return Breaking(None, kinds.PLANS, whole).run()

    assert stops_when_cancelled(work)


def test_a_block_that_is_cancelled_while_its_tasks_are_ending():
    async def work(cancel):
        async def job():
            try:
                await asyncio.Event().wait()
            finally:
                cancel()

        async with background() as tasks:
            tasks.create_task(job())
            await asyncio.sleep(0)

    assert stops_when_cancelled(work)
