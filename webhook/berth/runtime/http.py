"""Serving HTTP: bounded bodies, and stopping without failing a call."""

import asyncio
import os
import socket
import ssl
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from berth.model.base import describe_errors
from berth.model.labels import is_loopback_host
from berth.model.wire import parse_json
from berth.runtime.telemetry import REQUEST_SECONDS

# The API server keeps its connections for good. Closing a few lets a new replica get its share of calls.
CLOSE_EVERY_SECONDS = 1
# Once no longer accepting: long enough for each busy connection to get one more reply, which closes it.
LINGER_SECONDS = 1

M = TypeVar("M", bound=BaseModel)


def parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 65536):
        raise ValueError(f"{text!r} is not HOST:PORT, :PORT or fd:NUMBER")
    return host.strip("[]"), int(port)


def open_listener(address: str) -> socket.socket:
    """Listen on `HOST:PORT`, on every address for `:PORT`, or adopt the inherited socket `fd:NUMBER`."""
    host, port = parse_address(address)
    if host == "fd":
        return socket.socket(fileno=os.dup(port))  # A copy, so that it can be adopted again.
    everywhere = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if everywhere or ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, dualstack_ipv6=everywhere)


def is_loopback(address: str) -> bool:
    host, port = parse_address(address)
    if host == "fd":
        with socket.socket(fileno=os.dup(port)) as inherited:
            host = inherited.getsockname()[0]
    return is_loopback_host(host)


async def read_body(request: web.Request, seconds: float = 30) -> bytes:
    """Read a request's body, within the limit on size and within `seconds`, and leave no copy on it."""
    limit = request.client_max_size
    too_large = partial(
        web.HTTPRequestEntityTooLarge, limit, text=f"the body is larger than {limit >> 20} MiB"
    )
    if (request.content_length or 0) > limit:
        raise too_large(request.content_length or 0)
    try:
        if request.content.is_eof() and request.content_length is not None:
            return request.content.read_nowait()
        chunks, size = [], 0
        async with asyncio.timeout(seconds):
            async for chunk in request.content.iter_any():
                chunks.append(chunk)
                if (size := size + len(chunk)) > limit:
                    raise too_large(size)
        return b"".join(chunks)
    except TimeoutError:
        raise web.HTTPRequestTimeout(text=f"the body did not arrive within {seconds:g} s") from None
    except (ConnectionError, web.RequestPayloadError):
        raise web.HTTPBadRequest(text="the body was cut short") from None


def parse_body(body: bytes, model: type[M], what: str) -> M:
    try:
        return parse_json(model, body)
    except ValidationError as error:
        raise web.HTTPBadRequest(text=f"not {what}: {'; '.join(describe_errors(error)[:5])}") from None


def json_response(value: Any) -> web.Response:
    return web.Response(body=to_json(value), content_type="application/json")


@web.middleware
async def require_client_certificate(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Answer 401 to a caller that presented no client certificate, which the TLS handshake allows."""
    if not request.get_extra_info("peercert"):
        raise web.HTTPUnauthorized(text="a client certificate is required")
    return await handler(request)


def refuse_tenants(is_tenant: Callable[[str], bool]) -> Middleware:
    """A middleware that refuses calls from tenants' pods, which could pass for the API server."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        # A dual-stack socket shows IPv4 peers in IPv6 form, and a pod's status does not.
        if is_tenant((request.remote or "").removeprefix("::ffff:")):
            raise web.HTTPForbidden(text="pods in an account's namespace may not call Berth")
        return await handler(request)

    return guard


def timed(name: str, handler: Handler) -> Handler:
    histogram = REQUEST_SECONDS.labels(name)

    async def handle(request: web.Request) -> web.StreamResponse:
        with histogram.time():
            return await handler(request)

    return handle


def _closing(stopping: asyncio.Event) -> Middleware:
    closed_at = 0.0

    @web.middleware
    async def close_some(request: web.Request, handler: Handler) -> web.StreamResponse:
        nonlocal closed_at
        response = await handler(request)
        if stopping.is_set() or time.monotonic() - closed_at > CLOSE_EVERY_SECONDS:
            closed_at = time.monotonic()
            response.force_close()
        return response

    return close_some


@asynccontextmanager
async def serving(
    app: web.Application, listener: socket.socket, stopping: asyncio.Event, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    app.middlewares.append(_closing(stopping))
    # A handler outlives its caller, so that a reservation is never abandoned between two writes.
    runner = web.AppRunner(
        app, access_log=None, handler_cancellation=False, auto_decompress=False, shutdown_timeout=8
    )
    await runner.setup()
    site = web.SockSite(runner, listener, ssl_context=tls, backlog=2048)
    await site.start()
    try:
        yield
    finally:
        await site.stop()
        if runner.server and runner.server.connections:
            await asyncio.sleep(LINGER_SECONDS)
        await runner.cleanup()


def health_probes(needs: Mapping[str, asyncio.Event], stopping: asyncio.Event) -> list[web.RouteDef]:
    """The routes `/healthz` and `/readyz`. The server is ready once every event in `needs` is set."""

    async def alive(_: web.Request) -> web.Response:
        # A background task that dies takes the process with it, so being able to answer is the check.
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        if stopping.is_set():
            return web.Response(status=503, text="stopping")
        if missing := [name for name, event in needs.items() if not event.is_set()]:
            return web.Response(status=503, text=f"waiting for: {', '.join(missing)}")
        return web.Response(text="ok")

    return [web.get("/healthz", alive), web.get("/readyz", ready)]


async def serve_metrics(_: web.Request) -> web.Response:
    return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})
