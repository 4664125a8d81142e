"""The workloads that lack pods. Their status says so, and therefore a restart forgets none."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from berth.cluster import kinds
from berth.cluster.budgeted import BudgetedCache
from berth.cluster.client import Client
from berth.cluster.trimming import trimmed_workload
from berth.model.base import Key
from berth.model.surge import Lineage
from berth.model.workload import Workload
from berth.policy.forecast.waking import POD_MAKERS, Wait, missing_pods

# For each kind in each namespace: about 250 workloads. The rest are left to their controller's back-off.
NAMESPACE_BYTES = 2 << 20


@dataclass
class Waiter:
    workload: Workload
    wait: Wait

    @property
    def age(self) -> tuple[float, str, Key]:
        """The least is the oldest. Those that were waiting when we started go by their creation."""
        return self.wait.since, str(self.workload.metadata.creation_timestamp), self.workload.key


def _if_lacking(kind: str, workload: Workload) -> Workload | None:
    workload = workload.but(kind=kind)  # The items of a list have none.
    return trimmed_workload(workload) if missing_pods(workload) else None


class Waiters:
    def __init__(self, client: Client, on_change: Callable[[str], None]) -> None:
        self.caches = [
            BudgetedCache(
                client, kinds.WORKLOADS[kind], partial(_if_lacking, kind), lambda _: NAMESPACE_BYTES
            )
            for kind in POD_MAKERS
        ]
        self._on_change = on_change
        self._by_namespace: dict[str, dict[str, Waiter]] = {}
        for cache in self.caches:
            cache.listen(partial(self._on_workload, cache))

    @property
    def namespaces(self) -> list[str]:
        return list(self._by_namespace)

    def oldest_first(self, namespaces: Iterable[str]) -> list[Waiter]:
        found = [waiter for name in namespaces for waiter in self._by_namespace.get(name, {}).values()]
        return sorted(found, key=lambda waiter: waiter.age)

    def stamp_of(self, lineage: Lineage) -> str | None:
        """The stamp of a pod's controller, if that lacks pods."""
        waiter = self._by_namespace.get(lineage.namespace, {}).get(lineage.owner)
        return waiter.workload.stamp if waiter else None

    def _on_workload(
        self, cache: BudgetedCache[Workload, Workload], key: Key, old: Workload | None, new: Workload | None
    ) -> None:
        by_uid = self._by_namespace.setdefault(key.namespace, {})
        earlier = by_uid.pop(old.metadata.uid) if old else None
        if new:
            is_same = earlier and earlier.workload.metadata.uid == new.metadata.uid
            wait = (
                earlier.wait
                if earlier and is_same
                else Wait(time.monotonic() if cache.synced.is_set() else 0)
            )
            by_uid[new.metadata.uid] = Waiter(new, wait)
        elif not by_uid:
            del self._by_namespace[key.namespace]
        self._on_change(key.namespace)
