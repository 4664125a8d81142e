"""What the admission of pods and of claims share: deciding, and recording the outcome."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from berth.admission.review import Request, Response, allowed, denied, retry_later
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.cluster.events import event_manifest, write_event
from berth.cluster.trimming import MAX_NAME_LENGTH
from berth.ledger.accounts import Refused, Stale
from berth.ledger.driver import Busy
from berth.model.base import Object
from berth.model.core import ObjectReference
from berth.model.names import REFUSAL_TOPIC, REFUSED, WOULD_REFUSE
from berth.policy.charge import OVER_PLAN_ANNOTATION, OverPlan
from berth.policy.pod_policy import PodPolicy, Violation
from berth.policy.quota.judge import Verdict
from berth.runtime.recent import Recent
from berth.runtime.telemetry import DECISIONS
from berth.runtime.work_queue import WorkQueue

log = logging.getLogger(__name__)

# A policy that changes under a request this often is being edited as it runs.
ATTEMPTS = 4
# Observe mode must not hold a request up for the sake of a warning.
OBSERVE_SECONDS = 3
WRITES_PER_SECOND = 5
# Beyond this many subjects in a namespace within the window, the rest share one Event.
MAX_SUBJECTS, WINDOW_SECONDS = 10, 600
MAX_NAMESPACES = 5000


@dataclass(frozen=True)
class Undecided:
    cause: str


CHANGING = Undecided("its namespace, Account or ResourceLimit changed while it was being admitted")


@dataclass(frozen=True)
class Decided:
    policy: PodPolicy
    verdict: Verdict
    refused: Refused | None = None
    """The ledger's answer, if the account has no room."""


async def decide(
    request: Request[Any],
    policy: PodPolicy,
    reserve: Callable[[PodPolicy, bool], Awaitable[Decided | Stale]],
    resolve: Callable[[], Awaitable[PodPolicy]],
    *,
    is_retried: bool,
) -> Decided | Undecided:
    """Decides an admission request from the caches, and checks a refusal again against freshly read data.

    `reserve` judges the request, after a fresh read if it is passed True. `resolve` gives the cached policy.
    The second check is skipped with `is_retried`, which means that a controller will repeat the request.
    """
    is_fresh = request.dry_run  # It writes no intent, and so has no other way to catch up.
    try:
        async with asyncio.timeout(OBSERVE_SECONDS) if policy.observe else nullcontext():
            for _ in range(ATTEMPTS):
                decision = await reserve(policy, is_fresh)
                if isinstance(decision, Stale):
                    policy = await resolve()
                elif is_fresh or is_retried or not decision.verdict.violations:
                    return decision
                else:
                    is_fresh = True
    except (ApiError, Busy, TimeoutError) as error:
        log.warning("undecided", extra={"namespace": request.namespace, "cause": str(error)})
        return Undecided(str(error))
    return CHANGING


def answer_undecided(request: Request[Any], undecided: Undecided, *, is_retried: bool) -> Response:
    if not request.dry_run:
        DECISIONS.labels("retry", "changing" if undecided is CHANGING else "busy").inc()
    # A controller would sit out the Retry-After in one of its few workers.
    return retry_later(undecided.cause, says_when=not is_retried)


def note(request: Request[Any], policy: PodPolicy, outcome: str, reason: str = "", message: str = "") -> None:
    """Counts an admission decision in the metrics and logs it, unless the request is a dry run."""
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


class RefusalRecorder:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._pending: dict[str, dict[str, dict[str, Any]]] = {}
        """The Events to write, by namespace and name."""
        # Namespaces take turns, so that one tenant's flood hides nobody else's refusal.
        self.queue = WorkQueue(
            "refusal not recorded", self._write_one, per_second=WRITES_PER_SECOND, retry_seconds=None
        )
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
            slot = next((slot for slot in range(MAX_SUBJECTS) if (namespace, slot) not in self._slots), None)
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
        """Logs a refusal, queues an Event for it, and returns a denial, or in observe mode a warning."""
        outcome = "would-refuse" if policy.observe else "refused"
        note(request, policy, outcome, violations[0].reason.value, message)
        if not request.dry_run:
            self._record(request, message, OverPlan.of(violations), observed=policy.observe)
        return allowed([f"Observe mode: {message}"]) if policy.observe else denied(message, violations)

    def _record(self, request: Request[Any], message: str, asked: OverPlan, *, observed: bool) -> None:
        """Queues the refusal's Event. Repeats are counted in memory until it is written."""
        namespace = request.namespace
        if namespace not in self._pending and len(self._pending) >= MAX_NAMESPACES:
            return
        subject = self._subject(namespace, request.kind.kind, request.object)
        event = event_manifest(
            subject, WOULD_REFUSE if observed else REFUSED, message, topic=REFUSAL_TOPIC, identity=subject.uid
        )
        event["metadata"]["annotations"] = {OVER_PLAN_ANNOTATION: asked.model_dump_json()}
        self._add(namespace, event)

    def _add(self, namespace: str, event: dict[str, Any]) -> None:
        pending = self._pending.setdefault(namespace, {})
        earlier = pending.get(name := event["metadata"]["name"])
        pending[name] = event | {"count": earlier["count"] + event["count"]} if earlier else event
        self.queue.add(namespace)

    async def _write_one(self, namespace: str) -> None:
        if not (pending := self._pending.get(namespace)):
            return
        event = pending.pop(next(iter(pending)))
        if pending:
            self.queue.add(namespace)
        else:
            del self._pending[namespace]
        self.queue.count_write()
        try:
            await write_event(self._client, event)
        except ApiError as error:
            if not error.is_conflict:
                raise
            # Other replicas kept writing the same Event first. A later refusal's message replaces this one.
            later = self._pending.get(namespace, {}).pop(event["metadata"]["name"], None)
            for unwritten in filter(None, (event, later)):
                self._add(namespace, unwritten)
