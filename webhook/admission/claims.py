"""Admitting a PersistentVolumeClaim, or its growth, within its account's `storage`."""

import asyncio
from dataclasses import replace

from webhook.admission.outcomes import ATTEMPTS, CHANGING, Undecided, answer_undecided, attempt
from webhook.admission.refusals import RefusalRecorder
from webhook.admission.review import Request, Response, allowed, bad_request
from webhook.cluster.policy_cache import PolicyCache
from webhook.cluster.resolve import Settings, resolve_namespace
from webhook.ledger.accounts import AccountLedger, Demand, Refused, Stale
from webhook.model.base import Key
from webhook.model.core import VolumeClaim
from webhook.model.journal import Target
from webhook.model.labels import is_object_name
from webhook.model.quantity import excess
from webhook.policy.pod_policy import PodPolicy, Violation
from webhook.policy.quota.caps import shortfalls
from webhook.policy.quota.refusal import claim_refusal_message
from webhook.policy.quota.storage import check_claim, claimed

# It tries again, and all tenants share its few workers.
_STATEFUL_SETS = "system:serviceaccount:kube-system:statefulset-controller"


class ClaimAdmission:
    def __init__(
        self, policies: PolicyCache, ledger: AccountLedger, recorder: RefusalRecorder, settings: Settings
    ) -> None:
        self._policies = policies
        self._ledger = ledger
        self._recorder = recorder
        self._settings = settings

    async def validate(self, request: Request[VolumeClaim]) -> Response:
        claim = request.object
        if not all(map(is_object_name, (request.namespace, claim.name, claim.metadata.uid))):
            return bad_request("this endpoint reviews a claim that has a name and a UID")
        source = self._policies.source_for(request.namespace, in_account=True)
        policy = await resolve_namespace(source, request.namespace, self._settings)
        decision = await attempt(self._decide(request, policy), request, policy)
        if isinstance(decision, Undecided):
            is_retried = request.user_info.username == _STATEFUL_SETS
            return allowed() if policy.observe else answer_undecided(request, decision, is_retried=is_retried)
        policy, violations = decision
        if not violations:
            return allowed()
        message = claim_refusal_message(violations, policy)
        return self._recorder.refuse(request, policy, violations, message)

    async def _decide(
        self, request: Request[VolumeClaim], policy: PodPolicy
    ) -> tuple[PodPolicy, list[Violation]] | Undecided:
        """By the caches first, as for a pod."""
        is_fresh = request.dry_run
        for _ in range(ATTEMPTS):
            if is_fresh:
                policy = await resolve_namespace(self._policies.live, request.namespace, self._settings)
                await self._read_afresh(request.namespace, policy)
            violations = await self._reserve(request, policy, is_fresh)
            if isinstance(violations, Stale):
                policy = await resolve_namespace(self._policies, request.namespace, self._settings)
            elif not violations or is_fresh or request.user_info.username == _STATEFUL_SETS:
                return policy, violations
            else:
                is_fresh = True
        return CHANGING

    async def _read_afresh(self, namespace: str, policy: PodPolicy) -> None:
        """The namespace's pods too, since the claim may be the ephemeral one of a pod that is new."""
        if policy.tenant:
            await asyncio.gather(
                self._ledger.recount(policy.tenant.name), self._ledger.usage.refresh(namespace)
            )

    async def _reserve(
        self, request: Request[VolumeClaim], policy: PodPolicy, is_fresh: bool
    ) -> list[Violation] | Stale:
        key, usage = Key(request.namespace, request.object.name), self._ledger.usage
        claim, old = claimed(request.object), claimed(request.old_object) if request.old_object else None
        needed, had = usage.storage_charge(key, claim), usage.storage_charge(key, old) if old else {}
        violations = list(check_claim(claim, old)) if policy.tenant else []
        if violations or not excess(needed, had):
            return violations
        if policy.tenant is None or policy.allowance is None:
            return list(policy.violations)
        demand = Demand(policy.tenant.name, policy.tenant.spec, policy.allowance, key, claim.uid, needed)
        demand = replace(demand, target=Target.CLAIM, after=old.version if old else 0, had=had)
        patient = is_fresh and not policy.observe
        outcome = await self._ledger.reserve(demand, patient=patient, dry_run=request.dry_run)
        if isinstance(outcome, Refused):
            return list(shortfalls(policy.allowance, outcome.before, outcome.after).values())
        return outcome if isinstance(outcome, Stale) else []
