"""Reporting cached objects to the billing history. Every replica does so, and a failover loses nothing."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

from berth.billing.accrual import Measurement, compact
from berth.billing.holdings import (
    Contract,
    Holding,
    Membership,
    Volume,
    bound_volume,
    claim_holding,
    membership,
    pod_holding,
    sizing_of,
    spec_written,
    with_defaults,
)
from berth.billing.recorder import Recorder
from berth.cluster.cache import Cache, Store
from berth.cluster.errors import ApiError
from berth.cluster.policy_cache import PolicyCache
from berth.ledger.usage import AccountUsage
from berth.model.account import Account, AccountSpec, Plan
from berth.model.base import Key
from berth.model.charged import Charged
from berth.model.core import VolumeClaim
from berth.model.pod import Pod
from berth.model.quantity import Amounts
from berth.model.statement import DAY, Terms, read_instant

log = logging.getLogger(__name__)

# A kubelet reports a container's end a moment after it, and with its true time.
SETTLE_SECONDS = 3
# With that, and a second to hear from the watches, a crash loses less than 15 s.
ROUND_SECONDS = 8
# A round that is this late was frozen or cut off, and the times at which it saw things mean nothing.
LATE_SECONDS = 8
# A replica that stands by needs only the time since the last checkpoint. It counts rounds and not the
# clock, so that a long outage expires nothing.
ROUNDS_REMEMBERED = 100
# Time for every Statement to have its turn, at up to 10,000 accounts.
MEASUREMENT_SECONDS = DAY


def _now() -> int:
    return int(time.time())


class Observer:
    def __init__(self, policies: PolicyCache, usage: AccountUsage, interval: float) -> None:
        self.recorder = Recorder()
        self.round_seconds = min(interval, ROUND_SECONDS)
        self.is_leading = False
        self.is_confirmed = asyncio.Event()
        self.has_settled = asyncio.Event()
        """An event that is set each time more of the billing history has become final."""
        self._policies = policies
        self._caches: list[Cache[Any, Any]] = [
            usage.pods,
            usage.claims,
            policies.namespaces,
            policies.accounts,
            policies.plans,
        ]
        self._confirmed: tuple[float, list[int]] = (0, [])
        """The start time of the last successful `confirm`, and each cache's `listed_at` at its end."""
        self._rounds: deque[int] = deque(maxlen=ROUNDS_REMEMBERED)
        self._sizing: dict[str | None, tuple[str, AccountSpec]] = {}
        self._outdated: set[str] = set()
        """Namespaces whose ResourceLimits or templates changed, batched since tenants can edit often."""
        self._memberships = policies.namespaces.also(membership)
        self._pods = usage.pods
        self._volumes: Store[VolumeClaim, Volume] = usage.claims.also(bound_volume)
        self._claims: Store[VolumeClaim, Holding] = Store(lambda _: None)
        self._billed_pods: Store[Pod, Holding] = usage.pods.also(partial(pod_holding, priced=self._priced))
        # A pod is reduced as it is listed, which takes the prices.
        policies.plans.starts_after = policies.classes.synced
        policies.accounts.starts_after = policies.plans.synced
        usage.pods.starts_after = policies.accounts.synced

    def _priced(self) -> set[str]:
        """Returns the resource names that a Plan or Account prices, or that a DeviceClass provides."""
        policies, classes = self._policies, self._policies.classes.names
        specs = [plan.spec for plan in policies.plans.items.values()]
        specs += (account.spec.overrides for account in policies.accounts.items.values())
        return {*classes, *classes.values()}.union(*(spec.prices.per_hour for spec in specs))

    @property
    def cluster(self) -> str:
        """The UID of Berth's namespace, which tells this cluster from a restored backup. Empty if unknown."""
        namespace = self._policies.namespaces.get(self._policies.system_namespace)
        return namespace.metadata.uid if namespace else ""

    @contextmanager
    def leading(self) -> Iterator[None]:
        """Marks this replica as leader in the `with` block. The caller must then drop old billing history."""
        self.is_leading = True
        try:
            yield
        finally:
            self.is_leading = False

    def _on_volume(self, key: Key, *_: object) -> None:
        volume = self._volumes.items.get(key)
        owner = Key(key.namespace, volume.claimed.pod if volume else "")
        # A pod that waits is charged to the plan but not billed, and another pod can mount its volume.
        pod = self._pods.items.get(owner) if owner in self._billed_pods.items else None
        self._claims.put(key, volume and claim_holding(key, volume, pod, _now()))

    def _on_pod(self, key: Key, *versions: Charged | None) -> None:
        for pod in filter(None, versions):
            for name, _ in pod.claims:
                self._on_volume(Key(key.namespace, name))

    def _on_holding(
        self, store: Store[Any, Holding], key: Key, old: Holding | None, new: Holding | None
    ) -> None:
        now = _now()
        if old and not (new and new.uid == old.uid):
            self.recorder.saw_gone(old.uid, now)
        if new:
            self.recorder.saw(self._sized(new), now)
            if new.until is not None and new.until <= now:
                store.put(key, None)  # A tenant can leave any number of finished pods.

    def _sized(self, holding: Holding) -> Holding:
        found = self._sizing.get(self._policies.account_of(namespace := holding.namespace))
        if not (holding.unsized and found):
            return holding
        sizing, account = found
        limit = self._policies.cached_limit(Pod.model_validate_json(holding.naming), namespace, account)
        return with_defaults(holding, sizing, limit)

    def _on_limit(self, key: Key, *_: object) -> None:
        is_shared = self._policies.is_shared(key.namespace)
        self._outdated |= {found.name for found in self._memberships.items} if is_shared else {key.namespace}

    def _resize(self, namespace: str) -> None:
        """Recomputes the billed size of each pod in `namespace` that lacks limits."""
        for key in list(self._pods.keys_of(namespace)):
            if (holding := self._billed_pods.items.get(key)) and holding.unsized:
                self._on_holding(self._billed_pods, key, None, holding)

    def _on_namespace(self, key: Key, old: Membership | None, new: Membership | None) -> None:
        if (old and old.account) != (new and new.account):
            self.recorder.saw_namespace(key.name, new, _now())
            for changed in filter(None, (old, new)):
                self._report_account(changed.account)
            self._resize(key.name)

    def _on_account(self, key: Key, old: Account | None, new: Account | None) -> None:
        if not (old and new) or (old.spec, old.metadata.uid) != (new.spec, new.metadata.uid):
            self._report_account(key.name)

    def _report_account(self, name: str) -> None:
        """Records an account's plan and prices in the billing history, or that the account is gone.

        Pods that lack limits are sized again if their defaults can have changed. An account that namespaces
        name, but that has no Account object, is on the default plan.
        """
        namespaces, stored = self._policies.namespaces_of(name), self._policies.accounts.get(name)
        labelled = filter(None, map(self._policies.namespaces.get, namespaces))
        # A namespace that is being deleted can outlast its Account, and is no new customer.
        if not stored and all(namespace.metadata.deletion_timestamp for namespace in labelled):
            self._sizing.pop(name, None)
            self.recorder.saw_account(name, None, _now())
            return
        account = stored or Account()
        plan = self._policies.plans.get(account.spec.plan)
        allowance = account.spec.allowance(plan or Plan())
        prices = allowance.with_classes(self._policies.classes.names).prices
        terms = Terms(plan=account.spec.plan, prices=prices, is_plan_missing=None if plan else True)
        joined = (found.since for found in map(self._memberships.get, namespaces) if found)
        created = min(
            filter(None, (read_instant(account.metadata.creation_timestamp), *joined)), default=None
        )
        # An Account that Berth opened gives way to the real one, which is the same customer.
        uid = "" if account.is_placeholder else account.metadata.uid
        edited = max(spec_written(account), spec_written(plan or account))
        self.recorder.saw_account(name, Contract(uid, terms, created, edited), _now())
        if self._sizing.get(name) != (sizing := (sizing_of(allowance), account.spec)):
            self._sizing[name] = sizing
            for namespace in namespaces:
                self._resize(namespace)

    def _report_accounts(self, *_: object) -> None:
        labelled = {found.account for found in self._memberships.items.values()}
        for name in sorted(labelled | {key.name for key in self._policies.accounts.items}):
            self._report_account(name)

    def _on_plan(self, _: Key, old: Plan | None, new: Plan | None) -> None:
        if (old and old.spec) != (new and new.spec):
            self._report_accounts()

    def _start(self) -> None:
        """Reports all cached accounts, namespaces, pods and volumes to billing, and listens for changes."""
        self._report_accounts()
        for key, found in self._memberships.items.items():
            self.recorder.saw_namespace(key.name, found, _now())
        stores: list[Store[Any, Holding]] = [self._billed_pods, self._claims]
        for store in stores:
            store.listen(partial(self._on_holding, store))
        for key, holding in list(self._billed_pods.items.items()):
            self._on_holding(self._billed_pods, key, None, holding)
        for key in self._volumes.items:
            self._on_volume(key)
        self._volumes.listen(self._on_volume)
        self._pods.listen(self._on_pod)
        self._billed_pods.listen(lambda key, *_: self._on_pod(key, self._pods.items.get(key)))
        self._memberships.listen(self._on_namespace)
        self._policies.accounts.listen(self._on_account)
        self._policies.plans.listen(self._on_plan)
        self._policies.classes.listen(self._report_accounts)
        self._policies.templates.listen(lambda key, *_: self._outdated.add(key.namespace))
        for limits in self._policies.limits:
            limits.listen(self._on_limit)

    def _lists(self) -> list[int]:
        return [cache.listed_at for cache in self._caches]

    async def confirm(self, lag: int = SETTLE_SECONDS) -> None:
        """Waits for the caches to catch up, then makes the billing history final up to `lag` seconds ago."""
        began = time.time()
        while self._outdated:
            self._resize(self._outdated.pop())
        async with asyncio.timeout(LATE_SECONDS):
            await asyncio.gather(*(cache.catch_up() for cache in self._caches))
        confirmed, lists = self._confirmed
        is_late = time.time() - confirmed > self.round_seconds + LATE_SECONDS
        self.recorder.settle(int(began) - lag, was_blind=is_late or lists != self._lists())
        self._confirmed = (max(began, confirmed), self._lists())

    async def run(self) -> NoReturn:
        """Keeps the billing history up to date from the caches, forever. The caches must be synced first.

        At each interval, it makes the history final, except for the last few seconds.
        """
        self._start()
        self.recorder.settle(_now(), was_blind=True)
        self._confirmed = (time.time(), self._lists())
        while True:
            try:
                await self.confirm()
            except (ApiError, TimeoutError) as error:
                log.warning("metering waits for the caches", extra={"error": str(error)})
                await asyncio.sleep(1)
                continue
            self._rounds.append(self.recorder.settled)
            if not self.is_leading and len(self._rounds) == ROUNDS_REMEMBERED:
                self.recorder.history.forget_all_before(self._rounds[0])
            self.is_confirmed.set()
            self.has_settled.set()
            await asyncio.sleep(self._confirmed[0] + self.round_seconds - time.time())


class Measurements:
    """Keeps each account's recently measured usage until that is written to the account's Statement."""

    def __init__(self) -> None:
        self._by_account: dict[str, list[Measurement]] = {}

    def add(self, used: Mapping[str, Amounts], limits: Mapping[str, Amounts], valid_seconds: float) -> None:
        """Records each account's total usage and limits from one round of usage collection.

        The figures are taken to hold until the next round, or for `valid_seconds` if that is sooner.
        """
        now = _now()
        for account, kept in list(self._by_account.items()):
            kept[-1] = kept[-1]._replace(end=min(kept[-1].end, now))
            self.forget(account, now - MEASUREMENT_SECONDS)
        for account, amounts in used.items():
            measurement = Measurement(now, now + int(valid_seconds), amounts, limits[account])
            self._by_account[account] = [*compact(self._by_account.get(account, [])), measurement]

    def of(self, account: str) -> Iterable[Measurement]:
        return self._by_account.get(account, ())

    def forget(self, account: str, before: int) -> None:
        if kept := [found for found in self._by_account.pop(account, ()) if found.end > before]:
            self._by_account[account] = kept
