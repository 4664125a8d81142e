"""Predicts whether pods that use a ResourceLimit could still be admitted and scheduled after it changes."""

from collections.abc import Iterator, Sequence

from berth.model.affinity import Toleration
from berth.model.core import Node
from berth.model.names import SIZES
from berth.model.pod import Container, Pod, PodSpec
from berth.model.quantity import Amounts, total
from berth.model.resource_limit import ResourceLimit
from berth.policy.charge import demand
from berth.policy.injection.inject import impose
from berth.policy.injection.server import size_server
from berth.policy.pod_policy import PodPolicy, Reason, Violation
from berth.policy.queue.dead_ends import Offers, is_quick_to_match, unmatched, unservable
from berth.policy.quota.judge import judge_pod

# Given a limit, it stands for every pod that gets that limit.
_BARE_POD = Pod(spec=PodSpec(containers=(Container(name="server"),)))


def limit_dead_ends(limit: ResourceLimit, nodes: Sequence[Node], offers: Offers) -> list[str]:
    """Lists the reasons why pods with this ResourceLimit could never be scheduled, ignoring node taints."""
    pod = impose(_BARE_POD, PodPolicy(limit=limit)).pod.with_spec(
        tolerations=(Toleration(operator="Exists"),)
    )
    no_node = unmatched(pod, nodes if is_quick_to_match(pod, nodes) else ())
    return [*filter(None, [no_node]), *unservable(demand(pod), offers)]


def limit_violations(
    limit: ResourceLimit, policy: PodPolicy, used: Amounts, servers: Sequence[Amounts]
) -> Iterator[Violation]:
    """Yields the reasons why an account's pods would be refused if recreated with this ResourceLimit.

    `servers` has the present limits of each container in the account that the ResourceLimit would resize.
    """
    if policy.allowance is None:
        return
    sizes = {resource: size for size, resource in SIZES.items()}
    changes = (
        {sizes[name]: value - server.get(name, 0) for name, value in limit.limits.items() if name in sizes}
        for server in servers
    )
    verdict = judge_pod(size_server(_BARE_POD, limit)[0], PodPolicy(tenant=policy.tenant))
    verdict = verdict.against_totals(policy.allowance, used, total([used, *changes]))
    # What the limit leaves unset comes from each pod's manifest or from the plan's defaults.
    yield from (violation for violation in verdict.violations if violation.reason is not Reason.NOT_APPLIED)
