"""The controller's job that deletes pods for `berth account suspend` and `berth account trim`."""

import asyncio
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NoReturn

from berth.cluster import kinds
from berth.cluster.client import STRATEGIC_PATCH, Client
from berth.cluster.errors import CONFLICT, FORBIDDEN, MISSING, ApiError, ignoring
from berth.cluster.events import event_manifest, pod_reference, write_event
from berth.ledger.replacements import Footprints
from berth.model.account import Account
from berth.model.base import Key
from berth.model.charged import Charged
from berth.model.formats import format_time
from berth.model.names import CPU, TRIM_ANNOTATION
from berth.policy.quota.grace import EVICTION_GRACE_SECONDS
from berth.policy.quota.over_plan import still_to_go
from berth.runtime.recent import Recent
from berth.runtime.waiting import a_few_at_a_time
from berth.runtime.work_queue import WorkQueue

log = logging.getLogger(__name__)

# A turn ends pods of one workload, whose controller spends about three requests on trying to replace them.
# All tenants share that controller's 20 requests a second, of which retries take up to half. At a faster
# pace, other accounts' pods would queue behind creates that are sure to fail.
TURNS_PER_SECOND, PODS_PER_TURN = 2, 10
RETRY_SECONDS = 5.0
URGENT, ROUTINE = 0, 1

_SUSPENDED = ("AccountSuspended", "Berth ended this pod, since its account is suspended")
_TRIMMED = ("AccountTrimmed", "Berth ended this pod to bring its account within its plan")


def _has_long_grace(pod: Charged) -> bool:
    return pod.grace_seconds > EVICTION_GRACE_SECONDS


class Evictor:
    """Deletes the pods of suspended accounts, and the pods that `berth account trim` has chosen.

    The Evictor stores nothing: after a restart, the Accounts and their pods show what is left to do.
    """

    def __init__(self, client: Client, footprints: Footprints, enforcement_mode: Callable[[], str]) -> None:
        self._client = client
        self._footprints = footprints
        self._policies = policies = footprints.policies
        self._enforcement_mode = enforcement_mode
        self._tried = Recent(RETRY_SECONDS)
        """The UIDs of pods whose deletion was just tried. The cache may not show the result yet."""
        self._queue = WorkQueue(
            "pods not ended", self._take_turn, per_second=TURNS_PER_SECOND, turns=(URGENT, ROUTINE)
        )
        policies.accounts.listen(lambda key, *_: self._mark_account(key.name))
        policies.namespaces.listen(lambda key, *_: self._mark_namespace(key.name))
        footprints.usage.pods.listen(lambda key, *_: self._mark_namespace(key.namespace))

    def _with_work(self, name: str | None) -> Account | None:
        account = self._policies.accounts.get(name or "")
        return account if account and (account.spec.suspended or account.pods_to_trim) else None

    def _mark_namespace(self, namespace: str) -> None:
        if account := self._with_work(self._policies.account_of(namespace)):
            self._queue.add(account.name, priority=ROUTINE)

    def _mark_account(self, name: str) -> None:
        """Queues an account to have its pods deleted, if it is suspended or has pods to trim.

        The account goes first if `berth account trim` is waiting, or if a pod's grace period exceeds
        EVICTION_GRACE_SECONDS. The tenant could otherwise delete that pod first, and a grace period that has
        begun cannot be shortened.
        """
        if account := self._with_work(name):
            is_urgent = account.pods_to_trim or any(map(_has_long_grace, self._victims(account).values()))
            self._queue.add(name, priority=URGENT if is_urgent else ROUTINE)

    async def run(self) -> NoReturn:
        for key in self._policies.accounts.items:
            self._mark_account(key.name)
        await self._queue.run()

    def _victims(self, account: Account) -> dict[Key, Charged]:
        if account.spec.suspended:
            return {key: pod for key, pod in self._footprints.pods_of(account.name).items() if pod.is_live}
        plan = self._policies.plans.get(account.spec.plan)
        if plan is None or account.spec.mode == "observe" or self._enforcement_mode() != "on":
            return {}
        footprint = self._footprints.of(account.name).counting(account.pods_to_trim)
        keys = still_to_go(account.spec.allowance(plan), footprint, account.pods_to_trim)
        return {key: footprint.pods[key] for key in keys}

    async def _take_turn(self, name: str) -> float | None:
        if (account := self._with_work(name)) is None:
            return None
        if not (victims := self._victims(account)):
            return await self._close_trim(account) if account.pods_to_trim else None
        due = {key: pod for key, pod in victims.items() if pod.uid not in self._tried}
        # While admission is switched off, each pod that was ended would be made again at once.
        if not due or self._enforcement_mode() == "off":
            return RETRY_SECONDS
        first = max(due, key=lambda key: (_has_long_grace(due[key]), due[key].amounts.get(CPU, 0)))
        workload = (first.namespace, due[first].workload)
        batch = [key for key, pod in due.items() if (key.namespace, pod.workload) == workload][:PODS_PER_TURN]
        if not _has_long_grace(due[first]):  # The tenant could delete the others as they wait.
            self._queue.count_write()
        # Ending a pod cannot be undone, so it does not rest on caches.
        await asyncio.gather(self._refresh(account), self._policies.namespaces.refresh(first.namespace))
        if account := self._with_work(name):
            victims, why = self._victims(account), _SUSPENDED if account.spec.suspended else _TRIMMED
            await asyncio.gather(*(self._end(key, victims[key], *why) for key in batch if key in victims))
            self._mark_account(name)
        return None

    async def _refresh(self, account: Account) -> None:
        await self._policies.accounts.refresh(account.name)
        if account.pods_to_trim:
            await self._policies.plans.refresh(account.spec.plan)

    async def _close_trim(self, account: Account) -> float:
        """Removes the Account's trim annotation, to tell `berth account trim` that the evictions are done.

        The annotation stays if a fresh read finds pods still to evict. Returns the seconds until the account
        should be checked again.
        """
        await self._refresh(account)
        await a_few_at_a_time(self._footprints.usage.refresh, self._policies.namespaces_of(account.name))
        if (fresh := self._with_work(account.name)) and not self._victims(fresh):
            changes = {"metadata": {"annotations": {TRIM_ANNOTATION: None}}}
            with ignoring(CONFLICT):
                await self._client.patch(kinds.ACCOUNTS, fresh.key, changes, if_version=fresh.version)
        return 1 / TURNS_PER_SECOND

    async def _end(self, key: Key, pod: Charged, reason: str, message: str) -> None:
        """Gives a pod the DisruptionTarget condition, deletes it, and writes an Event. Errors are logged."""
        self._tried.add(pod.uid)
        # With no grace at all, the pod would stop counting while its process still runs.
        grace = max(1, min(pod.grace_seconds, EVICTION_GRACE_SECONDS))
        event = event_manifest(
            pod_reference(key, pod.uid), reason, message, topic="eviction", identity=pod.uid
        )
        try:
            await self._mark_as_disrupted(key, pod, reason, message)
            if await self._client.delete(
                kinds.PODS, key, gracePeriodSeconds=grace, preconditions={"uid": pod.uid}
            ):
                log.info("pod ended", extra={"pod": str(key), "cause": reason})
                with ignoring(FORBIDDEN):  # A namespace that is being deleted takes no Event.
                    await write_event(self._client, event)
        except ApiError as error:
            log.warning("ending a pod failed", extra={"pod": str(key), "error": str(error)})

    async def _mark_as_disrupted(self, key: Key, pod: Charged, reason: str, message: str) -> None:
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": reason,
            "message": message,
            "lastTransitionTime": format_time(datetime.now(UTC)),
        }
        changes = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
        try:
            with ignoring(MISSING):
                await self._client.patch(kinds.PODS, key, changes, "status", content_type=STRATEGIC_PATCH)
        except ApiError as error:
            if error.is_unanswered:
                raise
            # A tenant that makes its pod's status unwritable loses the mark, and does not keep the pod.
            log.warning("pod not marked as disrupted", extra={"pod": str(key), "error": str(error)})
