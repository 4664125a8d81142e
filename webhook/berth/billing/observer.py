"""Feeding the recorder from the caches. Every replica does, so a new leader has missed nothing."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, NoReturn

from berth.billing.accrual import Measurement
from berth.billing.holdings import (
    Holding,
    Membership,
    Volume,
    bound_volume,
    claim_holding,
    membership,
    pod_holding,
    spec_written,
)
from berth.billing.recorder import Recorder
from berth.cluster.cache import Cache, Store
from berth.cluster.errors import ApiError
from berth.cluster.policy_cache import PolicyCache
from berth.ledger.usage import AccountUsage
from berth.model.account import Account, Plan, PlanSpec
from berth.model.base import Key
from berth.model.charged import Charged
from berth.model.core import VolumeClaim
from berth.model.pod import Pod
from berth.model.quantity import Amounts
from berth.model.statement import HOUR, Terms, read_instant

log = logging.getLogger(__name__)

# A kubelet reports a container's end a moment after it, and with its true time.
SETTLE_SECONDS = 3
# A round that is this late was frozen or cut off, and the times at which it saw things mean nothing.
LATE_SECONDS = 8
# Time for every Statement to have its turn, at up to 10,000 accounts.
MEMORY_SECONDS = 3 * HOUR
FORGET_EVERY_SECONDS = 600


class _Priced(NamedTuple):
    """The prices that a Plan states, or that an Account overrides."""

    plan: str
    spec: PlanSpec
    written: int
    created: int


def _priced(item: Account | Plan) -> _Priced:
    plan, spec = (
        (item.spec.plan, item.spec.overrides) if isinstance(item, Account) else (item.name, item.spec)
    )
    created = read_instant(item.metadata.creation_timestamp) or 0
    return _Priced(plan, PlanSpec(prices=spec.prices), spec_written(item), created)


class Lifetime(NamedTuple):
    created: int
    deleted: int | None = None


def _now() -> int:
    return int(time.time())


class Observer:
    def __init__(self, policies: PolicyCache, usage: AccountUsage, interval: float) -> None:
        self.recorder = Recorder()
        self.accounts: dict[str, Lifetime] = {}
        """Those that exist, and those that went too recently to be sure that their Statements are final."""
        self.is_confirmed = asyncio.Event()
        self.on_settled: Callable[[], None] = lambda: None
        self._interval = interval
        self._caches: list[Cache[Any, Any]] = [
            usage.pods,
            usage.claims,
            policies.namespaces,
            policies.accounts,
            policies.plans,
        ]
        self._accounts: Store[Account, _Priced] = policies.accounts.also(_priced)
        self._plans: Store[Plan, _Priced] = policies.plans.also(_priced)
        self._classes = policies.classes
        self._marks: deque[int] = deque(maxlen=MEMORY_SECONDS // FORGET_EVERY_SECONDS)
        policies.namespaces.also(membership).listen(self._on_namespace)
        self._pods = usage.pods
        self._volumes: Store[VolumeClaim, Volume] = usage.claims.also(bound_volume)
        self._claims: Store[VolumeClaim, Holding] = Store(lambda _: None)
        self._billed_pods: Store[Pod, Holding] = usage.pods.also(pod_holding)
        stores: list[Store[Any, Holding]] = [self._billed_pods, self._claims]
        for store in stores:
            store.listen(partial(self._on_holding, store))

    def _on_volume(self, key: Key, *_: object) -> None:
        volume = self._volumes.items.get(key)
        owner = Key(key.namespace, volume.claimed.pod if volume else "")
        # A pod that waits is charged to the plan but not billed, and another pod can mount its volume.
        pod = self._pods.items.get(owner) if owner in self._billed_pods.items else None
        self._claims.put(key, volume and claim_holding(key, volume, pod, _now()))

    def _on_pod(self, key: Key, old: Charged | None, new: Charged | None) -> None:
        for pod in filter(None, (old, new)):
            for name, _ in pod.claims:
                self._on_volume(Key(key.namespace, name))

    def _on_billed_pod(self, key: Key, *_: object) -> None:
        self._on_pod(key, None, self._pods.items.get(key))

    def _on_holding(
        self, store: Store[Any, Holding], key: Key, old: Holding | None, new: Holding | None
    ) -> None:
        now = _now()
        if old and not (new and new.uid == old.uid):
            self.recorder.saw_gone(old.uid, now)
        if new:
            self.recorder.saw(new, now)
            if new.until is not None and new.until <= now:
                store.put(key, None)  # A tenant can leave any number of finished pods.

    def _on_namespace(self, key: Key, old: Membership | None, new: Membership | None) -> None:
        if (old and old.account) != (new and new.account):
            self.recorder.saw_namespace(key.name, new, _now())

    def _on_account(self, key: Key, _: _Priced | None, account: _Priced | None) -> None:
        if account is None:
            self.accounts[key.name] = self.accounts[key.name]._replace(deleted=_now())
            return
        self.accounts[key.name] = Lifetime(account.created)
        plan = self._plans.get(account.plan) or account
        spec = plan.spec.merged(account.spec).with_classes(self._classes.names)
        terms = Terms(plan=account.plan, prices=spec.prices)
        self.recorder.saw_terms(key.name, terms, max(account.written, plan.written), _now())

    def _on_plan(self, key: Key, *_: object) -> None:
        for name, account in self._accounts.items.items():
            if account.plan == key.name:
                self._on_account(name, account, account)

    def _price_all(self, *_: object) -> None:
        for key, account in self._accounts.items.items():
            self._on_account(key, account, account)

    def _forget(self) -> None:
        """Drops old billing history, and accounts that were deleted long ago, from memory.

        Age is counted in passes of `run` rather than by the clock, so that a long outage does not expire
        history.
        """
        if self._marks and self.recorder.settled - self._marks[-1] < FORGET_EVERY_SECONDS:
            return
        if len(self._marks) == self._marks.maxlen:
            horizon = self._marks[0]
            self.accounts = {
                name: life for name, life in self.accounts.items() if (life.deleted or horizon) >= horizon
            }
            self.recorder.forget_before(horizon, self.accounts.__contains__)
        self._marks.append(self.recorder.settled)

    def _lists(self) -> list[int]:
        return [cache.listed_at for cache in self._caches]

    async def run(self) -> NoReturn:
        """Reports changes to pods, claims, accounts and plans to the recorder, forever.

        At each interval it also makes the recorder's history final. Call it only once the caches are full.
        """
        self._price_all()
        for key in self._volumes.items:
            self._on_volume(key)
        self._volumes.listen(self._on_volume)
        self._pods.listen(self._on_pod)
        self._billed_pods.listen(self._on_billed_pod)
        self._accounts.listen(self._on_account)
        self._plans.listen(self._on_plan)
        self._classes.listen(self._price_all)
        self.recorder.settle(_now(), was_blind=True)
        confirmed, lists = time.time(), self._lists()
        while True:
            began = time.time()
            try:
                async with asyncio.timeout(LATE_SECONDS):
                    await asyncio.gather(*(cache.catch_up() for cache in self._caches))
            except (ApiError, TimeoutError) as error:
                log.warning("metering waits for the caches", extra={"error": str(error)})
                await asyncio.sleep(1)
                continue
            is_late = time.time() - confirmed > self._interval + LATE_SECONDS
            self.recorder.settle(int(began) - SETTLE_SECONDS, was_blind=is_late or lists != self._lists())
            self._forget()
            self.is_confirmed.set()
            self.on_settled()
            confirmed, lists = began, self._lists()
            await asyncio.sleep(began + self._interval - time.time())


class Measurements:
    """What each account's containers have used lately, until its Statement has taken that in."""

    def __init__(self) -> None:
        self._by_account: dict[str, deque[Measurement]] = {}

    def add(self, used: Mapping[str, Amounts], limits: Mapping[str, Amounts], valid_seconds: float) -> None:
        """Records each account's total usage and limits from one round of usage collection.

        The figures are taken to hold until the next round, or for `valid_seconds` if that is sooner.
        """
        now = _now()
        for account, kept in list(self._by_account.items()):
            kept[-1] = kept[-1]._replace(end=min(kept[-1].end, now))
            self.forget(account, now - MEMORY_SECONDS)
        for account, amounts in used.items():
            measurement = Measurement(now, now + int(valid_seconds), amounts, limits[account])
            self._by_account.setdefault(account, deque()).append(measurement)

    def of(self, account: str) -> Iterable[Measurement]:
        return self._by_account.get(account, ())

    def forget(self, account: str, before: int) -> None:
        kept = self._by_account.get(account, deque())
        while kept and kept[0].end <= before:
            kept.popleft()
        if not kept:
            self._by_account.pop(account, None)
