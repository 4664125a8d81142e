"""Evicting pods to free resources for waiting pods: by preemption, or when a holder never gets a node."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import NoReturn

from berth.cluster import kinds
from berth.cluster.budgeted import BudgetedCache
from berth.cluster.client import STRATEGIC_PATCH, Client
from berth.cluster.errors import ApiError
from berth.cluster.events import event_manifest, pod_reference, write_event
from berth.cluster.trimming import trimmed
from berth.extender.state import REST, TICK_SECONDS, QueueState
from berth.extender.waker import Waker
from berth.model.base import Key
from berth.model.core import DisruptionBudget
from berth.model.formats import format_time
from berth.model.names import GRANT_EXPIRED, PREEMPTED, QUEUE_TOPIC
from berth.policy.queue.contenders import MAX_GRACE_SECONDS, STUCK_SECONDS, Holder, Holders
from berth.policy.queue.pods import PREEMPTION_REASON, PoolPod, covering_budgets
from berth.policy.queue.preemption import Preemption, is_worthwhile, preemptible, searches
from berth.policy.queue.queue import Queue
from berth.policy.queue.reasons import describe_expiry, describe_preemption
from berth.runtime.recent import Recent
from berth.runtime.telemetry import PREEMPTIONS
from berth.runtime.work_queue import repeat

log = logging.getLogger(__name__)

# Of one namespace, so that no tenant can hold up the search. Having more is only its own loss.
MAX_BUDGETS = 1000
# Nobody is evicted for a pod of Berth's scheduler unless that has just said where the pod can go.
CONFIRMED_SECONDS = 2
# How long a pod is left alone after the API server refused to delete it.
SPARED_SECONDS = 300
# Budgets and deadlines can change the answer while the queue stays as it is.
RECHECK_SECONDS = 5


@dataclass
class Coverage:
    by_pod: dict[Key, list[Key]] = field(default_factory=dict)
    disruptions_allowed: dict[Key, int] = field(default_factory=dict)


class Eviction:
    def __init__(self, client: Client, key: Key, pod: PoolPod, message: str, reason: str = PREEMPTED) -> None:
        self.key = key
        self.uid = pod.uid
        # Zero would remove the pod at once, and free its units while its process still runs.
        self.grace_seconds = max(1, min(pod.grace_seconds, MAX_GRACE_SECONDS))
        self._client = client
        self._message = message
        self._reason = reason

    async def prepare(self) -> None:
        """Marks the pod as a DisruptionTarget, and raises if a dry run shows that it cannot be deleted."""
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": PREEMPTION_REASON,
            "message": self._message,
            "lastTransitionTime": format_time(datetime.now(UTC)),
        }
        changes = {"metadata": {"uid": self.uid}, "status": {"conditions": [condition]}}
        await self._client.patch(kinds.PODS, self.key, changes, "status", content_type=STRATEGIC_PATCH)
        await self._delete(dryRun=["All"])

    async def carry_out(self) -> None:
        await self._delete()
        PREEMPTIONS.inc()
        about = pod_reference(self.key, self.uid)
        try:
            event = event_manifest(about, self._reason, self._message, topic=QUEUE_TOPIC, identity=self.uid)
            await write_event(self._client, event)
        except ApiError as error:
            log.warning("victim not told", extra={"pod": str(self.key), "error": str(error)})

    async def carry_out_unless_placed(self) -> None:
        """Deletes a pod that was granted resources but got no node, unless a fresh read shows a node.

        The pod is deleted even if it cannot be marked as a DisruptionTarget, since its tenant can make that
        write fail.
        """
        fresh = await self._client.get(kinds.PODS, self.key.name, self.key.namespace)
        if fresh and not fresh.spec.node_name:
            with suppress(ApiError):
                await self.prepare()
            await self.carry_out()
            log.info("grant expired", extra={"pod": str(self.key)})

    async def _delete(self, **options: object) -> None:
        await self._client.delete(
            kinds.PODS,
            self.key,
            gracePeriodSeconds=self.grace_seconds,
            preconditions={"uid": self.uid},
            **options,
        )


class Preemptor:
    def __init__(self, client: Client, state: QueueState, waker: Waker) -> None:
        self.budgets = BudgetedCache(client, kinds.DISRUPTION_BUDGETS, trimmed)
        self._coverage = Coverage()
        self._client = client
        self._state = state
        self._pods = state.pools.pods
        self._waker = waker
        self._spared = Recent(SPARED_SECONDS)
        self._leaving: dict[str, float] = {}
        """When each evicted pod's grace period ends, by UID, since the cache may not show that yet."""
        self._asked: dict[Key, float] = {}
        """When Berth had the scheduler retry each waiting pod, to confirm the pod's candidate nodes."""
        self._searched: object = None
        """The inputs of the last search for victims, if that search found none."""

    async def run(self) -> NoReturn:
        await repeat("pod not preempted", self._preempt_once)

    async def _preempt_once(self) -> float:
        await self._expire_grant()
        began, now, turns = time.process_time(), time.time(), self._state.turns
        inputs = (
            self._state.pools.snapshot(),
            self._state.is_active,
            turns.revision,
            turns.last_call,
            now // RECHECK_SECONDS,
        )
        found = await self._search() if inputs != self._searched else None
        self._searched, cost = None if found else inputs, time.process_time() - began
        if found:
            await self._carry_out(found)
        return max(REST * cost, TICK_SECONDS / (10 if found else 2))

    async def _expire_grant(self) -> None:
        """Deletes one pod that has held floating resources too long without a node, while others wait.

        Deletion is the only way to free them, since a scheduling gate cannot be put back.
        """
        state, now = self._state, time.time()
        if not (state.is_active and state.turns.pending and state.latest.inputs.holders.unplaced):
            return
        for holder in state.idleness.overdue(state.current(now)):
            pod = self._pods.items[holder.key]
            if holder.is_evictable and pod.uid not in self._spared:
                eviction = Eviction(
                    self._client, holder.key, pod, describe_expiry(holder, now), GRANT_EXPIRED
                )
                try:
                    await eviction.carry_out_unless_placed()
                except ApiError as error:
                    self._spared.add(pod.uid)
                    log.warning("grant not expired", extra={"pod": str(holder.key), "error": str(error)})
                return

    async def _search(self) -> Preemption | None:
        pending = self._state.turns.pending
        self._asked = {
            key: at for key, at in self._asked.items() if key in pending and pending[key].judged_at < at
        }
        if not preemptible(self._state.pools.snapshot(), (known.pod.demand for known in pending.values())):
            return None
        holders = self._state.current(time.time()).inputs.holders
        self._coverage = await self._covering(
            {holder.key: self._pods.items[holder.key] for holder in holders}
        )
        for found in searches(self._queue()):
            if found:
                return found
            await asyncio.sleep(0)
        return None

    async def _budgets_of(self, namespace: str) -> AsyncIterator[DisruptionBudget]:
        """Yields a namespace's disruption budgets, reading any that the cache had no room for."""
        cached = dict(self.budgets.in_namespace(namespace))
        for budget in cached.values():
            yield budget
        if self.budgets.is_complete(namespace):
            return
        try:
            count = 0
            async for budget in self._client.each(kinds.DISRUPTION_BUDGETS, namespace):
                if (count := count + 1) > MAX_BUDGETS:
                    return
                if budget.name not in cached:
                    yield budget
        except ApiError as error:
            log.warning("disruption budgets not listed", extra={"namespace": namespace, "error": str(error)})

    async def _covering(self, pods: Mapping[Key, PoolPod]) -> Coverage:
        coverage, by_namespace = Coverage({key: [] for key in pods}), defaultdict(list)
        for key in pods:
            by_namespace[key.namespace].append(key)
        for namespace, keys in by_namespace.items():
            async for budget in self._budgets_of(namespace):
                coverage.disruptions_allowed[budget.key] = budget.status.disruptions_allowed
                for key in keys:
                    coverage.by_pod[key] += covering_budgets(pods[key], [budget])
        return coverage

    def _queue(self) -> Queue:
        """Returns the current queue with the details that planning a preemption needs.

        These are the holders' disruption budgets, the deadlines of holders that Berth is already evicting,
        and which waiters may not preempt.
        """
        now = time.time()
        queue = self._state.current(now)
        self._leaving = {uid: deadline for uid, deadline in self._leaving.items() if deadline > now}

        def in_detail(holder: Holder) -> Holder:
            # A holder that came after the budgets were read waits for the next search.
            pod, budgets = self._pods.items[holder.key], self._coverage.by_pod.get(holder.key)
            return holder._replace(
                budgets=tuple(budgets or ()),
                deadline=min(holder.deadline, self._leaving.get(pod.uid, holder.deadline)),
                is_evictable=holder.is_evictable and budgets is not None and pod.uid not in self._spared,
            )

        silent = {key for key, at in self._asked.items() if now - at > CONFIRMED_SECONDS}
        if not self._state.is_active:
            silent.update(key for key, known in self._state.turns.pending.items() if known.is_at_gate)
        inputs = replace(
            queue.inputs,
            waiters=[
                waiter._replace(may_preempt=False) if waiter.key in silent else waiter
                for waiter in queue.inputs.waiters
            ],
            holders=Holders(map(in_detail, queue.inputs.holders)),
            disruptions_allowed=self._coverage.disruptions_allowed,
        )
        return replace(queue, inputs=inputs)

    async def _carry_out(self, found: Preemption) -> None:
        key, now = found.waiter.key, time.time()
        if (known := self._state.turns.pending.get(key)) is None:
            return
        if not known.is_at_gate and now - (known.offered_at or 0) > CONFIRMED_SECONDS:
            if key not in self._asked:
                self._asked[key] = now
                await self._waker.wake(key)
            return
        if not is_worthwhile(self._queue().inputs, found):  # The search gave way to other work.
            return
        evictions = [
            Eviction(
                self._client, victim.key, self._pods.items[victim.key], describe_preemption(found, victim)
            )
            for victim in found.victims
        ]
        allowed = self._state.pools.snapshot().reserve_seconds(known.pod.demand, found.host)
        deadline = now + max(eviction.grace_seconds for eviction in evictions) + STUCK_SECONDS + allowed
        try:
            # If one of them cannot go, the others would go in vain.
            for eviction in evictions:
                await eviction.prepare()
            self._state.turns.keep_place(key)
            for eviction in evictions:
                await eviction.carry_out()
                self._leaving[eviction.uid] = time.time() + eviction.grace_seconds + RECHECK_SECONDS
                self._state.idleness.note_eviction(known.pod.uid, found.waiter.account, deadline)
                log.info("preempted", extra={"pod": str(eviction.key), "for": str(key)})
        except ApiError as error:
            self._spared.add(eviction.uid)
            log.warning("pod not preempted", extra={"pod": str(eviction.key), "error": str(error)})
