"""Exports metrics of the enforcement mode, and of each account's pods that bypassed admission.

The caches keep too little of a pod to tell whether it bypassed admission. So pods are listed from the API
server, but only after a change that may have let some through.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterator
from typing import NoReturn

from berth.cluster import kinds
from berth.cluster.cache import Cache, whole
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.cluster.policy_cache import SETTLING_SECONDS, PolicyCache
from berth.cluster.resolve import Settings, Standings, lets_pods_by
from berth.ledger.usage import AccountUsage
from berth.model.account import Account
from berth.model.base import Key
from berth.model.charged import Charged
from berth.model.core import Namespace
from berth.model.names import ENFORCEMENT_CONFIG_MAP, WEBHOOK_CONFIGURATION
from berth.runtime.telemetry import Gauges, Reading
from berth.runtime.work_queue import WorkQueue

log = logging.getLogger(__name__)

EVERYWHERE = ""
# A round is followed by a pause this many times as long, so that the job takes a small share of the process.
PAUSE_FACTOR, MAX_PAUSE_SECONDS = 4, 60.0

_FAMILIES = {
    "enforcement_mode": ("1 for the cluster's mode", ("mode",)),
    "unenforced_pods": ("Pods that lack what admission gives", ("account",)),
}


class Audit:
    def __init__(
        self, client: Client, policies: PolicyCache, usage: AccountUsage, settings: Settings
    ) -> None:
        self._client = client
        self._policies = policies
        self._pods = usage.pods
        self._settings = settings
        # Validation is switched off first and on last, so its configuration speaks for both.
        self.webhooks = Cache(
            client,
            kinds.WEBHOOK_CONFIGURATIONS[1],
            whole,
            fieldSelector=f"metadata.name={WEBHOOK_CONFIGURATION}",
        )
        self._unenforced: set[Key] = set()
        self._due: set[str] = set()
        """The namespaces whose pods the next audit must list."""
        self._queue = WorkQueue[None]("pods not audited", self._review_due)
        self.webhooks.listen(lambda *_: self._mark(EVERYWHERE))
        policies.enforcement.listen(lambda *_: self._mark(EVERYWHERE))
        policies.accounts.listen(self._on_account)
        policies.namespaces.listen(self._on_namespace)
        usage.pods.listen(self._on_pod)

    def _mark(self, namespace: str) -> None:
        if namespace == EVERYWHERE:
            self._due = {EVERYWHERE}
        elif EVERYWHERE not in self._due and self._pods.keys_of(namespace):
            self._due.add(namespace)
        self._queue.add(None)

    def _on_account(self, key: Key, old: Account | None, new: Account | None) -> None:
        # A suspended account's pods are about to end, and a thousand may be suspended at once.
        if (old and old.spec) != (new and new.spec) and not (new and new.spec.suspended):
            for namespace in self._policies.namespaces_of(key.name):
                self._mark(namespace)

    def _on_namespace(self, key: Key, old: Namespace | None, new: Namespace | None) -> None:
        if (old and old.account) != (new and new.account):
            self._mark(key.name)

    def _on_pod(self, key: Key, old: Charged | None, new: Charged | None) -> None:
        if key not in self._unenforced:
            return
        if new is None:
            self._unenforced.remove(key)
        else:
            self._mark(key.namespace)

    def mode(self) -> str:
        """Returns the enforcement mode in effect: "on", "observe" or "off".

        The mode is "off" whenever the webhooks are missing or switched off, whatever the enforcement
        ConfigMap says, since reapplying Berth's manifests may reset that ConfigMap.
        """
        webhooks = self.webhooks.get(WEBHOOK_CONFIGURATION)
        if webhooks is None or lets_pods_by(webhooks):
            return "off"
        setting = self._policies.enforcement.get(ENFORCEMENT_CONFIG_MAP, self._client.system_namespace)
        mode = setting and setting.data.get("mode")
        return mode if mode in ("observe", "off") else "on"

    def _readings(self) -> Iterator[Reading]:
        for mode in ("on", "observe", "off"):
            yield "enforcement_mode", (mode,), mode == self.mode()
        present = self._unenforced & self._pods.items.keys()  # One may have gone while the list was read.
        counts = Counter(self._policies.account_of(key.namespace) or "" for key in present)
        for account, count in ({"": 0} | counts).items():
            yield "unenforced_pods", (account,), count

    async def _review(self, namespace: str) -> None:
        pods = Standings(self._policies, self._settings).read(self._client, namespace)
        found = {pod.key async for pod, standing in pods if standing.lacks}
        others = {key for key in self._unenforced if namespace not in (EVERYWHERE, key.namespace)}
        self._unenforced = others | found

    async def _review_due(self, _: None) -> None:
        due, self._due = self._due, set()
        # Pods keep coming past admission until every API server has heard of the change.
        await asyncio.sleep(SETTLING_SECONDS)
        began = time.monotonic()
        for namespace in due:
            try:
                await self._review(namespace)
            except ApiError as error:
                log.warning("pods not audited", extra={"namespace": namespace, "error": str(error)})
                self._mark(namespace)
        self._queue.rest(None, min(PAUSE_FACTOR * (time.monotonic() - began), MAX_PAUSE_SECONDS))

    async def run(self) -> NoReturn:
        self._mark(EVERYWHERE)
        with Gauges(_FAMILIES, self._readings).exported():
            await self._queue.run()
