"""Reading ResourceLimits and their dependants from the cluster itself."""

from collections.abc import Sequence

from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.model.base import Key
from webhook.model.resource_limit import TEMPLATE_SELECTOR, Form, LimitConfigMap
from webhook.policy.injection.dependants import dependants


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


async def read_dependants(client: Client, shared: Sequence[str]) -> dict[Key, list[str]]:
    return dependants(
        await list_limits(client),
        await client.list(kinds.ACCOUNTS),
        await client.list(kinds.TEMPLATES, labelSelector=TEMPLATE_SELECTOR),
        await client.list(kinds.NAMESPACES),
        shared,
    )
