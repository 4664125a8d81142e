"""An account's replacements: the pods that are over its plan for now, and the barred workloads."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from webhook.api.overlay import Overlay
from webhook.cluster import kinds
from webhook.cluster.accounts import charged
from webhook.cluster.errors import unless_forbidden
from webhook.model.charged import Charged
from webhook.model.formats import format_time
from webhook.model.surge import SURGE_PREFIX, read_surge_record
from webhook.policy.quota.surge import still_open


@dataclass(frozen=True)
class Replacement:
    namespace: str
    pod: str
    workload: str
    deadline: datetime
    """Berth deletes it then, unless an old pod has ended or the account has room."""

    def to_json(self) -> dict[str, Any]:
        names = {"namespace": self.namespace, "pod": self.pod, "workload": self.workload}
        return names | {"deadline": format_time(self.deadline)}


@dataclass(frozen=True)
class SurgeUse:
    replacements: tuple[Replacement, ...]
    barred: tuple[str, ...]
    """As NAMESPACE/KIND/NAME, the workloads of which a revision gets no more surge."""

    def to_json(self) -> dict[str, Any]:
        return {"replacements": [each.to_json() for each in self.replacements], "barred": list(self.barred)}


async def read_surge_use(overlay: Overlay, account: str) -> SurgeUse | None:
    """None if the caller may not read the record, or the pods in it."""

    async def read() -> SurgeUse:
        lease = await overlay.stored(kinds.LEASES, SURGE_PREFIX + account, overlay.system_namespace)
        if lease is None:
            return SurgeUse((), ())
        record, counted = read_surge_record(lease), dict[str, Charged]()
        for namespace in {pair.lineage.namespace for pair in record.pairs}:
            # Listed after the record was read, so that they are not behind it.
            pods = await overlay.every(kinds.PODS, namespace)
            counted |= {pod.uid: pod for pod in map(charged, pods) if pod.amounts}
        pairs = still_open(record.pairs, counted, is_late=lambda _: False, is_coming=lambda _: False)
        return SurgeUse(
            tuple(
                Replacement(*pair.key, pair.lineage.workload, datetime.fromtimestamp(pair.deadline, UTC))
                for pair in pairs
            ),
            tuple(dict.fromkeys(f"{lineage.namespace}/{lineage.workload}" for lineage in record.barred)),
        )

    return await unless_forbidden(read())
