"""Admitting a PersistentVolumeClaim, or its growth, within its account's `storage`."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial

from berth.admission.outcomes import Decided, RefusalRecorder, Undecided, answer_undecided, decide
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
from berth.policy.quota.judge import judge_claim
from berth.policy.quota.refusal import refusal_message

# The StatefulSet controller tries again, and all tenants share its few workers.
_STATEFUL_SETS = "system:serviceaccount:kube-system:statefulset-controller"


@dataclass
class ClaimAdmission:
    policies: PolicyCache
    ledger: AccountLedger
    recorder: RefusalRecorder
    settings: Settings

    async def validate(self, request: Request[VolumeClaim]) -> Response:
        claim = request.object
        if not all(map(is_object_name, (request.namespace, claim.name, claim.metadata.uid))):
            return bad_request("this endpoint reviews a claim that has a name and a UID")
        source = self.policies.source_for(request.namespace, in_account=True)
        policy = await resolve_namespace(source, request.namespace, self.settings)
        is_retried = request.user_info.username == _STATEFUL_SETS
        resolve = partial(resolve_namespace, self.policies, request.namespace, self.settings)
        decision = await decide(
            request, policy, partial(self._reserve, request), resolve, is_retried=is_retried
        )
        if isinstance(decision, Undecided):
            return allowed() if policy.observe else answer_undecided(request, decision, is_retried=is_retried)
        policy, verdict = decision.policy, decision.verdict
        if not verdict.violations:
            return allowed()
        return self.recorder.refuse(request, policy, verdict.violations, refusal_message(verdict, policy))

    async def _reserve(
        self, request: Request[VolumeClaim], policy: PodPolicy, is_fresh: bool
    ) -> Decided | Stale:
        if is_fresh:
            policy = await resolve_namespace(self.policies.live, request.namespace, self.settings)
            if policy.tenant:
                # The namespace's pods too, since the claim may be the ephemeral one of a pod that is new.
                await asyncio.gather(
                    self.ledger.recount(policy.tenant.name), self.ledger.usage.refresh(request.namespace)
                )
        key = Key(request.namespace, request.object.name)
        claim, old = claimed(request.object), claimed(request.old_object) if request.old_object else None
        owner = self.ledger.usage.pods.get((old or claim).pod, key.namespace)
        verdict, tenant = judge_claim(key.name, claim, policy, old, owner), policy.tenant
        if tenant is None or tenant.allowance is None or not verdict.charge:
            return Decided(policy, verdict)
        demand = Demand(
            tenant.name, tenant.spec, tenant.allowance, key, claim.uid, verdict.charge, Target.CLAIM
        )
        if old:
            demand = replace(demand, after=old.version, had=storage_charge(key.name, old, owner))
        patient = is_fresh and not policy.observe
        outcome = await self.ledger.reserve(demand, patient=patient, dry_run=request.dry_run)
        if isinstance(outcome, Refused):
            verdict = verdict.against_totals(tenant.allowance, outcome.before, outcome.after)
        return outcome if isinstance(outcome, Stale) else Decided(policy, verdict)
