"""Which entries a report changes, and which host it is about."""

import ipaddress
from collections.abc import Iterable, Mapping
from datetime import datetime

from berth.model.core import Node
from berth.model.errors import Refused
from berth.model.readings import Reading
from berth.model.resource_set import MAX_VERSION, Entry, ResourceSet


def next_entries(
    stored: Mapping[str, Entry],
    report: Mapping[str, Reading],
    version: int | None,
    ttl: int | None,
    now: datetime,
) -> dict[str, Entry]:
    """The entries to write, all or none. One that exactly replays what is stored is left out."""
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
    """The Node that has `host` as its hostname or as one of its addresses."""
    published = {each.name: each.spec.address for each in sets}

    def aliases(node: Node) -> set[str]:
        hostname = node.metadata.labels.get("kubernetes.io/hostname")
        addresses = (each.address for each in node.status.addresses)
        return {
            _canonical(each) for each in (node.name, hostname, published.get(node.name), *addresses) if each
        }

    matches = sorted(node.name for node in nodes if _canonical(host) in aliases(node))
    if not matches:
        raise Refused(f"unknown host {host!r}: no Node has that name, hostname or address")
    if len(matches) > 1:
        raise Refused(f"the host {host!r} could be any of {', '.join(matches)}; use the Node's name")
    return matches[0]
