"""The controller's loop that collects containers' usage, and then updates alerts and Prometheus gauges."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TypeVar

from berth.billing.observer import Measurements
from berth.billing.pricing import in_order
from berth.cluster import kinds
from berth.cluster.cache import Cache, Store
from berth.cluster.client import Client
from berth.cluster.policy_cache import PolicyCache
from berth.cluster.pools import recorded_pools
from berth.ledger.usage import AccountUsage
from berth.model.account import Account, PlanSpec
from berth.model.base import Key
from berth.model.core import Node, ObjectReference
from berth.model.formats import format_limit
from berth.model.names import ALERTS_ANNOTATION, CPU, RESOURCE_CLAIMS, RESOURCE_PREFIX, SIZES, VOLUME_CLAIMS
from berth.model.pod import Pod
from berth.model.quantity import UNIT, Amounts
from berth.model.resource_set import ResourceSet
from berth.policy.queue.pods import PoolPod
from berth.policy.quota.caps import totals_of
from berth.runtime.telemetry import Gauges, Reading
from berth.runtime.waiting import background
from berth.usage.collection.sources import METRICS_SECONDS, Round, Watched, kubelets
from berth.usage.collection.trends import Trends
from berth.usage.collection.writer import UsageWriter
from berth.usage.rightsizing.trends import identity
from berth.usage.rules import FRESH_FOR, account_alerts, as_amounts, is_alerting, running, why_unknown
from berth.usage.samples import WRITES_PER_SECOND

_FAMILIES = {
    "account_allocated": ("What an account is charged, in cores, bytes or units", ("account", "resource")),
    "account_quota": ("An account's cap, in cores, bytes or units", ("account", "resource")),
    "account_usage": (
        "What an account's containers use; absent while any is unknown",
        ("account", "resource"),
    ),
    "container_alerts": ("Containers above the alert threshold", ("account", "resource")),
    "usage_unknown": ("Running containers whose usage is unknown", ("resource",)),
    "pool_capacity": ("Published capacity, over all sets", ("resource",)),
    "pool_held": ("What pods hold", ("resource",)),
    "pool_used_outside": ("What is used outside the cluster", ("resource",)),
    "pool_free": ("What can be granted now", ("resource",)),
    "pool_stale_sets": ("Sets whose figure is stale", ("resource",)),
    "pool_waiters": ("Pods that wait and ask for the resource", ("resource",)),
    "pool_longest_wait_seconds": ("The age of the oldest pod that waits for the resource", ("resource",)),
    "pool_account_held": (
        "What an account's pods hold, whether or not it has a cap",
        ("resource", "account"),
    ),
    "usage_collected_timestamp_seconds": ("When the last collection ended", ()),
}

# How many pods or sets are gone through before the leader's other jobs get a turn.
SLICE = 100

V = TypeVar("V")


class Figures:
    def __init__(self) -> None:
        self.values: dict[str, dict[tuple[str, ...], float]] = {name: {} for name in _FAMILIES}

    def add(self, family: str, value: float, *labels: str) -> None:
        values = self.values[family]
        values[labels] = values.get(labels, 0) + value

    def raise_to(self, family: str, value: float, *labels: str) -> None:
        values = self.values[family]
        values[labels] = max(values.get(labels, 0), value)

    def readings(self) -> Iterator[Reading]:
        for family, values in self.values.items():
            for labels, value in values.items():
                yield family, labels, value


@dataclass(frozen=True)
class Monitoring:
    interval: float
    threshold: float
    kubelet_ca: Path | None


def _if_running(pod: Pod) -> Watched | None:
    found = running(pod)
    return found and Watched(pod.metadata.uid, found, identity(pod))


def _allocation(resource: str, value: int, cap: int | None) -> str:
    share = (
        f"{100 * value / cap:.0f}% of its plan's {format_limit(resource, cap)}" if cap else "and has no cap"
    )
    return f"{format_limit(resource, value)} of {resource}, {share}"


class Monitor:
    def __init__(
        self,
        client: Client,
        policies: PolicyCache,
        usage: AccountUsage,
        pool_pods: Store[Pod, PoolPod],
        nodes: Cache[Node, Node],
        sets: Cache[ResourceSet, ResourceSet],
        measurements: Measurements,
        settings: Monitoring,
    ) -> None:
        self._client = client
        self._policies = policies
        self._usage = usage
        self._running = usage.pods.also(_if_running)
        self._pool_pods = pool_pods
        self._nodes = nodes
        self._sets = sets
        self._measurements = measurements
        self._trends = Trends(client, usage.pods, policies.account_of, settings.interval)
        self._settings = settings
        self._figures = Figures()

    def _watched(self, key: Key) -> Watched | None:
        pod = self._running.items.get(key)
        return pod if pod and (pod.running.is_marked or self._policies.account_of(key.namespace)) else None

    async def run(self) -> None:
        writer = UsageWriter(self._client, self._watched, self._settings.threshold, self._trends.next_write)
        announced: dict[str, frozenset[str]] = {}
        self._figures = Figures()
        with Gauges(_FAMILIES, lambda: self._figures.readings()).exported():
            async with background() as tasks, kubelets(self._client, self._settings.kubelet_ca) as asker:
                tasks.create_task(writer.cache.run())
                await writer.cache.synced.wait()
                tasks.create_task(writer.queue.run())
                while True:
                    started, figures = time.monotonic(), Figures()
                    pods = await self._survey_pods(figures)
                    # A stored sample must last until the budget comes round to its pod again.
                    lap = timedelta(seconds=3 * self._settings.interval + 2 * len(pods) / WRITES_PER_SECOND)
                    collection = Round(pods, max(FRESH_FOR, lap), writer.offer)
                    await collection.run(
                        self._client, asker, self._nodes.get, max(self._settings.interval, METRICS_SECONDS)
                    )
                    writer.cache.drop_unwatched()
                    announced = await self._review_accounts(writer, figures, announced)
                    await self._sum_usage(writer, pods, figures)
                    await self._sum_pools(figures)
                    await self._trends.plan_writes()
                    writer.write_history()
                    figures.add("usage_collected_timestamp_seconds", time.time())
                    self._figures = figures
                    await asyncio.sleep(started + self._settings.interval - time.monotonic())

    async def _survey_pods(self, figures: Figures) -> dict[Key, Watched]:
        """Returns the running pods to measure, and adds the pools' holders and waiters to `figures`."""
        now = time.time()
        async for key, pod in _in_slices(self._pool_pods.items):
            account = self._policies.account_of(key.namespace) or ""
            for resource, amount in pod.demand.items():
                name = resource.removeprefix(RESOURCE_PREFIX)
                if pod.held:
                    figures.add("pool_account_held", amount / UNIT, name, account)
                elif pod.is_waiting:
                    figures.add("pool_waiters", 1, name)
                    figures.raise_to("pool_longest_wait_seconds", now - pod.created, name)
        return {key: pod async for key, pod in _in_slices(self._running.items) if self._watched(key)}

    async def _review_accounts(
        self, writer: UsageWriter, figures: Figures, announced: Mapping[str, frozenset[str]]
    ) -> dict[str, frozenset[str]]:
        """Checks each account's charges against its caps, and returns the alerting resources by account UID.

        Also adds the charges and caps to `figures`. Where the alerts differ from `announced`, the previous
        result, the Account is annotated and may get an Event.
        """
        alerts = {}
        offered = {RESOURCE_CLAIMS, VOLUME_CLAIMS}
        async for _, node in _in_slices(self._nodes.items):
            offered.update(node.status.allocatable)
        async for _, account in _in_slices(self._policies.accounts.items):
            plan = self._policies.plans.get(account.spec.plan)
            allowance = account.spec.allowance(plan) if plan else PlanSpec()
            used = self._usage.used(account.name)
            # Only names that an administrator chose, or that a node offers, become labels.
            for resource in totals_of(allowance, {name: used[name] for name in used.keys() & offered}):
                figures.add("account_allocated", used.get(resource, 0) / UNIT, account.name, resource)
                if (cap := allowance.cap(resource)) is not None:
                    figures.add("account_quota", cap / UNIT, account.name, resource)
            was = announced.get(account.metadata.uid, account.alerts)
            alerts[account.metadata.uid] = now = (
                account_alerts(was, used, allowance, self._settings.threshold) if plan else was
            )
            if now != was:
                self._announce(writer, account, was, now, used, allowance)
        return alerts

    def _announce(
        self,
        writer: UsageWriter,
        account: Account,
        was: frozenset[str],
        now: frozenset[str],
        used: Amounts,
        allowance: PlanSpec,
    ) -> None:
        changes = {"metadata": {"annotations": {ALERTS_ANNOTATION: ",".join(sorted(now)) or None}}}
        writer.first(partial(self._client.patch, kinds.ACCOUNTS, account.key, changes))
        about = ObjectReference(
            api_version=kinds.ACCOUNTS.api_version,
            kind="Account",
            name=account.name,
            uid=account.metadata.uid,
        )
        # An account that fills its plan passes several totals at once, and that is one piece of news.
        if not (was and now):
            figures = "; ".join(
                _allocation(name, used.get(name, 0), allowance.cap(name)) for name in in_order(now or was)
            )
            reason = "QuotaHigh" if now else "QuotaRecovered"
            writer.announce(
                about, reason, f"Account {account.name} has allocated {figures}", is_warning=bool(now)
            )

    async def _sum_usage(self, writer: UsageWriter, pods: Mapping[Key, Watched], figures: Figures) -> None:
        now, unknown = datetime.now(UTC), set()
        used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        limited: defaultdict[str, Counter[str]] = defaultdict(Counter)
        async for key, pod in _in_slices(pods):
            account, containers = self._policies.account_of(key.namespace) or "", writer.current(key, pod)
            for name, limits in pod.running.limits.items():
                known = {}
                for resource in SIZES:
                    gauge = containers[name].latest.get(resource) if name in containers else None
                    is_unknown = why_unknown(gauge, now) is not None
                    figures.add("usage_unknown", is_unknown, resource)
                    if gauge is None or gauge.value is None or is_unknown:
                        unknown.add((account, resource))
                        continue
                    figures.add(
                        "account_usage", gauge.value / (UNIT if resource == CPU else 1), account, resource
                    )
                    known[resource] = gauge.value
                    if limits[resource]:  # A container with no limit is not billed, nor is its use shown.
                        used[account].update(as_amounts({resource: gauge.value}))
                        limited[account].update(as_amounts({resource: limits[resource]}))
                    firing = is_alerting(
                        gauge.alerting, gauge.value, limits[resource], self._settings.threshold
                    )
                    figures.add("container_alerts", firing, account, resource)
                if known:
                    self._trends.add(key.namespace, pod, name, known, containers[name])
        self._measurements.add(used, limited, 2 * self._settings.interval + METRICS_SECONDS)
        for labels in unknown:
            figures.values["account_usage"].pop(labels, None)

    async def _sum_pools(self, figures: Figures) -> None:
        now = time.time()
        async for _, resource_set in _in_slices(self._sets.items):
            for resource, pool in recorded_pools(resource_set).items():
                name, entry = resource.removeprefix(RESOURCE_PREFIX), resource_set.entries[resource]
                is_stale = pool.is_stale(now)
                figures.add("pool_capacity", float(entry.value), name)
                figures.add("pool_used_outside", float(entry.used_outside), name)
                figures.add("pool_held", (pool.capacity - pool.free) / UNIT, name)
                figures.add("pool_free", 0 if is_stale else max(0, pool.free) / UNIT, name)
                figures.add("pool_stale_sets", is_stale, name)
        # A tenant can ask for any name, so only published ones become labels.
        values, published = figures.values, figures.values["pool_capacity"]
        for family in ("pool_waiters", "pool_longest_wait_seconds"):
            values[family] = {labels: values[family].get(labels, 0) for labels in published}
        held = values["pool_account_held"]
        values["pool_account_held"] = {labels: held[labels] for labels in held if labels[:1] in published}


async def _in_slices(items: Mapping[Key, V]) -> AsyncIterator[tuple[Key, V]]:
    for index, key in enumerate(list(items)):
        if not index % SLICE:
            await asyncio.sleep(0)
        if (value := items.get(key)) is not None:
            yield key, value
