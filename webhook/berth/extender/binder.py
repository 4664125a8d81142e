"""Bind: reserve in the ledger, then create the Binding.

The intent and the Binding are both tied to one version of the pod. Once the pod has another version, it is
bound and counted, or that Binding can never land. So an unclear outcome is made clear by touching the pod,
and nothing is ever freed on a guess.
"""

import asyncio
import json
import logging
import time
from typing import Any

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.extender.filtering import QueueFilter
from berth.extender.protocol import BindArguments
from berth.extender.state import QueueState
from berth.extender.yielding import Yielding
from berth.ledger.driver import Busy
from berth.ledger.pools import Refused
from berth.model.names import GRANT_ANNOTATION, RESOURCE_PREFIX
from berth.model.quantity import UNIT
from berth.policy.queue.nodes import footprint_of
from berth.policy.queue.pods import PoolPod, pool_pod
from berth.runtime.telemetry import WAIT_SECONDS

log = logging.getLogger(__name__)

# With the second for which a bind may yield, inside the scheduler's default `httpTimeout` of 5 s.
BIND_SECONDS = 3.8
ATTEMPTS = 4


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
                async with self._yielding.to_others(
                    request.pod, pod.footprint, request.node, has_evicted=pod.nominated == request.node
                ) as lacking:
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
        plain = PoolPod(request.uid, pod.version, {}, pod.spec.node_name, footprint=footprint_of(pod))
        return pool_pod(pod) or plain._replace(nominated=pod.status.nominated_node_name)

    async def _attempt(self, request: BindArguments, pod: PoolPod) -> bool:
        """Tries to bind this version of the pod. False means that it has changed and must be read again."""
        grant: dict[str, Any] = {}
        try:
            async with asyncio.timeout(BIND_SECONDS):
                grant = await self._reserve(request, pod) if pod.demand else {}
                await self._create_binding(request, pod, grant)
        except NotBound:
            # The cache may be late: an earlier call for this very pod may hold what we were refused.
            if (await self._read(request)).node == request.node:
                return True
            raise
        except (ApiError, Busy, TimeoutError) as error:
            if isinstance(error, ApiError) and (error.is_conflict or error.is_missing):
                return False
            if grant:
                await self._pools.touch(request.pod, pod.version)
            raise NotBound(str(error) or "the API server did not answer in time") from error
        for resource in grant:
            WAIT_SECONDS.labels(resource).observe(max(0, time.time() - pod.created))
        log.info("granted", extra={"pod": str(request.pod), "node": request.node, "grant": grant})
        return True

    async def _reserve(self, request: BindArguments, pod: PoolPod) -> dict[str, Any]:
        if obstacle := self._filter.enter(request.pod, pod, request.node, BIND_SECONDS):
            raise NotBound(obstacle)
        outcome = await self._pools.reserve(request.pod, pod, request.node)
        if isinstance(outcome, Refused):
            raise NotBound("; ".join(outcome.obstacles))
        return {
            resource.removeprefix(RESOURCE_PREFIX): {
                "amount": pod.demand[resource] // UNIT,
                "set": source.name,
                "version": source.entries[resource].version,
            }
            for resource, source in outcome.sets.items()
        }

    async def _create_binding(self, request: BindArguments, pod: PoolPod, grant: dict[str, Any]) -> None:
        metadata: dict[str, Any] = {"name": request.name, "uid": request.uid}
        if grant:
            metadata["resourceVersion"] = str(pod.version)
            metadata["annotations"] = {GRANT_ANNOTATION: json.dumps(grant, sort_keys=True)}
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": metadata,
            "target": {"name": request.node},
        }
        await self._client.request("POST", kinds.PODS.path(*request.pod, "binding"), binding)
