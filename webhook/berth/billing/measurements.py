"""Measured use, from when the collector takes it until it is in a Statement."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable

from berth.billing.accrual import Measurement
from berth.model.month import HOUR
from berth.model.names import CPU
from berth.model.quantity import UNIT

KEPT_SECONDS = 3 * HOUR


class Sums:
    """One round of collection, by account."""

    def __init__(self) -> None:
        self.used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.limits: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add(self, account: str, resource: str, used: int, limit: int) -> None:
        """In millicores or bytes. A container with no limit is not billed, so its use is left out too."""
        if limit:
            scale = 1 if resource == CPU else UNIT
            self.used[account][resource] += used * scale
            self.limits[account][resource] += limit * scale


class Measurements:
    def __init__(self) -> None:
        self._by_account: dict[str, deque[Measurement]] = {}

    def add(self, sums: Sums, valid_seconds: float) -> None:
        """A round stands for the time until the next, if that comes soon enough."""
        now = int(time.time())
        for account, kept in list(self._by_account.items()):
            kept[-1] = kept[-1]._replace(end=min(kept[-1].end, now))
            self.forget(account, now - KEPT_SECONDS)
        for account, used in sums.used.items():
            measurement = Measurement(now, now + int(valid_seconds), used, sums.limits[account])
            self._by_account.setdefault(account, deque()).append(measurement)

    def of(self, account: str) -> Iterable[Measurement]:
        return self._by_account.get(account, ())

    def forget(self, account: str, before: int) -> None:
        kept = self._by_account.get(account, deque())
        while kept and kept[0].end <= before:
            kept.popleft()
        if not kept:
            self._by_account.pop(account, None)
