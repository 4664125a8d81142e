"""Explaining one pod's state, ResourceLimit, charge and wait, for `berth explain`."""

from collections.abc import Iterable

from berth.api.common.wording import describe_limit, sync_command
from berth.api.explain.findings import (
    Finding,
    Reader,
    charge_finding,
    expiry_findings,
    refusal_finding,
    surge_findings,
)
from berth.api.explain.waiting import explain_waiting, stuck_holders
from berth.cluster import kinds
from berth.cluster.accounts import charged
from berth.cluster.resolve import resolve_pod
from berth.model.errors import NotFound
from berth.model.formats import format_amounts
from berth.model.names import GRANT_ANNOTATION, is_exempt
from berth.model.pod import Pod, ReportedPod
from berth.policy.charge import demand
from berth.policy.injection.standing import applied_limit, standing_of
from berth.policy.pod_policy import PodPolicy
from berth.policy.symptoms import Symptom, symptoms


def _applied(pod: Pod, policy: PodPolicy, system_namespace: str) -> str:
    (name, digest), now = applied_limit(pod), describe_limit(policy)
    if not name:
        return f"none was applied; a new pod would get {now}" if policy.reference else "none was applied"
    if policy.limit is None or policy.limit.name != name:
        return f"{name} was applied; a new pod would get {now}"
    if digest == policy.limit.digest:
        return now
    return (
        f"{now}; it has changed since this pod was made. See: {sync_command(policy.limit, system_namespace)}"
    )


def _state(pod: ReportedPod, found: list[Symptom]) -> str:
    state = "Terminating" if pod.metadata.deletion_timestamp else pod.status.phase
    place = f"{state} on {pod.spec.node_name}" if pod.spec.node_name else f"{state}, on no node"
    notes = dict.fromkeys(symptom.reason for symptom in found)
    if state == "Running" and not pod.is_ready:
        notes["not ready"] = None
    return f"{place} ({', '.join(notes)})" if notes else place


def symptom_findings(pod: Pod, found: Iterable[Symptom], prefix: str = "") -> list[Finding]:
    findings = [
        finding
        for symptom in found
        for finding in (Finding("Cause", prefix + symptom.cause), Finding("Remedy", symptom.remedy))
    ]
    if findings and (held := demand(pod)) and not pod.is_finished:
        findings.append(
            Finding("Holds", f"{format_amounts(held)}, which no other pod gets until this one ends")
        )
    return findings


async def explain_pod(reader: Reader, name: str, namespace: str) -> list[Finding]:
    pod = await reader.client.get(kinds.REPORTED_PODS, name, namespace)
    subjects = {f"Pod/{name}"}
    if pod and pod.controller:
        subjects.add(f"{pod.controller.kind}/{pod.controller.name}")
    refusals = [refusal for refusal in await reader.refusals(namespace) if refusal.subject in subjects]
    if pod is None:
        if past := [*map(refusal_finding, refusals), *await expiry_findings(reader, namespace, pod=name)]:
            return [Finding("State", "the pod does not exist"), *past]
        unseen = "; you may not list Events, so it may have been refused" if reader.notes() else ""
        raise NotFound(f"there is no pod {name!r} in {namespace}{unseen or ', and no recent refusal of one'}")
    policy, home = PodPolicy(), reader.client.system_namespace
    if not is_exempt(namespace, home):
        policy = await resolve_pod(reader.overlay, pod, namespace, reader.settings)
    found = symptoms(pod, policy)
    findings = [
        Finding("State", _state(pod, found)),
        *symptom_findings(pod, found),
        Finding("ResourceLimit", _applied(pod, policy, home)),
        charge_finding(policy, charged(pod).amounts),
        *(refusal_finding(refusal) for refusal in refusals if refusal.observed),
    ]
    if pod.is_finished:
        return [*findings, Finding("Holds", "nothing, as it has finished")]
    if not is_exempt(namespace, home) and (lacks := standing_of(pod, policy).lacks):
        findings.append(
            Finding("Unenforced", f"it lacks {' and '.join(lacks)}. See: berth limit sync -n {namespace}")
        )
    if pod.controller:
        findings += await surge_findings(reader, policy, f"{namespace}/{pod.workload}")
    if not pod.spec.node_name:
        return findings + await explain_waiting(reader, pod)
    findings += stuck_holders(pod)
    grant = pod.metadata.annotations.get(GRANT_ANNOTATION)
    return [*findings, Finding("Granted", grant)] if grant else findings
