"""The ledger's book for Accounts: what the pods of each namespace are charged."""

import asyncio
import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.cluster.errors import ApiError
from webhook.cluster.ledger import Ledger
from webhook.cluster.pods import PodCache, Totals
from webhook.cluster.policy_cache import PolicyCache
from webhook.model.account import Account
from webhook.model.base import Key, Metadata
from webhook.model.core import Namespace
from webhook.model.labels import is_object_name
from webhook.model.names import ACCOUNT_FINALIZER, ACCOUNT_LABEL, DEFAULT_PLAN, SIZES
from webhook.model.pod import Pod
from webhook.model.quantity import Amounts, total
from webhook.model.record import Record, Reservation
from webhook.policy.charge import charge, charged_until
from webhook.policy.ledger import Sighting, View
from webhook.policy.quota.caps import TOTALS, summary
from webhook.policy.usage import Running, running


class Charged(NamedTuple):
    uid: str
    version: int
    amounts: Amounts
    until: float
    """Finite for a terminating pod that still counts."""
    addresses: tuple[str, ...]
    """Those that only this pod can call from."""
    workload: str
    is_waiting: bool
    running: Running | None


def charged(pod: Pod) -> Charged:
    until = charged_until(pod)
    amounts = charge(pod) if until > time.time() else {}
    shared = pod.spec.host_network or pod.is_finished
    return Charged(
        uid=pod.metadata.uid,
        version=pod.version,
        amounts=_shared(tuple(amounts.items())),
        until=until if amounts else math.inf,
        addresses=() if shared else tuple(each.ip for each in pod.status.pod_ips),
        workload=sys.intern(pod.workload) if pod.controller else "",
        is_waiting=pod.is_waiting,
        running=running(pod),
    )


@lru_cache(maxsize=4096)
def _shared(amounts: tuple[tuple[str, int], ...]) -> Amounts:
    """Pods come in few sizes, so the cache holds each size once."""
    return dict(amounts)


def _sightings(pods: Mapping[Key, Charged], scope: Collection[str]) -> Callable[[Key], Sighting | None]:
    def sight(key: Key) -> Sighting | None:
        pod = pods.get(key)
        return pod and Sighting(pod.uid, pod.version, pod.amounts if key.namespace in scope else {})

    return sight


async def namespaces_naming(client: Client, account: str) -> list[str]:
    if len(account) > 63:
        return []  # Too long for a label value.
    found = await client.list(kinds.NAMESPACES, labelSelector=f"{ACCOUNT_LABEL}={account}")
    return [each.name for each in found if each.account]


class AccountBook:
    kind = kinds.ACCOUNTS
    refusals_are_final = True

    def __init__(self, client: Client, policies: PolicyCache, tasks: asyncio.TaskGroup) -> None:
        self.pods = PodCache(client, charged)
        self.ledger = Ledger(client, self, tasks)
        self._client = client
        self._policies = policies
        self._totals = Totals()
        self._unsized = Totals()
        self._lapses: defaultdict[str, dict[str, asyncio.TimerHandle]] = defaultdict(dict)
        self._by_address: defaultdict[str, set[Key]] = defaultdict(set)
        self.pods.listen(self._on_pod)
        policies.namespaces.listen(self._on_namespace)
        policies.accounts.listen(lambda key, *_: self.ledger.settle_soon(key.name))
        policies.plans.listen(self._on_plan)

    def used(self, account: str, *also: str) -> Amounts:
        """By the caches alone, which is good for advice and never for a verdict."""
        return total(self._totals[each] for each in {*self._policies.namespaces_of(account), *also})

    def unsized(self, account: str) -> Amounts:
        """For each size, how many of the account's pods have no limit, and so are charged nothing."""
        return total(self._unsized[each] for each in self._policies.namespaces_of(account))

    def used_by(self, namespace: str, workload: str) -> Amounts:
        return self._totals[f"{namespace}/{workload}"]

    def terminating(self, account: str) -> list[str]:
        namespaces = self._policies.namespaces_of(account)
        return sorted(f"{each}/{name}" for each in namespaces for name in self._lapses.get(each, ()))

    def is_tenant_address(self, address: str) -> bool:
        pods = self._by_address.get(address, ())
        return any(self._policies.account_of(pod.namespace) is not None for pod in pods)

    async def ensure_exists(self, name: str) -> None:
        """Make the Account that a namespace names and nobody made."""
        if await self._policies.get(self.kind, name):
            return
        metadata = {"name": name, "finalizers": [ACCOUNT_FINALIZER]}
        try:
            await self._client.create(self.kind, self.kind.manifest(metadata, spec={"plan": DEFAULT_PLAN}))
        except ApiError as error:
            if not error.is_conflict:
                raise

    def cached(self, name: str) -> Account | None:
        return self._policies.accounts.get(name)

    async def read(self, name: str) -> Account:
        """A dry run makes no Account, so a missing one reads as the one that it would have made."""
        return await self._client.get(self.kind, name) or Account(metadata=Metadata(name=name))

    def scope(self, owner: Account) -> Collection[str]:
        return self._policies.namespaces_of(owner.name)

    def view(self, owner: Account) -> View | None:
        if not self.pods.is_following:
            return None
        scope = frozenset(owner.status.scope)
        used = total(self._totals[namespace] for namespace in scope)
        return View(self.pods.position, used, _sightings(self.pods.items, scope), self.pods.gone)

    async def revoke(self, reservation: Reservation) -> bool:
        return True  # The API server gave up on that request long ago.

    async def listing(self, owner: Account) -> tuple[Collection[str], View]:
        scope = await namespaces_naming(self._client, owner.name)
        position, pods = await self.pods.list_now(scope)
        used = total(pod.amounts for pod in pods.values())
        return scope, View(position or owner.status.as_of, used, _sightings(pods, scope), self.pods.gone)

    def stored(self, owner: Account, record: Record) -> Record:
        plan = self._policies.plans.get(owner.spec.plan)
        return record.but(
            used=dict.fromkeys(TOTALS, 0) | record.used,  # An absent figure would read as unknown.
            summary=summary(record.used, owner.spec.allowance(plan) if plan else None),
        )

    def _settle(self, account: str | None, *, recount: bool = False) -> None:
        if account and is_object_name(account):
            self.ledger.settle_soon(account, recount=recount)

    def _on_namespace(self, _: Key, old: Namespace | None, new: Namespace | None) -> None:
        for each in (old, new):
            self._settle(each.account if each else None)

    def _on_plan(self, key: Key, *_: object) -> None:
        for account in self._policies.accounts.items.values():
            if account.spec.plan == key.name:
                self._settle(account.name)

    def _on_pod(self, key: Key, old: Charged | None, new: Charged | None) -> None:
        if old:
            self._forget(key, old)
        if new:
            self._count(key, new, 1)
            for address in new.addresses:
                self._by_address[address].add(key)
            if new.until < math.inf:
                timer = asyncio.get_running_loop().call_later(new.until - time.time(), self._lapse, key, new)
                self._lapses[key.namespace][key.name] = timer
        self._settle(self._policies.account_of(key.namespace))

    def _count(self, key: Key, pod: Charged, sign: int) -> None:
        self._totals.add(key.namespace, pod.amounts, sign)
        if pod.amounts and (unsized := {name: 1 for name in SIZES if name not in pod.amounts}):
            self._unsized.add(key.namespace, unsized, sign)
        if pod.workload:
            self._totals.add(f"{key.namespace}/{pod.workload}", pod.amounts, sign)

    def _forget(self, key: Key, pod: Charged) -> None:
        self._count(key, pod, -1)
        for address in pod.addresses:
            self._by_address[address].discard(key)
            if not self._by_address[address]:
                del self._by_address[address]
        if pod.until < math.inf:
            self._lapses[key.namespace].pop(key.name).cancel()
            if not self._lapses[key.namespace]:
                del self._lapses[key.namespace]

    def _lapse(self, key: Key, pod: Charged) -> None:
        self.pods.put(key, pod._replace(amounts={}, until=math.inf))
        # No event marks this moment, so the cache may still be behind the record.
        self._settle(self._policies.account_of(key.namespace), recount=True)
