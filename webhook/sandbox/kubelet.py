"""A stand-in for the kubelets and a storage driver. It reports what they would, and runs nothing."""

import asyncio
import ipaddress
import itertools
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

from webhook.cluster import kinds
from webhook.cluster.cache import Cache
from webhook.cluster.client import STRATEGIC_PATCH, Client
from webhook.cluster.errors import ApiError
from webhook.cluster.kinds import Kind
from webhook.model.base import Key, Model, Object
from webhook.model.core import VolumeClaim
from webhook.model.pod import Condition, Container, Pod
from webhook.runtime.waiting import signalled

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)

# Annotations by which a pod makes its kubelet slow, in seconds.
DELETION_DELAY = "sandbox.berth.mcp/deletion-delay"
RESIZE_DELAY = "sandbox.berth.mcp/resize-delay"
# And one by which a claim makes its storage driver slow.
PROVISION_DELAY = "sandbox.berth.mcp/provision-delay"
# Room for the largest shipped plan on one node.
CAPACITY = {"cpu": "96", "memory": "512Gi", "ephemeral-storage": "10Ti", "pods": "500"}
# On loopback, so that a test can call from a pod's address.
POD_NETWORK = ipaddress.ip_network("127.128.0.0/9")
VOLUMES = Kind("v1", "PersistentVolume", "persistentvolumes", Object)


class _NodeStatus(Model):
    allocatable: dict[str, Any] = {}
    conditions: tuple[Condition, ...] = ()


class _Node(Object):
    status: _NodeStatus = _NodeStatus()


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def node_manifest(name: str) -> dict[str, Any]:
    labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
    return kinds.NODES.manifest({"name": name, "labels": labels}, status=_node_status(CAPACITY))


def _node_status(allocatable: dict[str, Any]) -> dict[str, Any]:
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady", "lastTransitionTime": _now()}
    return {"capacity": allocatable, "allocatable": allocatable, "conditions": [ready]}


def _delay(item: Object, annotation: str) -> float:
    with suppress(ValueError):
        return float(item.metadata.annotations.get(annotation, "0").removesuffix("s"))
    return 0


def _is_resizing(pod: Pod) -> bool:
    """Where in-place resize is off, the API server drops `resources` from the status."""
    running = {
        each.name: each.resources
        for each in pod.status.container_statuses + pod.status.init_container_statuses
    }
    return any(
        (has := running.get(each.name)) and (has.limits or has.requests) and has != each.resources
        for each in pod.spec.all_containers
    )


def _pod_needs_work(pod: Pod) -> Pod | None:
    starting = pod.status.phase == "Pending"
    busy = pod.metadata.deletion_timestamp or starting or (not pod.is_finished and _is_resizing(pod))
    return pod if pod.spec.node_name and busy else None


def _container_status(container: Container, *, has_exited: bool) -> dict[str, Any]:
    state = (
        {"terminated": {"exitCode": 0, "reason": "Completed"}}
        if has_exited
        else {"running": {"startedAt": _now()}}
    )
    return {
        "name": container.name,
        "image": "stand-in",
        "imageID": "",
        "ready": True,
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

    def start(self) -> None:
        self._serve(
            kinds.NODES.read_as(_Node), lambda node: None if node.status.conditions else node, self._register
        )
        self._serve(kinds.PODS, _pod_needs_work, self._run_pod, self._pod_delay)
        self._serve(
            kinds.VOLUME_CLAIMS,
            lambda claim: None if claim.spec.volume_name else claim,
            self._provide,
            lambda claim: _delay(claim, PROVISION_DELAY),
        )

    def _serve(
        self,
        kind: Kind[T],
        needs_work: Callable[[T], T | None],
        work: Callable[[T], Awaitable[None]],
        delay: Callable[[T], float] = lambda _: 0,
    ) -> None:
        """Keep calling `work` on each object for as long as it needs any."""
        cache = Cache(self._client, kind, needs_work, name=f"kubelet-{kind.plural}")
        changes: dict[Key, asyncio.Event] = {}

        async def tend(key: Key) -> None:
            since = time.monotonic()
            while item := cache.items.get(key):
                pause = since + delay(item) - time.monotonic()
                if pause <= 0:
                    pause = 1
                    try:
                        async with self._slots:
                            await work(item)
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
        self._tasks.create_task(cache.run())

    async def _register(self, node: _Node) -> None:
        status = _node_status(CAPACITY | node.status.allocatable)
        await self._client.patch(kinds.NODES, node.key, {"status": status}, "status", if_version=node.version)

    @staticmethod
    def _pod_delay(pod: Pod) -> float:
        if pod.metadata.deletion_timestamp:
            return _delay(pod, DELETION_DELAY)
        return _delay(pod, RESIZE_DELAY) if pod.status.phase == "Running" else 0

    async def _run_pod(self, pod: Pod) -> None:
        if pod.metadata.deletion_timestamp:
            await self._client.delete(
                kinds.PODS, pod.key, gracePeriodSeconds=0, preconditions={"uid": pod.metadata.uid}
            )
            return
        address = pod.status.pod_ips[0].ip if pod.status.pod_ips else next(self._addresses)
        status = {
            "phase": "Running",
            "podIP": address,
            "podIPs": [{"ip": address}],
            "conditions": [
                {"type": name, "status": "True", "lastTransitionTime": _now()}
                for name in ("Initialized", "ContainersReady", "Ready")
            ],
            "containerStatuses": [_container_status(each, has_exited=False) for each in pod.spec.containers],
            "initContainerStatuses": [
                _container_status(each, has_exited=not each.is_sidecar) for each in pod.spec.init_containers
            ],
        }
        if pod.status.phase == "Pending":
            status["startTime"] = _now()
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
