"""Working out from a pod, volume claim or namespace what to bill, to which account, and from when."""

import sys
from collections.abc import Callable, Iterable
from collections.abc import Container as Names
from datetime import datetime
from functools import lru_cache
from heapq import nsmallest
from typing import NamedTuple

from berth.model.account import PlanSpec
from berth.model.base import Key, Metadata, Object, OwnerReference
from berth.model.bounds import NO_BOUNDS
from berth.model.charged import Charged, Claimed
from berth.model.core import Namespace, VolumeClaim
from berth.model.labels import is_object_name
from berth.model.names import CONTAINER_ANNOTATION, PODS, RESOURCE_LIMIT_KEY, SIZES, STORAGE, VOLUME_CLAIMS
from berth.model.pod import Container, Pod, PodSpec, Resources
from berth.model.quantity import UNIT, Amounts, excess, largest, total
from berth.model.resource_limit import ResourceLimit
from berth.model.resource_names import wildcard_for
from berth.model.statement import Terms, instant, read_instant
from berth.policy.charge import (
    MAX_DEVICE_NAMES,
    charge,
    charged_until,
    claimed,
    devices,
    held,
    storage_charge,
)
from berth.policy.injection.defaults import apply_defaults, choose_defaults
from berth.policy.injection.reference import template_name
from berth.policy.injection.server import server_name, size_server

# Counts the pods that are billed at a size which they do not state.
UNSIZED = "unsizedpods"
BASIC = frozenset({*SIZES, STORAGE})
ALWAYS_METERED = BASIC | {UNSIZED}
# These are metered only where they have a price.
COUNTS = frozenset({PODS, VOLUME_CLAIMS})
# A tenant can make up any number of device names.
MAX_OTHER_NAMES = 32
# Of a pod without limits. Real pods have far fewer.
MAX_SIZED_CONTAINERS, MAX_LABELS = 16, 32


def metered(amounts: Amounts, priced: Names[str], others: set[str]) -> dict[str, int]:
    """Returns `amounts` with the number of unpriced resource names capped, since tenants can invent names.

    A name that is neither always metered nor in `priced` is added to `others` while that has room. After that
    it counts under its domain's wildcard if that has a price, and else not at all.
    """
    kept: dict[str, int] = {}
    for name, value in amounts.items():
        if name in ALWAYS_METERED or name in priced or name in others:
            kept[name] = kept.get(name, 0) + value
        elif name not in COUNTS and len(others) < MAX_OTHER_NAMES:
            others.add(name)
            kept[name] = value
        elif (wildcard := wildcard_for(name)) and wildcard in priced:
            kept[wildcard] = kept.get(wildcard, 0) + value
    return kept


class Holding(NamedTuple):
    """The billed amounts of one pod or volume claim, and the times between which they are billed."""

    uid: str
    namespace: str
    amounts: Amounts
    since: int
    """The time from which the pod or claim has had at least these amounts."""
    until: int | None = None
    """The time at which the pod finished, or at which billing stops if the pod is still terminating."""
    alive_at: int = 0
    """The time at which the pod's deletion was requested, so the pod lasted at least until then."""
    unsized: str = ""
    """For a pod that lacks a limit, its containers' sizes as JSON, for computing Berth's defaults."""
    naming: str = ""
    """For a pod that lacks a limit, the metadata that chooses its ResourceLimit, as the JSON of a Pod."""


class Membership(NamedTuple):
    account: str
    since: int | None


class Contract(NamedTuple):
    """An Account's UID, its billing terms (plan and prices), and when it was created and edited.

    The UID is empty if a namespace's label names the account but no Account object exists.
    """

    uid: str
    terms: Terms
    created: int | None = None
    edited: int = 0


def _latest(times: Iterable[datetime | str | None]) -> int | None:
    return max(filter(None, map(read_instant, times)), default=None)


@lru_cache(maxsize=4096)
def _shared(amounts: tuple[tuple[str, int], ...]) -> Amounts:
    return dict(amounts)


def spec_written(item: Object) -> int:
    """Returns the latest time at which the object's spec can have changed, according to its managedFields."""
    writes = (write.time for write in item.metadata.managed_fields if write.spec is not None)
    return _latest([item.metadata.creation_timestamp, *writes]) or 0


def resized(pod: Pod) -> int:
    """Returns the time of the pod's last resize request, or zero if there was none."""
    return _latest(write.time for write in pod.metadata.managed_fields if write.subresource == "resize") or 0


def membership(namespace: Namespace) -> Membership | None:
    """Returns a namespace's account and the latest time at which the label can have been set, or None."""
    if namespace.account is None or not is_object_name(namespace.account):
        return None  # No Account or Statement could have that name.
    metadata = namespace.metadata
    writes = [write.time for write in metadata.managed_fields if write.account_label is not None]
    return Membership(namespace.account, _latest([metadata.creation_timestamp, *writes]) if writes else None)


def held_since(pod: Pod) -> int | None:
    """Returns when the pod was scheduled or last resized, whichever is later, or None if it has no node."""
    if not pod.spec.node_name:
        return None
    conditions = pod.status.conditions
    scheduled = (found.last_transition_time for found in conditions if found.type == "PodScheduled")
    return max(_latest([pod.metadata.creation_timestamp, *scheduled]) or 0, resized(pod))


def _sizes_only(resources: Resources) -> Resources:
    """Returns only the CPU, memory and disk in `resources`. Zeros are left out, since they limit nothing."""
    requests, limits = (
        {name: side[name] for name in SIZES.values() if side.get(name)}
        for side in (resources.requests, resources.limits)
    )
    return Resources().but(requests=requests, limits=limits)


def _unsized(pod: Pod) -> str:
    """Returns the pod as JSON, cut down to what decides its default sizes, or "" if it lacks no limit."""
    spec = pod.spec
    wanted = set(SIZES.values()) - {name for name, value in spec.resources.limits.items() if value}
    if all(container.resources.limits.get(name) for container in spec.all_containers for name in wanted):
        return ""

    def reduced(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(
            Container(
                name=full.name, restart_policy=full.restart_policy, resources=_sizes_only(full.resources)
            )
            for full in containers[:MAX_SIZED_CONTAINERS]
        )

    small = Pod(
        metadata=Metadata(annotations={CONTAINER_ANNOTATION: server_name(pod)}),
        spec=PodSpec(
            containers=reduced(spec.containers),
            init_containers=reduced(spec.init_containers),
            resources=_sizes_only(spec.resources),
        ),
    )
    return sys.intern(small.model_dump_json(exclude_unset=True))


def _naming(pod: Pod) -> str:
    """Returns the pod as JSON, cut down to the metadata that chooses its ResourceLimit."""
    metadata, template = pod.metadata, template_name(pod)
    labels = nsmallest(MAX_LABELS, metadata.labels.items(), lambda pair: pair[0] != RESOURCE_LIMIT_KEY)
    named = metadata.annotations.get(RESOURCE_LIMIT_KEY)
    small = Metadata(
        labels=dict(labels),
        annotations={} if named is None else {RESOURCE_LIMIT_KEY: named if is_object_name(named) else ""},
        owner_references=(OwnerReference(kind="ConfigMap", name=template),) if template else (),
    )
    return sys.intern(Pod(metadata=small).model_dump_json(exclude_unset=True))


def sizing_of(allowance: PlanSpec) -> str:
    """Returns as JSON the fields of an account's plan (`allowance`) that decide pods' default sizes."""
    fields = {"per_container", "total", "defaults", "helper_defaults", "request_share"}
    return sys.intern(allowance.model_dump_json(include=fields))


@lru_cache(maxsize=1024)
def _defaults(unsized: str, sizing: str, limit: ResourceLimit | None) -> Amounts:
    pod, allowance = Pod.model_validate_json(unsized), PlanSpec.model_validate_json(sizing)
    forms = [pod, size_server(pod, limit)[0]] if limit else [pod]
    sized = largest(
        charge(apply_defaults(form, choose_defaults(form, allowance, NO_BOUNDS))) for form in forms
    )
    # The pod never got the limit's devices or seats.
    added = {name: value for name, value in excess(sized, charge(pod)).items() if name in SIZES}
    return added | {UNSIZED: UNIT}


def with_defaults(holding: Holding, sizing: str, limit: ResourceLimit | None = None) -> Holding:
    """Raises the billed amounts of a pod that lacks limits to the size that Berth would have given the pod.

    The size comes from the plan's defaults, which `sizing` has as JSON. `limit` can only raise it, since a
    tenant can name or write a tiny ResourceLimit, which does not restrain the running pod.
    """
    amounts = total([holding.amounts, _defaults(holding.unsized, sizing, limit)])
    return holding._replace(amounts=_shared(tuple(amounts.items())))


def pod_holding(pod: Pod, priced: Callable[[], Names[str]] = set) -> Holding | None:
    """Returns the amounts that a pod is billed for, and from when until when.

    Returns None if the pod holds nothing yet, or has finished and its status gives no finish time. If it has
    more devices than a charge can list, those whose names `priced` returns are all kept.
    """
    if (since := held_since(pod)) is None:  # With its gate lifted, it holds its units ahead of a node.
        units, namespace = tuple(held(pod).items()), sys.intern(pod.metadata.namespace)
        return Holding(pod.metadata.uid, namespace, _shared(units), int(pod.granted_at)) if units else None
    metadata, status = pod.metadata, pod.status
    ends = [int(lapse)] if (lapse := charged_until(pod)) < float("inf") else []
    if pod.is_finished:
        containers = status.container_statuses + status.init_container_statuses
        finished = _latest(found.terminated.finished_at for found in containers if found.terminated)
        if not finished:
            return None
        ends.append(finished)
    deadline = metadata.deletion_timestamp
    amounts = charge(pod.but(status=status.but(phase="Running")))
    amounts.pop(STORAGE, None)  # Its ephemeral claims are billed once, as disk.
    if len(amounts) > MAX_DEVICE_NAMES:
        asked = devices(pod)
        amounts = excess(amounts, asked) | metered(asked, priced(), set())
    return Holding(
        uid=metadata.uid,
        namespace=sys.intern(metadata.namespace),
        amounts=_shared(tuple(amounts.items())),
        since=since,
        until=min(ends, default=None),
        alive_at=instant(deadline) - (metadata.deletion_grace_period_seconds or 0) if deadline else 0,
        unsized=(unsized := _unsized(pod)),
        naming=unsized and _naming(pod),
    )


class Volume(NamedTuple):
    claimed: Claimed
    since: int


def bound_volume(claim: VolumeClaim) -> Volume | None:
    """Returns the size of a claim's volume and when it got that size, or None if the claim is unbound."""
    if not (size := claim.status.capacity.get(STORAGE)):
        return None
    reports = (write.time for write in claim.metadata.managed_fields if write.subresource == "status")
    since = _latest([claim.metadata.creation_timestamp, *reports]) or 0
    return Volume(claimed(claim)._replace(version=0, size=size), since)


def claim_holding(key: Key, volume: Volume, pod: Charged | None, now: int) -> Holding | None:
    """Returns the storage to bill for a bound volume claim, or None if there is none.

    `pod` is the billed pod that owns the claim, if any. Storage already charged to that pod is left out.
    """
    amounts = storage_charge(key.name, volume.claimed, pod)
    since = now if volume.claimed.pod else volume.since
    return Holding(volume.claimed.uid, key.namespace, amounts, since) if amounts else None
