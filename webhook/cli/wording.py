"""Phrases that several commands share."""

from collections.abc import Sequence

from webhook.api.simulation import Impact
from webhook.cli.output import say
from webhook.model.quantity import Amounts, format_quantity
from webhook.policy.pod_policy import PodPolicy
from webhook.policy.quota.verdict import listed
from webhook.policy.scheduling.nodes import Qualification


def sizes(amounts: Amounts) -> str:
    return ", ".join(f"{name} {format_quantity(value)}" for name, value in amounts.items()) or "no caps"


def describe_limit(policy: PodPolicy) -> str:
    if policy.reference is None:
        return "none"
    found = f"ConfigMap {policy.limit.source}" if policy.limit else "not usable"
    return f"{policy.reference.name} ({found}), named by {policy.reference.via}"


def describe_nodes(nodes: Qualification) -> str:
    passed = f"{len(nodes.passed)} qualify" + (f" ({listed(nodes.passed)})" if nodes.passed else "")
    return "; ".join([passed, *(f"{count} fail: {reason}" for reason, count in nodes.failures.most_common())])


def print_impacts(impacts: Sequence[Impact], of: int | None = None) -> None:
    refused = [each for each in impacts if each.refusal]
    changed = [each for each in impacts if each.changes and not each.refusal]
    counts = [f"{len(refused)} would be refused", *[f"{len(changed)} changed"] * (of is None)]
    say(f"Of {of or len(impacts)} existing pod(s), if made again under enforcement, {' and '.join(counts)}.")
    for each in refused:
        say(f"  {each.pod} would be refused. {each.refusal}", "red")
    for each in changed:
        say(f"  {each.pod} would be changed at {listed(each.changes)}")
