"""Leader election, so that only one replica runs a job at a time."""

import asyncio
import logging
import secrets
import socket
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NoReturn

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.model.core import Lease
from berth.runtime.waiting import background

log = logging.getLogger(__name__)

# A holder stops well before anyone may take over, and a takeover comes within 12 + 2 + 2 s.
DURATION_SECONDS = 12
GIVE_UP_SECONDS = 8
POLL_SECONDS = 2

Job = Callable[[], Coroutine[Any, Any, None]]


class Election:
    """Elects a leader among replicas through a Lease.

    A replica treats the Lease as expired after seeing no change for DURATION_SECONDS, by its own clock.
    """

    def __init__(self, client: Client, name: str) -> None:
        self._client = client
        self._name = name
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._seen = (-1, 0.0)
        # The Lease as the last renewal left it, which saves the next renewal a read.
        self._renewed: Lease | None = None

    async def run(self, jobs: Sequence[Job]) -> NoReturn:
        """Runs `jobs` whenever this replica holds the Lease, and cancels the jobs when the Lease is lost."""
        while True:
            started = time.monotonic()
            if await self._try_to_hold():
                log.info("lease acquired", extra={"lease": self._name, "identity": self._identity})
                try:
                    async with background() as tasks:
                        for job in jobs:
                            tasks.create_task(job())
                        await self._keep_holding(started)
                except BaseException:
                    await self._release()
                    raise
                log.warning("lease lost", extra={"lease": self._name})
            await asyncio.sleep(POLL_SECONDS)

    async def _keep_holding(self, since: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(since + GIVE_UP_SECONDS - time.monotonic()) as deadline:
                while True:
                    await asyncio.sleep(POLL_SECONDS)
                    started = asyncio.get_running_loop().time()
                    if await self._try_to_hold() and not deadline.expired():
                        deadline.reschedule(started + GIVE_UP_SECONDS)

    async def _read(self) -> Lease | None:
        return await self._client.get(kinds.LEASES, self._name, self._client.system_namespace)

    async def _try_to_hold(self) -> bool:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": self._identity, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": now}
        renewed, self._renewed = self._renewed, None
        try:
            async with asyncio.timeout(GIVE_UP_SECONDS / 2):
                lease = renewed or await self._read()
                if lease is None:
                    metadata = {"name": self._name, "namespace": self._client.system_namespace}
                    await self._client.create(kinds.LEASES, kinds.LEASES.manifest(metadata, spec=spec))
                    return True
                if lease.version != self._seen[0]:
                    self._seen = (lease.version, time.monotonic())
                is_anothers = lease.spec.holder_identity not in ("", self._identity)
                if is_anothers and time.monotonic() - self._seen[1] < DURATION_SECONDS:
                    return False
                self._renewed = await self._client.patch(
                    kinds.LEASES, lease.key, {"spec": spec}, if_version=lease.version
                )
        except (ApiError, TimeoutError):
            return False
        return True

    async def _release(self) -> None:
        """Gives up the Lease if this replica holds it, so that the next leader need not wait."""
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(GIVE_UP_SECONDS / 2):
                lease = await self._read()
                if lease and lease.spec.holder_identity == self._identity:
                    changes = {"spec": {"holderIdentity": ""}}
                    await self._client.patch(kinds.LEASES, lease.key, changes, if_version=lease.version)
