"""The report for a terminal."""

from webhook.api.report import Report
from webhook.cli.output import say, table
from webhook.cli.render.accounts import print_quota
from webhook.cli.render.resources import print_pools
from webhook.cli.render.usage import print_containers
from webhook.model.formats import format_usage


def print_report(report: Report) -> None:
    say(f"{len(report.alerts)} alert(s)", "red" if report.alerts else "green")
    for alert in report.alerts:
        say(f"  {alert.subject}: {alert.resource} at {alert.percent:.0f}%, {alert.figures}")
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
