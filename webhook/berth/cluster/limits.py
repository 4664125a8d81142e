"""Reading ResourceLimits, and the Accounts and templates that use them, from the API server."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import chain

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.trimming import trimmed_limit, trimmed_namespace, trimmed_template
from berth.model.base import Key
from berth.model.resource_limit import TEMPLATE_SELECTOR, Form, LimitConfigMap, Template
from berth.policy.injection.reference import dependants

# Of one namespace's templates that use one limit.
MAX_NAMED = 20


async def list_limits(client: Client, namespace: str = "", query: str = "") -> list[LimitConfigMap]:
    """List the ConfigMaps of ResourceLimits, in both forms, sorted by namespace and name.

    `query` is a label selector. An empty `namespace` means all namespaces.
    """
    selectors = [",".join(filter(None, (form.selector, query))) for form in Form]
    found = {
        limit.key: limit
        for selector in selectors
        for limit in await client.list(kinds.LIMITS, namespace, labelSelector=selector)
        if limit.form
    }
    return sorted(found.values(), key=lambda limit: (limit.metadata.namespace, limit.limit_name, limit.name))


async def read_dependants(
    client: Client, shared: Sequence[str], names: Collection[str] | None = None
) -> dict[Key, list[str]]:
    """Map each ResourceLimit in `names`, or every one, to the Accounts and templates that use it.

    At most 20 templates are named for each limit and namespace. `shared` lists the shared namespaces.
    """
    limits = {
        limit.key: trimmed_limit(limit).but(data={})
        for form in Form
        async for limit in client.each(kinds.LIMITS, labelSelector=form.selector)
        if names is None or limit.limit_name in names
    }
    templates: defaultdict[tuple[str, str], list[Template]] = defaultdict(list)
    async for template in client.each(kinds.TEMPLATES, labelSelector=TEMPLATE_SELECTOR):
        name, namespace = template.limit_name or "", template.metadata.namespace
        if (names is None or name in names) and len(templates[namespace, name]) < MAX_NAMED:
            templates[namespace, name].append(trimmed_template(template))
    return dependants(
        limits.values(),
        await client.list(kinds.ACCOUNTS),
        chain.from_iterable(templates.values()),
        [trimmed_namespace(namespace) async for namespace in client.each(kinds.NAMESPACES)],
        shared,
    )
