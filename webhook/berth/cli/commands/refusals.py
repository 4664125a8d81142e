"""`berth refusals`."""

from berth.api.berth import Berth
from berth.cli.base import even_if_incomplete, with_berth
from berth.cli.flags import AllNamespaces, Namespace
from berth.cli.output import Output, complain, emit, table
from berth.model.formats import format_since


@with_berth
async def refusals(
    berth: Berth, namespace: Namespace = None, all_namespaces: AllNamespaces = False, output: Output = None
) -> None:
    """List recent refusals, and those that observe mode held back."""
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
