"""Forecasting the manifests in the order in which their pods would come to exist."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from berth.api.common.simulation import Simulation
from berth.model.workload import Workload
from berth.policy.forecast.forecast import Forecast

_HOOK = "helm.sh/hook"


class Stage(IntEnum):
    """The state of the cluster when a workload's pods are made: before, with or after a Helm release.

    Workloads are judged in the order of these values.
    """

    BEFORE = 0
    """The cluster as it is."""
    RELEASE = 1
    AFTER = 2
    """With the release."""
    REMOVED = 3
    """Once the release has gone."""


class Moment(NamedTuple):
    """A point in a Helm release's life at which a workload's pods are made."""

    stage: Stage
    event: str = ""
    """Such as `pre-install`. Empty for what is no hook."""
    is_now: bool = True
    """Whether applying these manifests runs it. Only then does its refusal fail the check."""


def _is_hook(workload: Workload) -> bool:
    """Whether the workload is a Job or Pod that is a Helm hook.

    Hooks of other kinds keep running, so they count as ordinary workloads.
    """
    return workload.kind in ("Job", "Pod") and _HOOK in workload.metadata.annotations


def _moments(workload: Workload, *, is_upgrade: bool) -> list[Moment]:
    """Lists the points in a Helm release's life at which the workload's pods are made.

    Those that are part of the install or upgrade being checked come first.
    """
    if not _is_hook(workload):
        return [Moment(Stage.RELEASE)]
    verb, found = "upgrade" if is_upgrade else "install", []
    for event in dict.fromkeys(
        word.strip() for word in workload.metadata.annotations[_HOOK].lower().split(",")
    ):
        if event == "post-delete" or (event == "pre-install" and is_upgrade):
            stage = Stage.REMOVED
        else:
            stage = Stage.BEFORE if event == f"pre-{verb}" else Stage.AFTER
        found.append(Moment(stage, event, event in (f"pre-{verb}", f"post-{verb}")))
    return sorted(found, key=lambda moment: not moment.is_now)


def _of_hook(outcomes: Sequence[tuple[Moment, Forecast]]) -> Forecast:
    """Combines a Helm hook's forecasts, one for each event that runs the hook, into a single forecast.

    A refusal at an event outside this install or upgrade, such as post-delete, becomes only a note.
    """
    now = [result for moment, result in outcomes if moment.is_now or result.is_invalid]
    verdict = next((result for result in now if result.refusal), now[0] if now else None)
    if verdict is None:
        verdict = replace(
            outcomes[0][1], replicas=0, admitted=0, refusal=None, violations=(), is_apiservers=False
        )
    events = ", ".join(moment.event for moment, _ in outcomes)
    notes = [
        f"It is a Helm hook ({events}), so it is judged with what exists when it runs, and then holds nothing"
    ]
    notes += [
        f"When Helm runs it as a {moment.event} hook, its pod would be refused. {result.refusal}"
        for moment, result in outcomes
        if result.refusal and not (moment.is_now or result.is_invalid)
    ]
    return replace(verdict, notes=(*verdict.notes, *notes))


async def forecast_release(simulation: Simulation, workloads: Sequence[Workload]) -> list[Forecast]:
    """Returns a forecast for each workload, in order. Helm hooks are judged as of when they run."""
    lasting = [workload for workload in workloads if not _is_hook(workload)]
    is_upgrade = len(lasting) < len(workloads) and any(
        [await simulation.is_running(workload) for workload in lasting]
    )
    due = [_moments(workload, is_upgrade=is_upgrade) for workload in workloads]
    results: list[dict[Moment, Forecast]] = [{} for _ in workloads]
    for stage in Stage:
        at_stage = [
            (index, moment) for index, own in enumerate(due) for moment in own if moment.stage is stage
        ]
        current = await simulation.without(lasting) if stage is Stage.REMOVED and at_stage else simulation
        for index, moment in at_stage:
            workload = workloads[index]
            results[index][moment] = await current.forecast(
                workload, stays=stage is Stage.RELEASE, replaces=not workload.is_further_template
            )
    return [
        _of_hook([(moment, found[moment]) for moment in own]) if _is_hook(workload) else found[own[0]]
        for workload, own, found in zip(workloads, due, results, strict=True)
    ]
