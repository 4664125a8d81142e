"""Printing the verdicts of `berth check`."""

import difflib
from collections.abc import Sequence

import yaml

from berth.api.check.results import Check, ClaimCheck, SizeCheck, WorkloadCheck
from berth.api.common.wording import describe_nodes
from berth.cli.output import say
from berth.model.formats import format_amounts, in_thousandths


def _diff(workload: WorkloadCheck) -> list[str]:
    before, after = (yaml.safe_dump(pod).splitlines() for pod in (workload.submitted, workload.pod))
    # With all of its context, since a YAML line means little without its parents.
    return list(difflib.unified_diff(before, after, n=len(before), lineterm=""))[3:]


def _verdict(workload: WorkloadCheck) -> str:
    if workload.is_invalid:
        return "invalid"
    if not workload.message:
        return "admitted" if workload.replicas else "makes no pod now"
    refused = "would be refused under enforcement" if workload.allowed else "refused"
    return f"{workload.replicas - workload.admitted} of {workload.replicas} {refused}"


def _account(workload: WorkloadCheck) -> str:
    if workload.account:
        return f"{workload.account}, on plan {workload.plan}" + (", not enforced" if workload.observe else "")
    unknown = "" if workload.namespace_is_known else ". The namespace is unknown: add it, or pass --account"
    return f"none, so no quota{unknown}"


def _print_workload(workload: WorkloadCheck) -> None:
    heading = f"{workload.title} in {workload.namespace} ({workload.source}): {_verdict(workload)}"
    say(heading, "red" if workload.message else "green")
    if workload.message:
        say(f"  {workload.message}")
    say(f"  Account: {_account(workload)}")
    if workload.resource_limit:
        say(f"  ResourceLimit: {workload.resource_limit_origin}")
    if workload.quota_left is not None:
        left = format_amounts({name: in_thousandths(value) for name, value in workload.quota_left.items()})
        say(f"  Quota left after {workload.admitted} pod(s): {left}")
    if workload.monthly_cost:
        say(f"  Cost: {workload.monthly_cost} a month, if {workload.replicas} pod(s) run throughout")
    if workload.nodes is not None:
        say(f"  Nodes: {describe_nodes(workload.nodes, workload.node_failures)}")
    for warning in workload.warnings:
        say(f"  Warning: {warning}", "yellow")
    for line in _diff(workload):
        say(f"  {line}", {"+": "green", "-": "red"}.get(line[0]))
    say()


def _print_claim(claim: ClaimCheck) -> None:
    verdict = "would be refused under enforcement" if claim.allowed else "refused"
    heading = f"PersistentVolumeClaim/{claim.name} in {claim.namespace} ({claim.source})"
    say(f"{heading}: {verdict if claim.message else 'admitted'}", "red" if claim.message else "green")
    if claim.message:
        say(f"  {claim.message}")


def _tally(noun: str, verdicts: Sequence[WorkloadCheck | ClaimCheck]) -> str:
    return f"{len(verdicts)} {noun} checked, {sum(not verdict.allowed for verdict in verdicts)} refused"


def print_check(check: Check) -> None:
    for limit in check.invalid_limits:
        say(f"ConfigMap/{limit.name} in {limit.namespace} ({limit.source}): not a valid ResourceLimit", "red")
        for error in limit.errors:
            say(f"  {error}")
        say()
    for workload in check.workloads:
        _print_workload(workload)
    for claim in check.claims:
        _print_claim(claim)
    for item in check.not_judged:
        say(f"{item.kind}/{item.name} ({item.source}): not judged, as {item.reason}", "yellow")
    if check.claims or check.not_judged:
        say()
    if not (check.workloads or check.claims):
        say("NOTHING WAS JUDGED: the input has no pod template and no volume claim", "red")
    summary = [_tally("workload(s)", check.workloads)]
    if check.claims:
        summary.append(_tally("claim(s)", check.claims))
    if check.not_judged:
        summary.append(f"{len(check.not_judged)} not judged")
    say("; ".join(summary))


def print_size_check(check: SizeCheck) -> None:
    say(check.message)
    if check.monthly_cost:
        say(f"It would cost {check.monthly_cost} a month.")
