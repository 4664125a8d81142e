"""The syntax of names, hosts and labels, and label selectors."""

import ipaddress
import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator

from berth.model.base import Model

_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_DNS_NAME = re.compile(rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*")
_LABEL_NAME = re.compile(r"[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?")
_LABEL_RULE = "1 to 63 letters, digits, '-', '_' or '.', starting and ending with a letter or digit"
_INTEGER = re.compile(r"[+-]?[0-9]{1,63}")


def is_object_name(text: str) -> bool:
    return len(text) <= 253 and bool(_DNS_NAME.fullmatch(text))


def is_label_name(text: str) -> bool:
    return bool(_LABEL_NAME.fullmatch(text))


def is_loopback_host(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_object_name(text: str) -> str:
    if not is_object_name(text):
        raise ValueError(
            f"{text[:260]!r} is not a valid name: use up to 253 lower-case letters, digits, '-' or '.', "
            "starting and ending with a letter or digit"
        )
    return text


def check_label_name(text: str) -> str:
    if not is_label_name(text):
        raise ValueError(f"{text[:70]!r} must be {_LABEL_RULE}")
    return text


def check_label_key(text: str) -> str:
    prefix, slash, name = text.rpartition("/")
    if (slash and not is_object_name(prefix)) or not is_label_name(name):
        raise ValueError(
            f"{text[:320]!r} is not a label key: an optional lower-case domain and '/', then {_LABEL_RULE}"
        )
    return text


def check_label_value(text: str) -> str:
    return text and check_label_name(text)


def as_int64(text: str) -> int | None:
    """Parse `text` as the selector operators `Gt` and `Lt` do. None if it is no 64-bit integer."""
    return int(text) if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


ObjectName = Annotated[str, AfterValidator(check_object_name)]
LabelName = Annotated[str, AfterValidator(check_label_name)]
LabelKey = Annotated[str, AfterValidator(check_label_key)]
LabelValue = Annotated[str, AfterValidator(check_label_value)]


class Requirement(Model):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if len(self.values) == 1:
                have, bound = as_int64(value or ""), as_int64(self.values[0])
                if have is None or bound is None:
                    return False
                return have > bound if self.operator == "Gt" else have < bound
        return False


class LabelSelector(Model):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )

    def __str__(self) -> str:
        parts = [f"{key}={value}" for key, value in self.match_labels.items()]
        parts += [" ".join([rule.key, rule.operator, *rule.values]) for rule in self.match_expressions]
        return ", ".join(parts) or "anything"
