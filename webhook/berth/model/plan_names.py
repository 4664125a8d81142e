"""The names that a Plan can cap and price. The API server's policies on them are generated from here."""

import re

from berth.model.names import DISK, EPHEMERAL_STORAGE, PODS, RESOURCE_CLAIMS, SIZES, STORAGE, VOLUME_CLAIMS
from berth.model.spelling import did_you_mean

PLAIN_NAMES = (*SIZES, STORAGE, PODS, VOLUME_CLAIMS, RESOURCE_CLAIMS)
CHOICES = f"{', '.join(PLAIN_NAMES)}, hugepages-SIZE, DOMAIN/NAME or DOMAIN/*"
OTHERWISE = f"use {CHOICES}. A ResourceQuota can cap other things"

# CEL reads these patterns too, so they have no backslash and no look-ahead.
_WORD = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DEVICE = f"{_WORD}([.]{_WORD})*/([*]|[A-Za-z0-9]([-_.A-Za-z0-9]{{0,61}}[A-Za-z0-9])?)"
WELL_FORMED = f"^({'|'.join(PLAIN_NAMES)}|hugepages-[0-9]{{1,19}}([KMGT]i|[kMGT])?|{_DEVICE})$"
# A ResourceQuota's own spellings. They look like the names of devices, but no pod asks for them.
QUOTA_PREFIX = "^(requests[.]|limits[.]|count/)"
QUOTA_SPELLING = f"{QUOTA_PREFIX}|[.](storageclass[.]storage|deviceclass[.]resource)[.]k8s[.]io/"


def is_plan_name(key: str) -> bool:
    """Whether a Plan may have this key among its totals or prices."""
    return bool(re.fullmatch(WELL_FORMED, key)) and not re.search(QUOTA_SPELLING, key)


def is_counted(key: str) -> bool:
    """Whether this key names one thing that Berth counts, which a wildcard does not."""
    return is_plan_name(key) and not key.endswith("*")


def advice(key: str) -> str:
    """What to write in place of a key that a Plan cannot have."""
    meant = re.sub(QUOTA_PREFIX, "", key).replace(EPHEMERAL_STORAGE, DISK)
    return f"write {meant}" if is_plan_name(meant) else did_you_mean(key, PLAIN_NAMES) or OTHERWISE
