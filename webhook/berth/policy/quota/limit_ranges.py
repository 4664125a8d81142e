"""What the API server does with a pod under its namespace's LimitRanges, before Berth and after it."""

import re
from collections.abc import Iterator

from berth.model.bounds import Bounds, Range
from berth.model.formats import listed
from berth.model.pod import Container, Pod
from berth.model.quantity import CEILING, UNIT, format_quantity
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
    """Zero is a value that is not set."""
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


def bad_requests(pod: Pod) -> Iterator[str]:
    """The requests that the API server rejects beside their limits."""
    holders = [(f"container {each.name!r}", each.resources) for each in pod.spec.all_containers]
    for holder, resources in [*holders, ("the pod", pod.spec.resources)]:
        for name, request in resources.requests.items():
            limit = resources.limits.get(name)
            subject = f"requests.{name} of {holder} ({format_quantity(request)})"
            if limit is not None and request > limit:
                yield f"{subject} is above its limit ({format_quantity(limit)})"
            # Kubernetes overcommits neither extended resources nor huge pages.
            elif limit != request and re.match(r"hugepages-|(?!.*kubernetes\.io/).*/", name):
                yield f"{subject} needs an equal limit"


def check_limit_ranges(pod: Pod, bounds: Bounds) -> Iterator[Violation]:
    """What the API server holds against a mutated pod. A LimitRange's default may lie below a request."""
    if faults := [*range_faults(pod, bounds), *bad_requests(pod)]:
        yield Violation(Reason.LIMIT_RANGE, f"The namespace's LimitRange refuses it: {listed(faults)}")
