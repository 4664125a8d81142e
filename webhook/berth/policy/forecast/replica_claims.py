"""The volume claims that a StatefulSet makes for its replicas. They outlive its pods."""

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
    """How many get all of their claims."""
    charge: Amounts
    refused: Verdict | None = None
    """The verdict on the claims of the next replica, if they are what stops it."""


def claim_names(workload: Workload, index: int) -> Iterator[str]:
    """The names of the claims of one replica, of which the first has the index 0."""
    ordinal = workload.spec.ordinals.start + index
    return (f"{claim.name}-{workload.name}-{ordinal}" for claim in workload.spec.volume_claim_templates)


def judge_replica(workload: Workload, index: int, policy: PodPolicy, existing: Collection[str]) -> Verdict:
    """Judges the volume claims that replica `index` of a StatefulSet needs, and combines the verdicts into
    one.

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
    """Predicts how many of a StatefulSet's `wanted` replicas would have their volume claims admitted, in
    start order, and what those claims are charged.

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
