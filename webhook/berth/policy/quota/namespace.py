"""Checks a pod against its namespace's LimitRanges and ResourceQuotas, as the API server would."""

import re
from collections.abc import Iterable, Iterator, Sequence

from berth.model.bounds import Bounds, Range, ResourceQuota, ScopeRequirement
from berth.model.formats import listed
from berth.model.labels import Requirement
from berth.model.names import POD_LEVEL_RESOURCES, SIZES
from berth.model.pod import Container, Pod, Resources
from berth.model.quantity import CEILING, UNIT, Amounts, format_quantity, scaled, total
from berth.policy.pod_policy import Reason, Violation


def with_range_defaults(pod: Pod, bounds: Bounds) -> Pod:
    limits = {name: found.default_limit for name, found in bounds.resources.items() if found.default_limit}
    requests = {
        name: found.default_request for name, found in bounds.resources.items() if found.default_request
    }
    if not (limits or requests):
        return pod

    def defaulted(container: Container) -> Container:
        own = container.resources
        return container.but(resources=own.but(limits=limits | own.limits, requests=requests | own.requests))

    return pod.with_containers(defaulted)


def _outside(allowed: Range, request: int, limit: int) -> Iterator[str]:
    """Yields a phrase for each LimitRange rule that `request` and `limit` break. Zero means not set."""
    if request < allowed.least:
        yield f"a request of at least {format_quantity(allowed.least)}"
    if allowed.most < CEILING and not (limit and max(limit, request) <= allowed.most):
        yield f"a limit of at most {format_quantity(allowed.most)}"
    if allowed.ratio < CEILING and not 0 < limit * UNIT <= request * allowed.ratio:
        yield f"a limit of at most {allowed.ratio / UNIT:g} times its request"


def range_faults(pod: Pod, bounds: Bounds) -> Iterator[str]:
    spec, level = pod.spec, pod.spec.resources
    for name, found in sorted(bounds.resources.items()):
        holders = [
            (
                f"container {container.name!r}",
                found.container,
                container.resources.requests,
                container.resources.limits,
            )
            for container in spec.all_containers
        ]
        in_all = spec.peak(lambda container: container.resources.limits) | level.limits
        holders.append(("the pod", found.pod, {**spec.requested, **level.requests}, in_all))
        for holder, allowed, requests, limits in holders:
            for rule in _outside(allowed, requests.get(name, 0), limits.get(name, 0)):
                yield f"{name} of {holder} needs {rule}"


def stated_resources(pod: Pod) -> Iterator[tuple[str, Resources]]:
    """Yields each container's `resources` and then the pod-level ones, with a label for error messages."""
    for container in pod.spec.all_containers:
        yield f"container {container.name!r}", container.resources
    yield "the pod", pod.spec.resources


def bad_requests(pod: Pod) -> Iterator[str]:
    """Yields a message for each request that exceeds its limit, or differs where the two must be equal."""
    for holder, resources in stated_resources(pod):
        for name, request in resources.requests.items():
            limit = resources.limits.get(name)
            subject = f"requests.{name} of {holder} ({format_quantity(request)})"
            if limit is not None and request > limit:
                yield f"{subject} is above its limit ({format_quantity(limit)})"
            # Kubernetes overcommits neither extended resources nor huge pages.
            elif limit != request and re.match(r"hugepages-|(?!.*kubernetes\.io/).*/", name):
                yield f"{subject} needs an equal limit"


def check_limit_ranges(pod: Pod, bounds: Bounds) -> Iterator[Violation]:
    """Yields a violation if the API server would refuse the mutated pod under the namespace's LimitRanges."""
    if faults := [*range_faults(pod, bounds), *bad_requests(pod)]:
        yield Violation(Reason.LIMIT_RANGE, f"The namespace's LimitRange refuses it: {listed(faults)}")


def quota_usage(pod: Pod) -> dict[str, int]:
    """Returns what a new pod adds to a ResourceQuota's `status.used`, by names such as `limits.cpu`."""
    spec, level = pod.spec, pod.spec.resources
    requests = {
        **spec.requested,
        **{name: level.requests[name] for name in level.requests.keys() & POD_LEVEL_RESOURCES},
    }
    limits = spec.peak(lambda container: container.resources.limits) | level.limits
    usage = {"pods": UNIT, "count/pods": UNIT}
    for name, value in total([requests, spec.overhead]).items():
        usage[f"requests.{name}"] = usage[name] = value
    for name in SIZES.values():
        if limits.get(name):
            usage[f"limits.{name}"] = limits[name] + spec.overhead.get(name, 0)
    return usage


def _is_in_scope(pod: Pod, scope: ScopeRequirement) -> bool:
    """Whether a pod falls in a ResourceQuota's scope. An unknown scope gives False."""
    if scope.scope_name == "PriorityClass":
        name = pod.spec.priority_class_name
        return Requirement(operator=scope.operator, values=scope.values).matches({"": name} if name else {})
    is_terminating = pod.spec.active_deadline_seconds is not None
    sizes = (pod.spec.resources, *(container.resources for container in pod.spec.all_containers))
    is_sized = any(
        size.requests.get(name) or size.limits.get(name) for size in sizes for name in POD_LEVEL_RESOURCES
    )
    return scope.scope_name in (
        "NotBestEffort" if is_sized else "BestEffort",
        "Terminating" if is_terminating else "NotTerminating",
    )


def applies_to(quota: ResourceQuota, pod: Pod) -> bool:
    return all(_is_in_scope(pod, scope) for scope in quota.spec.all_scopes)


def _figures(amounts: Amounts, names: Iterable[str]) -> str:
    return ",".join(f"{name}={format_quantity(amounts[name])}" for name in names)


def check_resource_quotas(pod: Pod, quotas: Iterable[ResourceQuota]) -> Iterator[Violation]:
    """Yields a violation for each ResourceQuota that has no room for the pod, in the API server's words.

    The API server checks quotas after Berth, which would meanwhile have reserved room for a pod that never
    comes.
    """
    for quota in quotas:
        hard, used, asked = quota.status.hard, quota.status.used, quota_usage(pod)
        over = sorted(
            name for name in asked.keys() & hard.keys() & used.keys() if used[name] + asked[name] > hard[name]
        )
        if over and applies_to(quota, pod):
            yield Violation(
                Reason.RESOURCE_QUOTA,
                f"The namespace's ResourceQuota has no room: exceeded quota: {quota.name}, "
                f"requested: {_figures(asked, over)}, used: {_figures(used, over)}, "
                f"limited: {_figures(hard, over)}",
            )


def with_pods(
    quotas: Iterable[ResourceQuota], pods: Sequence[tuple[Pod, int]], sign: int = 1
) -> list[ResourceQuota]:
    """Returns the ResourceQuotas with each (pod, count) added to `status.used`. A `sign` of -1 subtracts."""

    def changed(quota: ResourceQuota) -> ResourceQuota:
        added = total(scaled(quota_usage(pod), sign * count) for pod, count in pods if applies_to(quota, pod))
        used = {name: max(0, value + added.get(name, 0)) for name, value in quota.status.used.items()}
        return quota.but(status=quota.status.but(used=used))

    return list(map(changed, quotas))


def check_required_sizes(pod: Pod, quotas: Iterable[ResourceQuota]) -> Iterator[Violation]:
    """Yields a violation for each CPU or memory value that a ResourceQuota needs and a container omits."""
    for quota in (quota for quota in quotas if applies_to(quota, pod)):
        for name in sorted(quota.status.hard):
            side, _, resource = name.rpartition(".")
            if resource in POD_LEVEL_RESOURCES and not pod.spec.resources.limits.get(resource):
                sizes = (container.resources for container in pod.spec.all_containers)
                if any(
                    resource not in (size.limits if side == "limits" else size.requests) for size in sizes
                ):
                    message = (
                        f"The namespace's ResourceQuota {quota.name} needs each container to specify {name}"
                    )
                    yield Violation(Reason.RESOURCE_QUOTA, message)


def quota_room(pod: Pod, quotas: Sequence[ResourceQuota], wanted: int) -> int:
    """Returns how many copies of `pod` the ResourceQuotas have room for, up to `wanted`."""
    asked = quota_usage(pod) if quotas else {}
    rooms = (
        max(0, quota.status.hard[name] - used) // asked[name]
        for quota in quotas
        if applies_to(quota, pod)
        for name, used in quota.status.used.items()
        if name in asked
    )
    return min([wanted, *rooms])
