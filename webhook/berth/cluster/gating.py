"""What decides whether a pod waits behind the scheduling gate, and whether nodes are added for it."""

import asyncio
from collections.abc import Collection
from enum import StrEnum
from typing import Any, NoReturn

from berth.cluster import kinds
from berth.cluster.cache import Cache, config_map_cache
from berth.cluster.client import Client
from berth.cluster.errors import MISSING, ignoring
from berth.model.core import ConfigMap
from berth.model.names import DEPLOYMENTS, KNOWS_GATE_LABEL, QUEUE_GATE, SETTINGS_CONFIG_MAP
from berth.runtime.waiting import signalled
from berth.runtime.work_queue import repeat

_AUTOSCALER_KEY = "autoscaler"
_KARPENTER_API = "/apis/karpenter.sh"
_CLUSTER_AUTOSCALER_STATUS = "metadata.name=cluster-autoscaler-status"
_FLOATING_SETS = "spec.type=Floating"
DETECT_SECONDS = 30
WITHOUT_GATE = {"spec": {"schedulingGates": [{"name": QUEUE_GATE, "$patch": "delete"}]}}
"""The strategic patch that takes Berth's gate off a pod, and leaves any others."""


class Autoscaling(StrEnum):
    AUTO = "auto"
    ON = "on"
    OFF = "off"


def says_autoscaler(settings: ConfigMap | None) -> bool:
    """Whether Berth's settings ConfigMap says that the cluster has a node autoscaler."""
    return settings is not None and settings.data.get(_AUTOSCALER_KEY) == Autoscaling.ON


def autoscaler_cache(client: Client) -> Cache[ConfigMap, bool]:
    """Return a cache that holds an item only while Berth's settings say there is a node autoscaler."""
    return config_map_cache(
        client, SETTINGS_CONFIG_MAP, lambda found: says_autoscaler(found) or None, "autoscaler"
    )


class Gating:
    def __init__(self, client: Client) -> None:
        self.autoscaler = autoscaler_cache(client)
        self._client = client
        self._sets = Cache(
            client,
            kinds.RESOURCE_SETS,
            lambda found: frozenset(found.entries),
            name="floating-sets",
            fieldSelector=_FLOATING_SETS,
        )
        self._old_servers = Cache(
            client,
            kinds.PODS,
            lambda pod: None if pod.is_finished else True,
            name="old-servers",
            namespace=client.system_namespace,
            labelSelector=f"app.kubernetes.io/name in ({','.join(DEPLOYMENTS)}),!{KNOWS_GATE_LABEL}",
        )

    @property
    def caches(self) -> list[Cache[Any, Any]]:
        return [self.autoscaler, self._sets, self._old_servers]

    def floating(self, names: Collection[str]) -> frozenset[str] | None:
        """Returns those of `names` that a floating ResourceSet publishes.

        Returns None while a server of release 0.2 runs. No pod may be gated then, because that server would
        not count its units.
        """
        if self._old_servers.items:
            return None
        return frozenset(name for name in names if any(name in found for found in self._sets.items.values()))

    async def live_floating(self, names: Collection[str]) -> frozenset[str] | None:
        """Like `floating`, but asks the API server about the names that the cache lacks.

        Another replica may have gated the pod for a set that this one has yet to hear of.
        """
        known = self.floating(names)
        if known is None or known.issuperset(names):
            return known
        sets = await self._client.list(kinds.RESOURCE_SETS, fieldSelector=_FLOATING_SETS)
        return known.union(*(found.entries.keys() & names for found in sets))


class AutoscalerDetector:
    """Notes in Berth's settings ConfigMap, which everyone may read, whether there is a node autoscaler."""

    def __init__(self, client: Client, gating: Gating, mode: Autoscaling) -> None:
        self.cache = Cache(
            client,
            kinds.CONFIG_MAPS,
            lambda _: True,
            name="autoscaler-status",
            namespace="kube-system",
            fieldSelector=_CLUSTER_AUTOSCALER_STATUS,
        )
        self._client = client
        self._published = gating.autoscaler
        self._mode = mode
        self._changed = asyncio.Event()
        self.cache.listen(lambda *_: self._changed.set())

    async def run(self) -> NoReturn:
        await repeat("autoscaler not detected", self._publish)

    async def _is_present(self) -> bool:
        if self._mode is not Autoscaling.AUTO:
            return self._mode is Autoscaling.ON
        with ignoring(MISSING):
            return bool(self.cache.items or await self._client.request("GET", _KARPENTER_API))
        return False

    async def _publish(self) -> float:
        if (is_present := await self._is_present()) != bool(self._published.items):
            metadata = {"name": SETTINGS_CONFIG_MAP, "namespace": self._client.system_namespace}
            data = {_AUTOSCALER_KEY: Autoscaling.ON} if is_present else {}
            manifest = kinds.CONFIG_MAPS.manifest(metadata, data=data)
            await self._client.apply(kinds.CONFIG_MAPS, manifest, manager="berth-autoscaler")
        await signalled(self._changed, DETECT_SECONDS)
        return 0
