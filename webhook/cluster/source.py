"""Where a decision's inputs come from: caches, the cluster, or for `berth check`, files."""

from typing import Protocol, TypeVar

from webhook.cluster.kinds import Kind
from webhook.model.base import Object
from webhook.model.bounds import Bounds
from webhook.model.devices import DeviceClasses

T = TypeVar("T", bound=Object)


class Objects(Protocol):
    system_namespace: str

    async def get(self, kind: Kind[T], name: str, namespace: str = "") -> T | None: ...


class Source(Objects, Protocol):
    async def bounds(self, namespace: str) -> Bounds:
        """What the namespace's LimitRanges and ResourceQuotas allow."""

    async def device_classes(self) -> DeviceClasses | None:
        """The DeviceClasses' extended names, or None if they cannot be known."""
