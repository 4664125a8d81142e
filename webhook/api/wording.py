"""Phrases that several results share."""

from collections.abc import Mapping, Sequence

from webhook.model.formats import format_count
from webhook.policy.pod_policy import PodPolicy
from webhook.policy.quota.verdict import listed


def describe_limit(policy: PodPolicy) -> str:
    if policy.reference is None:
        return "none"
    found = f"ConfigMap {policy.limit.source}" if policy.limit else "not usable"
    return f"{policy.reference.name} ({found}), named by {policy.reference.via}"


def describe_nodes(passed: Sequence[str], failures: Mapping[str, int]) -> str:
    qualify = f"{len(passed)} qualify" + (f" ({listed(passed)})" if passed else "")
    return "; ".join([qualify, *(f"{count} fail: {reason}" for reason, count in failures.items())])


def describe_pods(counts: Mapping[str, int]) -> list[str]:
    return [name if count == 1 else f"{name} ({format_count(count)})" for name, count in counts.items()]


def describe_surge(pods: int, seconds: int) -> str:
    return f"{pods} replacement pod(s) over the plan, for up to {seconds} s each" if pods else "none"
