"""`berth explain`."""

from typing import Annotated

from typer import Argument

from berth.api.berth import Berth
from berth.api.explain.findings import Explanation
from berth.cli.flags import Namespace
from berth.cli.output import Output, say, show
from berth.cli.settings import with_berth_as_installed


def _print(explanation: Explanation) -> None:
    say(explanation.subject + (f" in {explanation.namespace}" if explanation.namespace else ""))
    for finding in explanation.findings:
        say(f"  {finding.topic + ':':<15}{finding.text}")


@with_berth_as_installed
async def explain(
    berth: Berth,
    subject: Annotated[
        str,
        Argument(
            metavar="POD | KIND/NAME",
            help="A pod, a workload such as deploy/web, or account/NAME.",
            show_default=False,
        ),
    ],
    namespace: Namespace = None,
    output: Output = None,
) -> None:
    """Say why a pod, a workload or an account's pods were changed, are refused, wait or fail."""
    show(await berth.explain(subject, namespace=namespace), output, _print)
