"""Telling a licence server's checkouts that Berth already counts from those that are outside use."""

from collections.abc import Mapping
from decimal import Decimal
from typing import TypeAlias

from berth.model.names import RESOURCE_PREFIX
from berth.model.pod import Pod
from berth.model.quantity import UNIT, Amounts
from berth.model.readings import Reading
from berth.policy.charge import demand

MAX_HOSTNAME_LENGTH = 63

HeldByHost: TypeAlias = Mapping[str, Amounts]


def hostname(pod: Pod) -> str:
    """What the pod's processes give as their host, without a domain."""
    name = pod.spec.node_name if pod.spec.host_network else pod.spec.hostname or pod.name
    return name[:MAX_HOSTNAME_LENGTH].rstrip("-.").partition(".")[0]


def held_by(pod: Pod) -> Amounts:
    return demand(pod) if pod.spec.node_name and not pod.is_finished else {}


def without_counted(name: str, reading: Reading, held: HeldByHost) -> Reading:
    """A checkout stays outside use unless a pod of that host name holds the seats for it now."""
    by_host: dict[str, Decimal] = {}
    for host, seats in reading.checkouts:
        short = host.lower().partition(".")[0]
        by_host[short] = by_host.get(short, Decimal(0)) + seats
    counted = sum(
        min(seats, Decimal(held.get(host, {}).get(RESOURCE_PREFIX + name, 0)) / UNIT)
        for host, seats in by_host.items()
    )
    return Reading(reading.value, max(Decimal(0), reading.outside - counted))
