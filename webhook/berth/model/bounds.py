"""A namespace's LimitRanges and ResourceQuotas, and what they allow of CPU, memory and disk."""

from collections.abc import Iterable, Iterator
from typing import Annotated

from pydantic import Field

from berth.model.base import Model, NullIsEmpty, Object
from berth.model.names import SIZES
from berth.model.quantity import CEILING, Quantity


class ScopeRequirement(Model):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Model):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class ResourceQuotaSpec(Model):
    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()

    @property
    def all_scopes(self) -> list[ScopeRequirement]:
        named = (ScopeRequirement(scope_name=scope) for scope in self.scopes)
        return [*named, *self.scope_selector.match_expressions]


class ResourceQuotaStatus(Model):
    hard: dict[str, Quantity] = {}
    used: dict[str, Quantity] = {}


class ResourceQuota(Object):
    spec: ResourceQuotaSpec = ResourceQuotaSpec()
    status: ResourceQuotaStatus = ResourceQuotaStatus()


class Range(Model):
    """What LimitRanges allow of one resource, in thousandths of a unit."""

    least: int = 0
    most: int = CEILING
    ratio: int = CEILING
    """The most that a limit divided by its request may be, in thousandths."""

    def intersect(self, other: "Range") -> "Range":
        return Range(
            least=max(self.least, other.least),
            most=min(self.most, other.most),
            ratio=min(self.ratio, other.ratio),
        )


class ResourceBounds(Model):
    container: Range = Range()
    pod: Range = Range()
    quota_requests: int = CEILING
    quota_limits: int = CEILING
    default_request: int = 0
    default_limit: int = 0
    """The limit that the API server gives a container without one. The first LimitRange decides."""

    def intersect(self, other: "ResourceBounds") -> "ResourceBounds":
        return ResourceBounds(
            container=self.container.intersect(other.container),
            pod=self.pod.intersect(other.pod),
            quota_requests=min(self.quota_requests, other.quota_requests),
            quota_limits=min(self.quota_limits, other.quota_limits),
            default_request=self.default_request or other.default_request,
            default_limit=self.default_limit or other.default_limit,
        )


_UNBOUNDED = ResourceBounds()


class Bounds(Model):
    """What a namespace's LimitRanges and ResourceQuotas together allow of CPU, memory and disk."""

    resources: dict[str, ResourceBounds] = Field(default_factory=dict)

    def of(self, resource: str) -> ResourceBounds:
        return self.resources.get(resource, _UNBOUNDED)


NO_BOUNDS = Bounds()


def _intersection(parts: Iterable[tuple[str, ResourceBounds]]) -> Bounds:
    resources: dict[str, ResourceBounds] = {}
    for resource, bounds in parts:
        if bounds != _UNBOUNDED:
            resources[resource] = resources[resource].intersect(bounds) if resource in resources else bounds
    return Bounds(resources=resources) if resources else NO_BOUNDS


def tightest(all_bounds: Iterable[Bounds]) -> Bounds:
    return _intersection(part for bounds in all_bounds for part in bounds.resources.items())


class _Sizes(Model):
    cpu: Quantity | None = None
    memory: Quantity | None = None
    ephemeral_storage: Quantity | None = Field(default=None, alias="ephemeral-storage")

    def get(self, resource: str, default: int) -> int:
        value: int | None = getattr(self, resource.replace("-", "_"))
        return default if value is None else value


class _LimitRangeItem(Model):
    type: str = ""
    min: _Sizes = _Sizes()
    max: _Sizes = _Sizes()
    max_limit_request_ratio: _Sizes = _Sizes()
    default: _Sizes = _Sizes()
    default_request: _Sizes = _Sizes()

    def for_containers(self, resource: str) -> ResourceBounds:
        """The bounds that this LimitRange entry puts on a container's `resource`, with its defaults."""
        limit = self.default.get(resource, self.max.get(resource, 0))
        request = self.default_request.get(resource, limit or self.min.get(resource, 0))
        return ResourceBounds(container=self.range_of(resource), default_request=request, default_limit=limit)

    def range_of(self, resource: str) -> Range:
        return Range(
            least=self.min.get(resource, 0),
            most=self.max.get(resource, CEILING),
            ratio=max(1, self.max_limit_request_ratio.get(resource, CEILING)),
        )


class _LimitRangeSpec(Model):
    limits: Annotated[tuple[_LimitRangeItem, ...], NullIsEmpty] = ()


class LimitRange(Object):
    spec: _LimitRangeSpec = _LimitRangeSpec()

    @property
    def bounds(self) -> Bounds:
        return _intersection(self._parts())

    def _parts(self) -> Iterator[tuple[str, ResourceBounds]]:
        for item in self.spec.limits:
            if item.type == "Container":
                yield from ((name, item.for_containers(name)) for name in SIZES.values())
            elif item.type == "Pod":
                yield from ((name, ResourceBounds(pod=item.range_of(name))) for name in SIZES.values())


def quota_bounds(quota: ResourceQuota) -> Bounds:
    """The most CPU, memory and disk that a ResourceQuota lets a pod request, or set as its limit.

    A quota with scopes applies only to some pods, so it gives NO_BOUNDS.
    """
    if quota.spec.scopes or quota.spec.scope_selector.match_expressions:
        return NO_BOUNDS
    hard = quota.spec.hard
    return _intersection(
        (
            resource,
            ResourceBounds(
                quota_requests=min(hard.get(resource, CEILING), hard.get(f"requests.{resource}", CEILING)),
                quota_limits=hard.get(f"limits.{resource}", CEILING),
            ),
        )
        for resource in SIZES.values()
    )
