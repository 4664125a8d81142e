"""Reading ResourceLimits and their dependants from the cluster itself."""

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
    """In both forms, by namespace and name."""
    selectors = [",".join(filter(None, (form.selector, query))) for form in Form]
    found = {
        each.key: each
        for selector in selectors
        for each in await client.list(kinds.LIMITS, namespace, labelSelector=selector)
        if each.form
    }
    return sorted(found.values(), key=lambda each: (each.metadata.namespace, each.limit_name, each.name))


async def read_dependants(
    client: Client, shared: Sequence[str], names: Collection[str] | None = None
) -> dict[Key, list[str]]:
    """Of the limits called one of `names`, or of all. Tenants can make any number, so a server names some."""
    limits = [
        trimmed_limit(each).but(data={})
        for form in Form
        async for each in client.each(kinds.LIMITS, labelSelector=form.selector)
        if names is None or each.limit_name in names
    ]
    templates: defaultdict[tuple[str, str], list[Template]] = defaultdict(list)
    async for each in client.each(kinds.TEMPLATES, labelSelector=TEMPLATE_SELECTOR):
        name = each.limit_name or ""
        if (names is None or name in names) and len(templates[each.metadata.namespace, name]) < MAX_NAMED:
            templates[each.metadata.namespace, name].append(trimmed_template(each))
    return dependants(
        {each.key: each for each in limits}.values(),
        await client.list(kinds.ACCOUNTS),
        chain.from_iterable(templates.values()),
        [trimmed_namespace(each) async for each in client.each(kinds.NAMESPACES)],
        shared,
    )
