"""Checking the ResourceLimits that an Account names."""

from collections.abc import Sequence

from berth.api.common.overlay import Overlay
from berth.cluster.resolve import Settings, find_limit
from berth.model.account import AccountSpec
from berth.policy.injection.reference import search_path
from berth.policy.pod_policy import Reference, Violation


async def limit_faults(
    overlay: Overlay, spec: AccountSpec, namespaces: Sequence[str], settings: Settings
) -> list[str]:
    """For each limit that the Account names, why admission would refuse a pod that got it."""
    references = [
        *(
            Reference(rule.resource_limit, f"rule {number} of the Account")
            for number, rule in enumerate(spec.resource_limit_rules, start=1)
        ),
        Reference(spec.default_resource_limit or "", "the Account's defaultResourceLimit"),
        *(
            Reference(name, "the Account's allowedResourceLimits")
            for name in spec.allowed_resource_limits or ()
        ),
    ]
    faults: dict[str, str] = {}
    for reference in (reference for reference in references if reference.name):
        for namespace in namespaces or settings.shared_namespaces[:1]:
            chosen = await find_limit(overlay, reference, namespace, spec, settings)
            path = search_path(namespace, settings.shared_namespaces, spec)
            # A limit that looks absent may be in a namespace that the caller may not read.
            if isinstance(chosen, Violation) and overlay.hidden.isdisjoint(path):
                faults.setdefault(reference.name, chosen.message)
    return list(faults.values())
