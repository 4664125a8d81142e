"""Phrases that several commands share."""

from collections.abc import Sequence

from webhook.cli.output import say
from webhook.control.rehearsal import Impact
from webhook.model.quantity import Amounts, format_quantity
from webhook.policy.nodes import Qualification
from webhook.policy.terms import Terms
from webhook.policy.verdict import listed


def sizes(amounts: Amounts) -> str:
    return ", ".join(f"{name} {format_quantity(value)}" for name, value in amounts.items()) or "no caps"


def describe_limit(terms: Terms) -> str:
    if terms.reference is None:
        return "none"
    found = f"ConfigMap {terms.limit.source}" if terms.limit else "not usable"
    return f"{terms.reference.name} ({found}), named by {terms.reference.via}"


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
