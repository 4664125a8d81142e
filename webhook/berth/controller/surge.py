"""Enforces the deadlines of replacement pods that run over their plan, and updates the surge Leases."""

import logging
import time
from collections.abc import Callable
from typing import NoReturn

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.events import event_manifest, pod_reference, write_event
from berth.cluster.policy_cache import PolicyCache
from berth.cluster.resolve import Settings, Source, resolve_account
from berth.ledger.replacements import Replacements, is_young
from berth.ledger.usage import AccountUsage
from berth.model.names import SURGE_EXPIRED_REASON, WORKLOAD_ANNOTATION
from berth.model.quantity import Amounts, total
from berth.model.surge import SURGE_PREFIX, Lineage, Pair, SurgeRecord
from berth.policy.quota import surge
from berth.runtime.telemetry import SURGE_EXPIRED
from berth.runtime.waiting import a_few_at_a_time
from berth.runtime.work_queue import WorkQueue

log = logging.getLogger(__name__)

# How often an account with a pair or a back-off is looked at, in the caches.
TICK_SECONDS = 0.5
# The longest grace period that a pod gets when Berth deletes it.
GRACE_SECONDS = 30


class SurgeDeadlines:
    def __init__(
        self,
        client: Client,
        policies: PolicyCache,
        usage: AccountUsage,
        replacements: Replacements,
        stamp_of: Callable[[Lineage], str | None],
        kept_room: Callable[[str], Amounts],
    ) -> None:
        self._client = client
        self._policies = policies
        self._usage = usage
        self._replacements = replacements
        self._stamp_of = stamp_of
        self._kept_room = kept_room
        self._queue = WorkQueue("tending a surge record failed", self._tend, workers=4)
        replacements.records.listen(lambda key, *_: self._queue.add(key.name.removeprefix(SURGE_PREFIX)))

    async def run(self) -> NoReturn:
        for key in self._replacements.records.items:
            self._queue.add(key.name.removeprefix(SURGE_PREFIX))
        await self._queue.run()

    async def _tend(self, account: str) -> float | None:
        record = self._replacements.cached(account)
        if not record.version:
            return None
        tidy, overdue = await self._review(self._policies, account, record)
        if overdue or tidy != record or record.is_blank(time.time()):
            await self._tend_afresh(account)
        if record.pairs or record.back_offs:
            return TICK_SECONDS
        return max(TICK_SECONDS, record.full_at - time.time())

    async def _review(
        self, source: Source, account: str, record: SurgeRecord
    ) -> tuple[SurgeRecord, tuple[Pair, str] | None]:
        """Computes the up-to-date version of an account's record of replacement pods over its plan.

        Also returns a replacement that is past its deadline, with the UID of the pod to delete, or else None.
        """
        policy = await resolve_account(source, account, Settings())
        record = self._replacements.settled(account, record, self._replacements.may_be_coming)
        record = surge.with_back_offs_reviewed(record, self._stamp_of, time.time())
        allowance = None if policy.observe else policy.allowance
        used = self._usage.used(account)
        if allowance is None or surge.is_within(allowance, used):
            # The account has room for all its pods, unless one is in flight or about to come back.
            is_needed = allowance and not surge.is_within(allowance, total([used, self._kept_room(account)]))
            is_sure = not (is_needed or any(map(is_young, record.pairs)))
            return surge.keeping(record, (), time.time()) if is_sure else record, None
        counted = self._replacements.counted(account, record.pairs)
        return surge.at_deadlines(record, counted, allowance.surge, time.time())

    async def _tend_afresh(self, account: str) -> None:
        """Updates an account's surge Lease, and deletes a pod if a replacement has missed its deadline.

        The decision rests on fresh reads from the API server, not on the caches.
        """
        record = await self._replacements.read(account)
        if record.pairs:
            namespaces = {pair.lineage.namespace for pair in record.pairs}
            namespaces |= self._usage.charged_namespaces(account)
            await a_few_at_a_time(self._policies.namespaces.refresh, namespaces)
            await a_few_at_a_time(self._usage.pods.refresh, namespaces)
        tidy, overdue = await self._review(self._policies.live, account, record)
        is_stored = not record.version or (tidy == record and not record.is_blank(time.time()))
        # The back-off comes first, since a controller replaces a deleted pod at once.
        if (is_stored or await self._replacements.write(account, tidy)) and overdue:
            await self._delete(*overdue)

    async def _delete(self, pair: Pair, uid: str) -> None:
        pods = self._usage.pods
        key = next((key for key in pods.keys_of(pair.lineage.namespace) if pods.items[key].uid == uid), None)
        if key is None:
            return
        grace = min(GRACE_SECONDS, pods.items[key].grace_seconds)
        await self._client.delete(kinds.PODS, key, gracePeriodSeconds=grace, preconditions={"uid": uid})
        SURGE_EXPIRED.inc()
        log.info("surge expired", extra={"pod": str(key)})
        workload, seconds = pair.lineage.workload, pair.deadline - pair.admitted_at
        cause = (
            f"it was admitted over the plan to replace another, which still ran {seconds:.0f} s later"
            if uid == pair.uid
            else f"it is not Ready, and {pair.name} was admitted over the plan to replace it"
        )
        message = f"Deleted this pod of {workload}: {cause}. Its revision backs off, and then tries again"
        event = event_manifest(
            pod_reference(key, uid), SURGE_EXPIRED_REASON, message, topic="surge", identity=uid
        )
        event["metadata"]["annotations"] = {WORKLOAD_ANNOTATION: workload}
        await write_event(self._client, event)
