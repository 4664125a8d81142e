"""Which addresses belong to tenants' pods."""

from functools import lru_cache
from typing import Any

from berth.cluster.cache import Cache
from berth.model.base import Key
from berth.model.core import Namespace
from berth.model.pod import Pod


def _own_addresses(pod: Pod) -> str | None:
    """Those that only this pod can call from. As one string, which takes the least memory."""
    if pod.spec.host_network or pod.is_finished:
        return None
    return " ".join(each.ip for each in pod.status.pod_ips) or None


@lru_cache(maxsize=4096)
def _shared(*namespaces: str) -> tuple[str, ...]:
    return namespaces


class TenantAddresses:
    def __init__(self, pods: Cache[Pod, Any], namespaces: Cache[Namespace, Namespace]) -> None:
        self._namespaces = namespaces
        # An address may pass to another pod before the first one's end is reported.
        self._by_address: dict[str, tuple[str, ...]] = {}
        pods.also(_own_addresses).listen(self._on_pod)

    def includes(self, address: str) -> bool:
        found = map(self._namespaces.get, self._by_address.get(address, ()))
        return any(each and each.account is not None for each in found)

    def _on_pod(self, key: Key, old: str | None, new: str | None) -> None:
        for address in (old or "").split():
            others = list(self._by_address.pop(address))
            others.remove(key.namespace)
            if others:
                self._by_address[address] = tuple(others)
        for address in (new or "").split():
            self._by_address[address] = _shared(*self._by_address.get(address, ()), key.namespace)
