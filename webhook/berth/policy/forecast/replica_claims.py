"""Predicts whether the volume claims that a StatefulSet creates for its replicas would be admitted."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from berth.model.quantity import Amounts, scaled, total
from berth.model.workload import Workload
from berth.policy.charge import claimed
from berth.policy.pod_policy import PodPolicy
from berth.policy.quota.caps import room_for
from berth.policy.quota.judge import Verdict, judge_claim


class ReplicaClaims(NamedTuple):
    replicas: int
    """How many replicas would have all their volume claims admitted."""
    charge: Amounts
    refused: Verdict | None = None
    """The verdict on the first replica whose volume claims would be refused, if there is one."""


def claim_names(workload: Workload, index: int) -> Iterator[str]:
    """Returns the names of the volume claims of a StatefulSet's replica `index`, counted from 0."""
    ordinal = workload.spec.ordinals.start + index
    return (f"{claim.name}-{workload.name}-{ordinal}" for claim in workload.spec.volume_claim_templates)


def judge_replica(workload: Workload, index: int, policy: PodPolicy, existing: Collection[str]) -> Verdict:
    """Returns one admission verdict for the volume claims that a StatefulSet's replica `index` needs.

    Claims whose names are in `existing` are skipped.
    """
    verdicts = [
        judge_claim(name, claimed(claim), policy)
        for name, claim in zip(
            claim_names(workload, index), workload.spec.volume_claim_templates, strict=True
        )
        if name not in existing
    ]
    violations = tuple(violation for verdict in verdicts for violation in verdict.violations)
    return Verdict(violations, total(verdict.charge or {} for verdict in verdicts))


def replica_claims(
    workload: Workload, wanted: int, policy: PodPolicy, used: Amounts, existing: Collection[str]
) -> ReplicaClaims:
    """Predicts how many of a StatefulSet's `wanted` replicas get their volume claims, and the claims' charge.

    `used` is the account's present total charge, and `existing` names the claims that already exist.
    """
    if not workload.spec.volume_claim_templates:
        return ReplicaClaims(wanted, {})
    existing, first = set(existing), workload.spec.ordinals.start
    ordinals = (name.rpartition("-")[2] for name in existing)
    with_claims = {int(ordinal) - first for ordinal in ordinals if ordinal.isdecimal()}
    # Between these, the replicas are alike. They are counted in runs, as there may be billions.
    ends = {end for index in with_claims for end in (index, index + 1) if 0 < end < wanted} | {wanted}
    count, charge = 0, dict[str, int]()
    for end in sorted(ends):
        verdict = judge_replica(workload, count, policy, existing)
        each = verdict.charge or {}
        fitting = (
            0 if verdict.violations else room_for(policy.allowance, total([used, charge]), each, end - count)
        )
        count, charge = count + fitting, total([charge, scaled(each, fitting)])
        if count < end:
            return ReplicaClaims(count, charge, verdict)
    return ReplicaClaims(count, charge)
