"""`berth explain` and `berth refusals`."""

from typing import Annotated

from typer import Argument

from berth.api.berth import Berth
from berth.api.explain.findings import Explanation
from berth.cli.base import even_if_incomplete, with_berth, with_berth_as_installed
from berth.cli.flags import AllNamespaces, Namespace
from berth.cli.output import Output, complain, emit, say, show, table
from berth.model.formats import format_since


def _print(explanation: Explanation) -> None:
    say(explanation.subject + (f" in {explanation.namespace}" if explanation.namespace else ""))
    for finding in explanation.findings:
        say(f"  {finding.topic + ':':<15}{finding.text}")


@with_berth_as_installed
async def explain(
    berth: Berth,
    subject: Annotated[
        str,
        Argument(metavar="POD | KIND/NAME", help="A pod, a workload such as deploy/web, or account/NAME."),
    ],
    namespace: Namespace = None,
    output: Output = None,
) -> None:
    """Say why a pod, a workload or an account's pods were changed, are refused, wait or fail."""
    show(await berth.explain(subject, namespace=namespace), output, _print)


@with_berth
async def refusals(
    berth: Berth, namespace: Namespace = None, all_namespaces: AllNamespaces = False, output: Output = None
) -> None:
    """List recent refusals, including what would have been refused but for observe mode."""
    async with even_if_incomplete(
        berth.refusals(namespace=namespace, all_namespaces=all_namespaces)
    ) as found:
        if output:
            emit([refusal.to_json() for refusal in found], output)
        elif found:
            rows = (
                [row.namespace, row.subject, row.verdict, row.count, format_since(row.last_seen), row.message]
                for row in found
            )
            table(["namespace", "object", "verdict", "count", "last seen", "message"], rows)
        elif all_namespaces:
            complain("No recent refusals in any namespace.")
        else:
            complain(f"No recent refusals in the namespace {namespace or berth.namespace}; -A shows all.")
