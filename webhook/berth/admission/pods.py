"""Admitting pods: the mutating call injects, and the validating call judges and reserves."""

import asyncio
import logging
import time
from dataclasses import dataclass
from functools import partial

from berth.admission.outcomes import CHANGING, Decided, RefusalRecorder, answer_undecided, decide, note
from berth.admission.review import Request, Response, allowed, bad_request, denied
from berth.cluster.accounts import open_account
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.cluster.policy_cache import PolicyCache
from berth.cluster.resolve import Settings, Source, resolve_namespace, resolve_pod, resolve_successor
from berth.ledger.accounts import AccountLedger, Demand, Refused, Stale
from berth.model.account import PlanSpec
from berth.model.base import Key
from berth.model.bounds import ResourceQuota
from berth.model.formats import listed
from berth.model.labels import is_object_name
from berth.model.names import RESTORED_LABEL
from berth.model.pod import Pod
from berth.model.quantity import Amounts, total
from berth.policy.charge import charge, demand
from berth.policy.injection.inject import inject
from berth.policy.injection.patch import changed_paths, json_patch
from berth.policy.injection.routing import route
from berth.policy.pod_policy import PodPolicy, Reason, Violation
from berth.policy.queue.dead_ends import Offers, unservable
from berth.policy.quota import caps
from berth.policy.quota.grace import deletion_fault
from berth.policy.quota.judge import Verdict, check_ranges, judge_pod, judge_resize
from berth.policy.quota.refusal import circumstances, refusal_message
from berth.policy.quota.surge import has_surge

log = logging.getLogger(__name__)

_RETRYING_KINDS = ("ReplicaSet", "StatefulSet", "DaemonSet", "Job")


def _is_retried(pod: Pod) -> bool:
    """Whether a built-in controller is creating the pod, and so will try again if the pod is refused.

    Such a request should not be kept waiting, since all tenants share that controller's workers.
    """
    return (owner := pod.controller) is not None and owner.kind in _RETRYING_KINDS and not pod.version


def _is_reviewable(request: Request[Pod]) -> bool:
    pod, old = request.object, request.old_object
    action = (request.operation, request.sub_resource)
    is_create = action == ("CREATE", "") and not old
    is_resize = action == ("UPDATE", "resize") and bool(old and old.version)
    is_named = all(map(is_object_name, (request.namespace, pod.name, pod.metadata.uid)))
    return (is_create or is_resize) and is_named


@dataclass
class PodAdmission:
    client: Client
    policies: PolicyCache
    ledger: AccountLedger
    published: Offers
    recorder: RefusalRecorder
    settings: Settings

    async def validate(self, request: Request[Pod], *, in_account: bool) -> Response:
        if not _is_reviewable(request):
            return bad_request("this endpoint reviews the creation or resize of a pod with a name and a UID")
        policy = await self._resolve(self.policies.source_for(request.namespace, in_account), request)
        is_retried = _is_retried(request.object)
        resolve = partial(self._resolve, self.policies, request)
        decision = await decide(
            request, policy, partial(self._reserve, request), resolve, is_retried=is_retried
        )
        if isinstance(decision, Decided) and self._is_mid_change(request, decision, policy):
            decision = CHANGING
        if isinstance(decision, Decided):
            return await self._respond(request, decision)
        if policy.observe:
            return await self._respond(request, Decided(policy, Verdict()))
        return answer_undecided(request, decision, is_retried=is_retried)

    async def _resolve(self, source: Source, request: Request[Pod]) -> PodPolicy:
        if request.old_object:
            return await resolve_namespace(source, request.namespace, self.settings)
        return await resolve_pod(source, request.object, request.namespace, self.settings)

    async def _read_afresh(
        self, request: Request[Pod], expected: PodPolicy
    ) -> tuple[PodPolicy, list[ResourceQuota]]:
        async def recount(policy: PodPolicy) -> None:
            if policy.tenant:
                await self.ledger.recount(policy.tenant.name)

        policy, quotas, _ = await asyncio.gather(
            self._resolve(self.policies.live, request),
            self.policies.quotas.live(request.namespace),
            recount(expected),
        )
        if (policy.tenant and policy.tenant.name) != (expected.tenant and expected.tenant.name):
            await recount(policy)
        return policy, quotas

    async def _reserve(self, request: Request[Pod], policy: PodPolicy, is_fresh: bool) -> Decided | Stale:
        quotas = self.policies.quotas.cached(request.namespace)
        if is_fresh:
            policy, quotas = await self._read_afresh(request, policy)
        tenant, allowance, old = policy.tenant, policy.allowance, request.old_object
        if old:
            verdict = judge_resize(old, request.object, policy)
        else:
            # Outside accounts no room is reserved, so the ResourceQuotas can be left to the API server.
            verdict = judge_pod(request.object, policy, quotas if tenant else ())
        if tenant is None or allowance is None or verdict.charge is None:
            return Decided(policy, verdict)
        successor = None
        if has_surge(allowance) and not (old or policy.observe):
            successor = await resolve_successor(
                self.policies, request.object, request.namespace, verdict.charge
            )
        wanted = Demand(
            tenant.name,
            tenant.spec,
            allowance,
            Key(request.namespace, request.object.name),
            request.object.metadata.uid,
            verdict.charge,
            after=old.version if old else 0,
            had=charge(old) if old else {},
            successor=successor,
        )
        if verdict.violations:
            outcome = self.ledger.estimate(wanted)  # So that the refusal lists everything.
        else:
            patient = is_fresh and not policy.observe
            outcome = await self.ledger.reserve(wanted, patient=patient, dry_run=request.dry_run)
        if isinstance(outcome, Stale):
            return outcome
        unseen: Amounts = {}
        if policy.observe:
            unsized = self.ledger.usage.unsized(tenant.name)
            unseen = caps.estimate_unsized(unsized, charge(request.object), wanted.amounts, allowance)
        if unseen or isinstance(outcome, Refused):
            before, after = total([outcome.before, unseen]), total([outcome.after, unseen])
            verdict = verdict.against_totals(allowance, before, after)
        return Decided(policy, verdict, outcome if isinstance(outcome, Refused) else None)

    def _is_mid_change(self, request: Request[Pod], decision: Decided, first: PodPolicy) -> bool:
        """Whether a new pod may lack its injected values only because the policy changed during admission.

        If so, creating the pod again should succeed. `first` is the policy that validation began with.
        """
        policy, violations = decision.policy, decision.verdict.violations
        if request.old_object or all(violation.reason is not Reason.NOT_APPLIED for violation in violations):
            return False
        account = policy.tenant.name if policy.tenant else ""
        sources = [policy.limit.source] if policy.limit else []
        return policy != first or self.policies.changed_just_now(request.namespace, account, *sources)

    async def _respond(self, request: Request[Pod], decision: Decided) -> Response:
        policy, verdict = decision.policy, decision.verdict
        if verdict.violations:
            response = self._deny(request, decision)
        else:
            note(request, policy, "allowed")
            asked = {} if request.old_object else demand(verdict.pod or request.object)
            response = allowed(unservable(asked, self.published))
        if response.is_allowed and policy.tenant:
            await self._open_account(request, policy.tenant.name)
        return response

    def _deny(self, request: Request[Pod], decision: Decided) -> Response:
        policy, verdict, refused = decision.policy, decision.verdict, decision.refused
        causes = []
        if refused and policy.tenant:
            terminating = self.ledger.usage.terminating(policy.tenant.name)
            causes = circumstances(terminating, refused.no_surge, refused.in_flight)
        message = refusal_message(verdict, policy, causes)
        return self.recorder.refuse(request, policy, verdict.violations, message)

    async def _open_account(self, request: Request[Pod], name: str) -> None:
        policies = self.policies
        if policies.accounts.get(name) or request.dry_run:
            return
        # The real Account is about to come: a restore brings it after the pods, or it is replacing ours.
        labelled = filter(None, (request.object, policies.namespaces.get(request.namespace)))
        is_restored = any(RESTORED_LABEL in item.metadata.labels for item in labelled)
        if is_restored or policies.was_just_deleted(name):
            return
        try:
            await open_account(self.client, name)
        except ApiError as error:
            log.warning("account not opened", extra={"account": name, "error": str(error)})

    async def mutate(self, request: Request[Pod], *, in_account: bool) -> Response:
        pod, namespace = request.object, request.namespace
        if (request.operation, request.sub_resource) != ("CREATE", "") or not is_object_name(namespace):
            return bad_request("this endpoint reviews the creation of a pod in a namespace")
        policy = await resolve_pod(
            self.policies.source_for(namespace, in_account), pod, namespace, self.settings
        )
        # The API server would stall on such a quantity before it made the validating call.
        if not policy.observe and (absurd := check_ranges(pod)):
            return self._deny(request, Decided(policy, Verdict(tuple(absurd), pod=pod)))
        injection = inject(pod, policy)
        if injection.violations and not _is_retried(pod):
            policy = await resolve_pod(self.policies.live, pod, namespace, self.settings)
            injection = inject(pod, policy)
        if policy.observe:
            routed = route(pod, policy).pod
            paths = changed_paths(routed, injection.pod)
            changes = [f"Observe mode: Berth would change {listed(paths)}"] if paths else []
            return allowed(changes, json_patch(pod, routed))
        if injection.violations:
            return allowed()
        return allowed(injection.warnings, json_patch(pod, injection.pod))

    async def validate_deletion(self, request: Request[Pod | None]) -> Response:
        pod, asked = request.old_object, request.grace_seconds
        if pod is None or asked is None or not is_object_name(request.namespace):
            return bad_request("this endpoint reviews the deletion of a pod with a grace period")
        policy = await resolve_namespace(self.policies.live, request.namespace, self.settings)
        is_suspended = bool(policy.tenant and policy.tenant.spec.suspended)
        fault = deletion_fault(
            pod, asked, policy.allowance or PlanSpec(), time.time(), is_suspended=is_suspended
        )
        if fault is None:
            return allowed()
        if policy.observe:
            return allowed([f"Observe mode: {fault}."])
        return denied(f"{fault}.", [Violation(Reason.GRACE, fault)])
