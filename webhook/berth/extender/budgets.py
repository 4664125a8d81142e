"""Finding the PodDisruptionBudgets that cover the holders of a resource."""

import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field

from berth.cluster import kinds
from berth.cluster.budgeted import BudgetedCache
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.cluster.trimming import trimmed
from berth.model.base import Key
from berth.model.core import DisruptionBudget
from berth.policy.queue.pods import PoolPod, covering_budgets

log = logging.getLogger(__name__)

# Of one namespace, so that no tenant can hold up the search. Having more is only its own loss.
MAX_BUDGETS = 1000


@dataclass
class Coverage:
    by_pod: dict[Key, list[Key]] = field(default_factory=dict)
    disruptions_allowed: dict[Key, int] = field(default_factory=dict)


class Budgets:
    def __init__(self, client: Client) -> None:
        self.cache = BudgetedCache(client, kinds.DISRUPTION_BUDGETS, trimmed)
        self._client = client

    async def _of(self, namespace: str) -> AsyncIterator[DisruptionBudget]:
        """Yield a namespace's budgets. Any that the cache had no room for are read from the cluster."""
        cached = dict(self.cache.in_namespace(namespace))
        for budget in cached.values():
            yield budget
        if self.cache.is_complete(namespace):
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

    async def covering(self, pods: Mapping[Key, PoolPod]) -> Coverage:
        coverage, by_namespace = Coverage({key: [] for key in pods}), defaultdict(list)
        for key in pods:
            by_namespace[key.namespace].append(key)
        for namespace, keys in by_namespace.items():
            async for budget in self._of(namespace):
                coverage.disruptions_allowed[budget.key] = budget.status.disruptions_allowed
                for key in keys:
                    coverage.by_pod[key] += covering_budgets(pods[key], [budget])
        return coverage
