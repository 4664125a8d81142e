"""An account's namespaces, what each of its pods is charged, and which addresses are its pods'."""

import math
import sys
import time
from collections import Counter
from functools import lru_cache
from typing import Any

from berth.cluster import kinds
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.errors import CONFLICT, ignoring, retrying
from berth.cluster.trimming import MAX_NAME_LENGTH, trimmed_namespace
from berth.model.base import Key
from berth.model.charged import Charged, Sized
from berth.model.core import Namespace
from berth.model.names import ACCOUNT_LABEL, DEFAULT_PLAN, OPENED_ANNOTATION, SIZES
from berth.model.pod import Pod
from berth.model.quantity import Amounts
from berth.policy.charge import charge, charged_until, ephemeral_claims
from berth.policy.injection.reference import plans_in_use
from berth.policy.injection.server import server_of
from berth.policy.injection.standing import applied_limit
from berth.policy.quota.caps import largest_limits
from berth.policy.quota.surge import workload_of

# Of one pod. Any more are charged as storage too.
MAX_EPHEMERAL_CLAIMS = 32


def charged(pod: Pod) -> Charged:
    """Summarise a pod for the cache: its charge, and the few other facts that Berth's servers need."""
    until = charged_until(pod)
    amounts = charge(pod) if until > time.time() else {}
    return Charged(
        uid=pod.metadata.uid,
        version=pod.version,
        amounts=_shared(tuple(amounts.items())),
        until=until if amounts else math.inf,
        workload=sys.intern(workload_of(pod)),
        revision=sys.intern(pod.revision),
        claims=ephemeral_claims(pod)[:MAX_EPHEMERAL_CLAIMS],
        grace_seconds=pod.metadata.deletion_grace_period_seconds or pod.spec.termination_grace_period_seconds,
        sized=_sized(pod),
        is_ready=pod.is_ready,
        largest_limits=_shared(tuple(largest_limits(pod).items())),
    )


def _sized(pod: Pod) -> Sized | None:
    if not (name := applied_limit(pod).name) or pod.metadata.deletion_timestamp:
        return None
    limits = server_of(pod).resources.limits
    return _shared_sized(name[:MAX_NAME_LENGTH], *(limits.get(size, 0) for size in SIZES.values()))


@lru_cache(maxsize=4096)
def _shared_sized(limit: str, *sizes: int) -> Sized:
    return Sized(limit, dict(zip(SIZES.values(), sizes, strict=True)))


@lru_cache(maxsize=4096)
def _shared(amounts: tuple[tuple[str, int], ...]) -> Amounts:
    """Return `amounts` as a dict that all pods with equal amounts share, which saves memory."""
    return dict(amounts)


async def namespaces_naming(client: Client, account: str, *, unless_deleted: bool = False) -> list[str]:
    if len(account) > 63:
        return []  # Too long for a label value.
    found = await client.list(kinds.NAMESPACES, labelSelector=f"{ACCOUNT_LABEL}={account}")
    kept = (
        namespace for namespace in found if not (unless_deleted and namespace.metadata.deletion_timestamp)
    )
    return [namespace.name for namespace in kept if namespace.account]


async def read_plans_in_use(client: Client) -> Counter[str]:
    namespaces = client.each(kinds.NAMESPACES, labelSelector=ACCOUNT_LABEL)
    trimmed = [trimmed_namespace(namespace) async for namespace in namespaces]
    return plans_in_use(await client.list(kinds.ACCOUNTS), trimmed)


async def open_account(client: Client, name: str) -> None:
    """Create the Account `name` on the default plan, marked as made by Berth, unless it exists."""
    metadata = {"name": name, "annotations": {OPENED_ANNOTATION: "true"}}
    with ignoring(CONFLICT):
        await client.create(kinds.ACCOUNTS, kinds.ACCOUNTS.manifest(metadata, spec={"plan": DEFAULT_PLAN}))


async def remove_placeholder(client: Client, name: str) -> bool:
    """Delete an Account that Berth created by itself and nobody changed. Return whether it was deleted."""

    async def attempt() -> bool:
        stored = await client.get(kinds.ACCOUNTS, name)
        if stored is None or not stored.is_placeholder:
            return False
        unchanged = {"resourceVersion": str(stored.version)}
        return await client.delete(kinds.ACCOUNTS, stored.key, preconditions=unchanged)

    return await retrying(attempt)


def _own_addresses(pod: Pod) -> str | None:
    """The pod's IP addresses, joined by spaces to save memory. None for a finished or host-network pod."""
    if pod.spec.host_network or pod.is_finished:
        return None
    return " ".join(address.ip for address in pod.status.pod_ips) or None


@lru_cache(maxsize=4096)
def _shared_namespaces(*namespaces: str) -> tuple[str, ...]:
    return namespaces


class TenantAddresses:
    """Tells whether an IP address belongs to a pod in some account's namespace."""

    def __init__(self, pods: Cache[Pod, Any], namespaces: Cache[Namespace, Namespace]) -> None:
        self._namespaces = namespaces
        # An address may pass to another pod before the first one's end is reported.
        self._by_address: dict[str, tuple[str, ...]] = {}
        pods.also(_own_addresses).listen(self._on_pod)

    def includes(self, address: str) -> bool:
        found = map(self._namespaces.get, self._by_address.get(address, ()))
        return any(namespace and namespace.account is not None for namespace in found)

    def _on_pod(self, key: Key, old: str | None, new: str | None) -> None:
        for address in (old or "").split():
            others = list(self._by_address.pop(address))
            others.remove(key.namespace)
            if others:
                self._by_address[address] = tuple(others)
        for address in (new or "").split():
            self._by_address[address] = _shared_namespaces(*self._by_address.get(address, ()), key.namespace)
