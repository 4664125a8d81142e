"""What a change would mean for existing pods."""

from collections.abc import Sequence

from berth.api.common.simulation import Impact
from berth.cli.output import say
from berth.model.formats import listed


def print_impacts(impacts: Sequence[Impact], of: int | None = None) -> None:
    """With `of`, the number of all pods, `impacts` holds only those that would be refused."""
    refused = [impact for impact in impacts if impact.refusal]
    changed = [impact for impact in impacts if impact.changes and not impact.refusal]
    counts = f"{len(refused)} would be refused" + ("" if of else f" and {len(changed)} changed")
    say(f"Of {of or len(impacts)} existing pod(s), if made again under enforcement, {counts}.")
    for impact in refused:
        say(f"  {impact.namespace}/{impact.pod} would be refused. {impact.refusal}", "red")
    for impact in changed:
        say(f"  {impact.namespace}/{impact.pod} would be changed at {listed(impact.changes)}")
