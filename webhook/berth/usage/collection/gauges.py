"""The cluster's figures for Prometheus. Only the collecting replica shows them, so a sum counts each once."""

from collections.abc import Iterable

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

_FAMILIES = {
    "account_allocated": ("What an account is charged, in cores, bytes or units", ("account", "resource")),
    "account_quota": ("An account's cap, in cores, bytes or units", ("account", "resource")),
    "account_usage": (
        "What an account's containers use; absent while any is unknown",
        ("account", "resource"),
    ),
    "container_alerts": ("Containers above the alert threshold", ("account", "resource")),
    "usage_unknown": ("Running containers whose usage is unknown", ("resource",)),
    "pool_capacity": ("Published capacity, over all sets", ("resource",)),
    "pool_held": ("What pods hold", ("resource",)),
    "pool_used_outside": ("What is used outside the cluster", ("resource",)),
    "pool_free": ("What can be granted now", ("resource",)),
    "pool_stale_sets": ("Sets whose figure is stale", ("resource",)),
    "pool_waiters": ("Pods that wait and ask for the resource", ("resource",)),
    "pool_longest_wait_seconds": ("The age of the oldest pod that waits for the resource", ("resource",)),
    "pool_account_held": (
        "What an account's pods hold, whether or not it has a cap",
        ("resource", "account"),
    ),
    "usage_collected_timestamp_seconds": ("When the last collection ended", ()),
}


class Figures:
    def __init__(self) -> None:
        self.values: dict[str, dict[tuple[str, ...], float]] = {name: {} for name in _FAMILIES}

    def add(self, family: str, value: float, *labels: str) -> None:
        values = self.values[family]
        values[labels] = values.get(labels, 0) + value

    def raise_to(self, family: str, value: float, *labels: str) -> None:
        values = self.values[family]
        values[labels] = max(values.get(labels, 0), value)


class ClusterGauges(Collector):
    def __init__(self) -> None:
        self.figures = Figures()

    def collect(self) -> Iterable[Metric]:
        for name, (description, labels) in _FAMILIES.items():
            family = GaugeMetricFamily(f"berth_{name}", description, labels=labels)
            for key, value in self.figures.values[name].items():
                family.add_metric(key, value)
            yield family
