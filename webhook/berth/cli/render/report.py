"""The report, for a terminal or as one page."""

from decimal import Decimal

from berth.api.report import IDLE_SHARE, Report
from berth.cli.output import say, table
from berth.cli.render.accounts import print_quota
from berth.cli.render.pages import render
from berth.cli.render.resources import print_pools
from berth.cli.render.usage import print_containers
from berth.model import formats
from berth.model.formats import format_age, format_usage
from berth.usage.usage import ContainerUsage

MAX_LINES = 20


def _print_list(heading: str, lines: list[str]) -> None:
    say(f"{len(lines)} {heading}", "red" if lines else "green")
    for line in lines[:MAX_LINES]:
        say(f"  {line}")
    if len(lines) > MAX_LINES:
        say(f"  and {len(lines) - MAX_LINES} more, which -o json lists")


def print_report(report: Report) -> None:
    refused = [
        f"{each.quota.name}: {each.refusals} time(s). {each.last_refusal}"
        for each in report.accounts
        if each.refusals
    ]
    rising = [
        f"{each.container}: {each.resource} in {format_age(each.seconds_left)}, {each.figures}"
        for each in report.rising
    ]
    if refused:
        _print_list("account(s) refused lately", refused)
    if rising:
        _print_list("on course for a limit", rising)
    _print_list(
        "alert(s)",
        [f"{each.subject}: {each.resource} at {each.percent:.0f}%, {each.figures}" for each in report.alerts],
    )
    if report.outdated_pods:
        outdated = [f"{limit}: {count} running pod(s)" for limit, count in report.outdated_pods.items()]
        _print_list(
            "ResourceLimit(s) that pods lack, or have an earlier version of; see berth limit sync", outdated
        )
    for account in report.accounts:
        say()
        print_quota(account.quota)
        if account.usage.containers:
            say()
            print_containers(account.usage.containers)
    if report.pools:
        say()
        print_pools(report.pools)
    if report.oversized:
        say()
        say("Limits far above real use")
        rows = (
            [
                row.container,
                row.resource,
                *(format_usage(row.resource, size) for size in (row.limit, row.peak)),
                row.hours,
            ]
            for row in report.oversized
        )
        table(["container", "resource", "limit", "peak", "hours"], rows)


_TITLES = {"cpu": "CPU", "memory": "Memory", "disk": "Disk", "pods": "Pods", "storage": "Storage"}


def _allocated(resource: str, value: Decimal) -> str:
    return formats.format_limit(resource, formats.in_thousandths(value))


def _fullest_first(containers: tuple[ContainerUsage, ...]) -> list[ContainerUsage]:
    return sorted(
        containers, key=lambda each: -max(measure.percent or 0 for measure in each.measures.values())
    )


def report_page(report: Report) -> str:
    return render(
        "report.html",
        report=report,
        idle_share=IDLE_SHARE,
        title_of=lambda resource: _TITLES.get(resource, resource),
        allocated=_allocated,
        fullest_first=_fullest_first,
        usage=formats.format_usage,
        count=formats.format_count,
        age=formats.format_age,
    )
