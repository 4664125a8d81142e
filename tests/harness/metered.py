"""Controller replicas that meter a simulated cluster, on the virtual clock."""

import asyncio
import time
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

from berth.billing.bills import read_bill
from berth.billing.observer import Measurements, Observer
from berth.billing.writer import Metering, StatementWriter
from berth.cluster.errors import ApiError
from berth.cluster.policy_cache import PolicyCache
from berth.ledger.usage import AccountUsage
from berth.model.base import Key
from berth.model.formats import format_time
from berth.model.statement import as_datetime
from tests.harness import objects
from tests.harness.calm import CalmCluster

# So that a core-second costs 1.00.
PRICES = {"currency": "USD", "perHour": {"cpu": "3600"}}


def _is_selected(item, selector):
    labels = item.metadata.labels
    for term in filter(None, selector.split(",")):
        key, _, value = term.partition("=")
        is_met = (
            labels.get(key[:-1]) != value
            if key.endswith("!")
            else labels.get(key) == (value or labels.get(key, 0))
        )
        if not is_met:
            return False
    return True


class Replica:
    def __init__(self, cluster, interval=15):
        policies = PolicyCache(cluster)
        usage = AccountUsage(cluster, policies)
        self._caches = [*policies.caches, *usage.caches]
        for cache in self._caches if isinstance(cluster, CalmCluster) else ():
            cache.catch_up = lambda: asyncio.sleep(1)  # The simulated watch never ends.
        self._observer = Observer(policies, usage, interval)
        self._writer = StatementWriter(cluster, self._observer, Measurements(), Metering(interval, 13))
        self._tasks = []

    async def start(self):
        self._tasks += [asyncio.create_task(cache.run()) for cache in self._caches]
        for cache in self._caches:
            await cache.synced.wait()
        self._tasks.append(asyncio.create_task(self._observer.run()))
        return self

    def lead(self):
        self._tasks.append(asyncio.create_task(self._writer.run()))
        return self

    async def crash(self):
        for task in self._tasks:
            task.cancel()
        for task in self._tasks:
            with suppress(asyncio.CancelledError):
                await task

    async def stop(self):
        await self._writer.flush()
        await self.crash()


class MeteredCluster(CalmCluster):
    """Each account has one namespace of its own name. Writes are conditional, and objects get UIDs."""

    def __init__(self, *accounts):
        self._uids = count()
        super().__init__(objects.namespace("berth-system"))
        self.put(
            objects.plan("free", prices=PRICES), objects.plan("paid", prices=PRICES | {"perMonth": "31"})
        )
        for name in accounts:
            self.open(name)

    def put(self, *manifests):
        for manifest in manifests:
            given = {
                "uid": f"{next(self._uids):08}",
                "creationTimestamp": format_time(as_datetime(int(time.time()))),
            }
            manifest["metadata"] = given | manifest["metadata"]
        super().put(*manifests)

    def open(self, name, plan="free"):
        self.put(objects.account(name, plan), objects.namespace(name, name))

    def close(self, name):
        for plural in ("namespaces", "accounts"):
            self.storage.delete(plural, Key("", name))

    def run_pod(self, namespace, name="p", devices=()):
        container = objects.small(cpu="1")
        container["resources"]["limits"] |= dict.fromkeys(devices, "1")
        self.put(objects.pod(namespace, container, name=name, nodeName="node"))

    def end_pod(self, namespace, name="p"):
        self.storage.delete("pods", Key(namespace, name))

    async def replica(self):
        return await Replica(self).start()

    async def bills(self, month=None, account=None):
        return (await read_bill(self, account, month)).accounts

    async def pages(self, kind, namespace="", *_, labelSelector="", **query):
        async for page in super().pages(kind, namespace, **query):
            items = [item for item in page.items if _is_selected(item, labelSelector)]
            yield SimpleNamespace(items=items, metadata=page.metadata)

    def watch(self, kind, after, namespace="", **query):
        return super().watch(kind, after, namespace, **({} if kind.plural == "statements" else query))

    async def create(self, kind, body, **_):
        metadata = body["metadata"]
        stored = self.storage.all(kind.plural).get(Key(metadata.get("namespace", ""), metadata["name"]))
        if str(stored["metadata"]["resourceVersion"] if stored else "") != metadata["resourceVersion"]:
            raise ApiError(409, "conflict")
        if sum(map(len, metadata.get("annotations", {}).values())) > 256 << 10:
            raise ApiError(422, "annotations are too long")
        return await super().create(kind, body | {"metadata": {"uid": f"{next(self._uids):08}"} | metadata})

    replace = create
