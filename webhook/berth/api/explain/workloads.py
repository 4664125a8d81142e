"""Explaining why a workload's pods are missing, failing or waiting, for `berth explain`."""

import shlex
import time
from collections import Counter
from collections.abc import Sequence

from berth.api.common.simulation import Simulation
from berth.api.common.wording import describe_limit, sync_command
from berth.api.explain.findings import (
    Finding,
    Reader,
    charge_finding,
    expiry_findings,
    refusal_finding,
    surge_findings,
)
from berth.api.explain.pods import symptom_findings
from berth.api.explain.waiting import explain_waiting
from berth.cluster import kinds
from berth.cluster.accounts import charged
from berth.cluster.errors import unless_forbidden
from berth.model.errors import NotFound
from berth.model.formats import MAX_LISTED, format_amounts, format_since, listed
from berth.model.pod import Pod, ReportedPod
from berth.model.quantity import Amounts
from berth.model.workload import Workload
from berth.policy.charge import demand
from berth.policy.forecast.placement import SURGE_FREE_UPDATE, must_surge
from berth.policy.injection.standing import standing_of
from berth.policy.pod_policy import PodPolicy
from berth.policy.symptoms import symptoms


async def _pod_makers(reader: Reader, workload: Workload) -> Sequence[Workload]:
    """Returns the direct owners of a workload's pods: its ReplicaSets, its Jobs, or the workload itself."""
    kind = {"Deployment": "ReplicaSet", "CronJob": "Job"}.get(workload.kind)
    if kind is None:
        return [workload]
    return [
        child.but(kind=kind)
        for child in await reader.listing.all(kinds.WORKLOADS[kind], workload.metadata.namespace)
        if child.controller and child.controller.uid == workload.metadata.uid
    ]


def _is_short(maker: Workload, pods: Sequence[Pod]) -> bool:
    if maker.is_finished or maker.is_suspended:
        return False
    own = sum(1 for pod in pods if pod.controller and pod.controller.uid == maker.metadata.uid)
    return own < (maker.status.desired_number_scheduled if maker.replicas is None else maker.replicas)


async def _failed_create(reader: Reader, maker: Workload) -> Finding | None:
    """Returns a finding for the workload's latest FailedCreate Event, unless Berth's refusal caused it."""
    about = f"reason=FailedCreate,involvedObject.uid={maker.metadata.uid}"
    events = reader.listing.all(kinds.EVENTS, maker.metadata.namespace, fieldSelector=about)
    latest = max(await unless_forbidden(events) or (), key=lambda event: event.version, default=None)
    if not (latest and latest.last_timestamp) or '.berth.mcp" denied the request' in latest.message:
        return None
    return Finding("Cause", f"{maker.title}, {format_since(latest.last_timestamp)} ago: {latest.message}")


def _retry(maker: Workload) -> Finding:
    command = ["kubectl", "-n", maker.metadata.namespace, "annotate", "--overwrite", maker.title.lower()]
    command.append(f"berth.mcp/retry={int(time.time())}")
    text = "the cause is gone, and berth-controller will wake it. You can also do that yourself"
    return Finding("Retry", f"{text}. Run: {shlex.join(command)}")


def _charges(policy: PodPolicy, pods: Sequence[Pod], new: Amounts) -> list[Finding]:
    """Returns findings on what `pods` are charged, and on the charge of a `new` pod if that differs."""
    sizes = Counter(tuple(sorted(charged(pod).amounts.items())) for pod in pods)
    if policy.tenant is None or sizes.keys() <= {tuple(sorted(new.items()))}:
        return [charge_finding(policy, new, " for each pod")]
    findings = [
        charge_finding(policy, dict(size), f" for each of {count} pod(s)")
        for size, count in sizes.most_common(MAX_LISTED)
    ]
    return [*findings, Finding("New pods", format_amounts(new))] if new else findings


def _outdated(policy: PodPolicy, pods: Sequence[Pod], system_namespace: str) -> list[Finding]:
    limit = policy.limit
    count = sum(standing_of(pod, policy).outdated_by is not None for pod in pods)
    if limit is None or not count:
        return []
    command = sync_command(limit, system_namespace)
    return [Finding("Outdated", f"{count} pod(s) do not have this version of the limit. See: {command}")]


def _failures(policy: PodPolicy, pods: Sequence[ReportedPod]) -> list[Finding]:
    """Returns findings on why `pods` fail, describing only the newest of those that fail alike."""
    alike: dict[tuple[str, ...], list[ReportedPod]] = {}
    for pod in sorted(pods, key=lambda pod: str(pod.metadata.creation_timestamp), reverse=True):
        if reasons := tuple(symptom.reason for symptom in symptoms(pod, policy)):
            alike.setdefault(reasons, []).append(pod)
    findings = []
    for pod, *others in list(alike.values())[:MAX_LISTED]:
        who = f"{pod.name} and {len(others)} more: " if others else f"{pod.name}: "
        findings += symptom_findings(pod, symptoms(pod, policy), who)
    return findings


def _presence(
    workload: Workload, pods: Sequence[ReportedPod], leaving: Sequence[Pod], wanted: int
) -> list[Finding]:
    if workload.is_finished:
        return [Finding("State", "finished")]
    findings = [Finding("Pods", f"{len(pods)} of {wanted} exist")]
    if unready := [pod.name for pod in pods if pod.spec.node_name and not pod.is_ready]:
        findings.append(Finding("Not ready", listed(unready)))
    if leaving:
        findings.append(Finding("Terminating", listed([pod.name for pod in leaving])))
    return findings


def _waits_for_itself(workload: Workload, waiter: Pod, pods: Sequence[Pod], replicas: int) -> list[Finding]:
    """Returns a finding if a rollout is stuck because its new pod, `waiter`, needs what the old pods hold."""
    old = (pod for pod in pods if pod.spec.node_name and pod.revision != waiter.revision)
    held = sorted({name for pod in old for name in demand(pod).keys() & demand(waiter)})
    if not (held and must_surge(workload, replicas)):
        return []
    text = f"the new pod waits for {listed(held)}, and no old pod gives any up until the new one is ready"
    return [Finding("Update", f"{text}. {SURGE_FREE_UPDATE}")]


async def explain_workload(reader: Reader, kind: str, name: str, namespace: str) -> list[Finding]:
    overlay, workload = reader.overlay, await reader.client.get(kinds.WORKLOADS[kind], name, namespace)
    if workload is None:
        raise NotFound(f"there is no {kind} {name!r} in {namespace}")
    makers = await _pod_makers(reader, workload)
    uids = {maker.metadata.uid for maker in makers}
    everything = await reader.listing.all(kinds.REPORTED_PODS, namespace)
    owned = [pod for pod in everything if pod.controller and pod.controller.uid in uids]
    leaving = [pod for pod in owned if pod.metadata.deletion_timestamp and not pod.is_finished]
    pods = [pod for pod in owned if not (pod.is_finished or pod.metadata.deletion_timestamp)]
    nodes = await overlay.visible(kinds.NODES)
    result = await Simulation(overlay, reader.settings, nodes).forecast(workload)
    policy = result.policy
    findings = [
        *_presence(workload, pods, leaving, result.replicas),
        *_failures(policy, owned),
        Finding("ResourceLimit", describe_limit(policy)),
        *_outdated(policy, pods, overlay.system_namespace),
        *_charges(policy, [*pods, *leaving], result.charge),
        *(
            Finding("Note" if warning in result.notes else "Problem", warning)
            for warning in result.warnings()
        ),
        *await surge_findings(reader, policy, f"{namespace}/{workload.title}"),
        *await expiry_findings(reader, namespace, workload=workload.title),
    ]
    refused = {
        refusal.subject_uid: refusal for refusal in await reader.refusals(namespace) if not refusal.observed
    }
    for maker in (maker for maker in makers if _is_short(maker, pods)):
        if failure := await _failed_create(reader, maker):
            findings.append(failure)
        elif refusal := refused.get(maker.metadata.uid):
            if not result.refusal:
                findings.append(refusal_finding(refusal))
            # The forecast sets the workload's own pods aside. A controller in mid-update cannot.
            now = await Simulation(overlay, reader.settings, nodes).forecast(maker.as_one_more())
            if not now.is_refused:
                findings.append(_retry(maker))
    if waiting := [pod for pod in pods if not pod.spec.node_name]:
        findings.append(Finding("Waiting", listed([pod.name for pod in waiting])))
        findings += _waits_for_itself(workload, waiting[0], pods, result.replicas)
        findings += await explain_waiting(reader, waiting[0])
    return findings
