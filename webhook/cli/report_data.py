"""What a report says, however it is then shown."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from webhook.api.pools import Pool, describe_snapshot
from webhook.cli.base import Refused
from webhook.cli.commands.usage import read_account
from webhook.cli.quota_view import account_quota, quota_rows
from webhook.cli.usage_view import ContainerView, totals_json
from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.cluster.events import timestamp
from webhook.cluster.listing import Listing
from webhook.cluster.pools import read_pools
from webhook.model.account import Account, Plan
from webhook.model.formats import format_limit, format_usage

# A limit is far above real use when no hour reached this share of it, over at least this many hours.
IDLE_SHARE, IDLE_HOURS = 0.25, 3


class Alert(NamedTuple):
    subject: str
    resource: str
    percent: float
    figures: str


class Oversized(NamedTuple):
    container: str
    resource: str
    limit: int
    peak: int
    hours: int


@dataclass(frozen=True)
class AccountReport:
    account: Account
    plan: Plan | None
    containers: list[ContainerView]

    def alerts(self) -> list[Alert]:
        containers = [
            Alert(
                view.id,
                name,
                each.percent,
                f"uses {format_usage(name, each.used)} of {format_usage(name, each.limit)}",
            )
            for view in self.containers
            for name, each in view.measures.items()
            if each.is_alerting and each.percent and each.used
        ]
        totals = [
            Alert(
                f"account {self.account.name}",
                name,
                100 * used / cap,
                f"has allocated {format_limit(name, used)} of {format_limit(name, cap)}",
            )
            for name, used, cap in quota_rows(self.account, self.plan)
            if name in self.account.alerts and used and cap
        ]
        return containers + totals

    def oversized(self) -> list[Oversized]:
        found = []
        for view in self.containers:
            for name, measure in view.measures.items():
                peaks = [each for each in view.hourly(name) if each is not None]
                if len(peaks) >= IDLE_HOURS and max(peaks) < IDLE_SHARE * measure.limit:
                    found.append(Oversized(view.id, name, measure.limit, max(peaks), len(peaks)))
        return found


@dataclass(frozen=True)
class Report:
    time: datetime
    accounts: list[AccountReport]
    pools: tuple[Pool, ...]

    def alerts(self) -> list[Alert]:
        return sorted(
            (each for account in self.accounts for each in account.alerts()), key=lambda each: -each.percent
        )

    def oversized(self) -> list[Oversized]:
        found = (each for account in self.accounts for each in account.oversized())
        return sorted(found, key=lambda each: each.peak / each.limit)

    def to_json(self) -> dict[str, Any]:
        return {
            "timestamp": timestamp(self.time),
            "alerts": [each._asdict() for each in self.alerts()],
            "accounts": [
                account_quota(each.account, each.plan) | totals_json(each.containers)
                for each in self.accounts
            ],
            "pools": [pool.to_json() for pool in self.pools],
            "oversized": [each._asdict() for each in self.oversized()],
        }


async def gather_report(client: Client, only: str | None) -> Report:
    """It begins with a list of all Accounts, which is what keeps it for administrators."""
    accounts = [each for each in await client.list(kinds.ACCOUNTS) if only in (None, each.name)]
    if only and not accounts:
        raise Refused(f"there is no Account {only!r}")
    plans = {each.name: each for each in await client.list(kinds.PLANS)}
    reports = [
        AccountReport(each, plans.get(each.spec.plan), await read_account(client, each)) for each in accounts
    ]
    return Report(datetime.now(UTC), reports, describe_snapshot(await read_pools(Listing(client))).pools)
