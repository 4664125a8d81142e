"""What the admission of pods and of claims share: not being able to decide, and counting verdicts."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

from berth.admission.review import Request, Response, retry_later
from berth.cluster.errors import ApiError
from berth.ledger.driver import Busy
from berth.policy.pod_policy import PodPolicy
from berth.runtime.metrics import DECISIONS

log = logging.getLogger(__name__)

D = TypeVar("D")

# A policy that changes under a request this often is being edited as it runs.
ATTEMPTS = 4
# Observe mode must not hold a request up for the sake of a warning.
OBSERVE_SECONDS = 3


@dataclass(frozen=True)
class Undecided:
    cause: str


CHANGING = Undecided("its namespace, Account or ResourceLimit changed while it was being admitted")


async def attempt(deciding: Awaitable[D], request: Request[Any], policy: PodPolicy) -> D | Undecided:
    try:
        async with asyncio.timeout(OBSERVE_SECONDS) if policy.observe else nullcontext():
            return await deciding
    except (ApiError, Busy, TimeoutError) as error:
        log.warning("undecided", extra={"namespace": request.namespace, "cause": str(error)})
        return Undecided(str(error))


def answer_undecided(request: Request[Any], undecided: Undecided, *, is_retried: bool) -> Response:
    if not request.dry_run:
        DECISIONS.labels("retry", "changing" if undecided is CHANGING else "busy").inc()
    # A controller would sit out the Retry-After in one of its few workers.
    return retry_later(undecided.cause, says_when=not is_retried)


def note(request: Request[Any], policy: PodPolicy, outcome: str, reason: str = "", message: str = "") -> None:
    """Count and log a verdict."""
    if request.dry_run:
        return
    DECISIONS.labels(outcome, reason).inc()
    metadata, subject = request.object.metadata, "pod" if request.kind.kind == "Pod" else "claim"
    fields = {
        subject: f"{request.namespace}/{metadata.name or metadata.generate_name}",
        "operation": request.sub_resource or request.operation.lower(),
        "account": policy.tenant and policy.tenant.name,
        "limit": policy.limit and policy.limit.name,
        "cause": message,
    }
    log.info(outcome, extra={key: value for key, value in fields.items() if value})
