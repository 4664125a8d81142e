"""`berth bill`."""

from enum import StrEnum
from typing import Annotated

import typer
from typer import Option

from berth.api.berth import Berth
from berth.cli.base import even_if_incomplete, with_berth
from berth.cli.output import Format, emit, say
from berth.cli.render.bills import as_csv, as_page, print_bill
from berth.cli.render.pages import write_page
from berth.model.errors import BadInput


class BillFormat(StrEnum):
    JSON = "json"
    YAML = "yaml"
    CSV = "csv"


@with_berth
async def bill(
    berth: Berth,
    account: Annotated[str | None, Option(help="Only this account.", show_default=False)] = None,
    month: Annotated[
        str | None, Option(metavar="YYYY-MM", help="In UTC. Default: this month.", show_default=False)
    ] = None,
    html: Annotated[
        str | None, Option(metavar="FILE", help="Write a printable statement here; - is standard output.")
    ] = None,
    output: Annotated[
        BillFormat | None,
        Option("--output", "-o", help="Print data for scripts or spreadsheets.", show_default=False),
    ] = None,
) -> None:
    """What accounts held in a month, what that costs, and a projection to the month's end."""
    if html == "-" and output:
        raise BadInput("--html - and -o would both write to standard output")
    async with even_if_incomplete(berth.bill(account, month=month)) as found:
        if html:
            write_page(as_page(found), html)
        if output is BillFormat.CSV:
            typer.echo(as_csv(found), nl=False)
        elif output:
            emit(found.to_json(), Format(output))
        elif not html:
            print_bill(found)
        elif html != "-":
            say(f"Wrote {html}")
