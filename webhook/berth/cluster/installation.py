"""How Berth is installed: its namespace, and the settings that admission publishes."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NoReturn

from berth.cluster import kinds
from berth.cluster.cache import Cache, config_map_cache
from berth.cluster.client import Client, connect
from berth.cluster.credentials import Target
from berth.cluster.errors import MISSING, ApiError, ignoring, unless_forbidden
from berth.cluster.resolve import Settings
from berth.model.core import ConfigMap
from berth.model.names import API_VERSION, SETTINGS_CONFIG_MAP, SYSTEM_NAMESPACE

log = logging.getLogger(__name__)

# The CRD of Plans carries Berth's namespace as a category. Categories show in the API server's discovery,
# which every user may read, so a tenant finds the namespace with no right of its own.
CATEGORY_PREFIX = "berth-in-"
RETRY_SECONDS = 2
# In a rollout, the old replicas are gone by then, and so do not undo what the new ones have published.
OVERRULED_SECONDS = 60


async def _find_system_namespace(client: Client) -> str:
    """Find Berth's namespace through API discovery. Return SYSTEM_NAMESPACE if Berth is not installed."""
    with ignoring(MISSING):
        for resource in json.loads(await client.request("GET", f"/apis/{API_VERSION}"))["resources"]:
            for category in resource.get("categories", ()):
                if category.startswith(CATEGORY_PREFIX):
                    return str(category.removeprefix(CATEGORY_PREFIX))
    return SYSTEM_NAMESPACE


@asynccontextmanager
async def connect_to_berth(target: Target) -> AsyncIterator[Client]:
    async with connect(target) as client:
        client.system_namespace = await _find_system_namespace(client)
        yield client


def _settings_in(record: ConfigMap | None) -> Settings | None:
    match record and record.data:
        case {"sharedNamespaces": shared, "schedulerName": scheduler}:
            return Settings(tuple(filter(None, shared.split(","))), scheduler)
    return None


async def published_settings(client: Client) -> Settings | None:
    """Read the settings that admission has published, or None if there are none to read yet."""
    reading = client.get(kinds.CONFIG_MAPS, SETTINGS_CONFIG_MAP, client.system_namespace)
    return _settings_in(await unless_forbidden(reading))


def settings_cache(client: Client) -> Cache[ConfigMap, Settings]:
    return config_map_cache(client, SETTINGS_CONFIG_MAP, _settings_in, "settings")


class SettingsPublisher:
    """Writes an admission replica's shared namespaces and scheduler name to Berth's settings ConfigMap.

    It writes at startup, when the ConfigMap is deleted, and when the ConfigMap still differs
    OVERRULED_SECONDS after an edit. An installer cannot do this, since only admission knows the values that
    result from its flags and environment.
    """

    def __init__(self, client: Client, settings: Settings) -> None:
        self.cache = settings_cache(client)
        self._client = client
        self._settings = settings
        self._changed = asyncio.Event()
        self.cache.listen(lambda *_: self._changed.set())

    def _stored(self) -> Settings | None:
        return self.cache.get(SETTINGS_CONFIG_MAP, self._client.system_namespace)

    async def _publish(self) -> None:
        metadata = {"name": SETTINGS_CONFIG_MAP, "namespace": self._client.system_namespace}
        data = {
            "sharedNamespaces": ",".join(self._settings.shared_namespaces),
            "schedulerName": self._settings.scheduler_name,
        }
        record = kinds.CONFIG_MAPS.manifest(metadata, data=data)
        await self._client.apply(kinds.CONFIG_MAPS, record, manager="berth")

    async def run(self) -> NoReturn:
        while True:
            self._changed.clear()
            try:
                if self._stored() != self._settings:
                    await self._publish()
            except ApiError as error:
                log.warning("settings not published", extra={"error": str(error)})
                await asyncio.sleep(RETRY_SECONDS)
                continue
            await self._changed.wait()
            if self._stored() not in (None, self._settings):
                await asyncio.sleep(OVERRULED_SECONDS)
