"""The controller's election, on a virtual clock."""

import asyncio
import time

import pytest

from berth.cluster.errors import ApiError
from berth.controller.election import Election
from berth.model.base import Key
from berth.runtime.waiting import background
from tests.harness.calm import CalmCluster, on_virtual_clock


class Leases(CalmCluster):
    reads = 0

    async def get(self, *arguments):
        self.reads += 1
        return await super().get(*arguments)

    async def patch(self, kind, key, changes, *, if_version):
        if self.storage.parsed(kind, self.stored("leases", key.name, key.namespace)).version != if_version:
            raise ApiError(409, "changed")
        return await super().patch(kind, key, changes)


@pytest.mark.parametrize(("changes", "ends"), [({}, []), ({"holderIdentity": "another"}, [68])])
@on_virtual_clock
async def test_a_leader_renews_without_reading_and_still_notices_a_change(changes, ends):
    cluster, ended = Leases(), []

    async def job():
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(round(time.monotonic()))

    async with background() as tasks:
        tasks.create_task(Election(cluster, "leader").run([job]))
        await asyncio.sleep(61)
        assert (cluster.reads, len(cluster.writes)) == (2, 31)

        lease = cluster.storage.all("leases")[Key(cluster.system_namespace, "leader")]
        cluster.storage.put("leases", lease | {"spec": lease["spec"] | changes})
        await asyncio.sleep(12)
        assert ended == ends
