"""Collects containers' usage: CPU and memory from `metrics.k8s.io`, and disk from the kubelets.

Only a few requests run at a time, so that other jobs are not starved.
"""

import asyncio
import random
import ssl
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import aiohttp
from pydantic import AwareDatetime, Field, ValidationError
from yarl import URL

from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.model.base import Key, Model
from berth.model.core import Node
from berth.model.names import CPU, DISK, MEMORY
from berth.model.quantity import Size
from berth.model.usage import ContainerUsage
from berth.runtime.waiting import a_few_at_a_time
from berth.usage.rightsizing.trends import Identity
from berth.usage.rules import FRESH_FOR, Running, as_usage, missed, sampled, with_shared_disk

TIMEOUT_SECONDS = 10
# About 5 KiB for each pod, with room for a very full node.
MAX_SUMMARY_BYTES = 16 << 20
AT_ONCE = 8
METRICS_SECONDS = 10
METRICS_API = "metrics.k8s.io"
# They have the same fields, and a metrics server may register either or both.
METRICS_VERSIONS = ("v1", "v1beta1")
# The list has no pages, and repeats each pod's labels, whose size the tenant chooses.
METRICS_BYTES, METRICS_BYTES_PER_POD = 1 << 20, 4 << 10
# About 7,000 usual pods. Parsing more at once would hold up the controller's other jobs.
CLUSTER_METRICS_BYTES = 4 << 20
_NOT_SERVED = "is not served; is metrics-server installed?"


class KubeletFault(Exception):
    """Raised when a kubelet does not return its summary of pod usage.

    The message is stored with each pod on that node, so it must stay the same while the fault does.
    """


@dataclass
class Kubelets:
    client: Client
    session: aiohttp.ClientSession

    async def summary(self, node: Node) -> bytes:
        addresses = {address.type: address.address for address in reversed(node.status.addresses)}
        host = addresses.get("InternalIP") or addresses.get("Hostname")
        port = node.status.kubelet_port
        if not (host and port):
            raise KubeletFault("has no address in its Node's status")
        try:
            url = URL.build(scheme="https", host=host, port=port, path="/stats/summary")
            headers = await self.client.authorization()
            async with self.session.get(url, headers=headers, allow_redirects=False) as response:
                if response.status != 200:
                    raise KubeletFault(f"answered HTTP {response.status}")
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > MAX_SUMMARY_BYTES:
                        raise KubeletFault("sent more than 16 MiB")
                return bytes(body)
        except aiohttp.ClientConnectorCertificateError:
            raise KubeletFault("has a certificate that Berth cannot verify; see --kubelet-ca") from None
        except (aiohttp.ClientError, TimeoutError, ValueError):
            raise KubeletFault("did not answer") from None


@asynccontextmanager
async def kubelets(client: Client, authority: Path | None) -> AsyncIterator[Kubelets]:
    """Opens an HTTPS client for kubelets, which trusts the CA file `authority`, or else the cluster's CA."""
    tls = ssl.create_default_context(cafile=authority or client.authority_file)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # As for the API server: an old CA has no key identifiers.
    connector = aiohttp.TCPConnector(ssl=tls, force_close=True)
    async with aiohttp.ClientSession(
        connector=connector, timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS)
    ) as session:
        yield Kubelets(client, session)


class Watched(NamedTuple):
    uid: str
    running: Running
    identity: Identity


class _ContainerMetrics(Model):
    name: str
    usage: dict[str, Size] = {}


class _PodName(Model):
    name: str
    namespace: str


class _PodMetrics(Model):
    metadata: _PodName
    timestamp: AwareDatetime
    containers: tuple[_ContainerMetrics, ...] = ()


class _MetricsList(Model):
    items: tuple[_PodMetrics, ...] | None = None


class _Filesystem(Model):
    time: AwareDatetime | None = None
    used_bytes: int | None = None


class _ContainerStats(Model):
    name: str
    rootfs: _Filesystem = _Filesystem()
    logs: _Filesystem = _Filesystem()


class _PodReference(Model):
    uid: str


class _PodStats(Model):
    pod_ref: _PodReference
    containers: tuple[_ContainerStats, ...] | None = None
    all_files: _Filesystem = Field(default=_Filesystem(), alias="ephemeral-storage")


class _Summary(Model):
    pods: tuple[_PodStats, ...] | None = None


Found = dict[tuple[Key, str], tuple[dict[str, int], datetime]]
"""Measured usage by pod and container name: the value of each resource, and the time of measurement."""


class Round:
    def __init__(
        self,
        pods: Mapping[Key, Watched],
        fresh_for: timedelta,
        deliver: Callable[[Key, Watched, dict[str, ContainerUsage]], None],
    ) -> None:
        self._pods = pods
        self._fresh_for = fresh_for
        self._deliver = deliver
        self._versions: tuple[str, ...] = METRICS_VERSIONS
        """The versions of the metrics API that have not answered 404 in this round of collection."""

    async def run(
        self, client: Client, kubelets: Kubelets, nodes: Callable[[str], Node | None], seconds: float
    ) -> None:
        await asyncio.gather(
            self._collect_metrics(client, seconds),
            self._in_pieces(
                lambda key: self._pods[key].running.node,
                lambda node, keys: self._read_summary(kubelets, nodes(node), keys),
                (DISK,),
                lambda node: f"the kubelet of {node}",
                seconds,
            ),
        )

    async def _collect_metrics(self, client: Client, seconds: float) -> None:
        """Reads all pods' metrics in one request, or else namespace by namespace.

        One tenant can make the whole list too large, and must not cost the others their figures.
        """
        whole = await self._read_metrics(client, "pods", CLUSTER_METRICS_BYTES) if self._pods else {}

        async def read(namespace: str, keys: list[Key]) -> Found | str:
            if not isinstance(whole, str) or whole == _NOT_SERVED:
                return whole
            max_bytes = METRICS_BYTES + len(keys) * METRICS_BYTES_PER_POD
            return await self._read_metrics(client, f"namespaces/{namespace}/pods", max_bytes)

        await self._in_pieces(lambda key: key.namespace, read, (CPU, MEMORY), lambda _: METRICS_API, seconds)

    async def _in_pieces(
        self,
        piece_of: Callable[[Key], str],
        read: Callable[[str, list[Key]], Awaitable[Found | str]],
        resources: tuple[str, ...],
        source: Callable[[str], str],
        seconds: float,
    ) -> None:
        pieces: defaultdict[str, list[Key]] = defaultdict(list)
        for key in self._pods:
            pieces[piece_of(key)].append(key)
        # In a new order each time, so that sources which hang cannot keep the same others from their turn.
        shuffled = random.sample(list(pieces), len(pieces))

        async def collect(piece: str) -> None:
            found = await read(piece, pieces[piece])
            await self._hand_over(pieces.pop(piece), found, resources, source(piece))

        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await a_few_at_a_time(collect, shuffled, AT_ONCE)
        for piece, keys in pieces.items():
            await self._hand_over(keys, "did not answer in time", resources, source(piece))

    async def _hand_over(
        self, keys: list[Key], found: Found | str, resources: tuple[str, ...], source: str
    ) -> None:
        now = datetime.now(UTC)

        def usage(key: Key, container: str) -> ContainerUsage:
            if isinstance(found, str):
                return missed(resources, f"{source} {found}")
            values, time = found.get((key, container), ({}, now))
            if values.keys() != set(resources) or min(values.values()) < 0:
                return missed(resources, f"{source} has no sample of this container")
            if now - time > FRESH_FOR:
                return missed(resources, f"{source} has only a sample that is over 5 minutes old")
            return sampled(values, min(time, now), self._fresh_for)

        for key in keys:
            pod = self._pods[key]
            self._deliver(key, pod, {name: usage(key, name) for name in pod.running.limits})
            await asyncio.sleep(0)

    async def _list_metrics(self, client: Client, path: str, max_bytes: int) -> bytes | None:
        versions = self._versions
        try:
            url = f"/apis/{METRICS_API}/{versions[0]}/{path}"
            return await client.read_bounded(url, max_bytes, METRICS_SECONDS)
        except ApiError as error:
            if not error.is_missing or len(versions) == 1:
                raise
        self._versions = versions[1:]
        return await self._list_metrics(client, path, max_bytes)

    async def _read_metrics(self, client: Client, path: str, max_bytes: int) -> Found | str:
        try:
            body = await self._list_metrics(client, path, max_bytes)
            if body is None:
                return "sent too much for this namespace; its pods' labels may be very large"
            listed = _MetricsList.model_validate_json(body)
        except ApiError as error:
            if error.is_missing:
                return _NOT_SERVED
            return f"answered HTTP {error.status}" if error.status else "did not answer"
        except ValidationError:
            return "sent something unreadable"
        return {
            (Key(pod.metadata.namespace, pod.metadata.name), container.name): (
                as_usage({name: value for name, value in container.usage.items() if name in (CPU, MEMORY)}),
                pod.timestamp,
            )
            for pod in listed.items or ()
            for container in pod.containers
        }

    async def _read_summary(self, kubelets: Kubelets, node: Node | None, keys: list[Key]) -> Found | str:
        try:
            summary = _Summary.model_validate_json(await kubelets.summary(node or Node()))
        except KubeletFault as error:
            return str(error)
        except ValidationError:
            return "sent something unreadable"
        by_uid = {self._pods[key].uid: key for key in keys}
        found: Found = {}
        for stats in summary.pods or ():
            if key := by_uid.get(stats.pod_ref.uid):
                found |= self._disk_of(key, stats)
        return found

    def _disk_of(self, key: Key, stats: _PodStats) -> Found:
        """Returns the disk use of each of a pod's containers, as the kubelet counts it for evictions."""
        limits, own, times = self._pods[key].running.limits, {}, {}
        for container in stats.containers or ():
            layer = container.rootfs
            if container.name in limits and layer.used_bytes is not None and layer.time:
                own[container.name] = layer.used_bytes + (container.logs.used_bytes or 0)
                times[container.name] = layer.time
        used = with_shared_disk(own, stats.all_files.used_bytes or 0, limits) if own else {}
        return {(key, name): ({DISK: value}, times[name]) for name, value in used.items()}
