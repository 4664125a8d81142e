"""Keeps pods' termination grace periods within the plan's `maxGraceSeconds`.

A kubelet keeps to the first grace period that it acts on. So shortening a grace period afterwards would end
the pod's charge while its processes still run.
"""

from berth.model.account import PlanSpec
from berth.model.pod import Container, Pod, Probe
from berth.policy.charge import charged_until

# The longest grace period in a suspension or a trim. The policy berth-replacements-only has the same figure.
EVICTION_GRACE_SECONDS = 600


def lower_grace(pod: Pod, most: int) -> tuple[Pod, list[str]]:
    """Caps the pod's and its probes' grace periods at `most` seconds. Returns the pod and any warning."""

    def lowered(probe: Probe) -> Probe:
        return probe.but(termination_grace_period_seconds=min(probe.termination_grace_period_seconds, most))

    def with_lowered_probes(container: Container) -> Container:
        return container.but(
            liveness_probe=lowered(container.liveness_probe), startup_probe=lowered(container.startup_probe)
        )

    own = min(pod.spec.termination_grace_period_seconds, most)
    result = pod.with_spec(termination_grace_period_seconds=own).with_containers(with_lowered_probes)
    if result is pod:
        return pod, []
    return result, [f"terminationGracePeriodSeconds is lowered to {most}, the plan's maxGraceSeconds"]


def deletion_fault(
    pod: Pod, asked: int, allowance: PlanSpec, now: float, *, is_suspended: bool = False
) -> str | None:
    """Returns why a tenant may not delete the pod with a grace period of `asked` seconds, or else None."""
    begun = pod.metadata.deletion_grace_period_seconds
    if begun is None and is_suspended and asked > EVICTION_GRACE_SECONDS:
        return f"The account is suspended, so a grace period may last {EVICTION_GRACE_SECONDS} s at most"
    if begun is None and asked > max(allowance.max_grace_seconds, pod.spec.termination_grace_period_seconds):
        return (
            f"A grace period of {asked} s exceeds the plan's maxGraceSeconds "
            f"({allowance.max_grace_seconds}); ask for a shorter one"
        )
    if begun and asked < begun and not pod.is_finished and now < charged_until(pod) - begun:
        return (
            f"The pod's grace period of {begun} s has begun and cannot be shortened, since its node would "
            "keep it running all the same; wait for it to end, or stop the pod's process"
        )
    return None
