"""Parsing a collector's output: NAME=VALUE words, LSF's elim lines, and JSON objects."""

import json
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

from berth.model.labels import check_label_name
from berth.model.names import RESOURCE_PREFIX
from berth.model.quantity import UNIT, parse_size
from berth.model.resource_set import MAX_RESOURCES, MAX_VALUE

_BRACE_OR_LINE = re.compile(r"\{|\S[^\n]*")


class Reading(NamedTuple):
    value: Decimal
    outside: Decimal = Decimal(0)
    checkouts: tuple[tuple[str, Decimal], ...] = ()
    """The part of `outside` that each host has checked out. A host may turn out to be a pod."""


class Unfinished(ValueError):
    """A collector's output stops inside a JSON object, whose end may be still to come."""


def name_invisible(text: str) -> str:
    """Return a hint to append to a syntax error if `text` has a tab or a no-break space, or else ""."""
    names = [name for found, name in (("\t", "a tab"), ("\xa0", "a no-break space")) if found in text]
    return f"; it has {' and '.join(names)}, so use plain spaces" if names else ""


def _number(name: str, raw: object) -> Decimal:
    try:
        thousandths = parse_size(raw)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if thousandths > MAX_VALUE * UNIT:
        raise ValueError(f"{name}: {raw} is above the maximum of 1e18")
    # A quantity rounds up, and 3.9999 seats are not four.
    return Decimal(str(raw)) if re.fullmatch(r"[0-9]*\.[0-9]+", str(raw)) else Decimal(thousandths) / UNIT


def resource_name(text: str) -> str:
    try:
        return check_label_name(text.removeprefix(RESOURCE_PREFIX))
    except ValueError as error:
        raise ValueError(f"no pod could request this name: {error}") from None


def _report(items: list[tuple[str, object, object]]) -> dict[str, Reading]:
    report: dict[str, Reading] = {}
    for given, value, outside in items:
        name = resource_name(given)
        if name in report:
            raise ValueError(f"{name} is given twice")
        report[name] = Reading(_number(name, value), _number(f"{name}, outside", outside))
    return _bounded(report)


def _bounded(report: dict[str, Reading]) -> dict[str, Reading]:
    if len(report) > MAX_RESOURCES:
        raise ValueError(f"a set holds at most {MAX_RESOURCES} resources")
    return report


def parse_assignments(words: list[str]) -> dict[str, Reading]:
    """Parse words such as `gpu=4` or `license_x=10,outside=4` into readings by resource name."""
    items: list[tuple[str, object, object]] = []
    for word in words:
        match = re.fullmatch(r"([^=]*)=([^,]*)(?:,outside=([^,]*))?", word)
        if not match:
            raise ValueError(f"{word[:80]!r} is not NAME=VALUE or NAME=VALUE,outside=USED")
        items.append((match[1], match[2], "0" if match[3] is None else match[3]))
    return _report(items)


def _parse_line(line: str, on_skip: Callable[[str], None]) -> dict[str, Reading]:
    words = line.partition("#")[0].split()
    if not words or not re.fullmatch(r"[0-9]{1,9}", words[0]):
        return parse_assignments(words)
    count, rest = int(words[0]), words[1:]
    if len(rest) != 2 * count:
        raise ValueError(f"the elim line {line[:80]!r} announces {count} names with values")
    if len(set(rest[::2])) < count:
        raise ValueError(f"a name is given twice in the elim line {line[:80]!r}")
    # LSF also has text and negative resources, which say nothing against the others on the line.
    report: dict[str, Reading] = {}
    for name, value in zip(rest[::2], rest[1::2], strict=True):
        try:
            report |= _report([(name, value, "0")])
        except ValueError as error:
            on_skip(str(error))
    return report


def _parse_object(found: dict[str, Any]) -> dict[str, Reading]:
    items: list[tuple[str, object, object]] = []
    checkouts = {}
    for name, given in found.items():
        entry = dict(given) if isinstance(given, dict) else {"value": given}
        hosts = checkouts[name.removeprefix(RESOURCE_PREFIX)] = entry.pop("checkouts", {})
        if entry.keys() not in ({"value"}, {"value", "outside"}, {"value", "usedOutside"}):
            raise ValueError(f"{name[:80]}: expected a number, or an object with value and outside")
        if not isinstance(hosts, dict):
            raise ValueError(f"{name[:80]}: checkouts must map host names to numbers")
        items.append((name, entry["value"], entry.get("outside", entry.get("usedOutside", "0"))))
    return {
        name: reading._replace(
            checkouts=tuple(
                (host, _number(f"{name}, checkouts", raw)) for host, raw in checkouts[name].items()
            )
        )
        for name, reading in _report(items).items()
    }


def parse_output(text: str, on_skip: Callable[[str], None] = lambda _: None) -> dict[str, Reading]:
    """Parse a collector's output into readings by resource name. The last figure for a name wins.

    An invalid name or value in an LSF elim line is skipped, and `on_skip` is called with the reason.
    """
    report: dict[str, Reading] = {}
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
    position = 0
    while line := _BRACE_OR_LINE.search(text, position):
        if line[0] != "{":
            report |= _parse_line(line[0], on_skip)
            position = line.end()
            continue
        try:
            found, position = decoder.raw_decode(text, line.start())
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None
        except json.JSONDecodeError as error:
            raise (Unfinished if error.pos >= len(text.rstrip()) else ValueError)(
                f"bad JSON: {error}{name_invisible(text[error.pos : error.pos + 1])}"
            ) from None
        report |= _parse_object(found)
    return _bounded(report)
