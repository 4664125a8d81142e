"""The entry point of `berth explain`, which parses KIND/NAME, and the explanation of an account."""

from collections import defaultdict
from collections.abc import Iterable

from berth.api.accounts.spec import limit_faults
from berth.api.common.quota import count_account, require_account
from berth.api.common.wording import describe_surge
from berth.api.explain.findings import (
    Explanation,
    Finding,
    Reader,
    describe_plan,
    expiry_findings,
    refusal_finding,
    surge_findings,
)
from berth.api.explain.pods import explain_pod
from berth.api.explain.workloads import explain_workload
from berth.cluster import kinds
from berth.cluster.accounts import charged
from berth.cluster.errors import unless_forbidden
from berth.cluster.resolve import resolve_account
from berth.model.account import PlanSpec
from berth.model.errors import BadInput
from berth.model.formats import MAX_LISTED, format_amounts, format_time
from berth.model.names import CPU
from berth.model.pod import Pod
from berth.model.quantity import Amounts, total
from berth.policy.quota.caps import open_totals, share

_SHORT = {
    "po": "Pod",
    "deploy": "Deployment",
    "sts": "StatefulSet",
    "rs": "ReplicaSet",
    "ds": "DaemonSet",
    "cj": "CronJob",
}
_KINDS = _SHORT | {
    kind.lower() + plural: kind for kind in ("Pod", "Account", *kinds.WORKLOADS) for plural in ("", "s")
}


def _largest_charges(pods: Iterable[Pod]) -> list[Finding]:
    by_workload: defaultdict[str, Amounts] = defaultdict(dict)
    for pod in pods:
        title = f"{pod.metadata.namespace}/{pod.workload}"
        by_workload[title] = total([by_workload[title], charged(pod).amounts])
    largest = sorted(by_workload.items(), key=lambda item: -item[1].get(CPU, 0))[:MAX_LISTED]
    return [
        Finding("Charged", f"{title}: {format_amounts(amounts)}") for title, amounts in largest if amounts
    ]


def _shares(allowance: PlanSpec, used: Amounts) -> str:
    return ", ".join(f"{name} {share(allowance, used, name)}" for name in open_totals(allowance, used))


async def _explain_account(reader: Reader, name: str) -> list[Finding]:
    overlay, account = reader.overlay, await require_account(reader.client, kinds.ACCOUNTS, name)
    policy, spec = await resolve_account(overlay, name, reader.settings), account.spec
    namespaces, used = await count_account(overlay, name)
    findings = [
        Finding("Plan", describe_plan(policy, spec.plan)),
        Finding("Namespaces", ", ".join(namespaces) or "none"),
        Finding("Used", "unknown" if used is None else _shares(policy.allowance or PlanSpec(), used)),
        *(
            Finding(
                condition.type, f"since {format_time(condition.last_transition_time)}: {condition.message}"
            )
            for condition in account.status.conditions
            if condition.status == "True"
        ),
        *(Finding("Problem", violation.message) for violation in policy.violations),
        *(
            Finding("Rule", f"pods that match {rule.selector} get {rule.resource_limit}")
            for rule in spec.resource_limit_rules
        ),
    ]
    if policy.allowance:
        findings.append(
            Finding("Surge", describe_surge(policy.allowance.surge.pods, policy.allowance.surge.seconds))
        )
    findings += await surge_findings(reader, policy)
    if spec.default_resource_limit:
        findings.append(Finding("Default", f"other pods that name none get {spec.default_resource_limit}"))
    faults = await limit_faults(overlay, spec, namespaces, reader.settings)
    findings += (Finding("Problem", fault) for fault in faults)
    if account.metadata.deletion_timestamp:
        findings.append(Finding("Deletion", "it goes when no namespace names it"))
    for namespace in namespaces:
        findings += _largest_charges(await unless_forbidden(overlay.pods(namespace)) or [])
        findings += map(refusal_finding, (await reader.refusals(namespace))[-MAX_LISTED:])
        findings += await expiry_findings(reader, namespace)
    return findings


async def explain(reader: Reader, subject: str, namespace: str) -> Explanation:
    given, _, name = subject.rpartition("/")
    kind = _KINDS.get(given.lower().partition(".")[0] or "pod")
    if kind is None:
        raise BadInput(
            f"cannot explain a {given!r}: use one of pod, account, {', '.join(kinds.WORKLOADS).lower()}"
        )
    if kind == "Account":
        findings = await _explain_account(reader, name)
    elif kind == "Pod":
        findings = await explain_pod(reader, name, namespace)
    else:
        findings = await explain_workload(reader, kind, name, namespace)
    return Explanation(
        f"{kind}/{name}", None if kind == "Account" else namespace, (*findings, *reader.notes())
    )
