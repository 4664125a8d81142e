"""A faulty network between Berth and the real API server."""

import asyncio
import base64
import json
import socket
import ssl
import threading
import time
from contextlib import contextmanager

import aiohttp
from aiohttp import web

GONE = {"type": "ERROR", "object": {"kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}}


class Faults:
    """Each is a test of a request's path, and may be changed at any time."""

    def __init__(self):
        self.silence_watch = self.expire_watch = self.hold_request = self.lose_reply = lambda _: False
        self.lost = 0
        self.connected_since = 0
        """A watch that began before this time loses its connection in place of its next event."""
        self.dropped = []


async def _relay_watch(request, upstream, faults):
    response = web.StreamResponse()
    await response.prepare(request)
    is_silent, began = False, time.monotonic()
    async for line in upstream.content:
        if began < faults.connected_since:
            faults.dropped.append(request.path)
            request.transport.abort()
            break
        is_silent |= faults.silence_watch(request.path)
        if is_silent:
            await asyncio.Event().wait()  # As a dropped route does: no data, and no end either.
        if faults.expire_watch(request.path):
            await response.write(json.dumps(GONE).encode() + b"\n")
            break
        await response.write(line)
    return response


async def _serve(cluster, listener, faults, stop):
    authority = base64.b64decode(cluster.cluster["certificate-authority-data"]).decode()
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=authority), limit=0)

    async def relay(request):
        headers = {key: request.headers[key] for key in ("Authorization", "Content-Type")}
        body = await request.read()
        while faults.hold_request(f"{request.method} {request.path}"):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        async with session.request(
            request.method, cluster.url + request.raw_path, headers=headers, data=body
        ) as upstream:
            if upstream.ok and "watch" in request.query:
                return await _relay_watch(request, upstream, faults)
            reply = await upstream.read()
        if upstream.ok and faults.lose_reply(f"{request.method} {request.path}"):
            faults.lost += 1
            return web.Response(status=504, text="the reply was lost")
        return web.Response(status=upstream.status, body=reply)

    async with aiohttp.ClientSession(connector=connector, read_bufsize=2**21) as session:
        runner = web.ServerRunner(web.Server(relay, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        await asyncio.to_thread(stop.wait)
        await runner.cleanup()


@contextmanager
def faulty_network(cluster, account):
    """Yields the faults, and a kubeconfig by which one of Berth's ServiceAccounts goes through them."""
    faults, stop = Faults(), threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(
            target=lambda: asyncio.run(_serve(cluster, listener, faults, stop)), daemon=True
        )
        thread.start()
        try:
            yield faults, cluster.kubeconfig_for(account, "berth-system", server=server)
        finally:
            stop.set()
            thread.join(10)
