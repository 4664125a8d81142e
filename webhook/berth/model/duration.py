"""Durations as Kubernetes' tools write them."""

import re

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|s|m|h|d)"
MAX_SECONDS = 2**31 - 1


def parse_duration(text: str) -> float:
    """`90s`, `1m30s`, or a bare number of seconds."""
    spelt = f"{text}s" if re.fullmatch(r"[0-9.]+", text) else text
    if re.fullmatch(f"(?:{_PART})+", spelt):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, spelt))
        if 0 < seconds <= MAX_SECONDS:
            return seconds
    raise ValueError(f"{text!r} is not a duration above zero, such as 30s, 5m or 1h")
