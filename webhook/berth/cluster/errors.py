"""The errors of requests to the API server, and helpers that ignore or retry them."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from berth.model.errors import BerthError

T = TypeVar("T")

ATTEMPTS = 10
FORBIDDEN, MISSING, CONFLICT, INVALID = 403, 404, 409, 422


class ApiError(BerthError):
    """A request to the API server failed. With status 0 it got no answer, and may have taken effect."""

    def __init__(self, status: int, message: str, cause: str = "") -> None:
        super().__init__(f"{message}: {cause}" if cause else message)
        self.cause = cause or message
        self.status = status

    @property
    def is_unanswered(self) -> bool:
        return self.status == 0

    @property
    def is_conflict(self) -> bool:
        return self.status == CONFLICT

    @property
    def is_forbidden(self) -> bool:
        return self.status == FORBIDDEN

    @property
    def is_invalid(self) -> bool:
        """Whether the API server rejected the object as invalid, or Berth could not parse the reply."""
        return self.status == INVALID

    @property
    def is_missing(self) -> bool:
        return self.status == MISSING


class NoCredentials(BerthError):
    """There is no usable kubeconfig or ServiceAccount."""


@contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    """Suppress an ApiError that has one of these HTTP statuses."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


async def retrying(attempt: Callable[[], Awaitable[T]]) -> T:
    """Call `attempt`, a read followed by a conditional write, and retry if it fails with a 409 or a 404.

    It is called at most ATTEMPTS times.
    """
    for _ in range(ATTEMPTS - 1):
        with ignoring(CONFLICT, MISSING):
            return await attempt()
    return await attempt()


async def unless_forbidden(read: Awaitable[T]) -> T | None:
    """Await a read, and return None if RBAC forbids it."""
    with ignoring(FORBIDDEN):
        return await read
    return None
