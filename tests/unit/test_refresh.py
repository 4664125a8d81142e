"""A fresh read of part of a cache outlives older events and lists, and only those."""

import asyncio

import pytest

from berth.cluster import kinds
from berth.cluster.cache import RefreshableCache, whole
from berth.cluster.client import Event, Page
from berth.model.account import Plan


def plan(version):
    return {"metadata": {"name": "p", "resourceVersion": version}}


class Lists:
    """A client whose lists are at `version`, and hold one Plan of that version unless it is deleted."""

    def __init__(self):
        self.version, self.is_deleted, self.meanwhile = 1, False, None

    async def pages(self, *_, **__):
        items = [] if self.is_deleted else [plan(self.version)]
        page = Page[Plan].model_validate({"metadata": {"resourceVersion": self.version}, "items": items})
        meanwhile, self.meanwhile = self.meanwhile, None
        if meanwhile:
            await meanwhile()
        yield page


@pytest.fixture
def client():
    return Lists()


@pytest.fixture
def cache(client):
    cache = RefreshableCache(client, kinds.PLANS, whole)
    asyncio.run(cache.fill())
    return cache


def test_only_a_later_event_replaces_a_fresh_read(client, cache):
    client.version = 5
    asyncio.run(cache.refresh("p"))

    seen = []
    for kind, version in (("DELETED", 3), ("BOOKMARK", 4), ("ADDED", 5), ("MODIFIED", 6)):
        cache._receive(Event[Plan].model_validate({"type": kind, "object": plan(version)}))
        seen.append((cache.get("p").version, cache.position_of("p")))

    assert seen == [(5, 5), (5, 5), (5, 5), (6, 6)]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_list_does_not_undo_a_read_that_overtook_it(client, cache, is_deleted):
    async def overtake():
        client.version, client.is_deleted = 5, is_deleted
        await cache.refresh("p")

    client.version, client.is_deleted, client.meanwhile = 3, not is_deleted, overtake
    asyncio.run(cache.fill())

    assert (cache.get("p") is None, cache.position, cache.position_of("p")) == (is_deleted, 3, 5)


def test_a_later_list_of_a_restored_etcd_undoes_a_read(client, cache):
    client.version = 5
    asyncio.run(cache.refresh("p"))
    client.version = 2
    asyncio.run(cache.fill())

    assert (cache.get("p").version, cache.position_of("p")) == (2, 2)
