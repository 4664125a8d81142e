"""Deleting a pod that was granted units and has no node."""

from types import SimpleNamespace

import pytest

from berth.cluster.errors import ApiError
from berth.extender.preemptor import Eviction
from berth.model.base import Key
from tests.harness.calm import CalmCluster, on_virtual_clock
from tests.harness.objects import pod


@pytest.mark.parametrize(("spec", "is_kept"), [({}, False), ({"nodeName": "node001"}, True)])
@on_virtual_clock
async def test_only_a_node_saves_the_pod_and_a_write_that_fails_does_not(spec, is_kept):
    cluster, key = CalmCluster(pod("acme", name="solver", **spec)), Key("acme", "solver")

    async def refuse(*_, **__):
        raise ApiError(409, "the object has been modified")

    cluster.patch = refuse
    cached = SimpleNamespace(uid="uid-solver", grace_seconds=30)

    await Eviction(cluster, key, cached, "It had no node").carry_out_unless_placed()

    assert (key in cluster.storage.all("pods")) == is_kept
