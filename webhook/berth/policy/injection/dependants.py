"""Which Accounts and templates depend on which ResourceLimits and Plans."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from berth.model.account import Account
from berth.model.base import Key
from berth.model.core import Namespace
from berth.model.names import DEFAULT_PLAN
from berth.model.resource_limit import LimitConfigMap, Template
from berth.policy.injection.reference import search_path
from berth.policy.injection.sharing import shares_limits


def plans_in_use(accounts: Iterable[Account], namespaces: Iterable[Namespace]) -> Counter[str]:
    """How many accounts are on each plan. One that only a namespace names is on the default plan."""
    plan_of = {namespace.account: DEFAULT_PLAN for namespace in namespaces if namespace.account}
    return Counter((plan_of | {account.name: account.spec.plan for account in accounts}).values())


def dependants(
    limits: Iterable[LimitConfigMap],
    accounts: Iterable[Account],
    templates: Iterable[Template],
    namespaces: Iterable[Namespace],
    configured: Sequence[str],
) -> dict[Key, list[str]]:
    """By ConfigMap. A reference holds the limit that it resolves to, not every limit of that name.

    `configured` are the namespaces that are set to be shared.
    """
    places = {each.name: each for each in namespaces}
    shared = [name for name in configured if shares_limits(name, places.get(name), configured)]
    members: defaultdict[str | None, list[str]] = defaultdict(list)
    for each in places.values():
        members[each.account].append(each.name)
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

    specs = {each.name: each.spec for each in accounts}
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
