"""Admitting pods. The mutating call injects; the validating call judges the final pod and reserves."""

import asyncio
import logging
import secrets
from collections.abc import Collection

from webhook.admission.refusals import RefusalRecorder
from webhook.admission.review import Request, Response, retry_later
from webhook.cluster.accounts import AccountBook
from webhook.cluster.errors import ApiError
from webhook.cluster.ledger import Busy
from webhook.cluster.policy_cache import PolicyCache
from webhook.cluster.resolve import Settings, resolve_namespace, resolve_pod
from webhook.cluster.source import Source
from webhook.model.account import Account
from webhook.model.base import Key
from webhook.model.labels import is_object_name
from webhook.model.pod import Pod
from webhook.model.quantity import Amounts, total
from webhook.model.record import Reservation
from webhook.policy.charge import charge, demand
from webhook.policy.injection.inject import inject, route
from webhook.policy.injection.patch import json_patch
from webhook.policy.pod_policy import PodPolicy, Reason
from webhook.policy.quota import caps
from webhook.policy.quota.verdict import (
    Verdict,
    check_ranges,
    judge_create,
    judge_resize,
    listed,
    refusal_message,
)
from webhook.runtime.metrics import DECISIONS

log = logging.getLogger(__name__)

# A policy that changes under a request this often is being edited as it runs.
ATTEMPTS = 3
# Observe mode must not hold a pod up for the sake of a warning.
OBSERVE_SECONDS = 3


class PodAdmission:
    def __init__(
        self,
        policies: PolicyCache,
        book: AccountBook,
        published: Collection[str],
        recorder: RefusalRecorder,
        settings: Settings,
    ) -> None:
        self._policies = policies
        self._book = book
        self._published = published
        self._settings = settings
        self._recorder = recorder

    def _first_source(self, namespace: str, in_account: bool) -> Source:
        """The API server picked the endpoint by the namespace's label. A cache that disagrees is late."""
        late = in_account and self._policies.account_of(namespace) is None
        return self._policies.live if late else self._policies

    async def _resolve(self, source: Source, request: Request[Pod]) -> PodPolicy:
        if request.sub_resource:
            return await resolve_namespace(source, request.namespace, self._settings)
        return await resolve_pod(source, request.object, request.namespace, self._settings)

    async def mutate(self, request: Request[Pod], *, in_account: bool) -> Response:
        """Refusing is left to the validating call, which sees the final pod and can list every violation."""
        if (request.operation, request.sub_resource) != ("CREATE", "") or not is_object_name(
            request.namespace
        ):
            return Response(400, "this endpoint reviews the creation of a pod in a namespace")
        pod = request.object
        policy = await self._resolve(self._first_source(request.namespace, in_account), request)
        if not policy.observe and (absurd := check_ranges(pod)):
            return self._refuse(request, policy, Verdict(pod, tuple(absurd)))
        injection = inject(pod, policy)
        if injection.violations:
            policy = await self._resolve(self._policies.live, request)
            injection = inject(pod, policy)
        if policy.observe:
            routed = route(pod, policy.scheduler_name).pod
            paths = [operation["path"] for operation in json_patch(routed, injection.pod)]
            changes = [f"Observe mode: Berth would change {listed(paths)}"] if paths else []
            return Response(patch=json_patch(pod, routed), warnings=changes)
        if injection.violations:
            return Response()
        return Response(patch=json_patch(pod, injection.pod), warnings=injection.warnings)

    async def validate(self, request: Request[Pod], *, in_account: bool) -> Response:
        pod, old = request.object, request.old_object
        is_create = (request.operation, request.sub_resource) == ("CREATE", "")
        is_resize = (request.operation, request.sub_resource) == ("UPDATE", "resize") and old and old.version
        named = (
            is_object_name(request.namespace)
            and is_object_name(pod.name)
            and is_object_name(pod.metadata.uid)
        )
        if not ((is_create or is_resize) and named):
            return Response(
                400, "this endpoint reviews the creation or resize of a pod with a name and a UID"
            )

        first = policy = await self._resolve(self._first_source(request.namespace, in_account), request)
        for _ in range(ATTEMPTS):
            verdict = judge_resize(old, pod, policy) if old and is_resize else judge_create(pod, policy)
            verdict, held = await self._against_totals(request, policy, verdict)
            if not verdict.violations and held is not None:
                return self._allow(request, policy, verdict)
            # No refusal rests on a cache.
            judged_by, policy = policy, await self._resolve(self._policies.live, request)
            if policy == judged_by and held is not None:
                if self._is_mid_change(request, verdict, policy, first):
                    break
                return self._refuse(request, policy, verdict, held)
        if policy.observe:
            return self._allow(request, policy, verdict)
        DECISIONS.labels("retry", "changing").inc()
        return retry_later(
            "the pod's namespace, Account or ResourceLimit changed while it was being admitted"
        )

    def _is_mid_change(
        self, request: Request[Pod], verdict: Verdict, policy: PodPolicy, first: PodPolicy
    ) -> bool:
        """Whether the pod was perhaps injected under other policy, so that a second attempt would pass."""
        if request.sub_resource or all(each.reason is not Reason.NOT_APPLIED for each in verdict.violations):
            return False
        account = policy.tenant.name if policy.tenant else ""
        sources = [policy.limit.source] if policy.limit else []
        late = policy.tenant is not None and self._policies.account_of(request.namespace) != account
        return (
            late or policy != first or self._policies.changed_just_now(request.namespace, account, *sources)
        )

    async def _against_totals(
        self, request: Request[Pod], policy: PodPolicy, verdict: Verdict
    ) -> tuple[Verdict, int | None]:
        """Add the ledger's word, with how many reservations are in the way; None if `policy` are outdated."""
        if not policy.observe:
            return await self._ask_ledger(request, policy, verdict)
        try:
            async with asyncio.timeout(OBSERVE_SECONDS):
                return await self._ask_ledger(request, policy, verdict)
        except (ApiError, Busy, TimeoutError):
            return verdict, 0

    async def _ask_ledger(
        self, request: Request[Pod], policy: PodPolicy, verdict: Verdict
    ) -> tuple[Verdict, int | None]:
        tenant, allowance = policy.tenant, policy.allowance
        if tenant and not request.dry_run:
            await self._book.ensure_exists(tenant.name)
        if tenant is None or allowance is None or verdict.charge is None:
            return verdict, 0

        unseen: Amounts = {}
        if policy.observe:
            unseen = caps.estimate_unsized(
                self._book.unsized(tenant.name), charge(request.object), verdict.charge, allowance
            )

        def fits(account: Account, before: Amounts, after: Amounts) -> bool:
            # An observed pod goes through either way, so its warning is not worth a recount.
            return is_current(account) and (policy.observe or not caps.shortfalls(allowance, before, after))

        def is_current(account: Account) -> bool:
            return account.spec == tenant.spec and request.namespace in account.status.scope

        pod, resized = Key(request.namespace, request.object.name), request.old_object
        version = resized.version if resized else 0
        reservation = Reservation(
            secrets.token_hex(6), pod, request.object.metadata.uid, verdict.charge, version
        )
        only_asking = request.dry_run or policy.observe or bool(verdict.violations)
        answer = await self._book.ledger.reserve(tenant.name, reservation, fits, dry_run=only_asking)
        if answer.fits and not policy.observe:
            return verdict, 0
        if not is_current(answer.owner):
            return verdict, None
        before, after = total([answer.before, unseen]), total([answer.after, unseen])
        return verdict.against_totals(allowance, before, after), answer.held_by_reservations

    def _allow(self, request: Request[Pod], policy: PodPolicy, verdict: Verdict) -> Response:
        self._record(request, policy, "allowed", "")
        unknown = () if request.sub_resource else sorted(demand(verdict.pod))
        return Response(
            warnings=[
                f"Nobody publishes {name}, so the pod will wait until a ResourceSet does"
                for name in unknown
                if name not in self._published
            ]
        )

    def _refuse(self, request: Request[Pod], policy: PodPolicy, verdict: Verdict, held: int = 0) -> Response:
        terminating = self._book.terminating(policy.tenant.name) if policy.tenant else []
        message = refusal_message(verdict, policy, terminating, held)
        reason = verdict.violations[0].reason.value
        self._record(request, policy, "would-refuse" if policy.observe else "refused", reason, message)
        if not request.dry_run:
            self._recorder.record(request.namespace, request.object, message, observed=policy.observe)
        return Response(warnings=[f"Observe mode: {message}"]) if policy.observe else Response(403, message)

    def _record(
        self, request: Request[Pod], policy: PodPolicy, outcome: str, reason: str, message: str = ""
    ) -> None:
        if request.dry_run:
            return
        DECISIONS.labels(outcome, reason).inc()
        metadata = request.object.metadata
        fields = {
            "pod": f"{request.namespace}/{metadata.name or metadata.generate_name}",
            "operation": request.sub_resource or "create",
            "account": policy.tenant and policy.tenant.name,
            "limit": policy.limit and policy.limit.name,
            "cause": message,
        }
        log.info(outcome, extra={key: value for key, value in fields.items() if value})
