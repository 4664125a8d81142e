"""Admitting a PersistentVolumeClaim, or its growth, within its account's `storage`."""

import asyncio
from dataclasses import replace

from berth.admission.outcomes import ATTEMPTS, CHANGING, RefusalRecorder, Undecided, answer_undecided, attempt
from berth.admission.review import Request, Response, allowed, bad_request
from berth.cluster.policy_cache import PolicyCache
from berth.cluster.resolve import Settings, resolve_namespace
from berth.ledger.accounts import AccountLedger, Demand, Refused, Stale
from berth.model.base import Key
from berth.model.core import VolumeClaim
from berth.model.journal import Target
from berth.model.labels import is_object_name
from berth.policy.charge import claimed, storage_charge
from berth.policy.pod_policy import PodPolicy
from berth.policy.quota.judge import Verdict, judge_claim
from berth.policy.quota.refusal import refusal_message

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
        policy, verdict = decision
        if not verdict.violations:
            return allowed()
        return self._recorder.refuse(request, policy, verdict.violations, refusal_message(verdict, policy))

    async def _decide(
        self, request: Request[VolumeClaim], policy: PodPolicy
    ) -> tuple[PodPolicy, Verdict] | Undecided:
        """By the caches first, as for a pod."""
        is_fresh = request.dry_run
        for _ in range(ATTEMPTS):
            if is_fresh:
                policy = await resolve_namespace(self._policies.live, request.namespace, self._settings)
                await self._read_afresh(request.namespace, policy)
            verdict = await self._reserve(request, policy, is_fresh)
            if isinstance(verdict, Stale):
                policy = await resolve_namespace(self._policies, request.namespace, self._settings)
            elif not verdict.violations or is_fresh or request.user_info.username == _STATEFUL_SETS:
                return policy, verdict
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
    ) -> Verdict | Stale:
        key = Key(request.namespace, request.object.name)
        claim, old = claimed(request.object), claimed(request.old_object) if request.old_object else None
        owner = self._ledger.usage.pods.get((old or claim).pod, key.namespace)
        verdict, tenant = judge_claim(key.name, claim, policy, old, owner), policy.tenant
        if tenant is None or tenant.allowance is None or not verdict.charge:
            return verdict
        demand = Demand(
            tenant.name, tenant.spec, tenant.allowance, key, claim.uid, verdict.charge, Target.CLAIM
        )
        if old:
            demand = replace(demand, after=old.version, had=storage_charge(key.name, old, owner))
        patient = is_fresh and not policy.observe
        outcome = await self._ledger.reserve(demand, patient=patient, dry_run=request.dry_run)
        if isinstance(outcome, Refused):
            return verdict.against_totals(tenant.allowance, outcome.before, outcome.after)
        return outcome if isinstance(outcome, Stale) else verdict
