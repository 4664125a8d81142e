"""`berth report`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from webhook.cli.base import BadInput, with_client
from webhook.cli.output import Output, emit, say, table
from webhook.cli.quota_view import print_quota
from webhook.cli.render.resources import print_pools
from webhook.cli.report_data import Report, gather_report
from webhook.cli.report_page import render
from webhook.cli.usage_view import print_containers
from webhook.cluster.client import Client
from webhook.model.formats import format_usage


def _print(found: Report) -> None:
    alerts, oversized = found.alerts(), found.oversized()
    say(f"{len(alerts)} alert(s)", "red" if alerts else "green")
    for alert in alerts:
        say(f"  {alert.subject}: {alert.resource} at {alert.percent:.0f}%, {alert.figures}")
    for each in found.accounts:
        say()
        print_quota(each.account, each.plan)
        if each.containers:
            say()
            print_containers(each.containers)
    if found.pools:
        say()
        print_pools(found.pools)
    if oversized:
        say()
        say("Limits far above real use")
        rows = (
            [
                each.container,
                each.resource,
                *(format_usage(each.resource, value) for value in (each.limit, each.peak)),
                each.hours,
            ]
            for each in oversized
        )
        table(["container", "resource", "limit", "peak", "hours"], rows)


@with_client
async def report(
    client: Client,
    account: Annotated[str | None, Option(help="Only this account.", show_default=False)] = None,
    html: Annotated[
        str | None, Option(metavar="FILE", help="Write one self-contained page here; - is standard output.")
    ] = None,
    output: Output = None,
) -> None:
    """Accounts against their plans, real use, alerts and resource pools. For administrators."""
    if html == "-" and output:
        raise BadInput("--html - and -o would both write to standard output")
    found = await gather_report(client, account)
    if html == "-":
        sys.stdout.buffer.write(render(found).encode())
        return
    if html:
        try:
            Path(html).write_text(render(found), encoding="utf-8")
        except OSError as error:
            raise BadInput(f"{html}: {error.strerror}") from None
    if output:
        emit(found.to_json(), output)
    elif html:
        say(f"Wrote {html}")
    else:
        _print(found)
