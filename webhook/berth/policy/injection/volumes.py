"""Applies a ResourceLimit's volume sizes and storage classes to the pod's volumes of the same names."""

from collections.abc import Mapping

from berth.model.limit_schema import VolumeLimit
from berth.model.pod import ClaimSpec, ClaimTemplate, EphemeralVolume, Pod, Resources, Volume
from berth.model.quantity import format_quantity
from berth.model.resource_limit import ResourceLimit
from berth.policy.pod_policy import Reason, Violation


def claims_to_check(pod: Pod, limit: ResourceLimit) -> list[str]:
    """Returns the names of the PersistentVolumeClaims of the pod's volumes that the ResourceLimit lists."""
    return [
        volume.persistent_volume_claim.claim_name
        for volume in pod.spec.volumes
        if volume.persistent_volume_claim and volume.name in limit.volumes
    ]


def _applied(volume: Volume, bound: VolumeLimit) -> Volume:
    if volume.empty_dir and not volume.empty_dir.medium:
        resources = Resources().but(requests={"storage": bound.size})
        claim = ClaimSpec(access_modes=("ReadWriteOnce",), resources=resources)
        volume = Volume(
            name=volume.name, ephemeral=EphemeralVolume(volume_claim_template=ClaimTemplate(spec=claim))
        )
    if volume.ephemeral is None:
        return volume
    template = volume.ephemeral.volume_claim_template
    if template.spec.storage_class_name is None:
        template = template.but(spec=template.spec.but(storage_class_name=bound.storage_class))
    return volume.but(ephemeral=volume.ephemeral.but(volume_claim_template=template))


def _faults(volume: Volume, bound: VolumeLimit, claims: Mapping[str, ClaimSpec]) -> list[str]:
    if volume.ephemeral:
        claim = volume.ephemeral.volume_claim_template.spec
    elif not volume.persistent_volume_claim:
        return []
    elif (name := volume.persistent_volume_claim.claim_name) in claims:
        claim = claims[name]
    else:
        return [f"uses the claim {name!r}, which must exist before the pod so that it can be checked"]
    faults = []
    if claim.size > bound.size:
        faults.append(f"claims {format_quantity(claim.size)}, but may have {format_quantity(bound.size)}")
    if bound.storage_class not in (None, claim.storage_class_name):
        faults.append(
            f"has the storage class {claim.storage_class_name or ''!r}, but must have {bound.storage_class!r}"
        )
    return faults


def apply_volumes(
    pod: Pod, limit: ResourceLimit, claims: Mapping[str, ClaimSpec]
) -> tuple[Pod, list[Violation]]:
    bounds = limit.volumes
    volumes = tuple(
        _applied(volume, bounds[volume.name]) if volume.name in bounds else volume
        for volume in pod.spec.volumes
    )
    violations = [
        Violation(Reason.CONFLICT, f"Under ResourceLimit {limit.name!r}, volume {volume.name!r} {fault}")
        for volume in volumes
        if volume.name in bounds
        for fault in _faults(volume, bounds[volume.name], claims)
    ]
    return pod.with_spec(volumes=volumes), violations
