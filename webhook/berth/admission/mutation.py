"""The mutating call, which injects. Refusing is left to the validating call, which sees the final pod."""

from berth.admission.pods import Decided, PodAdmission, is_controllers
from berth.admission.review import Request, Response, allowed, bad_request
from berth.cluster.policy_cache import PolicyCache
from berth.cluster.resolve import Settings, resolve_pod
from berth.model.formats import listed
from berth.model.labels import is_object_name
from berth.model.pod import Pod
from berth.policy.injection.inject import inject, route
from berth.policy.injection.patch import changed_paths, json_patch
from berth.policy.quota.judge import Verdict, check_ranges


class PodMutation:
    def __init__(self, policies: PolicyCache, admission: PodAdmission, settings: Settings) -> None:
        self._policies = policies
        self._admission = admission
        self._settings = settings

    async def mutate(self, request: Request[Pod], *, in_account: bool) -> Response:
        pod, namespace = request.object, request.namespace
        if (request.operation, request.sub_resource) != ("CREATE", "") or not is_object_name(namespace):
            return bad_request("this endpoint reviews the creation of a pod in a namespace")
        policy = await resolve_pod(
            self._policies.source_for(namespace, in_account), pod, namespace, self._settings
        )
        # The API server would stall on such a quantity before it made the validating call.
        if not policy.observe and (absurd := check_ranges(pod)):
            return self._admission.deny(request, Decided(policy, Verdict(tuple(absurd), pod=pod)))
        injection = inject(pod, policy)
        if injection.violations and not is_controllers(pod):
            policy = await resolve_pod(self._policies.live, pod, namespace, self._settings)
            injection = inject(pod, policy)
        if policy.observe:
            routed = route(pod, policy.scheduler_name).pod
            paths = changed_paths(routed, injection.pod)
            changes = [f"Observe mode: Berth would change {listed(paths)}"] if paths else []
            return allowed(changes, json_patch(pod, routed))
        if injection.violations:
            return allowed()
        return allowed(injection.warnings, json_patch(pod, injection.pod))
