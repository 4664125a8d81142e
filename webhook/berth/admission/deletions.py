"""Judging a tenant's deletion of a pod. Only one that asks for an unusual grace period is sent here."""

import time

from berth.admission.review import Request, Response, allowed, bad_request, denied
from berth.cluster.policy_cache import PolicyCache
from berth.cluster.resolve import Settings, resolve_namespace
from berth.model.account import PlanSpec
from berth.model.labels import is_object_name
from berth.model.pod import Pod
from berth.policy.pod_policy import Reason, Violation
from berth.policy.quota.grace import deletion_fault


class DeletionAdmission:
    def __init__(self, policies: PolicyCache, settings: Settings) -> None:
        self._policies = policies
        self._settings = settings

    async def validate(self, request: Request[Pod | None]) -> Response:
        pod, asked = request.old_object, request.grace_seconds
        if pod is None or asked is None or not is_object_name(request.namespace):
            return bad_request("this endpoint reviews the deletion of a pod with a grace period")
        policy = await resolve_namespace(self._policies.live, request.namespace, self._settings)
        fault = deletion_fault(pod, asked, policy.allowance or PlanSpec(), time.time())
        if fault is None:
            return allowed()
        if policy.observe:
            return allowed([f"Observe mode: {fault}."])
        return denied(f"{fault}.", [Violation(Reason.GRACE, fault)])
