"""Reserving room in an account's plan for pods and volume claims."""

import asyncio
import time
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from berth.cluster.accounts import namespaces_naming
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.policy_cache import PolicyCache
from berth.ledger.driver import YOUNG_SECONDS, Busy, Ledger, Proposal, new_id
from berth.ledger.replacements import Replacements
from berth.ledger.usage import AccountUsage
from berth.model.account import Account, AccountSpec, PlanSpec
from berth.model.base import Key
from berth.model.core import Namespace
from berth.model.journal import Intent, Target
from berth.model.quantity import Amounts, largest, total
from berth.model.surge import Pair, SurgeRecord
from berth.policy import ledger as rules
from berth.policy.quota.caps import shortfalls
from berth.policy.quota.surge import NoSurge, Successor, is_within
from berth.runtime.telemetry import LEDGER_RECOUNTS, REPLACEMENTS
from berth.runtime.waiting import SharedCalls, a_few_at_a_time, moment

MAX_WAITING = 2000
# How long a request that only intents keep out waits to learn what becomes of them.
PATIENCE_SECONDS = 2 * YOUNG_SECONDS
RECORD_ATTEMPTS = 8


@dataclass(frozen=True)
class Demand:
    """A request for room in an account for a new or larger pod or volume claim.

    It carries the Account's spec and allowance as they were when the request was checked.
    """

    account: str
    spec: AccountSpec
    allowance: PlanSpec
    key: Key
    uid: str
    amounts: Amounts
    target: Target = Target.POD
    after: int = 0
    """For a resize, the resourceVersion of the object before the resize."""
    had: Amounts = field(default_factory=dict)
    """For a resize, the object's charge before the resize."""
    successor: Successor | None = None
    """For a new pod with a controller, the facts that decide whether it may replace an old pod on surge."""


@dataclass(frozen=True)
class Granted:
    before: Amounts
    after: Amounts
    record: SurgeRecord | None = None
    """For a pod that is admitted on surge, the account's surge record with that pod added."""


@dataclass(frozen=True)
class Refused:
    before: Amounts
    after: Amounts
    in_flight: int
    """The number of other requests in flight, if the demand would fit without them. Otherwise 0."""
    no_surge: NoSurge | None = None


@dataclass(frozen=True)
class Stale:
    """The answer to a request for room whose Account has changed, or whose namespace has left the account."""


Outcome: TypeAlias = Granted | Refused | Stale


class AccountLedger:
    """Grants room in accounts to pods and claims, so that replicas together never exceed a plan."""

    def __init__(self, client: Client, policies: PolicyCache, usage: AccountUsage) -> None:
        self._client = client
        self._policies = policies
        self.usage = usage
        self._ledger = Ledger(client, "accounts", self)
        self.replacements = Replacements(client, policies, usage)
        self.run = self._ledger.run
        self.is_complete = self._ledger.journals.is_complete
        self.recount = SharedCalls(self._recount)
        """Reads an account's pods and claims afresh, so that no refusal rests on a late cache."""
        self._verify = SharedCalls(self._read_whole_account)
        self._verified_at: dict[str, int] = {}
        self._namespaces_behind: dict[str, dict[str, int]] = {}
        """By account and namespace: a version that an intent has seen, and our cache has not reached."""
        self._waiting: Counter[str] = Counter()
        self._evidence: list[Cache[Any, Any]] = [*usage.caches, policies.namespaces, policies.accounts]
        for cache in self._evidence:
            cache.starts_after = self._ledger.journals.synced
        usage.pods.review = usage.claims.review = self._ledger.review
        policies.accounts.listen(lambda key, *_: self._ledger.review(key))
        policies.namespaces.listen(self._on_namespace)

    @property
    def caches(self) -> list[Cache[Any, Any]]:
        return [self._ledger.journals, self.replacements.records]

    def estimate(self, demand: Demand) -> Outcome:
        """Predict from the caches whether a request for room would be granted, and reserve nothing."""
        outcome = self._judge(demand, self._ledger.in_force(demand.account))
        return self._judge_replacement(demand, outcome, self.replacements.cached(demand.account))

    async def reserve(self, demand: Demand, *, patient: bool, dry_run: bool = False) -> Outcome:
        """Reserve room in an account for a pod or volume claim, or return why that is not possible.

        With `patient`, a demand that only other requests in flight keep out waits briefly, in case those
        fail.
        """
        if self._waiting[demand.account] >= MAX_WAITING:
            raise Busy(f"{MAX_WAITING} requests are already waiting for Account {demand.account!r}")
        self._waiting[demand.account] += 1
        deadline = time.monotonic() + PATIENCE_SECONDS
        try:
            while True:
                outcome = self.estimate(demand)
                if patient and isinstance(outcome, Refused) and outcome.no_surge:
                    record = await self.replacements.read(demand.account)
                    outcome = self._judge_replacement(demand, outcome, record)
                if isinstance(outcome, Granted) and not dry_run:
                    outcome = await self._propose(demand)
                is_open = patient and isinstance(outcome, Refused) and outcome.in_flight
                if not (is_open and await self._ledger.wait_for_young(demand.account, deadline)):
                    return outcome
        finally:
            self._waiting[demand.account] -= 1
            if not self._waiting[demand.account]:
                del self._waiting[demand.account]

    async def announce_change(self, old: Account) -> None:
        """Tell all replicas that an Account is about to change from `old`.

        Each then reads the Account from the API server before it grants room, until its cache has a newer
        version.
        """
        marker = Intent(new_id(), old.name, Target.ACCOUNT, old.key, old.metadata.uid, {}, old.version)
        async with self._ledger.proposing(marker) as proposal:
            proposal.is_granted = True

    async def _propose(self, demand: Demand) -> Outcome:
        namespace = self._policies.namespaces.get(demand.key.namespace)
        intent = Intent(
            new_id(),
            demand.account,
            demand.target,
            demand.key,
            demand.uid,
            dict(demand.amounts),
            demand.after,
            namespace.version if namespace else 0,
        )
        async with self._ledger.proposing(intent) as proposal:
            await self._catch_up(demand.account, proposal.earlier())
            outcome = self._judge(demand, proposal.earlier())
            if isinstance(outcome, Refused) and demand.successor:
                outcome = await self._record_replacement(demand, proposal)
            proposal.is_granted = isinstance(outcome, Granted)
            return outcome

    async def _record_replacement(self, demand: Demand, proposal: Proposal) -> Outcome:
        """Try to grant a demand that does not fit as a replacement for an old pod, and record the grant.

        The pair of new and old pods goes into the account's surge record while the new pod's intent is in
        force, so a replica that has read the pair can also find the intent.
        """
        record = self.replacements.cached(demand.account)
        for _ in range(RECORD_ATTEMPTS):
            await self.usage.pods.refresh(demand.key.namespace)
            await self.is_complete.wait()
            await self._catch_up(demand.account, self._ledger.in_force(demand.account))
            outcome = self._judge(demand, proposal.earlier())
            outcome = self._judge_replacement(demand, outcome, record)
            if not (isinstance(outcome, Granted) and outcome.record):
                return outcome
            if await self.replacements.write(demand.account, outcome.record):
                REPLACEMENTS.inc()
                return outcome
            record = await self.replacements.read(demand.account)
        raise Busy(f"other replacements in Account {demand.account!r} are being admitted")

    def _judge_replacement(self, demand: Demand, outcome: Outcome, record: SurgeRecord) -> Outcome:
        if not (isinstance(outcome, Refused) and demand.successor):
            return outcome
        heard_to = self._ledger.journals.position

        def is_coming(pair: Pair) -> bool:
            intents = self._ledger.in_force(demand.account)
            return heard_to < pair.journals_version or any(intent.uid == pair.uid for intent in intents)

        record = self.replacements.settled(demand.account, record, is_coming)
        is_all_heard = record.pairs and all(heard_to >= pair.journals_version for pair in record.pairs)
        # The plan has grown, or the pods that ended were others than the pairs name.
        is_repaid = bool(is_all_heard) and is_within(demand.allowance, self._held_beside(demand))
        paired = self.replacements.pair_up(
            demand.account, demand.allowance, demand.successor, outcome.before, record, is_repaid
        )
        if not isinstance(paired, SurgeRecord):
            return replace(outcome, no_surge=paired)
        pairs = tuple(
            pair.but(journals_version=max(pair.journals_version, heard_to)) for pair in paired.pairs
        )
        return Granted(outcome.before, outcome.after, paired.but(pairs=pairs))

    def _held_beside(self, demand: Demand) -> Amounts:
        """Sum the account's charges and all its requests in flight, except for `demand` itself.

        Another request for an object of the same name does count.
        """
        others = (intent for intent in self._ledger.in_force(demand.account) if intent.uid != demand.uid)
        return rules.held_by_others(self.usage.used(demand.account), self._charge_in(demand.account), others)

    def _judge(self, demand: Demand, intents: Collection[Intent]) -> Outcome:
        stored = self._policies.accounts.get(demand.account)
        is_member = self._policies.account_of(demand.key.namespace) == demand.account
        if not (is_member and demand.spec == (stored.spec if stored else AccountSpec())):
            return Stale()

        def totals(counted: Iterable[Intent]) -> tuple[Amounts, Amounts]:
            used, name = self.usage.used(demand.account), (demand.target, demand.key)
            others = rules.held_by_others(used, self._charge_in(demand.account), counted, name)
            return total([others, demand.had]), total([others, largest([demand.had, demand.amounts])])

        before, after = totals(intents)
        if not shortfalls(demand.allowance, before, after):
            return Granted(before, after)
        would_fit = intents and not shortfalls(demand.allowance, *totals(()))
        return Refused(before, after, len(intents) if would_fit else 0)

    def _charge_in(self, account: str) -> rules.ChargeOf:
        def charge_of(target: Target, key: Key) -> Amounts:
            amounts = self.usage.charge_of(target, key)
            return amounts if amounts and self._policies.account_of(key.namespace) == account else {}

        return charge_of

    async def _catch_up(self, account: str, earlier: Iterable[Intent]) -> None:
        """Read again from the API server whatever cached data about the account may be out of date.

        That is the whole account after a break in the journals' watch, each namespace that an intent saw at a
        newer version, and the Account if an intent in `earlier` announces a change to it. Usually nothing
        needs reading.
        """
        listed_at = min(cache.listed_at for cache in self._evidence)
        if max(listed_at, self._verified_at.get(account, 0)) < self._ledger.journals.complete_since:
            await self._verify(account)
        if late := self._late_namespaces(account):
            await a_few_at_a_time(self._policies.namespaces.refresh, late)
        if any(intent.target is Target.ACCOUNT for intent in earlier):
            await self._policies.accounts.refresh(account)

    def _late_namespaces(self, account: str) -> dict[str, int]:
        """Return the account's namespaces whose cached copy is older than a version seen in an intent.

        Each maps to that version. Namespaces whose cached copy has caught up are no longer tracked.
        """
        position_of, behind = self._policies.namespaces.position_of, self._namespaces_behind.pop(account, {})
        if late := {name: version for name, version in behind.items() if position_of(name) < version}:
            self._namespaces_behind[account] = late
        return dict(late)

    def _on_namespace(self, _: Key, old: Namespace | None, __: Namespace | None) -> None:
        """After a Namespace changes, stop tracking up-to-date namespaces, and accounts that have none."""
        for account in list(self._namespaces_behind):
            self._late_namespaces(account)
        if old and old.account and not self._policies.namespaces_of(old.account):
            self._verified_at.pop(old.account, None)

    async def _read_whole_account(self, account: str) -> None:
        """Read an Account, its namespaces, pods and claims from the API server into the caches.

        This is needed after a break in the journals' watch, when other replicas' grants may have been missed.
        """
        began = moment()
        members = set(await namespaces_naming(self._client, account))
        moved = members ^ self._policies.namespaces_of(account)
        await a_few_at_a_time(self._policies.namespaces.refresh, moved)
        await a_few_at_a_time(self.usage.refresh, members)
        await self._policies.accounts.refresh(account)
        if self._policies.namespaces_of(account):
            self._verified_at[account] = began

    async def _recount(self, account: str) -> None:
        """Read an account's charged pods and claims from the API server, to find room that was freed."""
        LEDGER_RECOUNTS.inc()
        holding = self.usage.charged_namespaces(account)
        holding |= {intent.key.namespace for intent in self._ledger.in_force(account) if intent.key.namespace}
        # An account's only namespace is the caller's own, which it reads for itself.
        may_have_left = holding if len(self._policies.namespaces_of(account)) > 1 else ()
        await asyncio.gather(
            self._ledger.settle(account),
            a_few_at_a_time(self.usage.refresh_held, holding),
            a_few_at_a_time(self._policies.namespaces.refresh, may_have_left),
        )

    def on_heard(self, intent: Intent) -> None:
        namespace, version = intent.key.namespace, intent.namespace_version
        if self._policies.namespaces.position_of(namespace) < version:
            behind = self._namespaces_behind.setdefault(intent.scope, {})
            behind[namespace] = max(version, behind.get(namespace, 0))

    def on_forgotten(self, intent: Intent) -> None:
        pass

    def is_fulfilled(self, intent: Intent) -> bool:
        if intent.target is Target.ACCOUNT:
            stored = self._policies.accounts.get(intent.scope)
            return stored is not None and stored.version > intent.after
        return self.usage.cache_of(intent.target).has_fulfilled(intent)

    async def revoke(self, intent: Intent) -> bool:
        return True  # The API server gave up on that request long ago.

    async def refresh(self, intent: Intent) -> None:
        if intent.target is Target.ACCOUNT:
            await self._policies.accounts.refresh(intent.scope)
        else:
            await self.usage.cache_of(intent.target).refresh(intent.key.namespace)
