"""Requests to the API server. The official client supplies credentials and transport, and nothing else."""

import asyncio
import json
import logging
import math
import urllib.request
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache
from typing import Annotated, Any, Generic, Literal, TypeVar

import aiohttp
from kubernetes.aio.client.api_client import ApiClient
from multidict import CIMultiDict
from pydantic import Field, ValidationError
from yarl import URL

from berth.cluster.credentials import Credentials, Target
from berth.cluster.errors import MISSING, ApiError, NoCredentials, ignoring
from berth.cluster.kinds import Kind
from berth.model.base import Key, Model, Object, Version, describe_errors
from berth.model.labels import is_loopback_host
from berth.model.names import API_VERSION, SYSTEM_NAMESPACE
from berth.model.wire import MAX_DOCUMENT_COST, estimated_cost, parse_json

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)
M = TypeVar("M", bound=Model)

REQUEST_SECONDS = 30.0
# Short, because its end is the only proof that a quiet watch is alive.
WATCH_SECONDS = 30
PAGE_SIZE = 500
# Tenants choose how large their objects are.
MAX_PAGE_BYTES = 2 << 20
THROTTLE_RETRIES = 5
APPLY_PATCH = "application/apply-patch+yaml"
MERGE_PATCH = "application/merge-patch+json"
JSON = "application/json"
METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"


class ListMetadata(Model):
    resource_version: Version = 0
    next_page: str = Field(default="", alias="continue")


class Unreadable(Object):
    """A stand-in for a listed or watched object that cannot be parsed, so that the others can be read."""


class Page(Model, Generic[T]):
    metadata: ListMetadata = ListMetadata()
    # An empty list of metadata has null here.
    listed: list[Annotated[T | Unreadable, Field(union_mode="left_to_right")]] | None = Field(
        None, alias="items"
    )

    @property
    def items(self) -> list[T | Unreadable]:
        return self.listed or []


class Event(Model, Generic[T]):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK"]
    object: Annotated[T | Unreadable, Field(union_mode="left_to_right")]


@cache
def _envelopes(model: type[T]) -> tuple[type[Page[T]], type[Event[T]]]:
    return Page[model], Event[model]  # type: ignore[valid-type]


def _status_error(code: int, body: bytes, path: str) -> ApiError:
    try:
        status = json.loads(body)
        message, subject = status["message"], status.get("details", {}).get("name")
    except (ValueError, KeyError, TypeError, AttributeError):
        message, subject = f"HTTP {code}: {body[:200].decode(errors='replace').strip()}", None
    # A missing object is named in the answer. A missing CRD is not.
    if code == 404 and not subject and path.startswith(f"/apis/{API_VERSION}/"):
        message = (
            "Berth is not installed: the cluster lacks its CRDs. To install: berth install --image IMAGE"
        )
    return ApiError(code, message)


def _parsed(model: type[M], body: bytes, what: str) -> M:
    try:
        return parse_json(model, body)
    except ValidationError as error:
        raise ApiError(422, f"cannot read {what}", "; ".join(describe_errors(error)[:5])) from None


def _parsed_event(model: type[M], line: bytes) -> M:
    try:
        return parse_json(model, line)
    except ValidationError:
        # An ERROR event, such as 410 Gone, or a line that was cut short.
        raise ApiError(410, f"the watch broke: {line[:300].decode(errors='replace')}") from None


async def _lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """Yield a response's lines, of any length: escaping can make an object six times its stored size."""
    begun: list[bytes] = []
    async for chunk in response.content.iter_any():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*begun, end])
            begun = []
        begun.append(rest)


async def _read_up_to(response: aiohttp.ClientResponse, most: float) -> bytes | None:
    chunks, size = [], 0
    async for chunk in response.content.iter_any():
        chunks.append(chunk)
        size += len(chunk)
        if size > most:
            return None
    return b"".join(chunks)


def _fullness(page: bytes) -> float:
    """How near a list response is to its limit on size or on parsed memory, where 1 is at the limit."""
    return max(len(page) / MAX_PAGE_BYTES, estimated_cost(page) / MAX_DOCUMENT_COST)


def _proxy(configured: str | None, server: URL) -> str | None:
    """The proxy to use: the kubeconfig's, or else the environment's, which as in kubectl skips loopback."""
    address, host = configured, server.host or ""
    if not (address or is_loopback_host(host) or urllib.request.proxy_bypass(host)):
        address = urllib.request.getproxies().get(server.scheme)
    if not address:
        return None
    scheme, separator, _ = address.partition("://")
    if not separator:
        return f"http://{address}"
    if scheme.lower() not in ("http", "https"):
        # The rest of the address may hold a password.
        raise NoCredentials(
            f"the proxy scheme {scheme!r} is not supported; use an http or https proxy, "
            "or point a kubeconfig at `kubectl proxy`"
        )
    return address


class _Transport:
    """A pool of connections to the API server that all use one client certificate.

    The client library cannot reload a certificate, so a new certificate needs a new pool.
    """

    def __init__(self, credentials: Credentials) -> None:
        self.certificate = credentials.certificate
        self.api = ApiClient(credentials.configuration)
        self.api.user_agent = "berth"
        self._requests = 0
        self._is_retired = False

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[ApiClient]:
        self._requests += 1
        try:
            yield self.api
        finally:
            self._requests -= 1
            if self._is_retired:
                await self.retire()

    async def retire(self) -> None:
        """Close the connections once the requests that are under way have ended."""
        self._is_retired = True
        if not self._requests:
            await self.api.close()


class Client:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        configuration = credentials.configuration
        configuration.connection_pool_maxsize = 128
        # The library's own proxy lookup costs a thread hand-over on every request.
        configuration.client_session_kwargs = {"trust_env": False, "read_bufsize": 1 << 16}
        configuration.proxy = _proxy(configuration.proxy, URL(configuration.host))
        self._transport = _Transport(credentials)
        self.server: str = configuration.host
        self.namespace = credentials.namespace
        self.system_namespace = SYSTEM_NAMESPACE
        """Berth's own namespace. A server is told it by a flag, and `connect_to_berth` finds it."""
        self.authority_file: str | None = configuration.ssl_ca_cert

    async def authorization(self) -> dict[str, str]:
        """Returns the Authorization header for calling a kubelet directly.

        The result is empty if there is no bearer token, or if the client impersonates someone, since a
        kubelet would ignore the impersonation.
        """
        token = await self._credentials.configuration.get_api_key_with_prefix("BearerToken")
        return {"Authorization": token} if token and not self._credentials.impersonation else {}

    async def close(self) -> None:
        await self._transport.api.close()

    async def _refresh_credentials(self) -> None:
        try:
            await self._credentials.load()
            if self._credentials.certificate != self._transport.certificate:
                outdated, self._transport = self._transport, _Transport(self._credentials)
                await outdated.retire()
        except (NoCredentials, OSError) as error:  # OSError: the certificate is renewed, and its key not yet.
            log.warning("credentials not refreshed", extra={"error": str(error)})

    @asynccontextmanager
    async def _send(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any],
        body: Any,
        formats: Mapping[str, str],
        seconds: float,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        async with self._transport.in_use() as api:
            _, url, headers, _, _ = await api.param_serialize(
                method,
                path,
                query_params=[(key, str(value)) for key, value in query.items() if value != ""],
                header_params={"Accept": JSON, "Content-Type": JSON, **formats},
                auth_settings=["BearerToken"],
            )
            if impersonation := self._credentials.impersonation:
                headers = CIMultiDict([*headers.items(), *impersonation])  # type: ignore[assignment]
            timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=5)
            reply = await api.call_api(method, url, headers, body, _request_timeout=timeout)
            async with reply.response as response:
                yield response

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any],
        body: Any = None,
        formats: Mapping[str, str] = {},
        seconds: float = REQUEST_SECONDS,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        if self._credentials.are_old:
            await self._refresh_credentials()
        try:
            for attempt in range(THROTTLE_RETRIES + 1):
                async with self._send(method, path, query, body, formats, seconds) as response:
                    if response.ok:
                        yield response
                        return
                    error = _status_error(response.status, await response.read(), path)
                if error.status == 401 and attempt == 0:
                    await self._refresh_credentials()
                elif error.status == 429 and attempt < THROTTLE_RETRIES:
                    await asyncio.sleep(0.1 * 2**attempt)
                else:
                    raise error
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError, OSError) as cause:
            detail = str(cause) or f"nothing within {seconds:g} s"
            raise ApiError(0, f"no answer from the API server at {self.server}: {detail}") from cause

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        content_type: str = JSON,
        seconds: float = REQUEST_SECONDS,
        **query: Any,
    ) -> bytes:
        async with self._open(method, path, query, body, {"Content-Type": content_type}, seconds) as response:
            return await response.read()

    async def read_bounded(self, path: str, max_bytes: int, seconds: float) -> bytes | None:
        """GET a path that has no paging, and return its body, or None if that exceeds `max_bytes`."""
        async with self._open("GET", path, {}, seconds=seconds) as response:
            return await _read_up_to(response, max_bytes)

    async def _object(self, kind: Kind[T], method: str, path: str, body: Any = None, **options: Any) -> T:
        return _parsed(kind.model, await self.request(method, path, body, **options), path)

    async def get(self, kind: Kind[T], name: str, namespace: str = "") -> T | None:
        with ignoring(MISSING):
            return await self._object(kind, "GET", kind.path(namespace, name))
        return None

    async def create(self, kind: Kind[T], body: Mapping[str, Any], **options: Any) -> T:
        return await self._object(
            kind, "POST", kind.path(body["metadata"].get("namespace", "")), body, **options
        )

    async def replace(
        self, kind: Kind[T], body: Mapping[str, Any], subresource: str = "", **options: Any
    ) -> T:
        path = kind.path(body["metadata"].get("namespace", ""), body["metadata"]["name"], subresource)
        return await self._object(kind, "PUT", path, body, **options)

    async def patch(
        self,
        kind: Kind[T],
        key: Key,
        changes: Mapping[str, Any],
        subresource: str = "",
        *,
        if_version: int | None = None,
        content_type: str = MERGE_PATCH,
        **options: Any,
    ) -> T:
        if if_version is not None:
            changes = {
                **changes,
                "metadata": changes.get("metadata", {}) | {"resourceVersion": str(if_version)},
            }
        path = kind.path(*key, subresource)
        return await self._object(kind, "PATCH", path, changes, content_type=content_type, **options)

    async def apply(self, kind: Kind[T], body: Mapping[str, Any], *, manager: str = "berth-install") -> T:
        """Write an object by server-side apply. Fields that other managers set are left alone."""
        key = Key(body["metadata"].get("namespace", ""), body["metadata"]["name"])
        return await self.patch(kind, key, body, content_type=APPLY_PATCH, fieldManager=manager, force="true")

    async def delete(self, kind: Kind[T], key: Key, **delete_options: Any) -> bool:
        """Delete an object, and return whether it existed."""
        with ignoring(MISSING):
            await self.request("DELETE", kind.path(*key), delete_options)
            return True
        return False

    async def pages(
        self, kind: Kind[T], namespace: str = "", at: int = 0, size: int = PAGE_SIZE, **query: Any
    ) -> AsyncIterator[Page[T]]:
        """Yield the pages of one consistent list of objects, as they are now or at the resourceVersion `at`.

        A page that is too long, or too costly to parse, is abandoned and asked for again with fewer objects.
        A kind that is read as a bare Object is sent without spec and status.
        """
        start: dict[str, Any] = {"resourceVersion": at, "resourceVersionMatch": "Exact"} if at else {}
        formats, limit = {"Accept": METADATA_LIST} if kind.model is Object else {}, size
        while True:
            asked = {"limit": limit, **query, **start}
            async with self._open("GET", kind.path(namespace), asked, formats=formats) as reply:
                body = await _read_up_to(reply, MAX_PAGE_BYTES if limit > 1 else math.inf)
            if body is None or ((fullness := _fullness(body)) > 1 and limit > 1):
                limit = max(1, limit // 8)
                continue
            if fullness < 0.4:
                limit = min(size, 2 * limit)
            page = _parsed(_envelopes(kind.model)[0], body, kind.plural)
            start = {"continue": page.metadata.next_page}
            yield page
            del body, page  # Many lists run side by side, and none may hold a page while it waits.
            if not start["continue"]:
                return

    async def each(self, kind: Kind[T], namespace: str = "", **query: Any) -> AsyncIterator[T]:
        """Yield the readable objects of a list one by one, holding only one page in memory."""
        async for page in self.pages(kind, namespace, **query):
            for item in page.items:
                if isinstance(item, kind.model):
                    yield item

    async def list(self, kind: Kind[T], namespace: str = "", **query: Any) -> list[T]:
        return [item async for item in self.each(kind, namespace, **query)]

    async def watch(
        self, kind: Kind[T], after: int, namespace: str = "", seconds: int = WATCH_SECONDS, /, **query: Any
    ) -> AsyncIterator[Event[T]]:
        """Yield watch events after the resourceVersion `after`, until the server ends the watch in `seconds`.

        Raise if the server stays silent for well over `seconds`.
        """
        query |= {
            "watch": "true",
            "resourceVersion": after,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
        }
        event = _envelopes(kind.model)[1]
        path = kind.path(namespace)
        async with self._open("GET", path, query, seconds=seconds + 5) as response:
            async for line in _lines(response):
                yield _parsed_event(event, line)
                del line  # It may be large, and the next may be long in coming.


@asynccontextmanager
async def connect(target: Target) -> AsyncIterator[Client]:
    credentials = Credentials(target)
    await credentials.load()
    client = Client(credentials)
    try:
        yield client
    finally:
        await client.close()
