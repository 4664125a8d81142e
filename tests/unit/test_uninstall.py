"""Removing what Berth leaves behind, on a virtual clock."""

import asyncio

from berth.install.uninstall import remove_leftovers
from tests.harness.calm import CalmCluster, on_virtual_clock
from tests.harness.objects import manifest


class WithoutRights(CalmCluster):
    async def request(self, *_):
        return '{"status": {"allowed": false}}'


@on_virtual_clock
async def test_a_lease_is_deleted_once_its_deleted_guard_lets_go():
    cluster = WithoutRights()
    record = manifest("coordination.k8s.io/v1", "Lease", "berth-surge-acme", cluster.system_namespace)
    record["metadata"]["labels"] = {"berth.mcp/surge": "true"}
    cluster.put(record)
    cluster.storage.delete = lambda plural, key: cluster.storage.all(plural).pop(key, None)
    cluster.unwritable.add("berth-surge-acme")
    asyncio.get_running_loop().call_later(1, cluster.unwritable.clear)

    await remove_leftovers(cluster)

    assert cluster.storage.all("leases") == {}
