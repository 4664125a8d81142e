"""The names of what pods ask for, and of what a Plan can cap and price."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeAlias, TypeVar

from berth.model.base import Object, at
from berth.model.formats import did_you_mean
from berth.model.labels import is_label_name, is_object_name
from berth.model.names import (
    DISK,
    EPHEMERAL_STORAGE,
    MEMORY,
    PODS,
    RESOURCE_CLAIMS,
    SIZES,
    STORAGE,
    VOLUME_CLAIMS,
)

V = TypeVar("V")

# A pod can ask for a device of any DeviceClass under this prefix.
CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"
DeviceClasses: TypeAlias = Mapping[str, str]
"""Each DeviceClass's extended resource name, by the class's name with CLASS_PREFIX before it."""

PLAIN_NAMES = (*SIZES, STORAGE, PODS, VOLUME_CLAIMS, RESOURCE_CLAIMS)
CHOICES = f"{', '.join(PLAIN_NAMES)}, hugepages-SIZE, DOMAIN/NAME or DOMAIN/*"
OTHERWISE = f"use {CHOICES}, with a SIZE such as 2Mi. A ResourceQuota can cap other things"

# CEL reads these patterns too, so they have no backslash and no look-ahead.
_HUGE_PAGES = re.compile("hugepages-[0-9]{1,19}([KMGT]i|[kMGT])?")
_WORD = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DEVICE = f"{_WORD}([.]{_WORD})*/([*]|[A-Za-z0-9]([-_.A-Za-z0-9]{{0,61}}[A-Za-z0-9])?)"
# Only as a node spells it, since a cap on hugepages-2048Ki would miss hugepages-2Mi.
_PAGE_SIZE = "hugepages-(1|2|4|8|16|32|64|128|256|512)[KMG]i"
WELL_FORMED = f"^({'|'.join(PLAIN_NAMES)}|{_PAGE_SIZE}|{_DEVICE})$"
# A ResourceQuota's own spellings. They look like the names of devices, but no pod asks for them.
QUOTA_PREFIX = "^(requests[.]|limits[.]|count/)"
QUOTA_SPELLING = f"{QUOTA_PREFIX}|[.](storageclass[.]storage|deviceclass[.]resource)[.]k8s[.]io/"


def is_huge_pages(name: str) -> bool:
    return bool(_HUGE_PAGES.fullmatch(name))


def is_bytes(name: str) -> bool:
    """Whether the resource that a Plan calls `name` is measured in bytes."""
    return name in (MEMORY, DISK, STORAGE) or is_huge_pages(name)


def is_device(name: str) -> bool:
    domain, slash, rest = name.partition("/")
    return is_object_name(domain) and is_label_name(rest) if slash else is_huge_pages(name)


def wildcard_for(name: str) -> str | None:
    """The Plan key that covers the whole domain of `name`: `nvidia.com/*` for `nvidia.com/gpu`."""
    domain, slash, _ = name.partition("/")
    return f"{domain}/*" if slash else None


def is_wildcard(key: str) -> bool:
    return key.endswith("/*") and is_object_name(key.removesuffix("/*"))


class DeviceClass(Object):
    extended_name: str | None = at("spec", "extendedResourceName")


def extended_names(classes: Iterable[DeviceClass]) -> DeviceClasses:
    return {CLASS_PREFIX + found.name: found.extended_name for found in classes if found.extended_name}


def for_both_names(entries: dict[str, V], classes: DeviceClasses) -> dict[str, V]:
    """Copy a plan's caps or prices, so that a DeviceClass's own and extended resource names share one figure.

    If several keys match, an exact name wins over a wildcard, and then the extended name over the class's
    own.
    """
    shared = {}
    for own, extended in classes.items():
        keys = (extended, own, wildcard_for(extended), wildcard_for(own))
        if key := next((key for key in keys if key in entries), None):
            shared[own] = shared[extended] = entries[key]
    return entries | shared


def is_plan_name(key: str) -> bool:
    """Whether a Plan may have this key among its totals or prices."""
    return bool(re.fullmatch(WELL_FORMED, key)) and not re.search(QUOTA_SPELLING, key)


def is_counted(key: str) -> bool:
    """Whether `key` is a valid key of a Plan's totals or prices, and not a wildcard such as DOMAIN/*."""
    return is_plan_name(key) and not key.endswith("*")


def advice(key: str) -> str:
    """Suggest what to write in place of `key`, an invalid key of a Plan's totals or prices."""
    meant = re.sub(QUOTA_PREFIX, "", key).replace(EPHEMERAL_STORAGE, DISK)
    return f"write {meant}" if is_plan_name(meant) else did_you_mean(key, PLAIN_NAMES) or OTHERWISE
