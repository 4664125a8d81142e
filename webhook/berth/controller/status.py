"""Writing the status of Accounts and ResourceSets, for people to read. No grant waits for it."""

import asyncio
import logging
import time
from typing import Any, NamedTuple, NoReturn

from berth.cluster import kinds
from berth.cluster.cache import Cache, Store
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.cluster.kinds import Kind
from berth.cluster.policy_cache import PolicyCache
from berth.cluster.pools import Holdings
from berth.ledger.usage import AccountUsage
from berth.model.account import Status, WithStatus
from berth.model.base import Key
from berth.model.pod import Pod
from berth.model.resource_set import ResourceSet
from berth.policy.queue.pods import PoolPod
from berth.policy.quota.caps import account_status, set_status
from berth.runtime.recent import Recent
from berth.runtime.telemetry import STATUS_WRITES
from berth.runtime.waiting import signalled

log = logging.getLogger(__name__)

# Each write costs the API server about as much as two pods.
WRITES_PER_SECOND = 10
# The least time between two writes of one object.
REST_SECONDS = 0.3
RETRY_SECONDS = 5.0


class _Subject(NamedTuple):
    kind: Kind[Any]
    name: str


class StatusWriter:
    def __init__(
        self,
        client: Client,
        policies: PolicyCache,
        usage: AccountUsage,
        sets: Cache[ResourceSet, ResourceSet],
        pool_pods: Store[Pod, PoolPod],
    ) -> None:
        self._client = client
        self._policies = policies
        self._usage = usage
        self._sets = sets
        self._holdings = Holdings()
        self._floating: set[str] = set()
        self._changed: dict[_Subject, None] = {}
        self._routine: dict[_Subject, None] = {}
        """What only a Plan's edit or our own start has put in doubt. There may be thousands."""
        self._resting = Recent(REST_SECONDS)
        self._has_work = asyncio.Event()
        usage.listen(lambda name: self._mark(_Subject(kinds.ACCOUNTS, name)))
        policies.accounts.listen(lambda key, *_: self._mark(_Subject(kinds.ACCOUNTS, key.name)))
        policies.plans.listen(self._on_plan)
        sets.listen(self._on_set)
        pool_pods.listen(self._on_pod)

    def _mark(self, subject: _Subject) -> None:
        self._changed[subject] = None
        self._has_work.set()

    def _on_plan(self, key: Key, *_: object) -> None:
        accounts = self._policies.accounts.items.values()
        self._routine |= {
            _Subject(kinds.ACCOUNTS, each.name): None for each in accounts if each.spec.plan == key.name
        }
        self._has_work.set()

    def _on_set(self, key: Key, _: ResourceSet | None, new: ResourceSet | None) -> None:
        self._floating.discard(key.name)
        if new and new.is_floating:
            self._floating.add(key.name)
        self._mark(_Subject(kinds.RESOURCE_SETS, key.name))

    def _on_pod(self, _: Key, old: PoolPod | None, new: PoolPod | None) -> None:
        for pod, sign in ((old, -1), (new, 1)):
            if pod and pod.held:
                self._holdings.count(pod, sign)
                for name in (pod.node, *self._floating):
                    self._mark(_Subject(kinds.RESOURCE_SETS, name))

    def _difference(self, subject: _Subject) -> Status | None:
        """The status to write, unless it is there already."""
        stored: WithStatus
        if subject.kind is kinds.ACCOUNTS and (account := self._policies.accounts.get(subject.name)):
            plan, namespaces = (
                self._policies.plans.get(account.spec.plan),
                self._policies.namespaces_of(account.name),
            )
            stored, wanted = (
                account,
                account_status(account, plan, namespaces, self._usage.used(account.name)),
            )
        elif subject.kind is kinds.RESOURCE_SETS and (found := self._sets.get(subject.name)):
            stored, wanted = found, set_status(found, self._holdings.of(found))
        else:
            return None
        return None if stored.status == wanted else wanted

    def _next(self) -> _Subject | None:
        for queue in (self._changed, self._routine):
            if subject := next((each for each in queue if each not in self._resting), None):
                self._changed.pop(subject, None)
                self._routine.pop(subject, None)
                return subject
        return None

    async def run(self) -> NoReturn:
        # All that piled up before this replica led is checked, but what changes from now on goes first.
        self._routine, self._changed = self._routine | self._changed, {}
        while True:
            if (subject := self._next()) is None:
                await signalled(self._has_work, REST_SECONDS / 3 if self._changed or self._routine else None)
            elif status := self._difference(subject):
                began = time.monotonic()
                self._resting.add(subject)
                await self._write(subject, status)
                await asyncio.sleep(began + 1 / WRITES_PER_SECOND - time.monotonic())
            else:
                await asyncio.sleep(0)

    async def _write(self, subject: _Subject, status: Status) -> None:
        whole = [
            {"op": "add", "path": "/status", "value": status.model_dump(mode="json", exclude_defaults=True)}
        ]
        path = subject.kind.path("", subject.name, "status")
        try:
            await self._client.request("PATCH", path, whole, content_type="application/json-patch+json")
            STATUS_WRITES.inc()
        except ApiError as error:
            if not error.is_missing:
                log.warning("status not written", extra={"object": subject.name, "error": str(error)})
                asyncio.get_running_loop().call_later(RETRY_SECONDS, self._mark, subject)
