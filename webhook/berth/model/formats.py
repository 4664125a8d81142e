"""Numbers, times and names as people and scripts read and write them."""

import difflib
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction

from berth.model.names import CPU
from berth.model.quantity import UNIT, Amounts, format_quantity

MIB = 1 << 20
MAX_LISTED = 5
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|s|m|h|d)"
MAX_SECONDS = 2**31 - 1


def in_units(thousandths: int) -> Decimal:
    """Convert an amount in thousandths to exact cores, bytes or a count, the units of Berth's Python API."""
    if thousandths % UNIT == 0:
        return Decimal(thousandths // UNIT)
    return Decimal(f"{Decimal(f'{thousandths}e-3'):f}".rstrip("0"))


def in_thousandths(units: Decimal) -> int:
    return int(Fraction(units) * UNIT)


def format_limit(resource: str, thousandths: int) -> str:
    """Format an amount as a quantity. CPU is always in millicores, so that figures compare at a glance."""
    return f"{thousandths}m" if resource == CPU else format_quantity(thousandths)


def format_amounts(amounts: Amounts) -> str:
    return ", ".join(f"{name} {format_quantity(value)}" for name, value in amounts.items()) or "no caps"


def format_usage(resource: str, value: float) -> str:
    """Format a measured value, in millicores or bytes, rounded for reading."""
    if resource == CPU:
        return f"{value:.0f}m"
    for suffix, bits in (("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)):
        if value >= 1 << bits:
            return f"{value / (1 << bits):.1f}".removesuffix(".0") + suffix
    return f"{value:.0f}"


def format_count(value: Decimal | int) -> str:
    """Format a ResourceSet's amount: a fraction as a decimal, and a whole number as a quantity."""
    return format_quantity(int(value) * UNIT) if value == int(value) else f"{Decimal(value).normalize():f}"


def json_number(value: Decimal) -> float:
    return int(value) if value == int(value) else float(value)


def specified_unit(resource: str, value: int) -> float:
    """Convert a value to its unit in Berth's JSON output: CPU stays in millicores, and bytes become MiB."""
    if resource == CPU:
        return value
    return value // MIB if value % MIB == 0 else round(value / MIB, 3)


def format_age(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{int(seconds // length)}{unit}"
    return f"{max(0, int(seconds))}s"


def format_time(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def format_since(moment: datetime) -> str:
    return format_age((datetime.now(UTC) - moment).total_seconds())


def format_units(units: Decimal) -> str:
    """Format cores, bytes or a count as a Kubernetes quantity."""
    return format_quantity(in_thousandths(units))


def listed(items: Sequence[str]) -> str:
    """Join the first few of `items` with commas, and say how many more there are."""
    more = len(items) - MAX_LISTED
    return ", ".join(items[:MAX_LISTED]) + (f" and {more} more" if more > 0 else "")


def parse_duration(text: str) -> float:
    """Parse a duration, such as `90s`, `1m30s` or a bare number, into seconds."""
    spelt = f"{text}s" if re.fullmatch(r"[0-9.]+", text) else text
    if re.fullmatch(f"(?:{_PART})+", spelt):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, spelt))
        if 0 < seconds <= MAX_SECONDS:
            return seconds
    raise ValueError(f"{text!r} is not a duration above zero, such as 30s, 5m or 1h")


def did_you_mean(given: str, known: Iterable[str], *, likeness: float = 0.6) -> str | None:
    """Return "did you mean X?" for the name in `known` most like `given`, or None if none is close.

    `likeness` is the least similarity that counts as close, from 0 to 1.
    """
    by_lower = {name.lower(): name for name in known if name != given}
    nearest = difflib.get_close_matches(given[:100].lower(), by_lower, n=1, cutoff=likeness)
    return f"did you mean {by_lower[nearest[0]]}?" if nearest else None
