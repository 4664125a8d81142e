"""An account's use of its surge: its replacements, its budget and the revisions that back off."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from berth.api.common.overlay import Overlay
from berth.cluster import kinds
from berth.cluster.accounts import charged
from berth.cluster.errors import unless_forbidden
from berth.model.account import Surge
from berth.model.charged import Charged
from berth.model.formats import format_time
from berth.model.surge import SURGE_PREFIX, SurgeRecord, read_surge_record
from berth.policy.quota.surge import budget_left, keeping, still_open


@dataclass(frozen=True)
class Replacement:
    namespace: str
    pod: str
    workload: str
    deadline: datetime
    """Berth then deletes one pod of the pair, unless one is ending or the account has room."""

    def to_json(self) -> dict[str, Any]:
        names = {"namespace": self.namespace, "pod": self.pod, "workload": self.workload}
        return names | {"deadline": format_time(self.deadline)}


@dataclass(frozen=True)
class SurgeBackOff:
    namespace: str
    workload: str
    failures: int
    """How often in a row one of its revisions has run out of time."""
    next_try: datetime

    def to_json(self) -> dict[str, Any]:
        names = {"namespace": self.namespace, "workload": self.workload}
        return names | {"failures": self.failures, "nextTry": format_time(self.next_try)}


@dataclass(frozen=True)
class SurgeUse:
    replacements: tuple[Replacement, ...]
    back_offs: tuple[SurgeBackOff, ...]
    budget_seconds: int
    """What is left of twice the plan's `surge.seconds`. It is negative while the account is in debt."""
    budget_full_at: datetime | None
    """None if it is full."""

    def to_json(self) -> dict[str, Any]:
        return {
            "replacements": [replacement.to_json() for replacement in self.replacements],
            "backOffs": [back_off.to_json() for back_off in self.back_offs],
            "budgetSeconds": self.budget_seconds,
            "budgetFullAt": self.budget_full_at and format_time(self.budget_full_at),
        }


async def _read(overlay: Overlay, account: str, surge: Surge) -> SurgeUse:
    lease = await overlay.stored(kinds.LEASES, SURGE_PREFIX + account, overlay.system_namespace)
    record, counted = read_surge_record(lease) if lease else SurgeRecord(), dict[str, Charged]()
    for namespace in {pair.lineage.namespace for pair in record.pairs}:
        # Listed after the record was read, so that they are not behind it.
        pods = await overlay.every(kinds.PODS, namespace)
        counted |= {pod.uid: pod for pod in map(charged, pods) if pod.amounts}
    now, moment = time.time(), partial(datetime.fromtimestamp, tz=UTC)
    full_at = keeping(record, (), now).full_at
    return SurgeUse(
        tuple(
            Replacement(*pair.key, pair.lineage.workload, moment(pair.deadline))
            for pair in still_open(record.pairs, counted, is_late=lambda _: False, is_coming=lambda _: False)
        ),
        tuple(
            SurgeBackOff(found.lineage.namespace, found.lineage.workload, found.failures, moment(found.until))
            for found in record.back_offs
            if now < found.until
        ),
        int(budget_left(record, surge, now)),
        moment(full_at) if now < full_at else None,
    )


async def read_surge_use(overlay: Overlay, account: str, surge: Surge) -> SurgeUse | None:
    """Reads the account's surge record. None if the caller may not read it, or the pods in it."""
    return await unless_forbidden(_read(overlay, account, surge))
