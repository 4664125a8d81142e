"""Preempting one pod, as kube-scheduler does: mark it, delete it, and say why."""

import logging
from datetime import UTC, datetime

from berth.cluster import kinds
from berth.cluster.client import STRATEGIC_PATCH, Client
from berth.cluster.errors import ApiError
from berth.cluster.events import event_manifest, pod_reference, write_event
from berth.model.base import Key
from berth.model.formats import format_time
from berth.model.names import PREEMPTED, QUEUE_TOPIC
from berth.policy.queue.contenders import MAX_GRACE_SECONDS
from berth.policy.queue.pods import PoolPod
from berth.runtime.metrics import PREEMPTIONS

log = logging.getLogger(__name__)


class Eviction:
    def __init__(self, client: Client, key: Key, pod: PoolPod, message: str) -> None:
        self.key = key
        self.uid = pod.uid
        # Zero would remove the pod at once, and free its units while its process still runs.
        self.grace_seconds = max(1, min(pod.grace_seconds, MAX_GRACE_SECONDS))
        self._client = client
        self._message = message

    async def prepare(self) -> None:
        """Raises if the pod cannot be deleted. A Job's `podFailurePolicy` can match the condition."""
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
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
            event = event_manifest(about, PREEMPTED, self._message, topic=QUEUE_TOPIC, identity=self.uid)
            await write_event(self._client, event)
        except ApiError as error:
            log.warning("victim not told", extra={"pod": str(self.key), "error": str(error)})

    async def _delete(self, **options: object) -> None:
        await self._client.delete(
            kinds.PODS,
            self.key,
            gracePeriodSeconds=self.grace_seconds,
            preconditions={"uid": self.uid},
            **options,
        )
