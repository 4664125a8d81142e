"""Granting resources to a pod: reserve them in the ledger, then bind the pod or lift its scheduling gate.

The reservation and that write are both tied to one resourceVersion of the pod. Once the pod has another,
either the write has landed and the pod is counted, or the write can never land. So an unclear outcome is
settled by patching the pod, and nothing is ever freed on a guess.
"""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.extender.filtering import QueueFilter
from berth.extender.protocol import BindArguments
from berth.extender.state import QueueState
from berth.extender.yielding import Yielding
from berth.ledger.driver import Busy
from berth.ledger.pools import Granted, Refused
from berth.model.base import Key
from berth.model.formats import format_time
from berth.model.names import GRANT_ANNOTATION, GRANTED_AT_ANNOTATION, RESOURCE_PREFIX
from berth.model.quantity import UNIT
from berth.policy.queue.nodes import footprint_of
from berth.policy.queue.pods import PoolPod, pool_pod
from berth.runtime.telemetry import WAIT_SECONDS

log = logging.getLogger(__name__)

# With the second for which a bind may yield, inside the scheduler's default `httpTimeout` of 5 s.
BIND_SECONDS = 3.8
ATTEMPTS = 4
RETRY_SECONDS = 0.5
# Until the next try at a pod that the API server will not let Berth change, as when its annotations are full.
UNWRITABLE_SECONDS = 30
NO_NODE = ""
"""The node name used for a pod with Berth's scheduling gate, whose node a scheduler picks later."""


class NotBound(Exception):
    pass


class Binder:
    def __init__(self, client: Client, state: QueueState, queue_filter: QueueFilter) -> None:
        self._client = client
        self._pools = state.pools
        self._turns = state.turns
        self._filter = queue_filter
        self._yielding = Yielding(client, state.room)

    async def bind(self, request: BindArguments) -> None:
        """Binds the pod to the node, or raises NotBound. A pod that is already there is a success."""
        # As the scheduler saw it, if the cache is late. An intent on an older version would be void.
        known = self._turns.pending.get(request.pod)
        pod = known.pod if known else None
        try:
            for _ in range(ATTEMPTS):
                if pod is None or pod.uid != request.uid or pod.node:
                    pod = await self._read(request)
                if pod.node == request.node:
                    return
                if pod.node:
                    raise NotBound(f"the pod is already bound to {pod.node}")
                async with self._yielding.to_others(request.pod, pod.footprint, request.node) as lacking:
                    if lacking:
                        raise NotBound(f"another scheduler has taken the {lacking} of {request.node}")
                    if await self._attempt(request, pod):
                        return
                pod = None
            raise NotBound("the pod kept changing, or is being deleted")
        except (ApiError, Busy) as error:
            raise NotBound(str(error)) from error
        finally:
            self._turns.stop(request.pod)
            self._pools.changed.set()

    async def _read(self, request: BindArguments) -> PoolPod:
        pod = await self._client.get(kinds.PODS, request.name, request.namespace)
        if pod is None or pod.metadata.uid != request.uid:
            raise NotBound("the pod is gone")
        return pool_pod(pod) or PoolPod(
            request.uid, pod.version, {}, pod.spec.node_name, footprint=footprint_of(pod)
        )

    async def _attempt(self, request: BindArguments, pod: PoolPod) -> bool:
        """Tries to bind the pod at the resourceVersion in `pod`. Returns True if it is bound, or False if it
        has changed or gone and must be read again. Raises NotBound on other failures.
        """
        try:
            await self._grant(request.pod, pod, request.node, partial(self._create_binding, request, pod))
        except NotBound:
            # The cache may be late: an earlier call for this very pod may hold what we were refused.
            if (await self._read(request)).node == request.node:
                return True
            raise
        except ApiError as error:
            if error.is_conflict or error.is_missing:
                return False
            raise
        return True

    async def lift(self, key: Key) -> None:
        """Grants a pod its floating resources and removes its scheduling gate. A failure is retried later."""
        known = self._turns.pending.get(key)
        if known is None or not (known.is_at_gate and self._turns.is_going_to(key, NO_NODE, time.time())):
            return
        try:
            await self._grant(key, known.pod, NO_NODE, partial(self._remove_gate, key, known.pod))
        except (NotBound, ApiError, Busy) as error:
            is_unwritable = isinstance(error, ApiError) and (error.is_invalid or error.is_forbidden)
            known.wake_after = time.time() + (UNWRITABLE_SECONDS if is_unwritable else RETRY_SECONDS)
            if is_unwritable and key in self._turns.pending:
                self._turns.pass_over(key, time.time())
            log.info("gate not lifted", extra={"pod": str(key), "cause": str(error)})
        finally:
            self._turns.stop(key)
            self._pools.changed.set()

    async def _grant(
        self, key: Key, pod: PoolPod, node: str, write: Callable[[str], Awaitable[object]]
    ) -> None:
        """Reserves the pod's resources, and calls `write` with the JSON for the pod's grant annotation.

        `write` gets "" if the pod needs no more resources. Raises NotBound if refused or out of time.
        """
        grant: dict[str, Any] = {}

        async def record(granted: Granted) -> None:
            for resource, source in granted.sets.items():
                grant[resource.removeprefix(RESOURCE_PREFIX)] = {
                    "amount": pod.demand[resource] // UNIT,
                    "set": source.name,
                    "version": source.entries[resource].version,
                }
            await write(json.dumps(grant, sort_keys=True))

        try:
            async with asyncio.timeout(BIND_SECONDS):
                if pod.held or not pod.demand:
                    await write("")
                elif obstacle := self._filter.enter(key, pod, node, BIND_SECONDS):
                    raise NotBound(obstacle)
                elif isinstance(outcome := await self._pools.reserve(key, pod, node, record), Refused):
                    raise NotBound("; ".join(outcome.obstacles))
        except (ApiError, TimeoutError) as error:
            is_outdated = isinstance(error, ApiError) and (error.is_conflict or error.is_missing)
            if grant and not is_outdated and self._pools.is_being_bound(key):
                await self._pools.touch(key, pod.version)
            if isinstance(error, TimeoutError):
                raise NotBound("the API server did not answer in time") from error
            raise
        for resource in grant:
            WAIT_SECONDS.labels(resource).observe(max(0, time.time() - pod.created))
        log.info("granted", extra={"pod": str(key), "node": node, "grant": grant})

    async def _remove_gate(self, key: Key, pod: PoolPod, grant: str) -> None:
        annotations = {GRANT_ANNOTATION: grant, GRANTED_AT_ANNOTATION: format_time(datetime.now(UTC))}
        # This version of the pod has no other gate.
        changes = {"metadata": {"annotations": annotations}, "spec": {"schedulingGates": None}}
        await self._client.patch(kinds.PODS, key, changes, if_version=pod.version)

    async def _create_binding(self, request: BindArguments, pod: PoolPod, grant: str) -> None:
        metadata: dict[str, Any] = {"name": request.name, "uid": request.uid}
        if grant:
            metadata |= {"resourceVersion": str(pod.version), "annotations": {GRANT_ANNOTATION: grant}}
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": metadata,
            "target": {"name": request.node},
        }
        await self._client.request("POST", kinds.PODS.path(*request.pod, "binding"), binding)
