"""Printing the results of `berth limit update` and `berth limit sync`."""

from collections import Counter

from berth.api.limits.limits import LimitUpdate
from berth.api.limits.plan import SyncStep
from berth.api.limits.sync import LimitSync
from berth.cli.output import say, table

_DONE = {"resize": "resized in place", "restart": "restarted"}


def print_effects(update: LimitUpdate) -> None:
    effects = update.effects or ()
    if effects:
        rows = (
            [
                effect.namespace,
                effect.workload,
                effect.account or "-",
                effect.pods,
                " ".join(effect.problems) or "changed",
            ]
            for effect in effects
        )
        table(["namespace", "workload", "account", "pods", "when made again"], rows)
    refused = sum(bool(effect.refusal) for effect in effects)
    waiting = sum(bool(effect.waits) and not effect.refusal for effect in effects)
    if update.effects is not None:
        say(f"{len(effects)} workload(s) get it: {refused} would be refused, and {waiting} would wait")


def describe_step(step: SyncStep, *, dry_run: bool = False) -> str:
    outcome = {
        "done": _DONE.get(step.action, ""),
        "planned": f"would be {_DONE.get(step.action)}" if dry_run else "not reached",
        "failed": "would fail" if dry_run else "failed",
        "left": "left as it is",
    }[step.outcome]
    detail = f": {step.message}" if step.message else ""
    return f"{step.namespace}/{step.workload} ({len(step.pods)} pod(s)) {outcome}{detail}"


def print_sync(sync: LimitSync) -> None:
    """Prints what `berth limit sync` left alone, or would do in a dry run, and then its counts of pods."""
    for step in sync.steps:
        if sync.dry_run or step.outcome == "left":
            say(describe_step(step, dry_run=sync.dry_run), "red" if step.outcome == "failed" else None)
    pods = Counter[str]()
    for step in sync.steps:
        pods[step.outcome] += len(step.pods)
    standard = f"ResourceLimit {sync.name}" if sync.name else "what admission gives"
    if not sync.steps:
        say(f"Every running pod with {standard} is up to date" if sync.name else f"No pod lacks {standard}")
    elif sync.dry_run:
        say(f"{pods.total()} pod(s) differ from {standard} (dry run)")
    else:
        rest = {"failed": "failed", "planned": "not reached", "left": "left"}
        others = "".join(f", {pods[outcome]} {words}" for outcome, words in rest.items() if pods[outcome])
        say(f"{pods['done']} of {pods.total()} pod(s) brought up to date{others}")
