"""One server's jobs on a simulated API server that has no faults and no delays, on the virtual clock."""

import asyncio
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from functools import wraps
from random import Random
from types import SimpleNamespace
from typing import NamedTuple

from berth.cluster.errors import ApiError
from berth.model.base import Key
from berth.runtime.waiting import background
from tests.harness.simulation import Network, Storage, virtual_loop


def on_virtual_clock(test):
    @wraps(test)
    def run(*arguments, **named):
        with virtual_loop() as runner:
            runner.run(test(*arguments, **named))

    return run


class Write(NamedTuple):
    at: float
    plural: str
    name: str
    body: object


def _merged(old, changes):
    if not isinstance(changes, dict):
        return changes
    return (old or {}) | {key: _merged((old or {}).get(key), value) for key, value in changes.items()}


class CalmCluster(Network):
    def __init__(self, *manifests):
        self.storage = Storage()
        super().__init__(
            self.storage, Random(0), SimpleNamespace(is_bad=False, lag=defaultdict(int), breaks=0)
        )
        self.writes = []
        self.unwritable = set()
        """Names and namespaces whose writes fail."""
        self.put(*manifests)

    def put(self, *manifests):
        for manifest in manifests:
            manifest["metadata"].setdefault("uid", f"uid-{manifest['metadata']['name']}")
            self.storage.put(f"{manifest['kind'].lower()}s", manifest)

    def stored(self, plural, name, namespace=""):
        return self.storage.all(plural)[Key(namespace, name)]

    def written(self, plural):
        return [write for write in self.writes if write.plural == plural]

    @asynccontextmanager
    async def running(self, caches, *jobs):
        async with background() as tasks:
            for cache in caches:
                tasks.create_task(cache.run())
            for cache in caches:
                await cache.synced.wait()
            for job in jobs:
                tasks.create_task(job())
            yield

    async def _travel(self):
        await asyncio.sleep(0)

    def _note(self, plural, key, body):
        self.writes.append(Write(round(time.monotonic(), 3), plural, key.name, body))
        if self.unwritable & set(key):
            raise ApiError(500, "not now")

    async def each(self, kind, namespace="", **query):
        for item in await self.list(kind, namespace, **query):
            yield item

    async def create(self, kind, body, **_):
        self._note(kind.plural, Key(body["metadata"].get("namespace", ""), body["metadata"]["name"]), body)
        return self.storage.parsed(kind, self.storage.put(kind.plural, body))

    replace = create

    async def patch(self, kind, key, changes, **_):
        self._note(kind.plural, key, changes)
        stored = self.storage.all(kind.plural).get(key, {"metadata": key._asdict()})
        return self.storage.parsed(kind, self.storage.put(kind.plural, _merged(stored, changes)))

    async def request(self, _, path, operations, **__):
        """Only a patch of a status."""
        plural, name, _ = path.split("/")[-3:]
        self._note(plural, Key("", name), operations[0]["value"])
        self.storage.put(plural, self.stored(plural, name) | {"status": operations[0]["value"]})

    async def delete(self, kind, key, **_):
        self._note(kind.plural, key, None)
        self.storage.delete(kind.plural, key)
