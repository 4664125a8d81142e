"""Writes the status of Accounts and ResourceSets. Admission and scheduling never wait for a status."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple, NoReturn

from berth.cluster import kinds
from berth.cluster.cache import Cache, Store
from berth.cluster.client import Client
from berth.cluster.errors import MISSING, ignoring
from berth.cluster.kinds import Kind
from berth.cluster.pools import Holdings
from berth.ledger.replacements import Footprints
from berth.model.account import Account, Status, WithStatus
from berth.model.base import Key
from berth.model.charged import Charged
from berth.model.names import OVER_PLAN_CONDITION, PODS
from berth.model.pod import Pod
from berth.model.resource_set import ResourceSet
from berth.model.surge import SURGE_PREFIX
from berth.policy.queue.pods import PoolPod
from berth.policy.quota.caps import account_status, set_status
from berth.policy.quota.over_plan import conditions_of
from berth.runtime.telemetry import STATUS_WRITES, Gauges, Reading
from berth.runtime.work_queue import WorkQueue

# Each write costs the API server about as much as two pods.
WRITES_PER_SECOND = 10
# The least time between two writes of one object.
REST_SECONDS = 0.3
# The priority of what only a Plan's edit or our own start has put in doubt. There may be thousands.
ROUTINE = 1

_FAMILIES = {
    "account_over_plan": ("1 while an account has the condition OverPlan", ("account",)),
    "account_suspended": ("1 while an account is suspended", ("account",)),
}


class _Subject(NamedTuple):
    kind: Kind[Any]
    name: str

    def __str__(self) -> str:
        return f"{self.kind.kind}/{self.name}"


class StatusWriter:
    def __init__(
        self,
        client: Client,
        footprints: Footprints,
        sets: Cache[ResourceSet, ResourceSet],
        pool_pods: Store[Pod, PoolPod],
    ) -> None:
        self._client = client
        self._footprints = footprints
        self._policies = policies = footprints.policies
        self._usage = usage = footprints.usage
        self._sets = sets
        self._holdings = Holdings()
        self._floating: set[str] = set()
        self._queue = WorkQueue("status not written", self._write, per_second=WRITES_PER_SECOND)
        usage.listen(self._mark_account)
        usage.pods.listen(self._on_charged_pod)
        records = footprints.replacements.records
        records.listen(lambda key, *_: self._mark_account(key.name.removeprefix(SURGE_PREFIX)))
        policies.accounts.listen(lambda key, *_: self._mark_account(key.name))
        policies.plans.listen(self._on_plan)
        sets.listen(self._on_set)
        pool_pods.listen(self._on_pod)

    def _mark_account(self, name: str, priority: int = 0) -> None:
        self._queue.add(_Subject(kinds.ACCOUNTS, name), priority=priority)

    def _on_charged_pod(self, key: Key, _: Charged | None, new: Charged | None) -> None:
        # A terminating pod is charged as before, but no longer puts its account over its plan.
        if new and new.is_terminating and (account := self._policies.account_of(key.namespace)):
            self._mark_account(account)

    def _on_plan(self, key: Key, *_: object) -> None:
        for account in self._policies.accounts.items.values():
            if account.spec.plan == key.name:
                self._mark_account(account.name, ROUTINE)

    def _on_set(self, key: Key, _: ResourceSet | None, new: ResourceSet | None) -> None:
        self._floating.discard(key.name)
        if new and new.is_floating:
            self._floating.add(key.name)
        self._queue.add(_Subject(kinds.RESOURCE_SETS, key.name))

    def _on_pod(self, _: Key, old: PoolPod | None, new: PoolPod | None) -> None:
        for pod, sign in ((old, -1), (new, 1)):
            if pod and pod.held:
                self._holdings.count(pod, sign)
                for name in (pod.node, *self._floating):
                    self._queue.add(_Subject(kinds.RESOURCE_SETS, name))

    def _status_of(self, account: Account) -> Status:
        plan, used = self._policies.plans.get(account.spec.plan), self._usage.used(account.name)
        overruns, now = self._footprints.overruns(account, plan), datetime.now(UTC).replace(microsecond=0)
        status = account_status(account, plan, self._policies.namespaces_of(account.name), used)
        return status.but(conditions=conditions_of(account, overruns, bool(used.get(PODS)), now))

    def _readings(self) -> Iterator[Reading]:
        for account in list(self._policies.accounts.items.values()):
            yield "account_over_plan", (account.name,), bool(account.status.condition(OVER_PLAN_CONDITION))
            yield "account_suspended", (account.name,), account.spec.suspended

    def _difference(self, subject: _Subject) -> Status | None:
        """Returns the status to write to an Account or ResourceSet, or None if it is up to date or gone."""
        stored: WithStatus
        if subject.kind is kinds.ACCOUNTS and (account := self._policies.accounts.get(subject.name)):
            stored, wanted = account, self._status_of(account)
        elif subject.kind is kinds.RESOURCE_SETS and (found := self._sets.get(subject.name)):
            stored, wanted = found, set_status(found, self._holdings.of(found))
        else:
            return None
        return None if stored.status == wanted else wanted

    async def run(self) -> NoReturn:
        # Everything is checked when this replica starts to lead, but what changes from now on goes first.
        subjects = [_Subject(kinds.ACCOUNTS, key.name) for key in self._policies.accounts.items]
        subjects += [_Subject(kinds.RESOURCE_SETS, key.name) for key in self._sets.items]
        self._queue.replace(())
        self._queue.replace(subjects, priority=ROUTINE)
        with Gauges(_FAMILIES, self._readings).exported():
            await self._queue.run()

    async def _write(self, subject: _Subject) -> None:
        if (status := self._difference(subject)) is None:
            return
        self._queue.count_write()
        self._queue.rest(subject, REST_SECONDS)
        whole = [
            {"op": "add", "path": "/status", "value": status.model_dump(mode="json", exclude_defaults=True)}
        ]
        path = subject.kind.path("", subject.name, "status")
        with ignoring(MISSING):
            await self._client.request("PATCH", path, whole, content_type="application/json-patch+json")
            STATUS_WRITES.inc()
