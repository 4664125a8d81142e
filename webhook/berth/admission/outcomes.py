"""How a review ends: counting verdicts, answering when Berth cannot decide, and recording refusals."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from berth.admission.review import Request, Response, allowed, denied, retry_later
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.cluster.events import event_manifest, write_event
from berth.cluster.trimming import MAX_NAME_LENGTH
from berth.ledger.driver import Busy
from berth.model.base import Object
from berth.model.core import ObjectReference
from berth.model.names import REFUSAL_TOPIC, REFUSED, WOULD_REFUSE
from berth.policy.charge import OVER_PLAN_ANNOTATION, OverPlan
from berth.policy.pod_policy import PodPolicy, Violation
from berth.runtime.recent import Recent
from berth.runtime.telemetry import DECISIONS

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


WRITES_PER_SECOND = 5
# Beyond this many subjects in a namespace within the window, the rest share one Event.
MAX_SUBJECTS, WINDOW_SECONDS = 10, 600
MAX_NAMESPACES = 5000


@dataclass
class _Pending:
    event: dict[str, Any]
    count: int


class RefusalRecorder:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._pending: OrderedDict[str, dict[str, _Pending]] = OrderedDict()
        self._has_work = asyncio.Event()
        self._known = Recent(WINDOW_SECONDS)
        self._slots = Recent(WINDOW_SECONDS)

    def _subject(self, namespace: str, kind: str, item: Object) -> ObjectReference:
        if owner := item.controller:
            # The API server takes any text here, of any length.
            given = owner.model_dump(include={"api_version", "kind", "name", "uid"})
            subject = ObjectReference(**{key: text[:MAX_NAME_LENGTH] for key, text in given.items()})
        else:
            subject = ObjectReference(
                api_version="v1", kind=kind, name=item.metadata.generate_name or item.name
            )
        subject = subject.but(namespace=namespace)
        if subject not in self._known:
            slot = next((each for each in range(MAX_SUBJECTS) if (namespace, each) not in self._slots), None)
            if slot is None:
                return ObjectReference(
                    api_version="v1", kind="Namespace", name=namespace, namespace=namespace
                )
            self._slots.add((namespace, slot))
            self._known.add(subject)
        return subject

    def refuse(
        self, request: Request[Any], policy: PodPolicy, violations: Sequence[Violation], message: str
    ) -> Response:
        """Observe mode turns this into a warning."""
        outcome = "would-refuse" if policy.observe else "refused"
        note(request, policy, outcome, violations[0].reason.value, message)
        if not request.dry_run:
            self._record(request, message, OverPlan.of(violations), observed=policy.observe)
        return allowed([f"Observe mode: {message}"]) if policy.observe else denied(message, violations)

    def _record(self, request: Request[Any], message: str, asked: OverPlan, *, observed: bool) -> None:
        """Never waits: a flood is counted in memory, and written at a bounded rate."""
        namespace = request.namespace
        if namespace not in self._pending and len(self._pending) >= MAX_NAMESPACES:
            return
        subject = self._subject(namespace, request.kind.kind, request.object)
        event = event_manifest(
            subject, WOULD_REFUSE if observed else REFUSED, message, topic=REFUSAL_TOPIC, identity=subject.uid
        )
        event["metadata"]["annotations"] = {OVER_PLAN_ANNOTATION: asked.model_dump_json()}
        pending = self._pending.setdefault(namespace, {})
        earlier = pending.get(name := event["metadata"]["name"])
        pending[name] = _Pending(event, earlier.count + 1 if earlier else 1)
        self._has_work.set()

    async def run(self) -> NoReturn:
        while True:
            await self._has_work.wait()
            # Namespaces take turns, so that one tenant's flood hides nobody else's refusal.
            namespace, pending = next(iter(self._pending.items()))
            item = pending.pop(next(iter(pending)))
            self._pending.move_to_end(namespace)
            if not pending:
                del self._pending[namespace]
            if not self._pending:
                self._has_work.clear()
            await self._write(item)
            await asyncio.sleep(1 / WRITES_PER_SECOND)

    async def _write(self, item: _Pending) -> None:
        try:
            await write_event(self._client, item.event | {"count": item.count})
        except ApiError as error:
            namespace = item.event["metadata"]["namespace"]
            log.warning("refusal not recorded", extra={"namespace": namespace, "error": str(error)})
