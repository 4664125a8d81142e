"""What `explain` says of replacements."""

import time

from berth.api.common.surge import read_surge_use
from berth.api.common.wording import describe_surge_use
from berth.api.explain.findings import Finding, Reader
from berth.cluster import kinds
from berth.cluster.errors import unless_forbidden
from berth.model.formats import MAX_LISTED, format_since
from berth.model.names import SURGE_EXPIRED_REASON, WORKLOAD_ANNOTATION
from berth.policy.pod_policy import PodPolicy
from berth.policy.quota.surge import has_surge


async def surge_findings(reader: Reader, policy: PodPolicy, only: str | None = None) -> list[Finding]:
    """Of the whole account, or of `only` one workload, as NAMESPACE/KIND/NAME."""
    if policy.tenant is None or policy.allowance is None or not has_surge(policy.allowance):
        return []
    use = await read_surge_use(reader.overlay, policy.tenant.name, policy.allowance.surge)
    if use is None:
        reader.note("you may not read the account's surge record, so replacements are not shown")
        return []
    return [Finding("Surge", line) for line in describe_surge_use(use, time.time(), only)]


async def expiry_findings(
    reader: Reader, namespace: str, *, pod: str | None = None, workload: str | None = None
) -> list[Finding]:
    """The pods that Berth lately deleted when their surge ran out of time."""
    listed = reader.listing.all(kinds.EVENTS, namespace, fieldSelector=f"reason={SURGE_EXPIRED_REASON}")
    return [
        Finding(
            "Expired",
            f"{event.involved_object.name}, {format_since(event.last_timestamp)} ago: {event.message}",
        )
        for event in await unless_forbidden(listed) or ()
        if event.last_timestamp
        and pod in (None, event.involved_object.name)
        and workload in (None, event.metadata.annotations.get(WORKLOAD_ANNOTATION))
    ][-MAX_LISTED:]
