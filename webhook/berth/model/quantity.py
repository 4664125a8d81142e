"""Kubernetes quantities as exact integers.

Berth counts everything in thousandths of a unit, which is the precision that the API server keeps in a pod.
"""

import re
from collections.abc import Iterable, Mapping
from decimal import MAX_EMAX, MIN_EMIN, ROUND_UP, Context
from functools import lru_cache
from typing import Annotated, TypeAlias

from pydantic import PlainSerializer, PlainValidator

UNIT = 1000
# Kubernetes accepts `1e999999999`. Anything from here up reads as this value and is never expanded.
CEILING = 10**30 * UNIT
MAX_LENGTH = 64

Amounts: TypeAlias = Mapping[str, int]
"""Thousandths of a unit, by resource name."""

_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_GRAMMAR = re.compile(
    r"([+-]?)([0-9]*)(?:\.([0-9]*))?(?:([KMGTPE]i)|[eE]([+-]?)0*([0-9]{1,19})|([numkMGTPE]?))"
)
# Wide enough to be exact below the ceiling, and bounded whatever the number of digits.
_ARITHMETIC = Context(prec=200, rounding=ROUND_UP, Emax=MAX_EMAX, Emin=MIN_EMIN)


def _parse(text: str) -> int:
    match = _GRAMMAR.fullmatch(text)
    if not text or not match:
        raise ValueError(f"{text[:MAX_LENGTH]!r} is not a quantity such as 500m, 2 or 512Mi")
    sign, whole, fraction, binary, exponent_sign, exponent, decimal = match.groups("")
    digits = _ARITHMETIC.create_decimal(f"0{whole}.{fraction}0")
    if not digits:
        return 0
    number = _ARITHMETIC.multiply(digits, UNIT << _BINARY.get(binary, 0))
    power = int(exponent_sign + exponent) if exponent else _DECIMAL[decimal]
    # Clamped to where the result is already below one thousandth, or above the ceiling.
    power = max(-1, min(number.adjusted() + power, 40)) - number.adjusted()
    value = int(_ARITHMETIC.to_integral_value(_ARITHMETIC.scaleb(number, power)))
    value = min(value, (2**63 - 1) * UNIT if binary else CEILING)
    return -value if sign == "-" else value


_parse_remembered = lru_cache(maxsize=4096)(_parse)


def parse_quantity(text: str) -> int:
    """Parse a Kubernetes quantity, such as `500m`, into thousandths of a unit, rounding away from zero."""
    return _parse_remembered(text) if len(text) <= MAX_LENGTH else _parse(text)


@lru_cache(maxsize=4096)
def format_quantity(value: int) -> str:
    """Format `value`, in thousandths of a unit, as a short and exact Kubernetes quantity."""
    if value % UNIT:
        return f"{value}m"
    units = value // UNIT
    # Up to 9999 a bare number reads best: nobody counts cores or seats in `k`.
    if not 10_000 <= abs(units) < 2**63:
        return str(units)
    scales = [(1 << bits, suffix) for suffix, bits in _BINARY.items()]
    scales += [(10**power, suffix) for suffix, power in _DECIMAL.items() if power >= 0]
    return min((f"{units // scale}{suffix}" for scale, suffix in scales if units % scale == 0), key=len)


def _from_json(raw: object) -> int:
    if type(raw) not in (str, int, float):
        raise ValueError("must be a quantity such as 500m, 2 or 512Mi")
    return parse_quantity(str(raw).strip())


def parse_size(raw: object) -> int:
    """Parse a quantity that a person wrote and no API server has checked, into thousandths.

    Raise ValueError if it is malformed, negative or too large.
    """
    text = str(raw)
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a quantity may have at most {MAX_LENGTH} characters")
    value = _from_json(raw)
    # Kubernetes reads a bare suffix as zero, which is never what was meant.
    if not re.match(r"\s*[+-]?\.?[0-9]", text):
        raise ValueError(f"{text!r} has no number")
    if value < 0:
        raise ValueError(f"{text} is negative")
    if value >= CEILING:
        raise ValueError(f"{text} is out of range: a quantity must be below 1e30")
    return value


_AS_TEXT = PlainSerializer(format_quantity, return_type=str)
Quantity = Annotated[int, PlainValidator(_from_json), _AS_TEXT]
Size = Annotated[int, PlainValidator(parse_size), _AS_TEXT]


def total(parts: Iterable[Amounts]) -> dict[str, int]:
    """Sum the amounts in `parts` for each resource. Resources whose sum is zero are left out."""
    result: dict[str, int] = {}
    for part in parts:
        for name, value in part.items():
            result[name] = result.get(name, 0) + value
    return result if all(result.values()) else {name: value for name, value in result.items() if value}


def scaled(amounts: Amounts, count: int) -> dict[str, int]:
    return {name: value * count for name, value in amounts.items()}


def largest(parts: Iterable[Amounts]) -> dict[str, int]:
    """Return the largest amount of each resource in `parts`. Resources with only zeros are left out."""
    result: dict[str, int] = {}
    for part in parts:
        for name, value in part.items():
            if value > result.get(name, 0):
                result[name] = value
    return result


def excess(amounts: Amounts, over: Amounts) -> dict[str, int]:
    """Return by how much each resource in `amounts` exceeds its figure in `over`, omitting the others."""
    return {name: value - over.get(name, 0) for name, value in amounts.items() if value > over.get(name, 0)}


class Totals:
    """Running sums of resource amounts, for each named group. A group whose sum is zero takes no memory."""

    def __init__(self) -> None:
        self._sums: dict[str, dict[str, int]] = {}

    def add(self, group: str, amounts: Amounts, sign: int = 1) -> None:
        # A new dict, since callers keep what they were given.
        if sums := total([self[group], scaled(amounts, sign)]):
            self._sums[group] = sums
        else:
            self._sums.pop(group, None)

    def __getitem__(self, group: str) -> Amounts:
        return self._sums.get(group, {})
