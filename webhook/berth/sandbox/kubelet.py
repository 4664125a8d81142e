"""Simulated kubelets and a storage driver for the sandbox. They write statuses, and run no container."""

import asyncio
import ipaddress
import itertools
import logging
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, NamedTuple, TypeVar

from berth.cluster import kinds
from berth.cluster.cache import Cache, Store
from berth.cluster.client import STRATEGIC_PATCH, Client
from berth.cluster.errors import ApiError
from berth.cluster.kinds import Kind
from berth.model.base import Key, Model, Object
from berth.model.core import VolumeClaim
from berth.model.formats import format_time
from berth.model.pod import Condition, Container, Pod
from berth.model.quantity import Amounts, Quantity, total
from berth.policy.queue.nodes import requests_of
from berth.runtime.waiting import signalled

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)

# Annotations by which a pod makes its kubelet slow, in seconds.
DELETION_DELAY = "sandbox.berth.mcp/deletion-delay"
RESIZE_DELAY = "sandbox.berth.mcp/resize-delay"
# How long its containers take to become Ready, and to exit once they are told to. Either may be `never`.
READY_DELAY = "sandbox.berth.mcp/ready-delay"
STOP_DELAY = "sandbox.berth.mcp/stop-delay"
# And one by which a claim makes its storage driver slow.
PROVISION_DELAY = "sandbox.berth.mcp/provision-delay"
# Room for the largest shipped plan on one node.
CAPACITY = {"cpu": "96", "memory": "512Gi", "ephemeral-storage": "10Ti", "pods": "500"}
# On loopback, so that a test can call from a pod's address.
POD_NETWORK = ipaddress.ip_network("127.128.0.0/9")
VOLUMES = Kind("v1", "PersistentVolume", "persistentvolumes", Object)


class _BoundPod(NamedTuple):
    uid: str
    node: str
    requests: Amounts
    has_started: bool


def _bound(pod: Pod) -> _BoundPod | None:
    if not pod.spec.node_name or pod.is_finished:
        return None
    return _BoundPod(pod.metadata.uid, pod.spec.node_name, requests_of(pod), pod.status.phase != "Pending")


class NodeRoom:
    """Tracks what the started pods on each node request, for the simulated kubelet's admission check."""

    def __init__(self, allocatable: Store[Any, dict[str, int]], pods: Cache[Pod, Pod]) -> None:
        self._allocatable = allocatable
        self._admitted: defaultdict[str, dict[str, Amounts]] = defaultdict(dict)
        pods.also(_bound).listen(self._on_change)

    def _on_change(self, _: Key, old: _BoundPod | None, new: _BoundPod | None) -> None:
        if old:
            self._admitted[old.node].pop(old.uid, None)
        if new and new.has_started:
            self._admitted[new.node][new.uid] = new.requests

    def admit(self, pod: Pod) -> str | None:
        """Reserve the pod's requests on its node, or if a resource does not fit, return that resource's name.

        Only the resources that the node lists as allocatable are checked.
        """
        node, requests = pod.spec.node_name, requests_of(pod)
        needed = total((self._admitted[node] | {pod.metadata.uid: requests}).values())
        for name, allocatable in (self._allocatable.get(node) or {}).items():
            if requests.get(name) and needed[name] > allocatable:
                return name
        self._admitted[node][pod.metadata.uid] = requests
        return None


class _NodeStatus(Model):
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[Condition, ...] = ()


class _Node(Object):
    status: _NodeStatus = _NodeStatus()


@dataclass(frozen=True)
class _Step(Generic[T]):
    """The next action that the simulated kubelet takes on an object, and the delay in seconds before it."""

    work: Callable[[T], Awaitable[None]]
    delay: float = 0
    at_most: float = math.inf
    """An upper bound on `delay`, which is fixed when the step begins."""
    lag: float = 0
    """Extra seconds to wait, which `at_most` does not bound."""


def _now() -> str:
    return format_time(datetime.now(UTC))


def node_manifest(name: str) -> dict[str, Any]:
    labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
    return kinds.NODES.manifest({"name": name, "labels": labels}, status=_node_status(CAPACITY))


def _node_status(allocatable: dict[str, Any]) -> dict[str, Any]:
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady", "lastTransitionTime": _now()}
    return {"capacity": allocatable, "allocatable": allocatable, "conditions": [ready]}


def _delay(item: Object, annotation: str) -> float:
    text = item.metadata.annotations.get(annotation, "0")
    with suppress(ValueError):
        return math.inf if text == "never" else float(text.removesuffix("s"))
    return 0


def _is_resizing(pod: Pod) -> bool:
    """Whether the pod is being resized: a container's resources in the spec differ from its status."""
    running = {
        status.name: status.resources
        for status in pod.status.container_statuses + pod.status.init_container_statuses
    }
    return any(
        (has := running.get(container.name)) and (has.limits or has.requests) and has != container.resources
        for container in pod.spec.all_containers
    )


def _awaits_readiness(pod: Pod) -> bool:
    return _delay(pod, READY_DELAY) > 0 and not pod.is_ready


def _container_status(container: Container, *, has_exited: bool, is_ready: bool) -> dict[str, Any]:
    state = (
        {"terminated": {"exitCode": 0, "reason": "Completed"}}
        if has_exited
        else {"running": {"startedAt": _now()}}
    )
    return {
        "name": container.name,
        "image": "stand-in",
        "imageID": "",
        "ready": is_ready,
        "started": not has_exited,
        "restartCount": 0,
        "state": state,
        "resources": container.resources.to_json(),
    }


class Kubelet:
    def __init__(self, client: Client, tasks: asyncio.TaskGroup) -> None:
        self._client = client
        self._tasks = tasks
        self._slots = asyncio.Semaphore(16)
        self._addresses = (str(POD_NETWORK[number]) for number in itertools.count(1))
        self._nodes = self._cache(kinds.NODES.read_as(_Node), self._node_step)
        self._pods = self._cache(kinds.PODS, self._pod_step)
        self._claims = self._cache(kinds.VOLUME_CLAIMS, self._claim_step)
        self._room = NodeRoom(self._nodes.also(lambda node: node.status.allocatable), self._pods)

    def start(self) -> None:
        for cache in (self._nodes, self._pods, self._claims):
            self._tasks.create_task(cache.run())

    def _cache(self, kind: Kind[T], next_step: Callable[[T], _Step[T] | None]) -> Cache[T, T]:
        """Build a cache of the objects of `kind` that the simulated kubelet still has to act on.

        While the cache runs, a task for each object performs the steps that `next_step` returns, until it
        returns None.
        """
        cache = Cache(
            self._client, kind, lambda item: item if next_step(item) else None, name=f"kubelet-{kind.plural}"
        )
        changes: dict[Key, asyncio.Event] = {}

        async def tend(key: Key) -> None:
            under_way = None
            while (item := cache.items.get(key)) and (step := next_step(item)):
                if under_way != (item.metadata.uid, step.work):
                    under_way, since, at_most = (item.metadata.uid, step.work), time.monotonic(), step.at_most
                pause = since + min(step.delay, at_most) + step.lag - time.monotonic()
                if pause <= 0:
                    pause = 1
                    try:
                        async with self._slots:
                            await step.work(item)
                    except ApiError as error:
                        log.debug("stand-in will retry", extra={"object": str(key), "error": str(error)})
                await signalled(changes[key], pause)
            del changes[key]

        def on_change(key: Key, _: T | None, new: T | None) -> None:
            if key in changes:
                changes[key].set()
            elif new:
                changes[key] = asyncio.Event()
                self._tasks.create_task(tend(key))

        cache.listen(on_change)
        return cache

    def _node_step(self, node: _Node) -> _Step[_Node] | None:
        return None if node.status.conditions else _Step(self._register)

    def _claim_step(self, claim: VolumeClaim) -> _Step[VolumeClaim] | None:
        return None if claim.spec.volume_name else _Step(self._provide, _delay(claim, PROVISION_DELAY))

    def _pod_step(self, pod: Pod) -> _Step[Pod] | None:
        if not pod.spec.node_name:
            return None
        if pod.metadata.deletion_timestamp:
            # A real kubelet keeps to the first grace period, even if a later delete shortens it.
            grace = pod.metadata.deletion_grace_period_seconds or 0
            return _Step(self._remove, _delay(pod, STOP_DELAY), grace, _delay(pod, DELETION_DELAY))
        if pod.is_finished:
            return None
        if pod.status.phase == "Pending":
            return _Step(self._admit)
        if _is_resizing(pod):
            return _Step(self._run, _delay(pod, RESIZE_DELAY))
        return _Step(self._make_ready, _delay(pod, READY_DELAY)) if _awaits_readiness(pod) else None

    async def _register(self, node: _Node) -> None:
        status = _node_status(CAPACITY | node.status.to_json().get("allocatable", {}))
        await self._client.patch(kinds.NODES, node.key, {"status": status}, "status", if_version=node.version)

    async def _remove(self, pod: Pod) -> None:
        # A kubelet ends each pod's phase first. That matters only where a finalizer keeps the object.
        if pod.metadata.finalizers and not pod.is_finished:
            await self._report(pod, {"phase": "Failed"})
        await self._client.delete(
            kinds.PODS, pod.key, gracePeriodSeconds=0, preconditions={"uid": pod.metadata.uid}
        )

    async def _admit(self, pod: Pod) -> None:
        if lacking := self._room.admit(pod):
            message = f"Pod was rejected: the node has too little {lacking}"
            await self._report(pod, {"phase": "Failed", "reason": f"OutOf{lacking}", "message": message})
        else:
            await self._run(pod)

    async def _run(self, pod: Pod) -> None:
        await self._report_running(pod, is_ready=not _awaits_readiness(pod))

    async def _make_ready(self, pod: Pod) -> None:
        await self._report_running(pod, is_ready=True)

    async def _report_running(self, pod: Pod, *, is_ready: bool) -> None:
        address = pod.status.pod_ips[0].ip if pod.status.pod_ips else next(self._addresses)
        conditions = {"Initialized": True, "ContainersReady": is_ready, "Ready": is_ready}
        status = {
            "phase": "Running",
            "podIP": address,
            "podIPs": [{"ip": address}],
            "conditions": [
                {"type": name, "status": str(holds), "lastTransitionTime": _now()}
                for name, holds in conditions.items()
            ],
            "containerStatuses": [
                _container_status(container, has_exited=False, is_ready=is_ready)
                for container in pod.spec.containers
            ],
            "initContainerStatuses": [
                _container_status(container, has_exited=not container.is_sidecar, is_ready=True)
                for container in pod.spec.init_containers
            ],
        }
        if pod.status.phase == "Pending":
            status["startTime"] = _now()
        await self._report(pod, status)

    async def _report(self, pod: Pod, status: dict[str, Any]) -> None:
        await self._client.patch(
            kinds.PODS,
            pod.key,
            {"status": status},
            "status",
            if_version=pod.version,
            content_type=STRATEGIC_PATCH,
        )

    async def _provide(self, claim: VolumeClaim) -> None:
        name = f"pvc-{claim.metadata.uid}"
        spec = {
            "capacity": claim.spec.resources.to_json().get("requests"),
            "accessModes": claim.spec.access_modes,
            "storageClassName": claim.spec.storage_class_name,
            "claimRef": {
                "namespace": claim.metadata.namespace,
                "name": claim.name,
                "uid": claim.metadata.uid,
            },
            "csi": {"driver": "sandbox.berth.mcp", "volumeHandle": name},
        }
        await self._client.create(VOLUMES, VOLUMES.manifest({"name": name}, spec=spec))
