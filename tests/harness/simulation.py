"""An API server in memory, behind a bad network, on a clock that jumps to the next thing that happens."""

import asyncio
import copy
import itertools
import selectors
import time
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

from berth.cluster.errors import ApiError
from berth.model.base import Key

EPOCH = 1_800_000_000


@contextmanager
def virtual_loop():
    clock = SimpleNamespace(now=0.0)

    class Jumping(selectors.DefaultSelector):
        def select(self, timeout=None):
            assert timeout is not None, "everything waits for ever"
            clock.now += timeout
            return []

    with (
        mock.patch.multiple(time, monotonic=lambda: clock.now, time=lambda: EPOCH + clock.now),
        asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(Jumping())) as runner,
    ):
        yield runner


class Storage:
    """One order of versions for all kinds, as etcd has."""

    def __init__(self):
        self.version = 1
        self.objects, self.history, self._parsed, self._waiting = {}, {}, {}, {}
        self.after_write = lambda: None

    def all(self, plural):
        return self.objects.setdefault(plural, {})

    def put(self, plural, item, event="MODIFIED"):
        self.version += 1
        item = copy.deepcopy(item)
        item["metadata"]["resourceVersion"] = self.version
        key = Key(item["metadata"].get("namespace", ""), item["metadata"]["name"])
        self.all(plural)[key] = item
        if event == "DELETED":
            del self.all(plural)[key]
        self.history.setdefault(plural, []).append((event, item))
        if waiting := self._waiting.pop(plural, None):
            waiting.set()
        self.after_write()
        return item

    def delete(self, plural, key):
        if item := self.all(plural).get(key):
            self.put(plural, item, "DELETED")

    def parsed(self, kind, item):
        key = (kind.model, item["metadata"]["resourceVersion"])
        if key not in self._parsed:
            self._parsed[key] = kind.model.model_validate(item)
        return self._parsed[key]

    async def changed(self, plural):
        await self._waiting.setdefault(plural, asyncio.Event()).wait()


def _is_selected(item, namespace, query):
    metadata = item["metadata"]
    label, _, value = query.get("labelSelector", "").partition("=")
    field = query.get("fieldSelector", "")
    return (
        namespace in ("", metadata.get("namespace"))
        and (not label or metadata.get("labels", {}).get(label) == value)
        and (not field.startswith("metadata.name=") or field == f"metadata.name={metadata['name']}")
        and not (field.startswith("status.phase") and item.get("status", {}).get("phase") == "Succeeded")
    )


class Network:
    """One process's client. While `weather.is_bad`, it delays, loses and breaks things."""

    system_namespace = "berth-system"

    def __init__(self, storage, dice, weather):
        self._storage, self._dice, self._weather = storage, dice, weather
        self.stalls, self.cuts = {}, set()
        """Watches that hang for so long before their next event, and those that then break."""
        self.lost_patches = 0
        """How many of the next patches time out."""

    def _happens(self, chance):
        return self._weather.is_bad and self._dice.random() < chance

    async def _travel(self):
        await asyncio.sleep(self._dice.uniform(0, 1 if self._happens(0.05) else 0.02))
        if self._happens(0.02):
            raise ApiError(0, "lost")

    async def _call(self, work):
        await self._travel()
        result = work()
        await self._travel()
        return result

    async def pages(self, kind, namespace="", *_, **query):
        def listed():
            items = [
                each
                for each in self._storage.all(kind.plural).values()
                if _is_selected(each, namespace, query)
            ]
            return SimpleNamespace(
                items=[self._storage.parsed(kind, each) for each in items],
                metadata=SimpleNamespace(resource_version=self._storage.version),
            )

        yield await self._call(listed)

    async def list(self, kind, namespace="", **query):
        return [item async for page in self.pages(kind, namespace, **query) for item in page.items]

    async def watch(self, kind, after, namespace="", **query):
        history = self._storage.history.setdefault(kind.plural, [])
        name = query.get("labelSelector", "").partition("=")[0] or kind.plural
        for index in itertools.count():
            while index == len(history):
                await self._storage.changed(kind.plural)
            event, item = history[index]
            if item["metadata"]["resourceVersion"] <= after or not _is_selected(item, namespace, query):
                continue
            if seconds := self.stalls.pop(name, 0):
                await asyncio.sleep(seconds)
            if name in self.cuts:
                self.cuts.remove(name)
                raise ApiError(410, "broken")
            if self._happens(self._weather.lag[kind.plural]):
                await asyncio.sleep(self._dice.choice([0.1, 1, 5, 30, 70]))
            if self._happens(self._weather.breaks):
                await asyncio.sleep(self._dice.choice([0, 0, 3, 35]))
                raise ApiError(410, "broken")
            yield SimpleNamespace(type=event, object=self._storage.parsed(kind, item))

    async def get(self, kind, name, namespace=""):
        found = await self._call(lambda: self._storage.all(kind.plural).get(Key(namespace, name)))
        return found and self._storage.parsed(kind, found)

    def _check(self, kind, key, version):
        stored = self._storage.all(kind.plural).get(key)
        if stored and str(stored["metadata"]["resourceVersion"]) != str(version):
            raise ApiError(409, "conflict")
        return stored

    async def replace(self, kind, body, **_):
        """Like a Lease, it is created if it is missing."""
        metadata = body["metadata"]

        def write():
            self._check(kind, Key(metadata["namespace"], metadata["name"]), metadata["resourceVersion"])
            return self._storage.parsed(kind, self._storage.put(kind.plural, body))

        return await self._call(write)

    async def create(self, kind, body):
        def write():
            self._check(kind, Key(body["metadata"]["namespace"], body["metadata"]["name"]), None)
            self._storage.put(kind.plural, body)

        await self._call(write)

    async def patch(self, kind, key, _, *, if_version, **__):
        """Only the version moves."""
        if self.lost_patches:
            self.lost_patches -= 1
            raise ApiError(0, "timed out")

        def write():
            if not (stored := self._check(kind, key, if_version)):
                raise ApiError(404, "gone")
            self._storage.put(kind.plural, stored)

        await self._call(write)

    async def delete(self, kind, key, preconditions, **_):
        def write():
            if version := preconditions.get("resourceVersion"):
                self._check(kind, key, version)
            self._storage.delete(kind.plural, key)

        await self._call(write)
