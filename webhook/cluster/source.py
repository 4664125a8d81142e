"""Where a decision's inputs come from: caches, the cluster, or for `berth check`, files."""

import asyncio
from typing import Any, Protocol, TypeVar, cast

from webhook.cluster.client import Client
from webhook.cluster.kinds import Kind
from webhook.model.base import Object

T = TypeVar("T", bound=Object)


class Source(Protocol):
    async def get(self, kind: Kind[T], name: str, namespace: str = "") -> T | None: ...


class LiveSource:
    """Reads the API server, with one request in flight for each object however many callers there are."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._running: dict[tuple[Kind[Any], str, str], asyncio.Task[Any]] = {}
        self._queued: dict[tuple[Kind[Any], str, str], asyncio.Task[Any]] = {}

    async def get(self, kind: Kind[T], name: str, namespace: str = "") -> T | None:
        # A read that has begun may predate what the caller must see, so callers share the next one.
        key = (kind, name, namespace)
        if key not in self._queued:
            self._queued[key] = asyncio.create_task(self._read(key))
            # Every caller may have given up, and an exception that nobody retrieves is logged as a bug.
            self._queued[key].add_done_callback(lambda task: task.cancelled() or task.exception())
        return cast("T | None", await asyncio.shield(self._queued[key]))

    async def _read(self, key: tuple[Kind[Any], str, str]) -> Any:
        if key in self._running:
            await asyncio.wait([self._running[key]])
        self._running[key] = self._queued.pop(key)
        try:
            return await self._client.get(*key)
        finally:
            del self._running[key]
