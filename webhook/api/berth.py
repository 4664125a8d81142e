"""The entry to the API."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from webhook.api.arguments import checked, distinct_names
from webhook.api.bills import Bill, read_bill
from webhook.api.resources import Resources
from webhook.cluster.client import Client, connect
from webhook.cluster.credentials import Target
from webhook.cluster.resolve import Settings
from webhook.model.labels import check_object_name
from webhook.model.names import SCHEDULER, SHARED_NAMESPACES


def _settings(shared_namespaces: Iterable[str], scheduler_name: str) -> Settings:
    names = distinct_names(shared_namespaces, "shared_namespaces")
    return Settings(
        tuple(checked(check_object_name, name) for name in names), checked(check_object_name, scheduler_name)
    )


class Berth:
    """A connection to a cluster that has Berth. It acts with the caller's own rights, and caches nothing."""

    def __init__(self, client: Client, settings: Settings | None = None) -> None:
        """Not public: use `connect`."""
        self._client = client
        self.resources = Resources(client)

    @classmethod
    @asynccontextmanager
    async def connect(
        cls,
        *,
        kubeconfig: str | None = None,
        context: str | None = None,
        shared_namespaces: Iterable[str] = SHARED_NAMESPACES,
        scheduler_name: str = SCHEDULER,
    ) -> AsyncIterator["Berth"]:
        """Find the cluster as kubectl does, or in a pod use its ServiceAccount.

        Give the last two if Berth was installed with other values, so that answers agree with admission's.
        """
        settings = _settings(shared_namespaces, scheduler_name)
        async with connect(Target(kubeconfig, context)) as client:
            yield cls(client, settings)

    async def bill(self, account: str | None = None, *, month: str | None = None) -> Bill:
        """One account's month, or every account's. `month` is such as "2027-01", and by default this one."""
        return await read_bill(self._client, account, month)
