"""What each account is charged, by the caches."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from berth.cluster import kinds
from berth.cluster.accounts import charged
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.policy_cache import PolicyCache
from berth.ledger.tracked import TrackedCache
from berth.model.base import Key
from berth.model.charged import Charged
from berth.model.core import Namespace
from berth.model.journal import Target
from berth.model.names import SIZES
from berth.model.quantity import Amounts, Totals, total
from berth.policy.charge import claim_charge, claimed


class AccountUsage:
    """Keeps the sum of what each account is charged up to date, as the pod and claim caches change."""

    def __init__(self, client: Client, policies: PolicyCache) -> None:
        self.pods = TrackedCache(client, kinds.PODS, charged)
        self.claims = TrackedCache(client, kinds.VOLUME_CLAIMS, claimed)
        self._policies = policies
        self._storage: dict[Key, Amounts] = {}
        """What each volume claim is charged."""
        self._by_namespace, self._by_account, self._unsized = Totals(), Totals(), Totals()
        self._lapses: dict[str, dict[str, asyncio.TimerHandle]] = {}
        self._listeners: list[Callable[[str], None]] = []
        self.pods.listen(self._on_pod)
        self.claims.listen(lambda key, *_: self._recharge(key))
        policies.namespaces.listen(self._on_namespace)

    @property
    def caches(self) -> list[Cache[Any, Any]]:
        return [self.pods, self.claims]

    def cache_of(self, target: Target) -> TrackedCache[Any, Any]:
        return self.claims if target is Target.CLAIM else self.pods

    async def refresh(self, namespace: str) -> None:
        await asyncio.gather(self.pods.refresh(namespace), self.claims.refresh(namespace))

    async def refresh_held(self, namespace: str) -> None:
        """Reads a namespace's pods from the API server into the cache, to find room that was freed.

        Its volume claims are read too, if the cache has any.
        """
        await (self.refresh if self.claims.keys_of(namespace) else self.pods.refresh)(namespace)

    def listen(self, listener: Callable[[str], None]) -> None:
        """Has `listener` called with an account's name when its charge or its namespaces change."""
        self._listeners.append(listener)

    def used(self, account: str) -> Amounts:
        return self._by_account[account]

    def charge_of(self, target: Target, key: Key) -> Amounts:
        if target is Target.CLAIM:
            return self._storage.get(key, {})
        found = self.pods.items.get(key) if target is Target.POD else None
        return found.amounts if found else {}

    def pods_of(self, namespace: str, workload: str) -> Iterator[tuple[Key, Charged]]:
        pods = self.pods.items
        return ((key, pods[key]) for key in self.pods.keys_of(namespace) if pods[key].workload == workload)

    def used_by(self, namespace: str, workload: str) -> Amounts:
        return total(pod.amounts for _, pod in self.pods_of(namespace, workload))

    def charged_namespaces(self, account: str) -> set[str]:
        return {name for name in self._policies.namespaces_of(account) if self._by_namespace[name]}

    def unsized(self, account: str) -> Amounts:
        """Counts, for each resource such as CPU, the account's pods that set no limit on it.

        Such a pod is charged nothing for that resource.
        """
        return total(self._unsized[name] for name in self._policies.namespaces_of(account))

    def terminating(self, account: str) -> list[str]:
        namespaces = self._policies.namespaces_of(account) & self._lapses.keys()
        return sorted(f"{namespace}/{name}" for namespace in namespaces for name in self._lapses[namespace])

    def _change(self, account: str | None, before: Amounts, after: Amounts) -> None:
        """Subtracts `before` from an account's total charge, adds `after`, and tells the listeners."""
        if account is not None:
            self._by_account.add(account, before, -1)
            self._by_account.add(account, after)
            for listener in self._listeners:
                listener(account)

    def _recount(self, namespace: str, before: Amounts, after: Amounts) -> None:
        """Replaces one object's charge in the total charges of its namespace and of its account."""
        if before != after:
            self._by_namespace.add(namespace, before, -1)
            self._by_namespace.add(namespace, after)
            self._change(self._policies.account_of(namespace), before, after)

    def _on_namespace(self, key: Key, old: Namespace | None, new: Namespace | None) -> None:
        before, after = old.account if old else None, new.account if new else None
        if before != after:
            self._change(before, self._by_namespace[key.name], {})
            self._change(after, {}, self._by_namespace[key.name])

    def _on_pod(self, key: Key, old: Charged | None, new: Charged | None) -> None:
        if old and old.is_terminating:
            self._lapses[key.namespace].pop(key.name).cancel()
            if not self._lapses[key.namespace]:
                del self._lapses[key.namespace]
        if new and new.is_terminating:
            timer = asyncio.get_running_loop().call_later(new.until - time.time(), self._lapse, key, new)
            self._lapses.setdefault(key.namespace, {})[key.name] = timer
        before, after = old.amounts if old else {}, new.amounts if new else {}
        for amounts, sign in ((before, -1), (after, 1)):
            if amounts and (unsized := {name: 1 for name in SIZES if name not in amounts}):
                self._unsized.add(key.namespace, unsized, sign)
        self._recount(key.namespace, before, after)
        for name, _ in (old.claims if old else ()) + (new.claims if new else ()):
            self._recharge(Key(key.namespace, name))

    def _recharge(self, key: Key) -> None:
        claim, before = self.claims.items.get(key), self._storage.pop(key, {})
        after = claim_charge(key, claim, self.pods.items) if claim else {}
        if after:
            self._storage[key] = after
        self._recount(key.namespace, before, after)

    def _lapse(self, key: Key, pod: Charged) -> None:
        """Stops charging a pod that is stuck terminating. A timer calls this, since no event does."""
        self.pods.put(key, pod._replace(amounts={}, until=math.inf))
