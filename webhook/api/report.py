"""What a report says, however it is then shown."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from webhook.api.container_usage import AccountUsage, usage_of_pods
from webhook.api.overlay import Overlay
from webhook.api.pools import Pool, describe_snapshot
from webhook.api.quota import AccountQuota, Count, describe_quota, namespaces_of, own_account, require_account
from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.cluster.errors import unless_forbidden
from webhook.cluster.listing import Listing
from webhook.cluster.pools import read_pools
from webhook.model.account import Account
from webhook.model.formats import format_limit, format_time, format_usage, in_thousandths
from webhook.model.names import ACCOUNT_LABEL
from webhook.model.pod import Pod

# A limit is far above real use when no hour reached this share of it, over at least this many hours.
IDLE_SHARE, IDLE_HOURS = 0.25, 3


@dataclass(frozen=True)
class Alert:
    subject: str
    resource: str
    percent: float
    figures: str


@dataclass(frozen=True)
class Oversized:
    container: str
    resource: str
    limit: int
    peak: int
    hours: int


@dataclass(frozen=True)
class AccountReport:
    quota: AccountQuota
    usage: AccountUsage


def _alerts(account: AccountReport) -> Iterator[Alert]:
    for container in account.usage.containers:
        for name, measure in container.measures.items():
            if measure.is_alerting and measure.percent and measure.used:
                figures = f"uses {format_usage(name, measure.used)} of {format_usage(name, measure.limit)}"
                yield Alert(container.id, name, measure.percent, figures)
    for name, total in account.quota.totals.items():
        if total.is_alerting and total.percent and total.used and total.cap:
            used, cap = (format_limit(name, in_thousandths(value)) for value in (total.used, total.cap))
            yield Alert(
                f"account {account.quota.name}", name, total.percent, f"has allocated {used} of {cap}"
            )


def _oversized(account: AccountReport) -> Iterator[Oversized]:
    for container in account.usage.containers:
        for name, measure in container.measures.items():
            peaks = [hour.peaks[name] for hour in container.history if name in hour.peaks]
            if len(peaks) >= IDLE_HOURS and max(peaks) < IDLE_SHARE * measure.limit:
                yield Oversized(container.id, name, measure.limit, max(peaks), len(peaks))


@dataclass(frozen=True)
class Report:
    time: datetime
    accounts: tuple[AccountReport, ...]
    pools: tuple[Pool, ...]
    """Empty for a caller that may not list ResourceSets."""

    @cached_property
    def alerts(self) -> tuple[Alert, ...]:
        found = (alert for account in self.accounts for alert in _alerts(account))
        return tuple(sorted(found, key=lambda alert: -alert.percent))

    @cached_property
    def oversized(self) -> tuple[Oversized, ...]:
        found = (limit for account in self.accounts for limit in _oversized(account))
        return tuple(sorted(found, key=lambda limit: limit.peak / limit.limit))

    def to_json(self) -> dict[str, Any]:
        return {
            "timestamp": format_time(self.time),
            "alerts": [asdict(alert) for alert in self.alerts],
            "accounts": [account.quota.to_json() | account.usage.to_json() for account in self.accounts],
            "pools": [pool.to_json() for pool in self.pools],
            "oversized": [asdict(limit) for limit in self.oversized],
        }


async def _members(listing: Listing) -> dict[str, list[str]]:
    members = defaultdict(list)
    async for namespace in listing.each(kinds.NAMESPACES, labelSelector=ACCOUNT_LABEL):
        if namespace.account:
            members[namespace.account].append(namespace.name)
    return members


async def gather_report(client: Client, only: str | None) -> Report:
    """All accounts take one list of each kind. A caller that may not list them gets its own."""
    listing = Listing(client)
    accounts = None if only else await unless_forbidden(listing.all(kinds.ACCOUNTS))
    if accounts is None:
        account = await require_account(client, kinds.ACCOUNTS, only or await own_account(client))
        accounts, members = [account], {account.name: await namespaces_of(Overlay(client), account.name)}
        scopes = members[account.name]
        plans = {account.spec.plan: await client.get(kinds.PLANS, account.spec.plan)}
    else:
        members, scopes = await _members(listing), [""]
        plans = {plan.name: plan for plan in await listing.all(kinds.PLANS)}
    stored = {usage.key: usage for scope in scopes async for usage in listing.each(kinds.POD_USAGES, scope)}
    pods: defaultdict[str, list[Pod]] = defaultdict(list)
    for scope in scopes:
        async for pod in listing.each(kinds.PODS, scope):
            pods[pod.metadata.namespace].append(pod)

    def report_on(account: Account) -> AccountReport:
        namespaces = members.get(account.name, [])
        own = [pod for namespace in namespaces for pod in pods[namespace]]
        quota = describe_quota(account, plans.get(account.spec.plan), Count.of_pods(namespaces, own))
        return AccountReport(quota, AccountUsage(account.name, usage_of_pods(own, account.name, stored)))

    pools = await unless_forbidden(read_pools(listing))
    described = describe_snapshot(pools).pools if pools else ()
    return await listing.complete(Report(datetime.now(UTC), tuple(map(report_on, accounts)), described))
