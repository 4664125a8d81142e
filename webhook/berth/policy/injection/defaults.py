"""Chooses default limits and requests for containers that set none.

A value that Berth chooses never causes a refusal or an eviction that another value within the plan would have
avoided. So each starts from the plan's default, and moves to suit the pod, the plan and the namespace.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from berth.model.account import PlanSpec
from berth.model.bounds import Bounds, ResourceBounds
from berth.model.names import CPU, DISK, MEMORY, SIZES
from berth.model.pod import Container, Pod, PodSpec
from berth.model.quantity import CEILING, UNIT, format_quantity
from berth.policy.injection.defaults_record import Defaulted, Record
from berth.policy.injection.server import server_name

MEBIBYTE = 2**20 * UNIT


class Choice(NamedTuple):
    """The least, the preferred and the greatest value for one container's default limit or request."""

    least: int
    wanted: int
    most: int

    def up_to(self, level: int) -> int:
        """Returns the preferred value, capped at `level` and at `most`, but never below `least`."""
        return max(self.least, min(self.wanted, self.most, level))


def round_down(value: int, step: int) -> int:
    return value // step * step


def round_up(value: int, step: int) -> int:
    return -round_down(-value, step)


def pod_total(spec: PodSpec, values: Mapping[str, int]) -> int:
    """Returns a pod's effective amount of one resource, given each container's amount by name in `values`.

    As in Kubernetes, that is the larger of what any init step needs and what the running containers need.
    """
    sidecars = most = 0
    for container in spec.init_containers:
        stage = sidecars + values.get(container.name, 0)
        most = max(most, stage)
        if container.is_sidecar:
            sidecars = stage
    return max(most, sidecars + sum(values.get(container.name, 0) for container in spec.containers))


def _highest_level(fits: Callable[[int], bool], low: int, high: int, step: int) -> int:
    """Returns the highest multiple of `step` between `low` and `high` for which `fits` is true.

    `high` is first rounded up to a multiple of `step`. The search is a bisection, and assumes that `low`
    fits.
    """
    low, high = low // step, round_up(high, step) // step
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if fits(middle * step) else (low, middle - 1)
    return low * step


def _raised(
    spec: PodSpec, stated: Mapping[str, int], choices: Mapping[str, Choice], least: int, step: int
) -> dict[str, Choice]:
    raised = dict(choices)
    values = {**stated, **{name: choice.up_to(choice.wanted) for name, choice in choices.items()}}
    if not least or pod_total(spec, values) >= least:
        return raised
    running = {container.name for container in spec.running_containers}
    lacking = least - sum(values.get(name, 0) for name in running)
    for name, choice in choices.items():
        if name in running and lacking > 0:
            raised[name] = choice._replace(wanted=round_up(values[name] + lacking, step))
            value = raised[name].up_to(raised[name].wanted)
            lacking, values[name] = lacking - (value - values[name]), value
    if pod_total(spec, values) >= least:
        return raised
    # The stage of one init container can reach it too.
    lacking = least
    for container in spec.init_containers:
        if container.is_sidecar:
            lacking -= values.get(container.name, 0)
        elif container.name in choices and choices[container.name].most >= lacking:
            return raised | {container.name: choices[container.name]._replace(wanted=round_up(lacking, step))}
    return raised


def fit(
    spec: PodSpec, stated: Mapping[str, int], choices: Mapping[str, Choice], least: int, most: int, step: int
) -> dict[str, int]:
    """Picks each container's amount of one resource, so that the pod's total lies from `least` to `most`.

    `choices` has the containers to size, and `stated` the others' fixed amounts. The largest amounts shrink
    first, and any spare room goes to the first container in `choices`. If nothing fits, the preferred amounts
    are returned, so that the refusal shows what the pod would need.
    """
    choices = _raised(spec, stated, choices, least, step)

    def up_to(level: int) -> dict[str, int]:
        return {name: choice.up_to(level) for name, choice in choices.items()}

    def fits(values: Mapping[str, int]) -> bool:
        return pod_total(spec, {**stated, **values}) <= most

    top = max(choice.wanted for choice in choices.values())
    if fits(wanted := up_to(top)) or not fits(up_to(0)):
        return wanted
    level = _highest_level(lambda level: fits(up_to(level)), 0, top, step)
    # A large init container holds down the sidecars before it, but need not hold down the server.
    values, (name, first) = up_to(level), next(iter(choices.items()))
    own_level = _highest_level(lambda level: fits(values | {name: first.up_to(level)}), level, top, step)
    return values | {name: first.up_to(own_level)}


def _stated_share(container: Container, allowance: PlanSpec) -> Fraction | None:
    """Returns the largest fraction that any of the container's limits is of the plan's cap on that resource.

    Returns None if the container sets no limit on a resource that the plan caps.
    """
    shares = [
        Fraction(limit, cap)
        for size, resource in SIZES.items()
        if (limit := container.resources.limits.get(resource)) and (cap := allowance.cap(size))
    ]
    return max(shares, default=None)


def _request_for(limit: int, ratio: int) -> int:
    """Returns the least request that `limit` allows under a maxLimitRequestRatio of `ratio` thousandths."""
    return 0 if ratio >= CEILING else round_up(limit * UNIT, ratio) // ratio


def _limit_for(request: int, ratio: int) -> int:
    """Returns the largest limit that `request` allows under a maxLimitRequestRatio of `ratio` thousandths."""
    return CEILING if ratio >= CEILING else request * ratio // UNIT


@dataclass
class _Sizer:
    """Chooses the default limit and request of one resource, such as CPU, for each container of a pod."""

    spec: PodSpec
    server: str
    size: str
    allowance: PlanSpec
    bounds: ResourceBounds

    def __post_init__(self) -> None:
        self.resource = SIZES[self.size]
        self.step = 1 if self.size == CPU else MEBIBYTE
        self.helper_default = self.allowance.helper_defaults[self.size]
        self.overhead = self.spec.overhead.get(self.resource, 0)
        self.limits: dict[str, int] = {}
        self.requests: dict[str, int] = {}
        self.unsized: list[Container] = []
        for container in self.spec.all_containers:
            if limit := container.resources.limits.get(self.resource):
                self.limits[container.name] = limit
            else:
                self.unsized.insert(0 if container.name == self.server else len(self.unsized), container)
            if self.resource in container.resources.requests:
                self.requests[container.name] = container.resources.requests[self.resource]

    @cached_property
    def _scratch_sizes(self) -> dict[str, int]:
        """The sizeLimit of each emptyDir volume whose files count against this resource, by volume name."""
        sizes = {}
        for volume in self.spec.volumes:
            if volume.empty_dir and {"": DISK, "Memory": MEMORY}.get(volume.empty_dir.medium) == self.size:
                sizes[volume.name] = volume.empty_dir.size_limit or 0
        return sizes

    def _with_files(self, files: int) -> int:
        """Returns a limit that fits `files` of emptyDir data plus a sidecar's default. 0 if no files."""
        return round_up(files + self.helper_default, self.step) if files else 0

    def _wanted_limit(self, container: Container) -> int:
        wanted = self.helper_default
        if container.name == self.server:
            wanted = self.allowance.defaults[self.size]
            share, cap = _stated_share(container, self.allowance), self.allowance.cap(self.size)
            if share is not None and cap:
                wanted = min(wanted, max(self.helper_default, round_down(int(share * cap), self.step)))
        if self.size != MEMORY:
            return wanted
        # Files in memory count against the container that writes them.
        mounted = {mount.name for mount in container.volume_mounts}
        return max(wanted, self._with_files(sum(self._scratch_sizes.get(name, 0) for name in mounted)))

    def _limit_choice(self, container: Container) -> Choice:
        allowed, request = self.bounds.container, self.requests.get(container.name)
        most = min(allowed.most, self.allowance.per_container.get(self.size, CEILING))
        if request and (by_ratio := _limit_for(request, allowed.ratio)) < most:
            most = round_down(by_ratio, self.step)
        return Choice(max(request or 0, allowed.least, self.step), self._wanted_limit(container), most)

    def _most_requested(self) -> int:
        pod_level = self.spec.resources.requests.get(self.resource, CEILING)
        return min(pod_level, self.bounds.pod.most, self.bounds.quota_requests - self.overhead)

    def _choose_limits(self) -> dict[str, int]:
        choices = {container.name: self._limit_choice(container) for container in self.unsized}
        least = max(self.bounds.pod.least, self.spec.resources.requests.get(self.resource, 0))
        cap = self.allowance.cap(self.size)
        room = CEILING if cap is None else cap - self.overhead
        if self.size == DISK:
            room -= self.spec.ephemeral_claims_size
            # The kubelet evicts a pod whose files, in all, exceed the sum of its containers' limits.
            least = max(least, self._with_files(sum(self._scratch_sizes.values())))
        most = min(room, self.bounds.pod.most, self.bounds.quota_limits - self.overhead)
        if self.bounds.pod.ratio < CEILING:
            highest = {name: choice.up_to(CEILING) for name, choice in choices.items()} | self.requests
            requested = min(pod_total(self.spec, highest), self._most_requested())
            most = min(most, _limit_for(requested, self.bounds.pod.ratio))
        return fit(self.spec, self.limits, choices, least, most, self.step)

    def _request_choice(self, limit: int) -> Choice:
        allowed = self.bounds.container
        least = max(allowed.least, round_up(_request_for(limit, allowed.ratio), self.step))
        share = self.allowance.request_share[self.size]
        wanted = limit if share == UNIT else max(self.step, round_down(limit * share // UNIT, self.step))
        return Choice(min(least, limit), wanted, limit)

    def _choose_requests(self, limits: Mapping[str, int]) -> dict[str, int]:
        choices = {
            name: self._request_choice(limit) for name, limit in limits.items() if name not in self.requests
        }
        if not choices:
            return {}
        allowed = self.bounds.pod
        by_ratio = _request_for(pod_total(self.spec, {**self.limits, **limits}), allowed.ratio)
        least = max(allowed.least, by_ratio)
        return fit(self.spec, self.requests, choices, least, self._most_requested(), self.step)

    def choose(self) -> dict[str, Defaulted]:
        """Returns a default limit and request for each container that sets no limit on this resource.

        The result is empty if the pod has a pod-level limit on the resource.
        """
        if not self.unsized or self.resource in self.spec.resources.limits:
            return {}
        limits = self._choose_limits()
        requests = self.requests | self._choose_requests(limits)
        return {
            name: Defaulted.model_construct(
                limit=limit, request=requests[name], is_request_stated=name in self.requests
            )
            for name, limit in limits.items()
        }


def choose_defaults(pod: Pod, allowance: PlanSpec, bounds: Bounds) -> Record:
    """Chooses a limit and a request for each container whose limit is missing, or zero and so unlimited."""
    record: Record = {}
    server = server_name(pod)
    for size, resource in SIZES.items():
        for name, chosen in _Sizer(pod.spec, server, size, allowance, bounds.of(resource)).choose().items():
            record.setdefault(name, {})[resource] = chosen
    return record


def apply_defaults(pod: Pod, record: Record) -> Pod:
    def defaulted(container: Container) -> Container:
        requests, limits = dict(container.resources.requests), dict(container.resources.limits)
        for resource, chosen in record.get(container.name, {}).items():
            requests[resource], limits[resource] = chosen.request, chosen.limit
        return container.but(resources=container.resources.but(requests=requests, limits=limits))

    return pod.with_containers(defaulted)


def warn_of_small_defaults(record: Record, allowance: PlanSpec) -> Iterator[str]:
    for size, resource in SIZES.items():
        usual = min(allowance.defaults[size], allowance.helper_defaults[size])
        limits = [(chosen[resource].limit, name) for name, chosen in record.items() if resource in chosen]
        limit, name = min(limits, default=(usual, ""))
        if limit < usual:
            yield (
                f"Container {name!r} gets a {resource} limit of only {format_quantity(limit)}, as the plan "
                "or the namespace leaves it no more; set its limit, and lower the others' if need be"
            )
