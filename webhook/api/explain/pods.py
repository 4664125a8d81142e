"""Explaining one pod."""

from webhook.api.explain.findings import Finding, Reader, charge_finding, refusal_finding
from webhook.api.explain.waiting import explain_waiting
from webhook.api.waits import stuck_holders
from webhook.api.wording import describe_limit
from webhook.cluster import kinds
from webhook.cluster.accounts import charged
from webhook.cluster.resolve import resolve_pod
from webhook.model.errors import NotFound
from webhook.model.names import APPLIED_ANNOTATION, GRANT_ANNOTATION, is_exempt
from webhook.model.pod import Pod
from webhook.policy.pod_policy import PodPolicy


def _applied(pod: Pod, policy: PodPolicy) -> str:
    name, _, digest = pod.metadata.annotations.get(APPLIED_ANNOTATION, "").partition("@")
    now = describe_limit(policy)
    if not name:
        return f"none was applied; a new pod would get {now}" if policy.reference else "none was applied"
    if policy.limit is None or policy.limit.name != name:
        return f"{name} was applied; a new pod would get {now}"
    return now if digest == policy.limit.digest else f"{now}; it has changed since this pod was made"


async def explain_pod(reader: Reader, name: str, namespace: str) -> list[Finding]:
    pod = await reader.client.get(kinds.PODS, name, namespace)
    subjects = {f"Pod/{name}"}
    if pod and pod.controller:
        subjects.add(f"{pod.controller.kind}/{pod.controller.name}")
    refusals = [refusal for refusal in await reader.refusals(namespace) if refusal.subject in subjects]
    if pod is None:
        if refusals:
            return [Finding("State", "the pod does not exist"), *map(refusal_finding, refusals)]
        raise NotFound(f"there is no pod {name!r} in {namespace}, and no recent refusal of one")
    policy = PodPolicy()
    if not is_exempt(namespace, reader.client.system_namespace):
        policy = await resolve_pod(reader.overlay, pod, namespace, reader.settings)
    phase, node = "Terminating" if pod.metadata.deletion_timestamp else pod.status.phase, pod.spec.node_name
    findings = [
        Finding("State", f"{phase} on {node}" if node else f"{phase}, on no node"),
        Finding("ResourceLimit", _applied(pod, policy)),
        charge_finding(policy, charged(pod).amounts),
        *(refusal_finding(refusal) for refusal in refusals if refusal.observed),
    ]
    if pod.is_finished:
        return findings
    if not node:
        return findings + await explain_waiting(reader, pod)
    findings += (Finding(*line) for line in stuck_holders(pod))
    grant = pod.metadata.annotations.get(GRANT_ANNOTATION)
    return [*findings, Finding("Granted", grant)] if grant else findings
