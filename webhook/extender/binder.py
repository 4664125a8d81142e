"""Bind: claim in the ledger, then create the Binding.

Claim and Binding are both tied to one version of the pod. Once the pod has another version, it is bound and
counted, or that Binding can never land. So a claim is undone, or an unclear outcome made clear, by touching
the pod, and nothing is ever freed on a guess.
"""

import asyncio
import json
import logging
import secrets
import time
from functools import partial
from typing import Any

from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.cluster.errors import ApiError
from webhook.cluster.ledger import Busy
from webhook.cluster.resources import PoolPod, ResourceBook, pool_pod
from webhook.extender.protocol import BindArguments
from webhook.model.base import Key
from webhook.model.names import GRANT_ANNOTATION, RESOURCE_PREFIX
from webhook.model.pod import Pod
from webhook.model.quantity import UNIT, Amounts
from webhook.model.record import Reservation
from webhook.model.resource_set import ResourceSet
from webhook.policy.scheduling.fit import claim_obstacles, naming_obstacle, sets_to_claim

log = logging.getLogger(__name__)

# Inside the scheduler's default `httpTimeout` of 5 s.
BIND_SECONDS = 4.5
ATTEMPTS = 4


class NotBound(Exception):
    pass


def _claim_fits(claim: Amounts, owner: ResourceSet, _: Amounts, after: Amounts) -> bool:
    return not claim_obstacles(owner, claim, after, time.time())


class Binder:
    def __init__(self, client: Client, book: ResourceBook) -> None:
        self._client = client
        self._book = book
        self.in_flight: list[Key] = []
        self._ahead: dict[Key, int] = {}
        """The versions that the scheduler has of pods that the cache is late on."""
        book.pods.listen(self._on_pod)

    def hear_of(self, pod: Pod) -> None:
        """Note the scheduler's version. A claim on an older one is void, and loses the pod its turn."""
        cached = self._book.pods.items.get(pod.key)
        if cached and cached.uid == pod.metadata.uid and cached.version < pod.version:
            self._ahead[pod.key] = pod.version

    def _on_pod(self, key: Key, _: PoolPod | None, new: PoolPod | None) -> None:
        if new is None or new.version >= self._ahead.get(key, 0):
            self._ahead.pop(key, None)

    def _latest(self, key: Key) -> PoolPod | None:
        """A pod's demand cannot change, so only the version need be newer."""
        cached = self._book.pods.items.get(key)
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
            self._book.changed.set()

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
                await self._claim(request, pod, grant)
                await self._create_binding(request, pod, grant)
        except NotBound:
            if grant:
                await self._book.touch(request.pod, pod.version)
            # The cache may be late: an earlier call for this very pod may hold what we were refused.
            if (await self._read(request)).node == request.node:
                return True
            raise
        except (ApiError, Busy, TimeoutError) as error:
            if isinstance(error, ApiError) and (error.is_conflict or error.is_missing):
                return False
            await self._book.touch(request.pod, pod.version)
            raise NotBound(str(error) or "the API server did not answer in time") from error
        log.info("granted", extra={"pod": str(request.pod), "node": request.node, "grant": grant})
        return True

    async def _claim(self, request: BindArguments, pod: PoolPod, grant: dict[str, Any]) -> None:
        snapshot = self._book.snapshot(time.time())
        if obstacle := naming_obstacle(snapshot, pod.demand):
            raise NotBound(obstacle)
        for name, claim in sets_to_claim(snapshot, pod.demand, request.node).items():
            reservation = Reservation(secrets.token_hex(6), request.pod, pod.uid, claim, pod.version)
            answer = await self._book.ledger.reserve(name, reservation, partial(_claim_fits, claim))
            if not answer.fits:
                obstacles = claim_obstacles(answer.owner, claim, answer.after, time.time())
                raise NotBound("; ".join(obstacles))
            grant |= {
                resource.removeprefix(RESOURCE_PREFIX): {
                    "amount": amount // UNIT,
                    "set": name,
                    "version": answer.owner.entries[resource].version,
                }
                for resource, amount in claim.items()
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
