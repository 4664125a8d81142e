"""Clients that send a given list of requests as fast as they are answered."""

import asyncio
import json
import ssl
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import aiohttp

from tests.harness.api import Api, path

Call = tuple[str, str, bytes]


@dataclass(frozen=True)
class Run:
    seconds: float
    latencies: list[float]

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds


def creation(item: dict) -> Call:
    url = path(item["kind"], "", item["metadata"].get("namespace", ""), api_version=item["apiVersion"])
    return "POST", url, json.dumps(item).encode()


async def send_async(
    user: Api, calls: Iterable[Call], clients: int, *, pace: float = 0, until: Callable[[], bool] = bool
) -> Run:
    """With `pace`, at that many calls a second. Any failure ends the benchmark."""
    tls = ssl.create_default_context(cafile=user.session.verify)
    if user.session.cert:
        tls.load_cert_chain(*user.session.cert)
    token = {key: value for key, value in user.session.headers.items() if key == "Authorization"}
    queue, latencies = enumerate(calls), []

    async def call(method: str, url: str, body: bytes | None) -> None:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        async with session.request(
            method, user.url + url, data=body, headers={"Content-Type": kind}
        ) as reply:
            text = await reply.read()
        if reply.status == 429:
            await asyncio.sleep(1)
            await call(method, url, body)
        elif not reply.ok:
            raise RuntimeError(f"{method} {url}: {text[:500]!r}")

    async def work() -> None:
        for number, each in queue:
            if until():
                return
            if pace:
                await asyncio.sleep(started + number / pace - time.perf_counter())
            sent = time.perf_counter()
            await call(*each)
            latencies.append(time.perf_counter() - sent)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls), headers=token) as session:
        await asyncio.gather(
            *(call("GET", "/version", None) for _ in range(clients))
        )  # Handshakes are not timed.
        started = time.perf_counter()
        await asyncio.gather(*(work() for _ in range(clients)))
        return Run(time.perf_counter() - started, latencies)


def send(user: Api, calls: Iterable[Call], clients: int) -> Run:
    return asyncio.run(send_async(user, calls, clients))
