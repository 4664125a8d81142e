"""The least that a webhook or an extender can cost, on the same server stack as Berth."""

import asyncio
import base64
import json
import socket
import ssl
import sys

import uvloop
from aiohttp import web
from pydantic_core import from_json, to_json

from berth.cluster import kinds
from berth.cluster.client import connect
from berth.cluster.credentials import Target

LIMITS = {"cpu": "10m", "memory": "16Mi", "ephemeral-storage": "16Mi"}
REQUESTS = {"cpu": "1m", "memory": "1Mi", "ephemeral-storage": "1Mi"}
PATCH = [
    {"op": "add", "path": "/spec/containers/0/resources", "value": {"limits": LIMITS, "requests": REQUESTS}}
]
ENCODED = {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(PATCH).encode()).decode()}


def _reply(value: object) -> web.Response:
    return web.Response(body=to_json(value), content_type="application/json")


async def _review(request: web.Request) -> web.Response:
    response = {"uid": from_json(await request.read())["request"]["uid"], "allowed": True}
    response |= ENCODED if request.path == "/mutate" else {}
    return _reply({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})


async def _serve(app: web.Application, listener: socket.socket, tls: ssl.SSLContext | None = None) -> None:
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.SockSite(runner, listener, ssl_context=tls).start()
    await asyncio.Event().wait()


async def webhooks(listener: socket.socket, folder: str) -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(f"{folder}/tls.crt", f"{folder}/tls.key")
    app = web.Application()
    app.add_routes([web.post("/mutate", _review), web.post("/validate", _review)])
    await _serve(app, listener, tls)


async def extender(listener: socket.socket, kubeconfig: str) -> None:
    async def answer(request: web.Request) -> web.Response:
        given = from_json(await request.read())
        if request.path == "/filter":
            return _reply({"NodeNames": given["NodeNames"]})
        if request.path == "/prioritize":
            return _reply([])
        metadata = {"name": given["PodName"], "uid": given["PodUID"]}
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": metadata,
            "target": {"name": given["Node"]},
        }
        await client.request(
            "POST", kinds.PODS.path(given["PodNamespace"], given["PodName"], "binding"), binding
        )
        return _reply({"Error": ""})

    app = web.Application()
    app.add_routes([web.post("/{verb}", answer)])
    async with connect(Target(kubeconfig)) as client:
        await _serve(app, listener)


if __name__ == "__main__":
    role, descriptor, argument = sys.argv[1:]
    uvloop.run(
        {"webhooks": webhooks, "extender": extender}[role](socket.socket(fileno=int(descriptor)), argument)
    )
