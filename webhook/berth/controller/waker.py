"""Annotates a workload whose refused pods would now be admitted, so that its controller retries at once."""

import asyncio
import logging
import math
import time
from datetime import UTC, datetime
from typing import Any, NamedTuple

from berth.cluster import kinds
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.cluster.policy_cache import PolicyCache
from berth.cluster.resolve import Settings
from berth.cluster.trimming import trimmed
from berth.controller.waiters import NextPodJudge, Waiter, Waiters
from berth.ledger.replacements import Replacements
from berth.ledger.usage import AccountUsage
from berth.model.account import Account
from berth.model.base import Key
from berth.model.charged import Charged
from berth.model.names import TOUCHED_ANNOTATION
from berth.model.quantity import Amounts, total
from berth.model.surge import SURGE_PREFIX
from berth.model.workload import Workload
from berth.policy.forecast.waking import FitState, FreedRoom, next_pod
from berth.policy.quota.surge import workload_of
from berth.runtime.telemetry import WORKLOAD_WAKES
from berth.runtime.waiting import first
from berth.runtime.work_queue import WorkQueue

log = logging.getLogger(__name__)

TRIES_PER_SECOND = 20
# Then the next account has its turn.
TRIES_PER_TURN = 5
# An account rests this many times as long as its turn took, so that one with many waiters delays no other.
REST_FACTOR, MAX_REST_SECONDS = 4, 1.0
ERROR_SECONDS = 5.0


class _Group(NamedTuple):
    """An account, or a namespace that has no account. Its workloads compete for the same quota."""

    name: str
    is_account: bool


class WorkloadWaker:
    def __init__(
        self,
        client: Client,
        policies: PolicyCache,
        usage: AccountUsage,
        replacements: Replacements,
        settings: Settings,
    ) -> None:
        self._client = client
        self._policies = policies
        runtimes = Cache(client, kinds.RUNTIME_CLASSES, trimmed)
        priorities = Cache(client, kinds.PRIORITY_CLASSES, trimmed)
        self._next_pod = NextPodJudge(policies, usage, replacements, settings, runtimes, priorities)
        self._waiters = Waiters(client, self._mark_namespace)
        self.caches: list[Cache[Any, Any]] = [*self._waiters.caches, runtimes, priorities]
        self.stamp_of = self._waiters.stamp_of
        self._usage = usage
        self._freed: dict[str, FreedRoom] = {}
        self._is_running = False
        self._queue = WorkQueue("workloads not woken", self._take_turn, per_second=TRIES_PER_SECOND)
        self._resumed = WorkQueue("workloads not woken", self._wake_left_out, per_second=TRIES_PER_SECOND)
        usage.listen(self._mark_account)
        usage.pods.listen(self._on_pod)
        replacements.records.listen(lambda key, *_: self._mark_account(key.name.removeprefix(SURGE_PREFIX)))
        policies.accounts.listen(self._on_account)
        policies.namespaces.listen(lambda key, *_: self._mark_namespace(key.name))
        for cluster_wide in (policies.plans, runtimes, priorities):
            cluster_wide.listen(lambda *_: self._mark_all())
        for cache in policies.namespaced_caches:
            cache.listen(self._on_namespaced)

    def _mark(self, group: _Group) -> None:
        if self._is_running:
            self._queue.add(group)

    def _mark_account(self, account: str) -> None:
        self._mark(_Group(account, is_account=True))

    def _mark_namespace(self, namespace: str) -> None:
        account = self._policies.account_of(namespace)
        self._mark(_Group(account or namespace, is_account=bool(account)))

    def _mark_all(self) -> None:
        for namespace in self._waiters.namespaces:
            self._mark_namespace(namespace)

    def _on_account(self, key: Key, old: Account | None, new: Account | None) -> None:
        self._mark_account(key.name)
        if self._is_running and old and new and old.spec.suspended and not new.spec.suspended:
            for namespace in self._policies.namespaces_of(key.name):
                self._resumed.add(namespace)

    def _on_pod(self, key: Key, old: Charged | None, new: Charged | None) -> None:
        if not (self._is_running and (account := self._policies.account_of(key.namespace))):
            return
        freed = self._freed.get(account, FreedRoom())
        freed.note(key.namespace, old, new, time.monotonic())
        if freed:
            self._freed[account] = freed
        if freed or (new and new.is_terminating):  # Such a pod frees nothing yet, but can be replaced.
            self._mark_account(account)

    def kept_room(self, account: str, asker: Key | None = None) -> Amounts:
        """Returns the quota that the account's ended pods just freed, which is kept for their workloads.

        What is kept for the workload `asker` is left out.
        """
        return self._freed.get(account, FreedRoom()).kept_from(asker)

    def _is_under_way(self, workload: Key) -> bool:
        """Whether the workload has a pod that is terminating or, in a StatefulSet that lacks pods, not Ready.

        The workload's controller may be waiting for that pod before it creates the next.
        """
        pods = [pod for _, pod in self._usage.pods_of(*workload)]
        is_starting = self._waiters.has_more_to_start(workload, len(pods))
        return any(pod.is_terminating or (is_starting and not pod.is_ready) for pod in pods)

    def _release_kept_room(self, account: str) -> None:
        """Stops keeping quota for workloads that have not used it in time. Checks the rest in a second."""
        freed = self._freed.pop(account, FreedRoom())
        freed.lapse(self._is_under_way, time.monotonic())
        if freed:
            self._freed[account] = freed
            self._queue.add(_Group(account, is_account=True), after=1)

    def _on_namespaced(self, key: Key, *_: object) -> None:
        if self._policies.is_shared(key.namespace) or key.namespace == self._client.system_namespace:
            self._mark_all()
        else:
            self._mark_namespace(key.namespace)

    async def run(self) -> None:
        self._is_running = True
        self._mark_all()
        try:
            await first(self._queue.run(), self._resumed.run())
        finally:
            self._is_running = False

    async def _take_turn(self, group: _Group) -> float | None:
        namespaces = self._policies.namespaces_of(group.name) if group.is_account else [group.name]
        account = group.name if group.is_account else ""
        self._release_kept_room(account)
        if not (waiters := self._waiters.oldest_first(namespaces)):
            return None
        spent = time.process_time()
        chosen, next_at = await self._choose(waiters, account)
        self._queue.rest(group, min(REST_FACTOR * (time.process_time() - spent), MAX_REST_SECONDS))
        for waiter in chosen:
            await self._queue.until_allowed()
            self._queue.count_write()
            await self._try(waiter)
        return 0 if chosen else next_at - time.monotonic()

    async def _choose(self, waiters: list[Waiter], account: str) -> tuple[list[Waiter], float]:
        """Returns the waiting workloads to retry now, and the monotonic time when the next retry is due."""
        chosen: list[Waiter] = []
        next_at = math.inf
        set_aside: Amounts = {}
        for waiter in waiters:
            await asyncio.sleep(0)
            wait, now = waiter.wait, time.monotonic()
            own = Key(waiter.workload.metadata.namespace, workload_of(next_pod(waiter.workload)))
            kept = self.kept_room(account, own)  # Read each time, since a pod can end during the turn.
            try:
                fit = await self._next_pod.judge(waiter.workload, total([set_aside, kept]))
            except ApiError as error:
                log.warning(
                    "workload not judged", extra={"workload": str(waiter.workload.key), "error": str(error)}
                )
                next_at = min(next_at, now + ERROR_SECONDS)
                continue
            if not isinstance(fit, FitState):
                wait.does_not_fit()
                next_at = min(next_at, now + fit.until - time.time() if fit else math.inf)
                continue
            if (due := wait.due(fit)) <= now:
                wait.note_try(fit, now)
                chosen.append(waiter)
                if len(chosen) == TRIES_PER_TURN:
                    break
            next_at = min(next_at, due)
            if wait.keeps_room(fit):
                set_aside = total(
                    [set_aside, {name: size * fit.missing for name, size in fit.charge.items()}]
                )
        return chosen, next_at

    async def _try(self, waiter: Waiter) -> None:
        workload = waiter.workload
        try:
            waiter.wait.is_refused = waiter.wait.is_refused or await self._was_refused(workload)
        except ApiError as error:
            log.warning("workload not woken", extra={"workload": str(workload.key), "error": str(error)})
        if waiter.wait.is_refused:
            await self._touch(workload.kind, workload.key)

    async def _wake_left_out(self, namespace: str) -> None:
        """Makes the workloads of a resumed account retry that the cache of refused workloads had no room for.

        That cache holds only so many for a namespace, and a suspension leaves every workload without pods.
        """
        for kind, key in await self._waiters.left_out(namespace):
            await self._resumed.until_allowed()
            self._resumed.count_write()
            await self._touch(kind, key)

    async def _touch(self, kind: str, key: Key) -> None:
        changes = {"metadata": {"annotations": {TOUCHED_ANNOTATION: datetime.now(UTC).isoformat()}}}
        try:
            await self._client.patch(kinds.WORKLOADS[kind], key, changes)
            WORKLOAD_WAKES.inc()
        except ApiError as error:
            if not error.is_missing:
                log.warning("workload not woken", extra={"workload": str(key), "error": str(error)})

    async def _was_refused(self, workload: Workload) -> bool:
        """Whether the workload has a FailedCreate Event that names one of Berth's webhooks."""
        selector = f"involvedObject.uid={workload.metadata.uid},reason=FailedCreate"
        async for event in self._client.each(
            kinds.EVENTS, workload.metadata.namespace, fieldSelector=selector
        ):
            if '.berth.mcp"' in event.message:  # The end of the name of each of Berth's webhooks.
                return True
        return False
