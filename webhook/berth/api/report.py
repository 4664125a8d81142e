"""Gathering the data of `berth report`: accounts' quota and usage, alerts and resource pools."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Annotated, Any

from pydantic import computed_field, model_serializer

from berth.api.common.inventory import take_inventory
from berth.api.common.overlay import Overlay
from berth.api.common.quota import AccountQuota, describe_quota
from berth.api.resources.pools import Pool, describe_snapshot
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import unless_forbidden
from berth.cluster.listing import Listing
from berth.cluster.pools import read_pools
from berth.cluster.resolve import Settings, Standings
from berth.model.account import Account
from berth.model.base import Key
from berth.model.formats import format_limit, format_usage, in_thousandths
from berth.model.pod import Pod
from berth.model.result import NotInJson, Result, Time, named
from berth.model.usage import PodUsage
from berth.policy.injection.standing import Standing
from berth.runtime.waiting import background
from berth.usage.rules import container_limits, on_course
from berth.usage.samples import usage_key
from berth.usage.usage import AccountUsage, usage_of_pods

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
class Rising:
    """A container's memory or disk use that is on course to reach its limit."""

    container: str
    resource: str
    seconds_left: int
    figures: str


@dataclass(frozen=True)
class AccountReport(Result):
    quota: AccountQuota
    usage: AccountUsage
    refusals: int
    """How often pods and claims were refused, or in observe mode would have been, by the stored Events."""
    last_refusal: str | None
    rising: tuple[Rising, ...]

    @model_serializer
    def _as_json(self) -> dict[str, Any]:
        return self.quota.to_json() | self.usage.to_json() | {"refusals": self.refusals}


def _rising(pod: Pod, stored: Mapping[Key, PodUsage], now: datetime) -> Iterator[Rising]:
    usage = stored.get(usage_key(pod.key, pod.metadata.uid))
    if usage and not pod.is_finished:
        for forecast in on_course(usage.containers, container_limits(pod), now):
            seconds = round(forecast.time_left.total_seconds())
            yield Rising(f"{pod.key}/{forecast.container}", forecast.resource, seconds, forecast.figures)


def _by_urgency(account: AccountReport) -> tuple[object, ...]:
    troubled = len(account.rising) + len(list(_container_alerts(account)))
    quota = account.quota
    return (-account.refusals, quota.plan_exists, not quota.over_plan, -troubled, quota.name)


def _container_alerts(account: AccountReport) -> Iterator[Alert]:
    for container in account.usage.containers:
        for name, measure in container.measures.items():
            if measure.is_alerting and measure.percent and measure.used:
                figures = f"uses {format_usage(name, measure.used)} of {format_usage(name, measure.limit)}"
                yield Alert(container.id, name, measure.percent, figures)


def _account_alert(account: AccountReport) -> Alert | None:
    """Combines the alerts on an account's totals into one Alert, or returns None if there are none.

    The Alert names the resource that is closest to its cap.
    """
    percents, figures = {}, []
    for name, total in account.quota.totals.items():
        if total.is_alerting and total.percent and total.used and total.cap:
            used, cap = (format_limit(name, in_thousandths(value)) for value in (total.used, total.cap))
            percents[name] = total.percent
            figures.append(f"{used} of {cap} {name}")
    if not percents:
        return None
    fullest = max(percents, key=percents.__getitem__)
    return Alert(
        f"account {account.quota.name}", fullest, percents[fullest], f"has allocated {', '.join(figures)}"
    )


def _unenforced_alerts(standings: Iterable[tuple[Pod, Standing]]) -> Iterator[Alert]:
    by_workload = defaultdict(list)
    for pod, standing in standings:
        by_workload[f"{pod.metadata.namespace}/{pod.workload}"].append(standing.lacks)
    for workload, pods in sorted(by_workload.items()):
        if unenforced := [lacks for lacks in pods if lacks]:
            figures = f"{len(unenforced)} pod(s) lack {' and '.join(unenforced[0])}; see berth limit sync"
            yield Alert(workload, "unenforced", 100 * len(unenforced) / len(pods), figures)


def _oversized(account: AccountReport) -> Iterator[Oversized]:
    for container in account.usage.containers:
        for name, measure in container.measures.items():
            peaks = [hour.peaks[name] for hour in container.history if name in hour.peaks]
            if len(peaks) >= IDLE_HOURS and max(peaks) < IDLE_SHARE * measure.limit:
                yield Oversized(container.id, name, measure.limit, max(peaks), len(peaks))


@dataclass(frozen=True)
class Report(Result):
    time: Annotated[Time, named("timestamp")]
    accounts: tuple[AccountReport, ...]
    """Sorted with the most often refused account first."""
    pools: tuple[Pool, ...]
    """Empty for a caller that may not list ResourceSets."""
    outdated_pods: Mapping[str, int]
    """By a ResourceLimit's NAMESPACE/NAME, the running pods that lack its present version."""
    unenforced_alerts: NotInJson[tuple[Alert, ...]]
    """One for each workload with pods that bypassed admission. Its percentage is the share of such pods."""

    @property
    def over_plan(self) -> tuple[AccountQuota, ...]:
        """The accounts that have the condition OverPlan."""
        return tuple(account.quota for account in self.accounts if account.quota.over_plan)

    @cached_property
    def container_alerts(self) -> tuple[Alert, ...]:
        found = (alert for account in self.accounts for alert in _container_alerts(account))
        return tuple(sorted(found, key=lambda alert: -alert.percent))

    @cached_property
    def account_alerts(self) -> tuple[Alert, ...]:
        return tuple(filter(None, map(_account_alert, self.accounts)))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def alerts(self) -> tuple[Alert, ...]:
        """All alerts: on pods that bypassed admission, then on containers, then on accounts' totals."""
        return self.unenforced_alerts + self.container_alerts + self.account_alerts

    @computed_field  # type: ignore[prop-decorator]
    @cached_property
    def rising(self) -> tuple[Rising, ...]:
        found = (rising for account in self.accounts for rising in account.rising)
        return tuple(sorted(found, key=lambda rising: rising.seconds_left))

    @computed_field  # type: ignore[prop-decorator]
    @cached_property
    def oversized(self) -> tuple[Oversized, ...]:
        found = (limit for account in self.accounts for limit in _oversized(account))
        return tuple(sorted(found, key=lambda limit: limit.peak / limit.limit))


async def gather_report(client: Client, settings: Settings, only: str | None) -> Report:
    listing, now = Listing(client), datetime.now(UTC)
    inventory = await take_inventory(listing, only)
    async with background() as tasks:  # The API server works on one list while another is parsed.
        reading_pools = tasks.create_task(unless_forbidden(read_pools(listing)))
        reading_refusals = tasks.create_task(inventory.refusals())
        stored = {usage.key: usage async for usage in inventory.each(kinds.POD_USAGES)}
        refusals, pools = await reading_refusals, await reading_pools

    def report_on(account: Account) -> AccountReport:
        pods, refused = inventory.pods_of(account), refusals.get(account.name, [])
        return AccountReport(
            quota=describe_quota(account, inventory.plans.get(account.spec.plan), inventory.count(account)),
            usage=AccountUsage(account.name, usage_of_pods(pods, account.name, stored)),
            refusals=sum(refusal.count for refusal in refused),
            last_refusal=refused[-1].message if refused else None,
            rising=tuple(rising for pod in pods for rising in _rising(pod, stored, now)),
        )

    accounts = tuple(sorted(map(report_on, inventory.accounts), key=_by_urgency))
    running = (pod for pods in inventory.pods.values() for pod in pods if not pod.is_finished)
    standings = Standings(Overlay(client, in_bulk=inventory.is_whole_cluster), settings)
    judged = [(pod, await standings.of(pod)) for pod in running]
    limits = (standing.outdated_by for _, standing in judged)
    outdated = Counter(f"{limit.source.namespace}/{limit.name}" for limit in limits if limit)
    unenforced = tuple(_unenforced_alerts(judged))
    described = describe_snapshot(pools).pools if pools else ()
    return await listing.complete(
        Report(now, accounts, described, dict(sorted(outdated.items())), unenforced)
    )
