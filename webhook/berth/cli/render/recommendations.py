"""Prints the advice of `berth recommend` as text."""

from collections.abc import Sequence

from berth.cli.output import say, say_first, table
from berth.model.formats import format_usage
from berth.model.usage import DAYS_KEPT
from berth.usage.rightsizing.advice import PlanAdvice, Recommendations, SizeAdvice
from berth.usage.rightsizing.sizes import Verdict

BARS = "▁▂▃▄▅▆▇█"
MAX_NAMED = 5


def _name(advice: SizeAdvice) -> str:
    container = f", container {advice.container}" if advice.container else ""
    return f"{advice.subject} in {advice.namespace}{container}"


def _size(resource: str, value: int | None, otherwise: str) -> str:
    return format_usage(resource, value) if value else otherwise


def _daily(advice: SizeAdvice, resource: str) -> str:
    peaks = [day[resource] for day in advice.evidence.daily_peaks.values() if resource in day]
    top = max([advice.current.get(resource, 0), *peaks, 1])
    return "".join(BARS[round((len(BARS) - 1) * peak / top)] for peak in peaks)


def _print_size(advice: SizeAdvice) -> None:
    seen = advice.evidence
    say(f"{_name(advice)}: {advice.verdict}", "red" if advice.verdict is Verdict.GROW else "green")
    rows = (
        [
            f"  {name}",
            _size(name, advice.current.get(name), "none"),
            _size(name, size, "none") if size != advice.current.get(name) else "the same",
            *(
                format_usage(name, figures[name]) if name in figures else "unknown"
                for figures in (seen.peaks, seen.p95)
            ),
            _daily(advice, name),
        ]
        for name, size in advice.recommended.items()
    )
    table(["  resource", "limit", "recommended", "peak", "p95", "daily peaks"], rows)
    say(f"  Seen on {seen.days} of the last {DAYS_KEPT} days, in {seen.hours} hour(s).")
    for verb, sign in (("Saves", 1), ("Adds", -1)):
        parts = [
            f"{format_usage(name, sign * saved)} of {name}"
            for name, saved in advice.saving.items()
            if sign * saved > 0
        ]
        parts += [
            f"{sign * saved:,f} {name} a month"
            for name, saved in advice.monthly_saving.items()
            if sign * saved > 0
        ]
        if parts:
            say(f"  {verb}, over {advice.pods:g} pod(s): {', '.join(parts)}.")
    if seen.killed_at_limit is not None:
        say("  It was OOM-killed.", "yellow")
    for note in advice.notes:
        say(f"  {note}", "yellow")
    if advice.command:
        say(f"  {advice.command}")
    say()


def _print_plan(advice: PlanAdvice) -> None:
    say(f"Account {advice.account}: refused {advice.refusals} times lately on plan {advice.plan}", "red")
    say(f"  It needs at least {', '.join(f'{path}={value}' for path, value in advice.needs.items())}.")
    say(f"  {advice.command}")
    say()


def _print_rest(found: Sequence[SizeAdvice], outcome: str) -> None:
    if found:
        say(f"{len(found)} {outcome}:")
        say_first(
            [f"{_name(advice)} ({advice.evidence.days} day(s) of samples)" for advice in found], MAX_NAMED
        )


def print_recommendations(found: Recommendations) -> None:
    sizes = [*found.resource_limits, *found.workloads]
    for account in found.accounts:
        _print_plan(account)
    rest: dict[Verdict, list[SizeAdvice]] = {Verdict.KEEP: [], Verdict.TOO_LITTLE_DATA: []}
    for advice in sorted(sizes, key=lambda advice: list(Verdict).index(advice.verdict)):
        if advice.verdict not in rest or (advice.notes and advice.verdict is Verdict.KEEP):
            _print_size(advice)
        else:
            rest[advice.verdict].append(advice)
    _print_rest(rest[Verdict.KEEP], "can stay as they are")
    _print_rest(rest[Verdict.TOO_LITTLE_DATA], "have too little data; shrinking takes seven full days")
    if not (sizes or found.accounts):
        say("No workload runs, so there is nothing to recommend.")
