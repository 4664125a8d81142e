"""`berth recommend`."""

from typing import Annotated

from typer import Option

from berth.api.berth import Berth
from berth.cli.base import even_if_incomplete
from berth.cli.output import Output, show
from berth.cli.render.recommendations import print_recommendations
from berth.cli.settings import with_berth_as_installed


@with_berth_as_installed
async def recommend(
    berth: Berth,
    account: Annotated[str | None, Option(help="Only this account.", show_default=False)] = None,
    output: Output = None,
) -> None:
    """Sizes that fit what workloads really used, and plans for accounts that keep being refused."""
    async with even_if_incomplete(berth.recommend(account)) as found:
        show(found, output, print_recommendations)
