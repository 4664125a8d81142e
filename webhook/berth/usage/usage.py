"""What containers really use."""

from collections.abc import Iterable, Mapping
from typing import Any

from berth.api.common.overlay import Overlay
from berth.api.common.quota import namespaces_of, own_account
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import unless_forbidden
from berth.cluster.listing import Listing
from berth.model.errors import NotFound
from berth.model.usage import usage_name
from berth.policy.injection.server import server_name
from berth.usage.containers import AccountUsage, ContainerUsage, usage_of_pod, usage_of_pods
from berth.usage.samples import NOT_FOUND, Recording, record_samples


class Usage:
    """`berth.usage`. What the caller may not read looks just like what is absent."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def of_pod(
        self,
        name: str,
        *,
        namespace: str | None = None,
        container: str | None = None,
        account: str | None = None,
    ) -> tuple[ContainerUsage, ...]:
        """Its containers, the server first. With `account`, a pod of another account is not found."""
        client, namespace = self._client, namespace or self._client.namespace

        async def read() -> list[ContainerUsage]:
            pod = await client.get(kinds.PODS, name, namespace)
            home = await unless_forbidden(client.get(kinds.NAMESPACES, namespace))
            owner = home.account if home else None
            if pod is None or account not in (None, owner):
                return []
            stored = await client.get(kinds.POD_USAGES, usage_name(pod.name, pod.metadata.uid), namespace)
            return sorted(usage_of_pod(pod, owner, stored), key=lambda usage: usage.name != server_name(pod))

        readable = await unless_forbidden(read()) or []
        if found := tuple(usage for usage in readable if container in (None, usage.name)):
            return found
        raise NotFound(NOT_FOUND)

    async def of_account(
        self, name: str | None = None, *, namespace: str | None = None, container: str | None = None
    ) -> AccountUsage:
        """Without a name, the account of the caller's namespace. The other two narrow the answer."""
        name = name or await own_account(self._client)
        if await unless_forbidden(self._client.get(kinds.ACCOUNTS, name)) is None:
            raise NotFound(f"there is no Account {name!r} that you may read")
        listing, found = Listing(self._client), list[ContainerUsage]()
        for member in await namespaces_of(Overlay(self._client), name):
            if namespace in (None, member):
                stored = {usage.key: usage async for usage in listing.each(kinds.POD_USAGES, member)}
                found += usage_of_pods(await listing.all(kinds.PODS, member), name, stored)
        wanted = tuple(usage for usage in found if container in (None, usage.name))
        return await listing.complete(AccountUsage(name, wanted))

    async def record(self, samples: Iterable[Mapping[str, Any] | bytes]) -> Recording:
        """Store samples, each an object or a line of JSON. A bad one is refused, and the others are kept."""
        return await record_samples(self._client, list(samples))
