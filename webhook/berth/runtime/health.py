"""Liveness, readiness and metrics."""

import asyncio
from collections.abc import Mapping

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest


class Health:
    def __init__(self, needs: Mapping[str, asyncio.Event], stopping: asyncio.Event) -> None:
        self._needs = needs
        self._stopping = stopping

    async def until_ready(self) -> None:
        for event in self._needs.values():
            await event.wait()

    def probes(self) -> list[web.RouteDef]:
        return [web.get("/healthz", self._alive), web.get("/readyz", self._ready)]

    async def _alive(self, _: web.Request) -> web.Response:
        # A background task that dies takes the process with it, so being able to answer is the check.
        return web.Response(text="ok")

    async def _ready(self, _: web.Request) -> web.Response:
        if self._stopping.is_set():
            return web.Response(status=503, text="stopping")
        if missing := [name for name, event in self._needs.items() if not event.is_set()]:
            return web.Response(status=503, text=f"waiting for: {', '.join(missing)}")
        return web.Response(text="ok")


async def serve_metrics(_: web.Request) -> web.Response:
    return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})
