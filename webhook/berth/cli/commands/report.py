"""`berth report`, `berth recommend` and `berth bill`."""

from typing import Annotated, Literal

from typer import Option, echo

from berth.api.berth import Berth
from berth.cli.base import even_if_incomplete, with_berth, with_berth_as_installed
from berth.cli.output import Format, Output, emit, say, show, warn
from berth.cli.render.bills import as_csv, bill_page, caveats, print_bill
from berth.cli.render.pages import write_page
from berth.cli.render.recommendations import print_recommendations
from berth.cli.render.report import print_report, report_page
from berth.model.errors import BadInput

Account = Annotated[str | None, Option(help="Only this account.")]


@with_berth_as_installed
async def report(
    berth: Berth,
    account: Account = None,
    html: Annotated[
        str | None, Option(metavar="FILE", help="Write one self-contained page here; - is standard output.")
    ] = None,
    output: Output = None,
) -> None:
    """Accounts against their plans, real use, alerts and resource pools. A tenant gets its own account."""
    if html == "-" and output:
        raise BadInput("--html - and -o would both write to standard output")
    async with even_if_incomplete(berth.report(account)) as found:
        if html:
            write_page(report_page(found), html)
        if output:
            emit(found.to_json(), output)
        elif not html:
            print_report(found)
        elif html != "-":
            say(f"Wrote {html}")


@with_berth_as_installed
async def recommend(
    berth: Berth,
    account: Account = None,
    output: Output = None,
) -> None:
    """Sizes that fit what workloads really used, and plans for accounts that keep being refused."""
    async with even_if_incomplete(berth.recommend(account)) as found:
        show(found, output, print_recommendations)


@with_berth
async def bill(
    berth: Berth,
    account: Account = None,
    month: Annotated[str | None, Option(metavar="YYYY-MM", help="In UTC. Default: this month.")] = None,
    by: Annotated[Literal["namespace"] | None, Option(help="Split each line among the namespaces.")] = None,
    html: Annotated[
        str | None, Option(metavar="FILE", help="Write a printable statement here; - is standard output.")
    ] = None,
    issuer: Annotated[
        str | None, Option(metavar="NAME", envvar="BERTH_ISSUER", help="Who the page of --html is from.")
    ] = None,
    output: Annotated[
        Literal["json", "yaml", "csv"] | None,
        Option("--output", "-o", help="Print data for scripts or spreadsheets."),
    ] = None,
) -> None:
    """What accounts held in a month, what that costs, and a projection to the month's end."""
    if html == "-" and output:
        raise BadInput("--html - and -o would both write to standard output")
    async with even_if_incomplete(berth.bill(account, month=month, by=by)) as found:
        warn(caveats(found))
        if html:
            write_page(bill_page(found, issuer), html)
        if output == "csv":
            echo(as_csv(found), nl=False)
        elif output:
            emit(found.to_json(), Format(output))
        elif not html:
            print_bill(found)
        elif html != "-":
            say(f"Wrote {html}")
