"""Which ResourceLimit a pod gets."""

from collections.abc import Sequence

from berth.model.account import AccountSpec
from berth.model.labels import is_object_name
from berth.model.names import ORCHESTRATOR_TYPE_LABEL, RESOURCE_LIMIT_KEY
from berth.model.pod import Pod
from berth.model.resource_limit import InvalidLimit, ResourceLimit, Template
from berth.policy.pod_policy import Reason, Reference, Violation


def template_name(pod: Pod) -> str | None:
    """The template ConfigMap that owns an orchestrator's pod."""
    if pod.metadata.labels.get(ORCHESTRATOR_TYPE_LABEL) != "mcp-server":
        return None
    owners = (each.name for each in pod.metadata.owner_references if each.kind == "ConfigMap")
    return next((name for name in owners if name.startswith("mt-") and is_object_name(name)), None)


def choose_reference(
    pod: Pod, account: AccountSpec | None, template: Template | None
) -> Reference | Violation | None:
    """The first of: the Account's rules, the pod's own choice, its template's, the Account's default."""
    metadata = pod.metadata
    for number, rule in enumerate(account.resource_limit_rules if account else (), start=1):
        if rule.selector.matches(metadata.labels):
            return Reference(rule.resource_limit, f"rule {number} of the Account")
    for kind, values in (("label", metadata.labels), ("annotation", metadata.annotations)):
        if RESOURCE_LIMIT_KEY in values:
            return Reference(values[RESOURCE_LIMIT_KEY], f"the pod's {kind} {RESOURCE_LIMIT_KEY}")
    if owner := template_name(pod):
        if template is None:
            return Violation(
                Reason.RESOURCE_LIMIT,
                f"The template {owner} that owns this pod was not found, so its ResourceLimit is unknown",
            )
        if template.limit_name:
            return Reference(template.limit_name, f"the template {owner}")
    if account and account.default_resource_limit:
        return Reference(account.default_resource_limit, "the Account's defaultResourceLimit")
    return None


def search_path(namespace: str, shared: Sequence[str], account: AccountSpec | None) -> list[str]:
    """Shared namespaces come first, so that a tenant cannot shadow an administrator's limit."""
    restricted = account is not None and account.allowed_resource_limits is not None
    return list(dict.fromkeys(shared if restricted else [*shared, namespace]))


def choose_limit(
    reference: Reference,
    account: AccountSpec | None,
    path: Sequence[str],
    found: Sequence[ResourceLimit | InvalidLimit],
) -> ResourceLimit | Violation:
    """Pick among the limits of that name which were `found` along `path`."""

    def refuse(cause: str) -> Violation:
        subject = f"ResourceLimit {reference.name[:260]!r}, named by {reference.via},"
        return Violation(Reason.RESOURCE_LIMIT, f"{subject} {cause}")

    allowed = account.allowed_resource_limits if account else None
    if allowed is not None and reference.name not in allowed:
        return refuse(f"is not among the Account's allowedResourceLimits ({', '.join(allowed) or 'none'})")
    for namespace in path:
        match [each for each in found if each.source.namespace == namespace]:
            case [ResourceLimit() as limit]:
                return limit
            case [InvalidLimit() as invalid]:
                return refuse(f"is invalid in ConfigMap {invalid.source}: {'; '.join(invalid.errors)}")
            case [first, second]:
                return refuse(f"exists in both forms, as {first.source} and {second.source}; delete one")
    return refuse(f"was not found in the namespaces {', '.join(path)}")
