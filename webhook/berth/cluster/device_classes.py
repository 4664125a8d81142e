"""The cache of DeviceClasses, which a cluster before Kubernetes 1.34 does not have."""

import asyncio
import time

from berth.cluster import kinds
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.cluster.trimming import trimmed
from berth.model.devices import DeviceClass, DeviceClasses, extended_names

# How often to ask a cluster that lacks the API, in case it has been upgraded.
RETRY_SECONDS = 60


class DeviceClassCache(Cache[DeviceClass, DeviceClass]):
    def __init__(self, client: Client) -> None:
        super().__init__(client, kinds.DEVICE_CLASSES, trimmed)

    @property
    def names(self) -> DeviceClasses:
        return extended_names(self.items.values())

    async def fill(self) -> None:
        while True:
            try:
                return await super().fill()
            except ApiError as error:
                if not error.is_missing:
                    raise
            self._heard_at = time.monotonic()
            self.synced.set()
            await asyncio.sleep(RETRY_SECONDS)
