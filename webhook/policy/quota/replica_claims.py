"""The volume claims that a StatefulSet makes for its replicas. They outlive its pods."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from webhook.model.account import PlanSpec
from webhook.model.quantity import Amounts, scaled, total
from webhook.model.workload import Workload
from webhook.policy.quota.caps import room_for
from webhook.policy.quota.storage import whole_claim


class ReplicaClaims(NamedTuple):
    replicas: int
    """How many get all of their claims."""
    charge: Amounts
    refused: Amounts
    """What the next replica would need."""


def claim_names(workload: Workload, replicas: int) -> Iterator[str]:
    start = workload.spec.ordinals.start
    for template in workload.spec.volume_claim_templates:
        yield from (f"{template.name}-{workload.name}-{start + index}" for index in range(replicas))


def replica_claims(
    workload: Workload, wanted: int, allowance: PlanSpec | None, used: Amounts, existing: Collection[str]
) -> ReplicaClaims:
    """Replicas start in order. Those that have no claim yet are counted in runs, as there may be billions."""
    sizes = {
        f"{template.name}-{workload.name}": whole_claim(template.spec.size)
        for template in workload.spec.volume_claim_templates
    }
    present: dict[int, set[str]] = {}
    for stem, _, ordinal in (name.rpartition("-") for name in (existing if sizes else ())):
        index = int(ordinal) - workload.spec.ordinals.start if ordinal.isdecimal() else -1
        if stem in sizes and 0 <= index < wanted:
            present.setdefault(index, set()).add(stem)
    runs, start, all_new = [], 0, total(sizes.values())
    for index, stems in sorted(present.items()):
        runs += [(index - start, all_new), (1, total(sizes[stem] for stem in sizes.keys() - stems))]
        start = index + 1
    count, charge = 0, dict[str, int]()
    for length, each in [*runs, (wanted - start, all_new)]:
        fitting = room_for(allowance, total([used, charge]), each, length)
        count, charge = count + fitting, total([charge, scaled(each, fitting)])
        if fitting < length:
            return ReplicaClaims(count, charge, each)
    return ReplicaClaims(count, charge, {})
