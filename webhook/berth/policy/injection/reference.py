"""Decides which ResourceLimit a pod gets, and finds which Plans and ResourceLimits are in use."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from berth.model.account import Account, AccountSpec
from berth.model.base import Key
from berth.model.core import Namespace
from berth.model.labels import is_object_name
from berth.model.names import DEFAULT_PLAN, ORCHESTRATOR_TYPE_LABEL, RESOURCE_LIMIT_KEY
from berth.model.pod import Pod
from berth.model.resource_limit import InvalidLimit, LimitConfigMap, ResourceLimit, Template
from berth.policy.pod_policy import Reason, Reference, Violation


def shares_limits(name: str, stored: Namespace | None, configured: Collection[str]) -> bool:
    """Whether the namespace `name` is shared: its ResourceLimits are available to every tenant's pods.

    An account's namespace is never shared, even if `configured` lists it, or its tenant could size and place
    other tenants' pods.
    """
    return name in configured and (stored is None or stored.account is None)


def template_name(pod: Pod) -> str | None:
    """Returns the name of the template ConfigMap that owns a pod made by the MCP orchestrator, or None."""
    if pod.metadata.labels.get(ORCHESTRATOR_TYPE_LABEL) != "mcp-server":
        return None
    owners = (owner.name for owner in pod.metadata.owner_references if owner.kind == "ConfigMap")
    return next((name for name in owners if name.startswith("mt-") and is_object_name(name)), None)


def choose_reference(
    pod: Pod, account: AccountSpec | None, template: Template | None
) -> Reference | Violation | None:
    """Returns the name of the pod's ResourceLimit and where that name came from, or None if it gets none.

    The first match wins: the Account's rules, the pod's label or annotation, its template, then the Account's
    default. Returns a Violation if the pod's template is needed but missing.
    """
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
    """Lists the namespaces to search for a pod's ResourceLimit, in order.

    The shared namespaces come first, so that no tenant can shadow their ResourceLimits.
    """
    restricted = account is not None and account.allowed_resource_limits is not None
    return list(dict.fromkeys(shared if restricted else [*shared, namespace]))


def choose_limit(
    reference: Reference,
    account: AccountSpec | None,
    path: Sequence[str],
    found: Sequence[ResourceLimit | InvalidLimit],
) -> ResourceLimit | Violation:
    """Returns the ResourceLimit from `found` whose namespace comes first in the search order `path`.

    Returns a Violation if the limit that `reference` names is not allowed, missing, invalid or defined twice.
    """

    def refuse(cause: str) -> Violation:
        subject = f"ResourceLimit {reference.name[:260]!r}, named by {reference.via},"
        return Violation(Reason.RESOURCE_LIMIT, f"{subject} {cause}")

    allowed = account.allowed_resource_limits if account else None
    if allowed is not None and reference.name not in allowed:
        return refuse(f"is not among the Account's allowedResourceLimits ({', '.join(allowed) or 'none'})")
    for namespace in path:
        match [candidate for candidate in found if candidate.source.namespace == namespace]:
            case [ResourceLimit() as limit]:
                return limit
            case [InvalidLimit() as invalid]:
                return refuse(f"is invalid in ConfigMap {invalid.source}: {'; '.join(invalid.errors)}")
            case [first, second]:
                return refuse(f"exists in both forms, as {first.source} and {second.source}; delete one")
    return refuse(f"was not found in the namespaces {', '.join(path)}")


def plans_in_use(accounts: Iterable[Account], namespaces: Iterable[Namespace]) -> Counter[str]:
    """Counts the accounts on each plan.

    An account that a namespace's label names, but that has no Account object, counts under the default plan.
    """
    plan_of = {namespace.account: DEFAULT_PLAN for namespace in namespaces if namespace.account}
    return Counter((plan_of | {account.name: account.spec.plan for account in accounts}).values())


def dependants(
    limits: Iterable[LimitConfigMap],
    accounts: Iterable[Account],
    templates: Iterable[Template],
    namespaces: Iterable[Namespace],
    configured: Sequence[str],
) -> dict[Key, list[str]]:
    """Maps each ResourceLimit's ConfigMap to the Accounts and pod templates that refer to it.

    `configured` lists the namespaces whose ResourceLimits are meant to be shared with all tenants.
    """
    places = {place.name: place for place in namespaces}
    shared = [name for name in configured if shares_limits(name, places.get(name), configured)]
    members: defaultdict[str | None, list[str]] = defaultdict(list)
    for known in places.values():
        members[known.account].append(known.name)
    named: defaultdict[tuple[str, str], list[Key]] = defaultdict(list)
    for limit in limits:
        place = places.get(limit.metadata.namespace)
        # Holding a limit in a namespace that is being deleted would hold the namespace for ever.
        if limit.form and not (place and place.metadata.deletion_timestamp):
            named[limit.metadata.namespace, limit.limit_name].append(limit.key)

    found: defaultdict[Key, set[str]] = defaultdict(set)

    def refer(dependant: str, name: str | None, path: Sequence[str]) -> None:
        for key in next((named[place, name] for place in path if name and (place, name) in named), ()):
            found[key].add(dependant)

    specs = {account.name: account.spec for account in accounts}
    for account, spec in specs.items():
        for name in {
            spec.default_resource_limit,
            *(rule.resource_limit for rule in spec.resource_limit_rules),
        }:
            for namespace in members[account] or [""]:
                refer(f"Account {account}", name, search_path(namespace, shared, spec))
    for template in templates:
        place = places.get(template.metadata.namespace)
        path = search_path(
            template.metadata.namespace, shared, specs.get(place.account or "") if place else None
        )
        refer(f"template {template.key}", template.limit_name, path)
    return {key: sorted(names) for key, names in found.items()}
