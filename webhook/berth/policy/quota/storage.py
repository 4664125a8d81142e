"""What a PersistentVolumeClaim counts for. A pod's ephemeral claims are in the pod's own charge."""

from collections.abc import Iterator

from berth.model.charged import Charged, Claimed
from berth.model.core import VolumeClaim
from berth.model.names import STORAGE, VOLUME_CLAIMS
from berth.model.pod import Pod
from berth.model.quantity import CEILING, UNIT, excess, total
from berth.policy.pod_policy import Reason, Violation


def ephemeral_claims(pod: Pod) -> tuple[tuple[str, int], ...]:
    """The claims that Kubernetes makes for the pod, with their sizes."""
    return tuple(
        (f"{pod.name}-{each.name}", each.ephemeral.volume_claim_template.spec.size)
        for each in pod.spec.volumes
        if each.ephemeral
    )


def claimed(claim: VolumeClaim) -> Claimed:
    """A volume that has grown stays charged at that size, even if the request is lowered again."""
    size, owner = max(claim.spec.size, claim.status.allocated_resources.get(STORAGE, 0)), claim.controller
    if owner and owner.kind == "Pod" and claim.name.startswith(f"{owner.name}-"):
        return Claimed(claim.metadata.uid, claim.version, size, owner.name, owner.uid[:64])
    return Claimed(claim.metadata.uid, claim.version, size, "", "")


def whole_claim(size: int) -> dict[str, int]:
    """Claims are counted too: many tiny ones would fill Berth's caches, and providers round each one up."""
    return total([{STORAGE: size, VOLUME_CLAIMS: UNIT}])


def storage_charge(name: str, claim: Claimed, pod: Charged | None) -> dict[str, int]:
    """`pod` is the one that the claim names. Only what that pod is charged for now is left out."""
    paid = dict(pod.claims).get(name) if pod and pod.amounts and pod.uid == claim.pod_uid else None
    return whole_claim(claim.size) if paid is None else excess({STORAGE: claim.size}, {STORAGE: paid})


def check_claim(claim: Claimed, old: Claimed | None) -> Iterator[Violation]:
    if claim.size >= CEILING:
        yield Violation(Reason.TOO_LARGE, "requests.storage is out of range: it must be below 1e30")
    # Else it could leave `storage` for as long as that pod lives, and come back on top of a full total.
    if old and claim.pod and (claim.pod, claim.pod_uid) != (old.pod, old.pod_uid):
        yield Violation(
            Reason.CONFLICT,
            f"A claim that exists cannot become an ephemeral claim of the pod {claim.pod!r}; "
            "leave its ownerReferences as they were",
        )
