"""Writing Events that tell each waiting pod's tenant the pod's place in the resource queue."""

import time
from typing import NoReturn

from berth.cluster.client import Client
from berth.cluster.events import event_manifest, pod_reference, write_event
from berth.extender.state import REST, QueueState
from berth.model.base import Key
from berth.model.names import QUEUE_TOPIC, QUEUED
from berth.policy.queue.reasons import Notice, describe_place, due_notices
from berth.runtime.work_queue import WorkQueue, repeat

NOTICES_PER_SECOND = 5


class Notices:
    def __init__(self, client: Client, state: QueueState) -> None:
        self._client = client
        self._state = state
        self._told: dict[str, Notice] = {}
        """The last queue position that was written to an Event, by the pod's UID."""
        self._served: dict[str, float] = {}
        self._due: dict[Key, tuple[str, Notice]] = {}
        self.queue = WorkQueue(
            "place not told", self._tell, per_second=NOTICES_PER_SECOND, retry_seconds=None
        )

    async def run(self) -> NoReturn:
        await repeat("notices not planned", self._plan)

    async def _plan(self) -> float:
        began = time.process_time()
        self._due = self._find_due() if self._state.is_active else {}
        self.queue.replace(self._due)
        return max(1, 4 * REST * (time.process_time() - began))

    def _find_due(self) -> dict[Key, tuple[str, Notice]]:
        queue = self._state.current(time.time())
        uids = {key: self._state.turns.pending[key].pod.uid for key in queue.entries}
        accounts = {entry.waiter.account for entry in queue.entries.values()}
        self._told = {uid: self._told[uid] for uid in uids.values() if uid in self._told}
        self._served = {account: at for account, at in self._served.items() if account in accounts}
        told = {key: self._told[uid] for key, uid in uids.items() if uid in self._told}
        due = due_notices(queue, told, self._served, NOTICES_PER_SECOND)
        return {key: (uids[key], notice) for key, notice in due.items()}

    async def _tell(self, key: Key) -> None:
        if key not in self._due or key not in self._state.turns.pending:
            return
        uid, notice = self._due[key]
        # Also if the write fails, so that a namespace which refuses Events does not use up every turn.
        self._told[uid], self._served[self._state.account_of(key.namespace)] = notice, time.time()
        message = describe_place(notice.places, notice.why)
        event = event_manifest(
            pod_reference(key, uid), QUEUED, message, topic=QUEUE_TOPIC, identity=uid, is_warning=False
        )
        self.queue.count_write()
        await write_event(self._client, event)
