"""`berth report`."""

from typing import Annotated

from typer import Option

from berth.api.berth import Berth
from berth.cli.base import even_if_incomplete
from berth.cli.output import Output, emit, say
from berth.cli.render.pages import write_page
from berth.cli.render.report import print_report
from berth.cli.render.report_page import as_page
from berth.cli.settings import with_berth_as_installed
from berth.model.errors import BadInput


@with_berth_as_installed
async def report(
    berth: Berth,
    account: Annotated[str | None, Option(help="Only this account.", show_default=False)] = None,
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
            write_page(as_page(found), html)
        if output:
            emit(found.to_json(), output)
        elif not html:
            print_report(found)
        elif html != "-":
            say(f"Wrote {html}")
