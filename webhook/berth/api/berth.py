"""`Berth`, the entry point of the Python API. Most parts are imported on first use, to start quickly."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cached_property
from os import PathLike, fspath
from typing import TYPE_CHECKING, Literal

from berth.api.accounts.accounts import Accounts
from berth.api.check.checker import Checker
from berth.api.common.arguments import checked, distinct_names
from berth.api.common.inventory import Refusal, recent_refusals
from berth.cluster.client import Client
from berth.cluster.credentials import Target
from berth.cluster.installation import connect_to_berth, published_settings
from berth.cluster.listing import Listing
from berth.cluster.resolve import Settings
from berth.model.labels import check_object_name

if TYPE_CHECKING:
    from berth.api.explain.findings import Explanation
    from berth.api.limits.limits import Limits
    from berth.api.report import Report
    from berth.api.resources.resources import Resources
    from berth.billing.bills import Bill
    from berth.usage.rightsizing.advice import Recommendations
    from berth.usage.usage import Usage


def _overridden(
    settings: Settings, shared_namespaces: Iterable[str] | None, scheduler_name: str | None
) -> Settings:
    if shared_namespaces is not None:
        names = distinct_names(shared_namespaces, "shared_namespaces")
        shared = tuple(checked(check_object_name, name) for name in names)
        settings = replace(settings, shared_namespaces=shared)
    if scheduler_name is not None:
        settings = replace(settings, scheduler_name=checked(check_object_name, scheduler_name))
    return settings


async def settings_for(
    client: Client | None, shared_namespaces: Iterable[str] | None = None, scheduler_name: str | None = None
) -> Settings:
    """Returns the installed Berth's Settings, or else the defaults, with the arguments overriding them."""
    settings = Settings()
    if client:
        settings = await published_settings(client) or Settings.of(client.system_namespace, None)
    return _overridden(settings, shared_namespaces, scheduler_name)


class Berth(Checker):
    """A connection to a cluster that has Berth. It acts with the caller's own rights, and caches nothing."""

    def __init__(self, client: Client, settings: Settings) -> None:
        """Wraps a connected client. Not public: use `connect`."""
        super().__init__(client, settings)
        self._client = client
        self.namespace = client.namespace
        """The caller's own namespace: that of its kubeconfig's context, or of its pod."""
        self.accounts = Accounts(client, self._settings)

    @cached_property
    def limits(self) -> Limits:
        from berth.api.limits.limits import Limits

        return Limits(self._client, self._settings)

    @cached_property
    def resources(self) -> Resources:
        from berth.api.resources.resources import Resources

        return Resources(self._client)

    @cached_property
    def usage(self) -> Usage:
        from berth.usage.usage import Usage

        return Usage(self._client)

    @classmethod
    @asynccontextmanager
    async def connect(
        cls,
        *,
        kubeconfig: str | PathLike[str] | None = None,
        context: str | None = None,
        shared_namespaces: Iterable[str] | None = None,
        scheduler_name: str | None = None,
    ) -> AsyncIterator[Berth]:
        """Connects to the cluster that kubectl would use, or in a pod to its own.

        `shared_namespaces` and `scheduler_name` are read from the cluster, unless they are given.
        """
        async with connect_to_berth(Target(fspath(kubeconfig) if kubeconfig else None, context)) as client:
            yield cls(client, await settings_for(client, shared_namespaces, scheduler_name))

    @staticmethod
    def offline(
        *, shared_namespaces: Iterable[str] | None = None, scheduler_name: str | None = None
    ) -> Checker:
        """Returns a Checker that needs no cluster, and knows only the manifests and the shipped plans."""
        return Checker(None, _overridden(Settings(), shared_namespaces, scheduler_name))

    async def explain(self, subject: str, *, namespace: str | None = None) -> Explanation:
        """Says why a pod, or the pods of a workload or an account, were changed, are refused or wait.

        `subject` is a pod's name, or KIND/NAME such as `deploy/search` or `account/acme`.
        """
        from berth.api.explain.findings import Reader
        from berth.api.explain.subjects import explain

        return await explain(Reader(self._client, self._settings), subject, namespace or self.namespace)

    async def refusals(
        self, *, namespace: str | None = None, all_namespaces: bool = False
    ) -> tuple[Refusal, ...]:
        """Lists recent refusals of pods and claims, oldest first, with those that were only warnings."""
        listing = Listing(self._client)
        scope = "" if all_namespaces else namespace or self.namespace
        return await listing.complete(await recent_refusals(listing, scope))

    async def report(self, account: str | None = None) -> Report:
        """Returns a report of quota, usage and alerts for `account`, or by default for all accounts.

        A caller that may not list accounts gets its own account by default.
        """
        from berth.api.report import gather_report

        return await gather_report(self._client, self._settings, account)

    async def bill(
        self, account: str | None = None, *, month: str | None = None, by: Literal["namespace"] | None = None
    ) -> Bill:
        """Reads the bill of one account or of all, for a month such as "2027-01" or else this one."""
        from berth.billing.bills import read_bill

        return await read_bill(self._client, account, month, by)

    async def recommend(self, account: str | None = None) -> Recommendations:
        """Recommends container sizes and plans for `account`, or for all that the caller may list."""
        from berth.usage.rightsizing.advice import recommend

        return await recommend(self._client, self._settings, account)
