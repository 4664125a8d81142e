"""The AdmissionReview protocol, in one place: it bounds the body and the time, and echoes the UID."""

import asyncio
import base64
import logging
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, Literal, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError
from pydantic_core import to_json
from yarl import URL

from berth.cluster.errors import ApiError
from berth.ledger.driver import Busy
from berth.model.base import Model, Object, at, describe_errors
from berth.model.wire import MAX_DOCUMENT_COST, TooLarge, estimated_cost, narrowed, parse_json
from berth.policy.pod_policy import Violation
from berth.policy.quota.refusal import MAX_VIOLATIONS
from berth.runtime.http import json_response, parse_body, read_body

log = logging.getLogger(__name__)

# Larger bodies arrive a few at a time, so that the rest wait in the sender's memory and not in ours.
SMALL_BODY_BYTES = 256 << 10
# Several times the cost of a usual review. Up to this, one needs no room.
LIGHT_COST = 256 << 10
ROOM_COST = 32 << 20
# Parsing more than this stops the event loop for a noticeable time, so a pause comes before each such review.
SLOW_COST = 2 << 20
PAUSE_SECONDS = 0.1
TURN_SECONDS = 3

_CROWDED = "too many very large objects are being checked"

T = TypeVar("T", bound=Object | None)

# A review holds up to two objects of 3 MiB, and their managedFields.
MAX_BODY_BYTES = 8 << 20
DEFAULT_TIMEOUT_SECONDS = 10
_TOO_LARGE = (
    "This object is too large for Berth to check: its lists and maps hold over about 15,000 objects or "
    "150,000 strings. Shorten the longest, such as affinity terms, tolerations or labels"
)
_REASONS = {400: "BadRequest", 403: "Forbidden", 422: "Invalid", 429: "TooManyRequests", 500: "InternalError"}


class Room:
    """Limits the memory and parsing time that large AdmissionReview requests may take in this process."""

    def __init__(self) -> None:
        self._held: Counter[str] = Counter()
        self._uploads = asyncio.Semaphore(4)
        self._turn = asyncio.Lock()

    def upload(self, size: int | None, seconds: float) -> tuple[AbstractAsyncContextManager[None], float]:
        """Returns a context manager within which to read and parse a body, and the seconds for reading it.

        `size` is the body's length in bytes, or None if unknown. A small body never waits, and has all of
        `seconds`. Large ones go a few at a time, and have less, so that a stalled one soon makes way.
        """
        is_small = size is not None and size <= SMALL_BODY_BYTES
        return (nullcontext(), seconds) if is_small else (self._uploads, TURN_SECONDS)

    async def turn_to_parse(self, cost: int) -> None:
        if cost > SLOW_COST:
            try:
                async with asyncio.timeout(TURN_SECONDS), self._turn:
                    await asyncio.sleep(PAUSE_SECONDS)
            except TimeoutError:
                raise Busy(_CROWDED) from None

    @contextmanager
    def taken(self, namespace: str, cost: int) -> Iterator[None]:
        """Reserves `cost` bytes of memory for a review during a `with` block, or else raises Busy.

        What `namespace` already holds is counted twice, so that one namespace cannot take all of the memory.
        """
        if cost <= LIGHT_COST:
            yield
            return
        if self._held.total() + self._held[namespace] + cost > ROOM_COST:
            raise Busy(_CROWDED)
        self._held[namespace] += cost
        try:
            yield
        finally:
            self._held -= Counter({namespace: cost})


class GroupKind(Model):
    kind: str


class UserInfo(Model):
    username: str = ""


class Header(Model):
    uid: str


class Request(Header, Generic[T]):
    kind: GroupKind
    operation: str
    namespace: str = ""
    sub_resource: str = ""
    dry_run: bool = False
    user_info: UserInfo = UserInfo()
    object: T
    old_object: T | None = None
    grace_seconds: int | None = at("options", "gracePeriodSeconds")


R = TypeVar("R", bound=Header)


class Review(Model, Generic[R]):
    api_version: Literal["admission.k8s.io/v1"]
    kind: Literal["AdmissionReview"]
    request: R


@dataclass(frozen=True)
class Response:
    code: int = 200
    message: str = ""
    details: Mapping[str, Any] | None = None
    warnings: Sequence[str] = ()
    patch: Sequence[Any] = ()

    @property
    def is_allowed(self) -> bool:
        return self.code == 200

    def to_json(self, uid: str) -> dict[str, Any]:
        response: dict[str, Any] = {"uid": uid, "allowed": self.is_allowed}
        if not self.is_allowed:
            response["status"] = {"code": self.code, "reason": _REASONS[self.code], "message": self.message}
        if self.details:
            response["status"]["details"] = self.details
        if self.warnings:
            # The API server drops a warning that has a control character.
            response["warnings"] = [" ".join(warning.split()) for warning in self.warnings]
        if self.patch:
            response |= {"patchType": "JSONPatch", "patch": base64.b64encode(to_json(self.patch)).decode()}
        return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


def allowed(warnings: Sequence[str] = (), patch: Sequence[Any] = ()) -> Response:
    return Response(warnings=warnings, patch=patch)


def denied(message: str, violations: Sequence[Violation]) -> Response:
    """Builds a 403 response with a cause for each violation, so that programs need not parse the message."""
    causes = [
        {"reason": cause.reason, "message": cause.message}
        | ({"field": cause.resource} if cause.resource else {})
        for cause in violations[:MAX_VIOLATIONS]
    ]
    return Response(403, message, {"causes": causes})


def invalid(message: str) -> Response:
    return Response(422, message)


def bad_request(message: str) -> Response:
    return Response(400, message)


def retry_later(cause: str, *, says_when: bool = True) -> Response:
    """Builds a 429 response. `says_when` adds a Retry-After, which makes clients retry by themselves."""
    details = {"retryAfterSeconds": 1} if says_when else None
    return Response(429, f"Berth cannot decide yet: {cause}. Try again.", details)


@lru_cache(maxsize=16)
def _seconds_allowed(target: str) -> float:
    """The seconds that a webhook has to answer: one less than the `timeout` in the request's URL `target`."""
    given = re.fullmatch(r"([0-9]{1,2})s", URL(target, encoded=True).query.get("timeout", ""))
    return max(0.5, (int(given[1]) if given else DEFAULT_TIMEOUT_SECONDS) - 1)


def endpoint(
    room: Room,
    model: type[T],
    kinds: Collection[str],
    decide: Callable[[Request[T]], Awaitable[Response]],
    *,
    advisory: bool = False,
) -> Handler:
    """Builds the HTTP handler of a webhook, which parses each AdmissionReview and answers it with `decide`.

    With `advisory`, a request that cannot be checked is admitted with a warning.
    """
    review = Review[Request[model]]  # type: ignore[valid-type]

    def undecided(response: Response) -> Response:
        return allowed([f"not checked: {response.message}"]) if advisory else response

    async def answer(request: Request[T], cost: int, deadline: float) -> Response:
        if request.kind.kind not in kinds:
            return bad_request(f"this endpoint reviews {', '.join(kinds)}, not {request.kind.kind[:70]!r}")
        # What is stored already is judged by the part that was read, which has all that it is charged for.
        if isinstance(request.object, Object) and request.object.is_oversized and not request.old_object:
            return undecided(Response(403, _TOO_LARGE))
        try:
            with room.taken(request.namespace, cost):
                async with asyncio.timeout_at(deadline):
                    return await decide(request)
        except (ApiError, Busy, TimeoutError) as error:
            cause = str(error) or "the API server did not answer it in time"
            log.warning("undecided", extra={"namespace": request.namespace, "cause": cause})
            return undecided(retry_later(cause))
        except Exception:
            log.exception("review failed", extra={"namespace": request.namespace})
            return undecided(Response(500, "Berth failed on this request; its log has the details"))

    def unread(body: bytes, response: Response) -> web.Response:
        uid = parse_body(body, Review[Header], "an AdmissionReview").request.uid
        return json_response(undecided(response).to_json(uid))

    async def handle(http: web.Request) -> web.Response:
        seconds = _seconds_allowed(http.raw_path)
        deadline = asyncio.get_running_loop().time() + seconds
        turn, seconds = room.upload(http.content_length, seconds)
        async with turn:
            body = await read_body(http, seconds)
            try:
                await room.turn_to_parse(cost := estimated_cost(body))
                if cost > LIGHT_COST:
                    body, cost = narrowed(review, body, MAX_DOCUMENT_COST)
                request = parse_json(review, body).request
            except Busy as error:
                return unread(body, retry_later(str(error)))
            except TooLarge:
                return unread(body, Response(403, _TOO_LARGE))
            except ValidationError as error:
                cause = "; ".join(describe_errors(error)[:5])
                return unread(body, bad_request(f"Berth cannot read this request: {cause}"))
        del body  # It may be large, and the answer may have to wait.
        response = await answer(request, cost, deadline)
        return json_response(response.to_json(request.uid))

    return handle
