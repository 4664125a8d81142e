"""Helm's hooks, which run one at a time before or after the rest of a release, and not beside each other."""

from enum import IntEnum
from typing import NamedTuple

from berth.model.workload import Workload

_HOOK = "helm.sh/hook"


class Stage(IntEnum):
    """What exists when a workload's pods are made, in the order of judging."""

    BEFORE = 0
    """The cluster as it is."""
    RELEASE = 1
    AFTER = 2
    """With the release."""
    REMOVED = 3
    """Once the release has gone."""


class Moment(NamedTuple):
    stage: Stage
    event: str = ""
    """Such as `pre-install`. Empty for what is no hook."""
    is_now: bool = True
    """Whether applying these manifests runs it. Only then does its refusal fail the check."""


def is_hook(workload: Workload) -> bool:
    """Helm waits for Jobs and Pods to end. Any other hook stays, as the rest of the release does."""
    return workload.kind in ("Job", "Pod") and _HOOK in workload.metadata.annotations


def moments(workload: Workload, *, is_upgrade: bool) -> list[Moment]:
    """Those that applying runs come first."""
    if not is_hook(workload):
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
