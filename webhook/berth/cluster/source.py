"""Where a decision's inputs come from: caches, the cluster, or for `berth check`, files."""

from typing import Protocol, TypeVar

from berth.cluster.kinds import Kind
from berth.model.base import Object
from berth.model.bounds import Bounds
from berth.model.devices import DeviceClasses

T = TypeVar("T", bound=Object)


class Objects(Protocol):
    system_namespace: str

    async def get(self, kind: Kind[T], name: str, namespace: str = "") -> T | None: ...


class Source(Objects, Protocol):
    async def bounds(self, namespace: str) -> Bounds:
        """What the namespace's LimitRanges and ResourceQuotas allow."""

    async def device_classes(self) -> DeviceClasses | None:
        """The DeviceClasses' extended names, or None if they cannot be known."""
