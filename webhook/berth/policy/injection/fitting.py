"""Choosing one figure for each of several containers, so that the pod's total stays between two bounds."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from berth.model.pod import PodSpec


class Choice(NamedTuple):
    least: int
    wanted: int
    most: int

    def up_to(self, level: int) -> int:
        """`least` wins over `most`: where they clash, what the pod stated is at fault."""
        return max(self.least, min(self.wanted, self.most, level))


def round_down(value: int, step: int) -> int:
    return value // step * step


def round_up(value: int, step: int) -> int:
    return -round_down(-value, step)


def pod_total(spec: PodSpec, values: Mapping[str, int]) -> int:
    """`PodSpec.peak` for one figure by container name, and quick enough to bisect with."""
    sidecars = most = 0
    for container in spec.init_containers:
        stage = sidecars + values.get(container.name, 0)
        most = max(most, stage)
        if container.is_sidecar:
            sidecars = stage
    return max(most, sidecars + sum(values.get(container.name, 0) for container in spec.containers))


def _highest_level(fits: Callable[[int], bool], low: int, high: int, step: int) -> int:
    """By bisection. `low` is known to fit."""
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
    """The largest figures give way first. The first of `choices` is the first to get more.

    If no figures fit, the wanted ones are kept, so that the refusal shows what the pod would need.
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
