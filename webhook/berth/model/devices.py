"""The names of what pods ask for by number: extended resources, Berth's own among them, and huge pages."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeAlias, TypeVar

from berth.model.base import Object, at
from berth.model.labels import is_label_name, is_object_name

V = TypeVar("V")

# A pod can ask for a device of any DeviceClass under this prefix.
CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"
DeviceClasses: TypeAlias = Mapping[str, str]
"""For each DeviceClass that names an extended resource: that name, by the class's own prefixed one."""

_HUGE_PAGES = re.compile(r"hugepages-[0-9]{1,19}([KMGT]i|[kMGT])?")


def is_huge_pages(name: str) -> bool:
    return bool(_HUGE_PAGES.fullmatch(name))


def is_device(name: str) -> bool:
    domain, slash, rest = name.partition("/")
    return is_object_name(domain) and is_label_name(rest) if slash else is_huge_pages(name)


def wildcard_for(name: str) -> str | None:
    """The key that caps each name of a domain: `nvidia.com/*` for `nvidia.com/gpu`."""
    domain, slash, _ = name.partition("/")
    return f"{domain}/*" if slash else None


def is_wildcard(key: str) -> bool:
    return key.endswith("/*") and is_object_name(key.removesuffix("/*"))


class DeviceClass(Object):
    extended_name: str | None = at("spec", "extendedResourceName")


def extended_names(classes: Iterable[DeviceClass]) -> DeviceClasses:
    return {CLASS_PREFIX + found.name: found.extended_name for found in classes if found.extended_name}


def for_both_names(entries: dict[str, V], classes: DeviceClasses) -> dict[str, V]:
    """A plan's caps or prices, with one figure for both names of each class.

    A name comes before a wildcard, and then the extended name before the class's own.
    """
    shared = {}
    for own, extended in classes.items():
        keys = (extended, own, wildcard_for(extended), wildcard_for(own))
        if key := next((key for key in keys if key in entries), None):
            shared[own] = shared[extended] = entries[key]
    return entries | shared
