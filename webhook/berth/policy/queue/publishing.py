"""Turning a collector's report of resource amounts into ResourceSet entries."""

import ipaddress
from collections.abc import Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import TypeAlias

from berth.model.core import Node
from berth.model.errors import Refused
from berth.model.names import RESOURCE_PREFIX
from berth.model.pod import Pod
from berth.model.quantity import UNIT, Amounts
from berth.model.readings import Reading
from berth.model.resource_set import MAX_VERSION, Entry, ResourceSet

MAX_HOSTNAME_LENGTH = 63

HeldByHost: TypeAlias = Mapping[str, Amounts]


def next_entries(
    stored: Mapping[str, Entry],
    report: Mapping[str, Reading],
    version: int | None,
    ttl: int | None,
    now: datetime,
) -> dict[str, Entry]:
    """Returns the ResourceSet entries to write for a collector's report, except repeats of `stored`.

    If `version` is None, each entry gets its next version. Raises Refused if a version is too high, is older
    than the stored one, or equals it with other figures.
    """
    entries, faults = {}, []
    for name, reading in report.items():
        old = stored.get(name)
        number = (old.version + 1 if old else 1) if version is None else version
        if number > MAX_VERSION:
            faults.append(f"{name}: no version is above {MAX_VERSION}; delete the entry to start anew")
        elif old is None or number > old.version:
            entries[name] = Entry(
                value=reading.value,
                used_outside=reading.outside,
                version=number,
                observed_at=now,
                ttl_seconds=ttl,
            )
        elif number < old.version:
            faults.append(f"{name}: version {number} is older than the stored version {old.version}")
        elif (float(old.value), float(old.used_outside), old.ttl_seconds) != (*map(float, reading[:2]), ttl):
            faults.append(f"{name}: version {number} is already stored, with other figures")
    if faults:
        raise Refused("; ".join(faults))
    return entries


def _canonical(host: str) -> str:
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        return host.lower().removesuffix(".")


def identify_host(host: str, nodes: Iterable[Node], sets: Iterable[ResourceSet]) -> str:
    """Returns the name of the one Node whose name, hostname or address is `host`, or raises Refused."""
    published = {found.name: found.spec.address for found in sets}

    def aliases(node: Node) -> set[str]:
        hostname = node.metadata.labels.get("kubernetes.io/hostname")
        addresses = (known.address for known in node.status.addresses)
        return {
            _canonical(alias)
            for alias in (node.name, hostname, published.get(node.name), *addresses)
            if alias
        }

    matches = sorted(node.name for node in nodes if _canonical(host) in aliases(node))
    if not matches:
        raise Refused(f"unknown host {host!r}: no Node has that name, hostname or address")
    if len(matches) > 1:
        raise Refused(f"the host {host!r} could be any of {', '.join(matches)}; use the Node's name")
    return matches[0]


def hostname(pod: Pod) -> str:
    """Returns the host name, without a domain, that a licence server sees for the pod's processes."""
    name = pod.spec.node_name if pod.spec.host_network else pod.spec.hostname or pod.name
    return name[:MAX_HOSTNAME_LENGTH].rstrip("-.").partition(".")[0]


def without_counted(name: str, reading: Reading, held: HeldByHost) -> Reading:
    """Returns a licence server's `reading` with the seats of the cluster's own pods taken off `outside`.

    The server reports the pods' checkouts too, but Berth counts those already. `held` has the pods' seats by
    host name.
    """
    by_host: dict[str, Decimal] = {}
    for host, seats in reading.checkouts:
        short = host.lower().partition(".")[0]
        by_host[short] = by_host.get(short, Decimal(0)) + seats
    counted = sum(
        min(seats, Decimal(held.get(host, {}).get(RESOURCE_PREFIX + name, 0)) / UNIT)
        for host, seats in by_host.items()
    )
    return Reading(reading.value, max(Decimal(0), reading.outside - counted))
