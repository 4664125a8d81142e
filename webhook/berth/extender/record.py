"""Keeping what cannot be read off the pods, for a replica that takes over and for `berth resource queue`."""

import asyncio
import logging
import secrets
import time
from typing import NoReturn

from berth.cluster import kinds
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.extender.state import QueueState
from berth.model.base import Key
from berth.model.queue_record import RECORD_KEY, RECORD_NAME, QueueRecord, read_record

log = logging.getLogger(__name__)

WRITE_SECONDS = 0.5
RETRY_SECONDS = 10


class Recorder:
    def __init__(self, client: Client, state: QueueState) -> None:
        self.cache = Cache(
            client,
            kinds.CONFIG_MAPS,
            read_record,
            name="queue",
            namespace=client.system_namespace,
            fieldSelector=f"metadata.name={RECORD_NAME}",
        )
        self._key = Key(client.system_namespace, RECORD_NAME)
        self._client = client
        self._state = state
        self._identity = secrets.token_hex(5)

    def _on_record(self, _: Key, __: QueueRecord | None, record: QueueRecord | None) -> None:
        if record and record.writer not in ("", self._identity):
            self._state.is_active = False
            self._state.turns.restore(record.waiters)

    async def run(self) -> NoReturn:
        self._on_record(self._key, None, self.cache.items.get(self._key))
        self.cache.listen(self._on_record)
        while True:
            await asyncio.sleep(WRITE_SECONDS)
            if not self._state.is_active:
                continue
            record = QueueRecord(writer=self._identity, waiters=self._state.turns.record(time.time()))
            if record != self.cache.items.get(self._key):
                await self._write(record)

    async def _write(self, record: QueueRecord) -> None:
        data = {RECORD_KEY: record.model_dump_json(exclude_defaults=True)}
        try:
            await self._client.patch(kinds.CONFIG_MAPS, self._key, {"data": data})
        except ApiError as error:
            log.warning("queue not recorded", extra={"error": str(error)})
            await asyncio.sleep(RETRY_SECONDS)
