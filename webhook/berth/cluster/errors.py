"""How talking to the API server fails."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from berth.model.errors import BerthError

T = TypeVar("T")

ATTEMPTS = 10


class ApiError(BerthError):
    """The API server said no, or with status 0, said nothing: the request may then have taken effect."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_unanswered(self) -> bool:
        return self.status == 0

    @property
    def is_conflict(self) -> bool:
        return self.status == 409

    @property
    def is_forbidden(self) -> bool:
        return self.status == 403

    @property
    def is_invalid(self) -> bool:
        """The API server cannot take the request's object, or Berth cannot read the answer's."""
        return self.status == 422

    @property
    def is_missing(self) -> bool:
        return self.status == 404


class NoCredentials(BerthError):
    """There is no usable kubeconfig or ServiceAccount."""


async def retrying(attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeat a read and its conditional write for as long as another writer gets in between."""
    for _ in range(ATTEMPTS - 1):
        try:
            return await attempt()
        except ApiError as error:
            if not (error.is_conflict or error.is_missing):
                raise
    return await attempt()


async def unless_forbidden(read: Awaitable[T]) -> T | None:
    """For what adds to an answer, but that RBAC may keep from the caller."""
    try:
        return await read
    except ApiError as error:
        if not error.is_forbidden:
            raise
        return None
