"""The servers' Prometheus metrics and JSON logs. No tenant chooses the label values of these metrics."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)

DECISIONS = Counter("berth_decisions_total", "Verdicts on pods", ["outcome", "reason"])
REQUEST_SECONDS = Histogram("berth_request_seconds", "Time to answer a call", ["handler"], buckets=_SECONDS)
BINDS = Counter("berth_binds_total", "Bind calls", ["outcome"])
WAKES = Counter("berth_wakes_total", "Waiting pods sent back to the scheduler")
PREEMPTIONS = Counter("berth_preemptions_total", "Pods evicted for a host or floating resource")
WAIT_SECONDS = Histogram(
    "berth_queue_wait_seconds",
    "Time from a pod's creation to its grant",
    ["resource"],
    buckets=(2, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600),
)
LEDGER_WRITES = Counter("berth_ledger_writes_total", "Writes of this process's journal", ["outcome"])
LEDGER_RECOUNTS = Counter(
    "berth_ledger_recounts_total", "Fresh reads of an account's usage, before a refusal"
)
WORKLOAD_WAKES = Counter(
    "berth_workload_wakes_total", "Touches of refused workloads whose pods would now fit"
)
STATUS_WRITES = Counter("berth_status_writes_total", "Writes of an Account's or a ResourceSet's status")
STATEMENT_WRITES = Counter("berth_statement_writes_total", "Writes and deletions of Statements", ["outcome"])
for _outcome in ("ok", "conflict", "error"):
    LEDGER_WRITES.labels(_outcome)  # A counter that is born at 1 shows no rate.
    STATEMENT_WRITES.labels(_outcome)
RELISTS = Counter("berth_cache_lists_total", "Full lists made to fill a cache", ["cache"])
REFRESHES = Counter("berth_cache_refreshes_total", "Live reads of one namespace or object", ["cache"])
CACHE_AGE = Gauge("berth_cache_age_seconds", "Time since a cache last heard from the API server", ["cache"])
CERTIFICATE_EXPIRY = Gauge(
    "berth_certificate_expiry_timestamp_seconds", "When a certificate in use expires", ["certificate"]
)
REPLACEMENTS = Counter("berth_replacements_total", "Pods admitted on a plan's surge")
SURGE_EXPIRED = Counter("berth_replacements_expired_total", "Replacements deleted at their deadline")


_STANDARD = frozenset(logging.makeLogRecord({}).__dict__) | {"message", "taskName"}
_encode = json.JSONEncoder(default=str).encode


Reading = tuple[str, tuple[str, ...], float]
"""A gauge's name without `berth_`, the values of its labels, and its value."""


@dataclass(eq=False)
class Gauges(Collector):
    """Prometheus gauges whose values come from calling `read` at each scrape. Only a leader exports them."""

    families: Mapping[str, tuple[str, tuple[str, ...]]]
    """Each gauge's description and label names, by the gauge's name."""
    read: Callable[[], Iterable[Reading]]

    def collect(self) -> Iterable[Metric]:
        families = {
            name: GaugeMetricFamily(f"berth_{name}", description, labels=labels)
            for name, (description, labels) in self.families.items()
        }
        for name, labels, value in self.read():
            families[name].add_metric(labels, value)
        return families.values()

    @contextmanager
    def exported(self) -> Iterator[None]:
        REGISTRY.register(self)
        try:
            yield
        finally:
            REGISTRY.unregister(self)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "msg": record.getMessage(),
        } | {key: value for key, value in record.__dict__.items() if key not in _STANDARD}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return _encode(line)


def configure_logging(level: str) -> None:
    # Each admitted pod is logged, and no line shows where in the code, thread or process it came from.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("berth").setLevel(level.upper())
