"""Trying things out: admission's decisions on a cluster as it would be, with nothing written."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from webhook.cluster import kinds
from webhook.cluster.accounts import charged
from webhook.cluster.client import Client
from webhook.cluster.errors import ApiError, unless_forbidden
from webhook.cluster.kinds import Kind
from webhook.cluster.resolve import Settings, resolve_pod
from webhook.model.base import Key, Object
from webhook.model.bounds import Bounds, quota_bounds, tightest
from webhook.model.core import Namespace, Node
from webhook.model.names import ACCOUNT_LABEL, EXEMPT_NAMESPACES, SYSTEM_NAMESPACE
from webhook.model.pod import Pod, PodStatus
from webhook.model.quantity import Amounts, excess, total
from webhook.model.workload import Workload
from webhook.policy.injection.patch import changed_paths
from webhook.policy.quota.forecast import Forecast, forecast, forecast_exempt

T = TypeVar("T", bound=Object)

_WHOLE_NAMESPACE = ""


class Overlay:
    """A `Source` of given objects, over the cluster if there is one."""

    def __init__(self, client: Client | None) -> None:
        self.client = client
        self.system_namespace = client.system_namespace if client else SYSTEM_NAMESPACE
        self.hidden: set[str] = set()
        """Namespaces in which the caller may not look for a ResourceLimit."""
        self._given: defaultdict[Kind[Any], dict[Key, Object]] = defaultdict(dict)
        self._read: dict[tuple[Kind[Any], Key], Object | None] = {}
        self._bounds: dict[str, Bounds] = {}

    def put(self, kind: Kind[T], item: T) -> None:
        self._given[kind][item.key] = item

    def given(self, kind: Kind[T]) -> list[T]:
        return cast(list[T], list(self._given[kind].values()))

    async def get(self, kind: Kind[T], name: str, namespace: str = "") -> T | None:
        given = self._given[kind].get(Key(namespace, name))
        return cast(T, given) if given else await self.stored(kind, name, namespace)

    async def stored(self, kind: Kind[T], name: str, namespace: str = "") -> T | None:
        """The cluster's own object, whatever is given."""
        key = Key(namespace, name)
        if self.client is None:
            return None
        if (kind, key) not in self._read:
            try:
                self._read[kind, key] = await self.client.get(kind, name, namespace)
            except ApiError as error:
                # A tenant that may not read the enforcement setting hears the strict answer.
                if not (error.is_forbidden and kind in (kinds.CONFIG_MAPS, kinds.LIMITS)):
                    raise
                self._read[kind, key] = None
                self.hidden |= {namespace} if kind == kinds.LIMITS else set()
        return cast(T | None, self._read[kind, key])

    async def bounds(self, namespace: str) -> Bounds:
        if namespace not in self._bounds:
            ranges = await self._within(kinds.LIMIT_RANGES, namespace)
            quotas = await self._within(kinds.RESOURCE_QUOTAS, namespace)
            self._bounds[namespace] = tightest(
                [*(each.bounds for each in ranges), *map(quota_bounds, quotas)]
            )
        return self._bounds[namespace]

    async def _within(self, kind: Kind[T], namespace: str) -> list[T]:
        stored = await unless_forbidden(self.client.list(kind, namespace)) if self.client else None
        given = (each for each in self.given(kind) if each.metadata.namespace == namespace)
        return list({each.name: each for each in (*(stored or ()), *given)}.values())

    async def every(self, kind: Kind[T], **query: str) -> list[T]:
        stored = await self.client.list(kind, **query) if self.client else []
        return list({each.key: each for each in (*stored, *self.given(kind))}.values())

    async def visible(self, kind: Kind[T]) -> list[T] | None:
        """All objects of a kind, or None if that cannot be known."""
        found = await unless_forbidden(self.every(kind))
        return found if found or self.client else None


class Simulation:
    """Forecasts workloads one after another, each finding the room that the earlier ones left."""

    def __init__(
        self, overlay: Overlay, settings: Settings, nodes: Sequence[Node] | None, *, from_empty: bool = False
    ) -> None:
        self._overlay = overlay
        self._client = None if from_empty else overlay.client
        self._settings = settings
        self._nodes = nodes
        self._used: dict[str, Amounts] = {}
        self._by_workload: dict[str, dict[str, Amounts]] = {}

    async def _pods_of(self, namespace: str) -> dict[str, Amounts]:
        """Charges by title: a pod's is under its own and under each of its owners'."""
        if namespace not in self._by_workload:
            found: dict[str, Amounts] = {}
            for pod in await self._client.list(kinds.PODS, namespace) if self._client else ():
                alone, amounts = Workload.of_pod(pod), charged(pod).amounts
                for title in (_WHOLE_NAMESPACE, alone.title, *alone.owners):
                    found[title] = total([found.get(title, {}), amounts])
            self._by_workload[namespace] = found
        return self._by_workload[namespace]

    async def _count(self, account: str) -> Amounts:
        found = await self._overlay.every(kinds.NAMESPACES, labelSelector=f"{ACCOUNT_LABEL}={account}")
        parts = [await self._pods_of(each.name) for each in found if each.account == account]
        return total(part.get(_WHOLE_NAMESPACE, {}) for part in parts)

    async def used(self, account: str) -> Amounts:
        if account not in self._used:
            counted = await unless_forbidden(self._count(account)) if self._client else {}
            if counted is None:  # A tenant cannot list namespaces, but can read its Account's record.
                stored = await self._overlay.stored(kinds.ACCOUNTS, account)
                counted = stored.status.used if stored else {}
            self._used[account] = counted
        return self._used[account]

    async def forecast(self, workload: Workload, namespace: str) -> Forecast:
        if namespace in EXEMPT_NAMESPACES:
            return forecast_exempt(workload)
        policy = await resolve_pod(self._overlay, workload.pod, namespace, self._settings)
        if policy.tenant is None:
            return forecast(workload, policy, {}, {}, self._nodes)
        used, present = await self.used(policy.tenant.name), await self._pods_of(namespace)
        # Applying a workload again replaces its pods. One with a generated name never comes again.
        own = present.get(workload.title, {}) if workload.name else {}
        if own and workload.kind == "Pod":  # Its node is the scheduler's choice, not a way round it.
            workload = Workload.of_pod(workload.pod.with_spec(node_name=""))
        result = forecast(workload, policy, used, own, self._nodes)
        self._used[policy.tenant.name] = result.used_after
        for title in (workload.title, *workload.owners):
            present[title] = total([excess(present.get(title, {}), own), result.held])
        return result


@dataclass(frozen=True)
class Impact:
    pod: Key
    changes: list[str]
    refusal: str | None


async def simulate_pods(overlay: Overlay, settings: Settings, pods: Iterable[Pod]) -> list[Impact]:
    """What enforcement would do to pods like these if they were made again, oldest first."""
    simulation, impacts = Simulation(overlay, settings, None, from_empty=True), []
    for pod in sorted(pods, key=lambda each: (str(each.metadata.creation_timestamp), each.key)):
        if pod.is_finished or pod.metadata.deletion_timestamp:
            continue
        again = Workload.of_pod(pod.with_spec(node_name="").but(status=PodStatus()))
        result = await simulation.forecast(again, pod.metadata.namespace)
        changes = changed_paths(again.pod, result.injection.pod)
        impacts.append(Impact(pod.key, changes, result.refusal))
    return impacts


def labelled(namespace: Namespace, account: str | None) -> Namespace:
    labels = {key: value for key, value in namespace.metadata.labels.items() if key != ACCOUNT_LABEL}
    return namespace.but(
        metadata=namespace.metadata.but(labels=labels | ({ACCOUNT_LABEL: account} if account else {}))
    )
