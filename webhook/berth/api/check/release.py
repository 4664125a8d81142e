"""Forecasts admission for a Helm or Argo CD release, in the order in which its hooks and workloads start."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from berth.api.common.simulation import Simulation
from berth.model.workload import Workload
from berth.policy.forecast.forecast import Forecast

_HELM_HOOK, _ARGO_HOOK = "helm.sh/hook", "argocd.argoproj.io/hook"


class Stage(IntEnum):
    """When a workload's pods are created: before, during or after a Helm or Argo CD release.

    Workloads are judged in the order of these values.
    """

    BEFORE = 0
    """Before the release is applied."""
    RELEASE = 1
    AFTER = 2
    """After the release is applied."""
    REMOVED = 3
    """After the release is uninstalled."""


class Moment(NamedTuple):
    """A point in a Helm or Argo CD release at which a workload's pods are created."""

    stage: Stage
    event: str = ""
    """The hook event, such as `pre-install`. Empty for a workload that is not a hook."""
    is_now: bool = True
    """Whether this install or upgrade reaches the event. Only then does a refusal fail the check."""


def _hook_tool(workload: Workload) -> str:
    """Returns "Helm" or "Argo CD" if the workload is a Job or Pod that the tool runs as a hook, or else "".

    Hooks of other kinds keep running, so they count as ordinary workloads.
    """
    annotations = workload.metadata.annotations if workload.kind in ("Job", "Pod") else {}
    return "Argo CD" if _ARGO_HOOK in annotations else "Helm" if _HELM_HOOK in annotations else ""


def _moments(workload: Workload, *, is_upgrade: bool) -> list[Moment]:
    """Lists the points in a Helm or Argo CD release at which the workload's pods are created.

    The points that the install or upgrade being checked will reach come first.
    """
    if not _hook_tool(workload):
        return [Moment(Stage.RELEASE)]
    verb, annotations = "upgrade" if is_upgrade else "install", workload.metadata.annotations
    now = dict.fromkeys((f"pre-{verb}", "presync"), Stage.BEFORE)
    now |= dict.fromkeys((f"post-{verb}", "sync", "postsync"), Stage.AFTER)
    later = dict.fromkeys(("pre-install", "post-delete", "postdelete"), Stage.REMOVED)
    events = annotations[_ARGO_HOOK if _ARGO_HOOK in annotations else _HELM_HOOK].split(",")
    found = (
        Moment((later | now).get(event.lower(), Stage.AFTER), event, event.lower() in now)
        for event in dict.fromkeys(map(str.strip, events))
    )
    return sorted(found, key=lambda moment: not moment.is_now)


def _of_hook(tool: str, outcomes: Sequence[tuple[Moment, Forecast]]) -> Forecast:
    """Combines the forecasts of a Helm or Argo CD hook, one for each event that runs it, into one.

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
        f"{tool} runs it as a hook ({events}), so it is judged with what exists then, and holds nothing after"
    ]
    notes += [
        f"When {tool} runs it as a {moment.event} hook, its pod would be refused. {result.refusal}"
        for moment, result in outcomes
        if result.refusal and not (moment.is_now or result.is_invalid)
    ]
    return replace(verdict, notes=(*verdict.notes, *notes))


async def forecast_release(simulation: Simulation, workloads: Sequence[Workload]) -> list[Forecast]:
    """Forecasts admission for each of a release's workloads, and returns the forecasts in the same order.

    A Helm or Argo CD hook is judged against the cluster as it would be when that hook runs.
    """
    lasting = [workload for workload in workloads if not _hook_tool(workload)]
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
        _of_hook(tool, [(moment, found[moment]) for moment in own])
        if (tool := _hook_tool(workload))
        else found[own[0]]
        for workload, own, found in zip(workloads, due, results, strict=True)
    ]
