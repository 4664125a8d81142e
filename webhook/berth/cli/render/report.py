"""Rendering `berth report` as text for a terminal, or as one HTML page."""

from decimal import Decimal

from berth.api.report import IDLE_SHARE, Report
from berth.cli.output import say, say_first, table
from berth.cli.render.accounts import describe_overrun, print_quota
from berth.cli.render.pages import render
from berth.cli.render.resources import print_pools
from berth.cli.render.usage import print_containers
from berth.model.formats import format_age, format_count, format_limit, format_usage, in_thousandths
from berth.usage.usage import ContainerUsage

_TITLES = {"cpu": "CPU", "memory": "Memory", "disk": "Disk", "pods": "Pods", "storage": "Storage"}

MAX_LINES = 20


def _print_list(heading: str, lines: list[str]) -> None:
    say(f"{len(lines)} {heading}", "red" if lines else "green")
    say_first(lines, MAX_LINES)


def print_report(report: Report) -> None:
    refused = [
        f"{account.quota.name}: {account.refusals} time(s). {account.last_refusal}"
        for account in report.accounts
        if account.refusals
    ]
    rising = [
        f"{item.container}: {item.resource} in {format_age(item.seconds_left)}, {item.figures}"
        for item in report.rising
    ]
    if refused:
        _print_list("account(s) refused lately", refused)
    if report.over_plan:
        over = [f"{quota.name}: {describe_overrun(quota)}" for quota in report.over_plan]
        _print_list("account(s) over their plan; see berth account trim", over)
    if rising:
        _print_list("on course for a limit", rising)
    _print_list(
        "alert(s)",
        [
            f"{alert.subject}: {alert.resource} at {alert.percent:.0f}%, {alert.figures}"
            for alert in report.alerts
        ],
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


def _allocated(resource: str, value: Decimal) -> str:
    return format_limit(resource, in_thousandths(value))


def _fullest_first(containers: tuple[ContainerUsage, ...]) -> list[ContainerUsage]:
    return sorted(
        containers, key=lambda usage: -max(measure.percent or 0 for measure in usage.measures.values())
    )


def report_page(report: Report) -> str:
    return render(
        "report.html",
        report=report,
        idle_share=IDLE_SHARE,
        title_of=lambda resource: _TITLES.get(resource, resource),
        allocated=_allocated,
        overrun=describe_overrun,
        fullest_first=_fullest_first,
        usage=format_usage,
        count=format_count,
        age=format_age,
    )
