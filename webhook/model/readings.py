"""What a collector reports, in the three syntaxes that sites' scripts print."""

import json
import re
from decimal import Decimal
from typing import Any, NamedTuple

from webhook.model.labels import check_label_name
from webhook.model.names import RESOURCE_PREFIX
from webhook.model.quantity import UNIT, parse_size
from webhook.model.resource_set import MAX_RESOURCES, MAX_VALUE


class Reading(NamedTuple):
    value: Decimal
    outside: Decimal = Decimal(0)


class Unfinished(ValueError):
    """The text stops inside a JSON object, whose end may be still to come."""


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
    """`gpu=4`, or `license_x=10,outside=4`."""
    items: list[tuple[str, object, object]] = []
    for word in words:
        match = re.fullmatch(r"([^=]*)=([^,]*)(?:,outside=([^,]*))?", word)
        if not match:
            raise ValueError(f"{word[:80]!r} is not NAME=VALUE or NAME=VALUE,outside=USED")
        items.append((match[1], match[2], "0" if match[3] is None else match[3]))
    return _report(items)


def _parse_line(line: str) -> dict[str, Reading]:
    words = line.partition("#")[0].split()
    if not words or not re.fullmatch(r"[0-9]{1,9}", words[0]):
        return parse_assignments(words)
    count, rest = int(words[0]), words[1:]
    if len(rest) != 2 * count:
        raise ValueError(f"the elim line {line[:80]!r} announces {count} names with values")
    return _report([(name, value, "0") for name, value in zip(rest[::2], rest[1::2], strict=True)])


def _parse_object(found: dict[str, Any]) -> dict[str, Reading]:
    items: list[tuple[str, object, object]] = []
    for name, each in found.items():
        entry = each if isinstance(each, dict) else {"value": each}
        if entry.keys() not in ({"value"}, {"value", "outside"}, {"value", "usedOutside"}):
            raise ValueError(f"{name[:80]}: expected a number, or an object with value and outside")
        items.append((name, entry["value"], entry.get("outside", entry.get("usedOutside", "0"))))
    return _report(items)


def parse_output(text: str) -> dict[str, Reading]:
    """A script's lines and JSON objects, in order: a later figure for a name replaces an earlier one."""
    report: dict[str, Reading] = {}
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
    while text := text.lstrip():
        if not text.startswith("{"):
            line, _, text = text.partition("\n")
            report |= _parse_line(line)
            continue
        try:
            found, end = decoder.raw_decode(text)
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None
        except json.JSONDecodeError as error:
            raise (Unfinished if error.pos >= len(text.rstrip()) else ValueError)(
                f"bad JSON: {error}"
            ) from None
        report |= _parse_object(found)
        text = text[end:]
    return _bounded(report)
