"""Bind: reserve in the ledger, then create the Binding.

The intent and the Binding are both tied to one version of the pod. Once the pod has another version, it is
bound and counted, or that Binding can never land. So an unclear outcome is made clear by touching the pod,
and nothing is ever freed on a guess.
"""

import asyncio
import json
import logging
from typing import Any

from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.cluster.errors import ApiError
from webhook.cluster.resources import PoolPod, pool_pod
from webhook.extender.protocol import BindArguments
from webhook.ledger.driver import Busy
from webhook.ledger.pools import PoolLedger, Refused
from webhook.model.base import Key
from webhook.model.names import GRANT_ANNOTATION, RESOURCE_PREFIX
from webhook.model.pod import Pod
from webhook.model.quantity import UNIT

log = logging.getLogger(__name__)

# Inside the scheduler's default `httpTimeout` of 5 s.
BIND_SECONDS = 4.5
ATTEMPTS = 4


class NotBound(Exception):
    pass


class Binder:
    def __init__(self, client: Client, pools: PoolLedger) -> None:
        self._client = client
        self._pools = pools
        self.in_flight: list[Key] = []
        self._ahead: dict[Key, int] = {}
        """The versions that the scheduler has of pods that the cache is late on."""
        pools.pods.listen(self._on_pod)

    def hear_of(self, pod: Pod) -> None:
        """Note the scheduler's version. An intent on an older one is void, and loses the pod its turn."""
        cached = self._pools.pods.items.get(pod.key)
        if cached and cached.uid == pod.metadata.uid and cached.version < pod.version:
            self._ahead[pod.key] = pod.version

    def _on_pod(self, key: Key, _: PoolPod | None, new: PoolPod | None) -> None:
        if new is None or new.version >= self._ahead.get(key, 0):
            self._ahead.pop(key, None)

    def _latest(self, key: Key) -> PoolPod | None:
        """A pod's demand cannot change, so only the version need be newer."""
        cached = self._pools.pods.items.get(key)
        return cached and cached._replace(version=self._ahead.pop(key, cached.version))

    async def bind(self, request: BindArguments) -> None:
        """Safe to repeat: a pod that is already on that node is a success."""
        self.in_flight.append(request.pod)
        try:
            pod = self._latest(request.pod)
            for _ in range(ATTEMPTS):
                if pod is None or pod.uid != request.uid or pod.node:
                    pod = await self._read(request)
                if pod.node == request.node:
                    return
                if pod.node:
                    raise NotBound(f"the pod is already bound to {pod.node}")
                if await self._attempt(request, pod):
                    return
                pod = None
            raise NotBound("the pod kept changing, or is being deleted")
        except (ApiError, Busy) as error:
            raise NotBound(str(error)) from error
        finally:
            self.in_flight.remove(request.pod)
            self._pools.changed.set()

    async def _read(self, request: BindArguments) -> PoolPod:
        pod = await self._client.get(kinds.PODS, request.name, request.namespace)
        if pod is None or pod.metadata.uid != request.uid:
            raise NotBound("the pod is gone")
        return pool_pod(pod) or PoolPod(request.uid, pod.version, {}, pod.spec.node_name, False, (0, 0))

    async def _attempt(self, request: BindArguments, pod: PoolPod) -> bool:
        """Whether the pod was bound. If not, it has changed and must be read again."""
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
        log.info("granted", extra={"pod": str(request.pod), "node": request.node, "grant": grant})
        return True

    async def _reserve(self, request: BindArguments, pod: PoolPod) -> dict[str, Any]:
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
