"""Listing objects for a command. An object that cannot be parsed is reported, and never just left out."""

from collections.abc import AsyncIterator
from typing import Any, TypeVar

from berth.cluster.client import Client, Page
from berth.cluster.errors import ApiError
from berth.cluster.kinds import Kind
from berth.model.base import Key, Object
from berth.model.errors import Incomplete

T = TypeVar("T", bound=Object)
R = TypeVar("R")

# Each takes a request.
MAX_EXPLAINED = 5


class Listing:
    """Lists objects for one command, and notes any that it cannot parse, to raise Incomplete at the end."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._unreadable: dict[tuple[Kind[Any], Key], None] = {}

    @property
    def unreadable(self) -> list[str]:
        return [f"{kind.kind}/{key}" for kind, key in self._unreadable]

    def readable(self, kind: Kind[T], page: Page[T]) -> list[T]:
        self._unreadable |= {
            (kind, item.key): None for item in page.items if not isinstance(item, kind.model)
        }
        return [item for item in page.items if isinstance(item, kind.model)]

    async def each(self, kind: Kind[T], namespace: str = "", **query: Any) -> AsyncIterator[T]:
        async for page in self.client.pages(kind, namespace, **query):
            for item in self.readable(kind, page):
                yield item

    async def all(self, kind: Kind[T], namespace: str = "", **query: Any) -> list[T]:
        return [item async for item in self.each(kind, namespace, **query)]

    async def complete(self, result: R) -> R:
        """Return `result` if every listed object was readable. Otherwise raise Incomplete, with it inside."""
        if not self._unreadable:
            return result
        names = self.unreadable
        lines = [f"this leaves out {len(names)} object(s) that Berth cannot read:"]
        for name, (kind, key) in zip(names[:MAX_EXPLAINED], self._unreadable, strict=False):
            lines.append(f"{name}: {await self._cause(kind, key)}")
        raise Incomplete("\n  ".join(lines), names, result)

    async def _cause(self, kind: Kind[Any], key: Key) -> str:
        try:
            await self.client.get(kind, key.name, key.namespace)
        except ApiError as error:
            return error.cause
        return "it has changed since; try again"
