"""Asking a kubelet for its summary. It takes the right `nodes/stats`; going through the API server's proxy
would take `nodes/proxy`, which also allows exec."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
from yarl import URL

from berth.cluster.client import Client
from berth.model.core import Node

TIMEOUT_SECONDS = 10
# About 5 KiB for each pod, with room for a very full node.
MAX_SUMMARY_BYTES = 16 << 20


class KubeletFault(Exception):
    """Its text is stored with every pod of the node, so it holds nothing that varies from call to call."""


class Kubelets:
    def __init__(self, client: Client, session: aiohttp.ClientSession) -> None:
        self._client = client
        self._session = session

    async def summary(self, node: Node) -> bytes:
        addresses = {each.type: each.address for each in reversed(node.status.addresses)}
        host = addresses.get("InternalIP") or addresses.get("Hostname")
        port = node.status.daemon_endpoints.kubelet_endpoint.port
        if not (host and port):
            raise KubeletFault("has no address in its Node's status")
        try:
            url = URL.build(scheme="https", host=host, port=port, path="/stats/summary")
            headers = await self._client.authorization()
            async with self._session.get(url, headers=headers, allow_redirects=False) as response:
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
    """The token goes only to a kubelet certified by `authority`, or without one by the cluster's CA."""
    tls = ssl.create_default_context(cafile=authority or client.authority_file)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # As for the API server: an old CA has no key identifiers.
    connector = aiohttp.TCPConnector(ssl=tls, force_close=True)
    async with aiohttp.ClientSession(
        connector=connector, timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS)
    ) as session:
        yield Kubelets(client, session)
