"""Keeps finalizers on Accounts, Plans and ResourceLimits, so that none is deleted while in use.

Every replica runs this job, which is safe because its writes are conditional.
"""

import logging
import random
import time
from collections.abc import Sequence
from typing import Any, NoReturn

from berth.cluster import kinds
from berth.cluster.accounts import namespaces_naming, read_plans_in_use
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.cluster.finalizers import set_finalizer
from berth.cluster.kinds import Kind
from berth.cluster.limits import read_dependants
from berth.cluster.policy_cache import PolicyCache
from berth.cluster.trimming import trimmed_limit
from berth.ledger.usage import AccountUsage
from berth.model.account import Account
from berth.model.base import Key, Object
from berth.model.names import ACCOUNT_FINALIZER, LIMIT_FINALIZER, PLAN_FINALIZER
from berth.model.resource_limit import LimitConfigMap
from berth.policy.injection.reference import dependants, plans_in_use
from berth.runtime.work_queue import WorkQueue

log = logging.getLogger(__name__)

# A round is followed by a pause as long as itself, so that this job never takes the whole process.
PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.1, 10.0
UNCACHED_AT_ONCE = 100
RETRY_SECONDS = 1.0


def _needs_work(account: Account) -> bool:
    if account.is_placeholder:  # Without it, its namespaces have the same plan.
        return False
    return (ACCOUNT_FINALIZER in account.metadata.finalizers) == bool(account.metadata.deletion_timestamp)


class Finalizers:
    def __init__(
        self, client: Client, policies: PolicyCache, usage: AccountUsage, shared_namespaces: Sequence[str]
    ) -> None:
        self._client = client
        self._policies = policies
        self._usage = usage
        self._shared = shared_namespaces
        self._queue = WorkQueue[None]("finalizers not updated", self._reconcile, retry_seconds=RETRY_SECONDS)
        self._uncached: set[Key] = set()
        """ConfigMaps that may have Berth's finalizer, but lost their label or did not fit in the cache."""
        for cache in (policies.namespaces, policies.plans, policies.templates):
            cache.listen(lambda *_: self._queue.add(None))
        for limits in policies.limits:
            limits.listen(self._on_limit)
            limits.listen_to_overflow(lambda key, limit: self._on_limit(key, limit, None))
        policies.accounts.listen(self._on_account)
        usage.listen(self._on_usage)

    def _on_usage(self, name: str) -> None:
        if (account := self._policies.accounts.get(name)) and account.metadata.deletion_timestamp:
            self._queue.add(None)

    def _on_account(self, _: Key, old: Account | None, new: Account | None) -> None:
        # A new status alone changes nothing here.
        if not (old and new and old.spec == new.spec) or _needs_work(new):
            self._queue.add(None)

    def _on_limit(self, key: Key, old: LimitConfigMap | None, new: LimitConfigMap | None) -> None:
        if old and not new and LIMIT_FINALIZER in old.metadata.finalizers:
            self._uncached.add(key)
        self._queue.add(None)

    async def run(self) -> NoReturn:
        await self._queue.run(None)

    async def _reconcile(self, _: None) -> None:
        began = time.monotonic()
        try:
            await self._keep_accounts()
            await self._keep_plans()
            await self._keep_limits()
        finally:
            self._queue.rest(None, max(PAUSE_SECONDS, min(time.monotonic() - began, MAX_PAUSE_SECONDS)))

    async def _set(self, kind: Kind[Any], item: Object, finalizer: str, *, present: bool) -> None:
        """Adds or removes a finalizer on `item`. A failure queues a retry instead of raising."""
        try:
            # The cache has only our own finalizer, and the others must stay.
            whole = await self._client.get(kind, item.name, item.metadata.namespace)
            if whole and whole.version == item.version:
                await set_finalizer(self._client, kind, whole, finalizer, present=present)
            else:
                self._queue.add(None, RETRY_SECONDS)
        except ApiError as error:
            if not (error.is_conflict or error.is_missing):
                log.warning("finalizer not updated", extra={"object": str(item.key), "error": str(error)})
            self._queue.add(None, RETRY_SECONDS)

    async def _is_in_use(self, account: str) -> bool:
        """Whether the account is charged for anything, or has a namespace that is not being deleted.

        A terminating namespace does not count: it takes no new pods, and a finalizer could keep it for ever.
        """
        cached = filter(None, map(self._policies.namespaces.get, self._policies.namespaces_of(account)))
        if self._usage.used(account) or not all(found.metadata.deletion_timestamp for found in cached):
            return True
        return bool(await namespaces_naming(self._client, account, unless_deleted=True))

    async def _keep_accounts(self) -> None:
        """Adds Berth's finalizer to each Account, and removes it once a deleted Account is out of use.

        Without the finalizer, deleting an Account would drop its namespaces to the default plan.
        """
        for account in list(filter(_needs_work, self._policies.accounts.items.values())):
            if not account.metadata.deletion_timestamp:
                await self._set(kinds.ACCOUNTS, account, ACCOUNT_FINALIZER, present=True)
            elif not await self._is_in_use(account.name):
                await self._set(kinds.ACCOUNTS, account, ACCOUNT_FINALIZER, present=False)

    async def _keep_plans(self) -> None:
        """Adds Berth's finalizer to each Plan that an account uses, and removes it from other Plans."""
        policies = self._policies
        in_use = plans_in_use(policies.accounts.items.values(), policies.namespaces.items.values())
        for plan in list(policies.plans.items.values()):
            if PLAN_FINALIZER not in plan.metadata.finalizers:
                if plan.name in in_use and not plan.metadata.deletion_timestamp:
                    await self._set(kinds.PLANS, plan, PLAN_FINALIZER, present=True)
            # Letting go cannot be undone, so it does not rest on caches.
            elif plan.name not in in_use and plan.name not in await read_plans_in_use(self._client):
                await self._set(kinds.PLANS, plan, PLAN_FINALIZER, present=False)

    async def _read_uncached(self) -> dict[Key, LimitConfigMap]:
        """Fetches a random batch of uncached ResourceLimits, and returns those with Berth's finalizer."""
        held = {}
        for key in random.sample(list(self._uncached), min(len(self._uncached), UNCACHED_AT_ONCE)):
            found = await self._client.get(kinds.LIMITS, key.name, key.namespace)
            if found and LIMIT_FINALIZER in found.metadata.finalizers:
                held[key] = trimmed_limit(found).but(data={})
            else:
                self._uncached.discard(key)
        if len(self._uncached) > len(held):
            self._queue.add(None, RETRY_SECONDS)
        return held

    async def _keep_limits(self) -> None:
        """Adds Berth's finalizer to each ResourceLimit in use, and removes it from the others.

        An unused ResourceLimit can then be deleted even while Berth is down.
        """
        policies = self._policies
        limits = {key: limit for cache in policies.limits for key, limit in cache.items.items()}
        self._uncached -= limits.keys()
        limits |= await self._read_uncached()
        in_use = dependants(
            limits.values(),
            policies.accounts.items.values(),
            policies.templates.items.values(),
            policies.namespaces.items.values(),
            self._shared,
        )
        unused = []
        for key, limit in limits.items():
            if LIMIT_FINALIZER in limit.metadata.finalizers:
                if key not in in_use:
                    unused.append(limit)
            elif key in in_use and not (limit.is_orchestrators or limit.metadata.deletion_timestamp):
                await self._set(kinds.LIMITS, limit, LIMIT_FINALIZER, present=True)
        if not unused:
            return
        # Letting go cannot be undone, so it does not rest on caches.
        in_use = await read_dependants(self._client, self._shared, {limit.limit_name for limit in unused})
        for limit in unused:
            if limit.key not in in_use:
                await self._set(kinds.LIMITS, limit, LIMIT_FINALIZER, present=False)
