"""Keeping replacements to their deadlines, and clearing the surge records of what is over."""

import asyncio
import logging
import math
import time
from typing import NoReturn

from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.cluster.errors import ApiError
from webhook.cluster.events import event_manifest, write_event
from webhook.cluster.policy_cache import PolicyCache
from webhook.cluster.resolve import Settings, resolve_account
from webhook.ledger.replacements import Replacements, is_young
from webhook.ledger.usage import AccountUsage
from webhook.model.core import ObjectReference
from webhook.model.names import SURGE_EXPIRED_REASON
from webhook.model.surge import SURGE_PREFIX, Pair, SurgeRecord
from webhook.policy.quota import surge
from webhook.runtime.metrics import SURGE_EXPIRED
from webhook.runtime.recent import Recent
from webhook.runtime.waiting import a_few_at_a_time

log = logging.getLogger(__name__)

TICK_SECONDS = 0.5
# The longest grace period that a replacement gets when it is deleted.
GRACE_SECONDS = 30
RETRY_SECONDS = 5.0


class SurgeDeadlines:
    def __init__(
        self, client: Client, policies: PolicyCache, usage: AccountUsage, replacements: Replacements
    ) -> None:
        self._client = client
        self._policies = policies
        self._usage = usage
        self._replacements = replacements
        self._postponed = Recent(RETRY_SECONDS)

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            accounts = [key.name.removeprefix(SURGE_PREFIX) for key in self._replacements.records.items]
            await a_few_at_a_time(self._tend, list(filter(self._needs_work, accounts)))

    def _needs_work(self, account: str) -> bool:
        record = self._replacements.cached(account)
        tidy = self._tidied(account, record)
        is_empty = not (tidy.pairs or tidy.barred)
        return account not in self._postponed and bool(
            is_empty or tidy != record or self._overdue(account, tidy)
        )

    def _tidied(self, account: str, record: SurgeRecord) -> SurgeRecord:
        """A revision stays barred for as long as its workload has a pod."""
        barred = tuple(
            each for each in record.barred if any(self._usage.pods_of(each.namespace, each.workload))
        )
        return self._replacements.settled(account, record, is_young).but(barred=barred)

    def _overdue(self, account: str, record: SurgeRecord) -> list[Pair]:
        """The pairs whose replacement is past its time, and is yet to be deleted or barred."""
        now = time.time()
        late = [pair for pair in record.pairs if pair.deadline <= now]
        counted = self._replacements.counted(account, late)
        return [
            pair
            for pair in late
            if surge.due_at(pair, counted) <= now
            and (pod := self._usage.pods.items.get(pair.key))
            and pod.uid == pair.uid
            and (pod.grace_ends == math.inf or pair.lineage not in record.barred)
        ]

    async def _tend(self, account: str) -> None:
        try:
            await self._tend_afresh(account)
        except ApiError as error:
            log.warning("surge record not tended", extra={"account": account, "error": str(error)})
            self._postponed.add(account)

    async def _tend_afresh(self, account: str) -> None:
        """Neither closing a pair nor deleting a pod may rest on a late cache."""
        record = await self._replacements.read(account)
        namespaces = {each.namespace for each in (*record.barred, *(pair.lineage for pair in record.pairs))}
        if self._overdue(account, record):
            namespaces |= self._usage.charged_namespaces(account)
        await a_few_at_a_time(self._policies.namespaces.refresh, namespaces)
        await a_few_at_a_time(self._usage.pods.refresh, namespaces)
        tidy, expired = self._tidied(account, record), []
        counted = self._replacements.counted(account, tidy.pairs)
        # One that is not stored yet is missing from the sum, and was admitted on what the others give back.
        is_all_stored = all(pair.uid in counted for pair in tidy.pairs)
        for pair in self._overdue(account, tidy):
            if await self._is_over_plan(account, pair, tidy):
                tidy = surge.barring(tidy, pair.lineage)
                expired.append(pair)
            elif is_all_stored:
                tidy = tidy.but(pairs=tuple(each for each in tidy.pairs if each != pair))
            else:
                self._postponed.add(account)
        is_stored = tidy == record and (tidy.pairs or tidy.barred)
        # The bar comes first, since a controller replaces a deleted pod at once.
        if is_stored or not record.version or await self._replacements.write(account, tidy):
            await a_few_at_a_time(self._delete, expired)

    async def _is_over_plan(self, account: str, pair: Pair, record: SurgeRecord) -> bool:
        policy = await resolve_account(self._policies.live, account, Settings())
        counted = self._replacements.counted(account, record.pairs)
        if policy.allowance is None or policy.observe or pair.uid not in counted:
            return False
        return surge.is_over_plan(pair, record, counted, policy.allowance, self._usage.used(account))

    async def _delete(self, pair: Pair) -> None:
        pod = await self._client.get(kinds.PODS, pair.name, pair.key.namespace)
        # To shorten a grace period that has begun would end the pod's charge, and not the pod.
        if pod is None or pod.metadata.deletion_timestamp:
            return
        grace = min(GRACE_SECONDS, pod.spec.termination_grace_period_seconds)
        await self._client.delete(
            kinds.PODS, pair.key, gracePeriodSeconds=grace, preconditions={"uid": pair.uid}
        )
        SURGE_EXPIRED.inc()
        log.info("replacement deleted", extra={"pod": str(pair.key)})
        about = ObjectReference(
            api_version="v1", kind="Pod", namespace=pair.key.namespace, name=pair.name, uid=pair.uid
        )
        message = (
            f"Deleted this pod of {pair.lineage.workload}: it was admitted over the plan to replace "
            f"another, which still ran {pair.deadline - pair.admitted_at:.0f} s later. "
            "This revision gets no more surge. Mend the workload and roll it out again, or make room"
        )
        await write_event(
            self._client,
            event_manifest(about, SURGE_EXPIRED_REASON, message, topic="surge", identity=pair.uid),
        )
