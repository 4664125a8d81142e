"""Explaining a workload."""

import shlex
import time
from collections.abc import Sequence

from webhook.api.explain.findings import Finding, Reader, charge_finding, refusal_finding
from webhook.api.explain.waiting import explain_waiting
from webhook.api.simulation import Simulation
from webhook.api.wording import describe_limit
from webhook.cluster import kinds
from webhook.model.errors import NotFound
from webhook.model.pod import Pod
from webhook.model.workload import Workload
from webhook.policy.quota.verdict import listed


async def _pod_makers(reader: Reader, workload: Workload) -> Sequence[Workload]:
    """What owns the pods: a Deployment's ReplicaSets, a CronJob's Jobs, or the workload itself."""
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


def _retry(maker: Workload) -> Finding:
    stamp = f"berth.mcp/retry={int(time.time())}"
    command = [
        "kubectl",
        "-n",
        maker.metadata.namespace,
        "annotate",
        "--overwrite",
        maker.title.lower(),
        stamp,
    ]
    return Finding(
        "Retry", f"the cause is gone, but the controller is backing off. Run: {shlex.join(command)}"
    )


async def explain_workload(reader: Reader, kind: str, name: str, namespace: str) -> list[Finding]:
    overlay, workload = reader.overlay, await reader.client.get(kinds.WORKLOADS[kind], name, namespace)
    if workload is None:
        raise NotFound(f"there is no {kind} {name!r} in {namespace}")
    makers = await _pod_makers(reader, workload)
    uids = {maker.metadata.uid for maker in makers}
    owned = [pod for pod in await overlay.pods(namespace) if pod.controller and pod.controller.uid in uids]
    pods = [pod for pod in owned if not pod.is_finished]
    nodes = await overlay.visible(kinds.NODES)
    result = await Simulation(overlay, reader.settings, nodes).forecast(workload, namespace)
    findings = [
        Finding("State", "finished")
        if workload.is_finished
        else Finding("Pods", f"{len(pods)} of {result.replicas} exist"),
        Finding("ResourceLimit", describe_limit(result.policy)),
        charge_finding(result.policy, result.charge, " for each pod"),
        *(Finding("Problem", warning) for warning in result.warnings()),
    ]
    refused = {
        refusal.subject_uid: refusal for refusal in await reader.refusals(namespace) if not refusal.observed
    }
    for maker in makers:
        if (refusal := refused.get(maker.metadata.uid)) and _is_short(maker, pods):
            if not result.refusal:
                findings.append(refusal_finding(refusal))
            # The forecast sets the workload's own pods aside. A controller in mid-update cannot.
            now = await Simulation(overlay, reader.settings, nodes).forecast(maker.as_one_more(), namespace)
            if not now.is_refused:
                findings.append(_retry(maker))
    if waiting := [pod for pod in pods if not pod.spec.node_name]:
        findings.append(Finding("Waiting", listed([pod.name for pod in waiting])))
        findings += await explain_waiting(reader, waiting[0])
    return findings
