"""Clients that send a given list of requests as fast as they are answered."""

import asyncio
import json
import ssl
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from itertools import count

import aiohttp

from bench.results import percentile
from tests.harness.api import Api, path

Call = tuple[str, str, bytes]


@dataclass(frozen=True)
class Run:
    seconds: float
    latencies: list[float]
    codes: Counter[int]

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds


def creation(item: dict) -> Call:
    url = path(item["kind"], "", item["metadata"].get("namespace", ""), api_version=item["apiVersion"])
    return "POST", url, json.dumps(item).encode()


@dataclass(frozen=True)
class _Connections:
    session: aiohttp.ClientSession
    url: str

    async def call(self, method: str, url: str, body: bytes | None, *, may_refuse: bool = False) -> int:
        headers = {
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"
        }
        while True:
            async with self.session.request(method, self.url + url, data=body, headers=headers) as reply:
                text = await reply.read()
            if reply.ok or (may_refuse and reply.status == 403 and b"exceeded quota" in text):
                return reply.status
            if reply.status != 429:
                raise RuntimeError(f"{method} {url}: {text[:500]!r}")
            await asyncio.sleep(1)

    async def send(
        self,
        calls: Iterable[Call],
        clients: int,
        *,
        pace: float = 0,
        until: Callable[[], bool] = bool,
        may_refuse: bool = False,
    ) -> Run:
        """With `pace`, at that many calls a second. Any failure ends the benchmark."""
        queue, latencies, codes, started = enumerate(calls), [], Counter(), time.perf_counter()

        async def work() -> None:
            for number, each in queue:
                if number and until():
                    return
                if pace:
                    await asyncio.sleep(started + number / pace - time.perf_counter())
                sent = time.perf_counter()
                code = await self.call(*each, may_refuse=may_refuse)
                codes[code] += 1
                latencies.append(time.perf_counter() - sent)

        await asyncio.gather(*(work() for _ in range(clients)))
        return Run(time.perf_counter() - started, latencies, codes)


@asynccontextmanager
async def _connections(user: Api, number: int) -> AsyncIterator[_Connections]:
    tls = ssl.create_default_context(cafile=user.session.verify)
    if user.session.cert:
        tls.load_cert_chain(*user.session.cert)
    token = {key: value for key, value in user.session.headers.items() if key == "Authorization"}
    connector = aiohttp.TCPConnector(ssl=tls, keepalive_timeout=3600)
    async with aiohttp.ClientSession(connector=connector, headers=token) as session:
        connections = _Connections(session, user.url)
        await connections.send([("GET", "/version", b"")] * number, number)  # Handshakes are not timed.
        yield connections


@contextmanager
def connected(user: Api, number: int) -> Iterator[Callable[..., Run]]:
    """`send`, on connections that stay open from one burst to the next."""
    with asyncio.Runner() as runner:
        opening = _connections(user, number)
        connections = runner.run(opening.__aenter__())
        try:
            yield lambda calls, clients, **how: runner.run(connections.send(list(calls), clients, **how))
        finally:
            runner.run(opening.__aexit__(None, None, None))


def send(user: Api, calls: Iterable[Call], clients: int) -> Run:
    with connected(user, clients) as send_on_open:
        return send_on_open(calls, clients)


def create_all(user: Api, items: Iterable[dict]) -> None:
    send(user, map(creation, items), 16)


def p99_while(user: Api, build: Callable[[], dict], background: Coroutine) -> float:
    """Of creates at a steady 40 a second."""

    async def both() -> float:
        async with _connections(user, 4) as connections:
            other, calls = asyncio.create_task(background), (creation(build()) for _ in count())
            measured = await connections.send(calls, 4, pace=40, until=other.done)
        await other
        return percentile(measured.latencies, 0.99)

    return asyncio.run(both())
