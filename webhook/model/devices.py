"""The names of what pods ask for by number: extended resources, Berth's own among them, and huge pages."""

import re

from webhook.model.labels import is_label_name, is_object_name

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
