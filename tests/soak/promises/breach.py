"""A broken promise, and how to tell a person of it."""

from dataclasses import dataclass, fields
from decimal import Decimal

from tests.soak.observer.history import Fault, Plan, Pool

SHOWN_BREACHES = 3
SHOWN_OF_ACCOUNT = 12
SHOWN_OF_CLUSTER = 4
_MIB = 2**20


@dataclass(frozen=True)
class Breach:
    at: float
    account: str
    """Empty if it concerns no one account."""
    message: str


def _text(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_text(part)}" for name, part in value.items()) + "}"
    if isinstance(value, Decimal):
        return f"{float(value) / _MIB:g}Mi" if value >= _MIB else f"{float(value):g}"
    return _described(value) if isinstance(value, Plan) else " ".join(str(value).split())


def _described(fact):
    """The fact's name, and those of its fields that say anything."""
    shown = [field.name for field in fields(fact) if field.repr and field.name != "name"]
    values = {name: getattr(fact, name) for name in shown}
    parts = [
        name if value is True else f"{name}={_text(value)}"
        for name, value in values.items()
        if value not in ("", {}) and value is not False
    ]
    return " ".join([fact.name, *parts])


def line(entry, start):
    kind = type(entry.fact).__name__
    text = f"{entry.fact.name} is gone" if entry.is_gone else _described(entry.fact)
    return f"{entry.at - start:7.1f} s  {kind} {text}"


def report(breaches, history):
    """The first few breaches, each with the last entries of its account, and the last faults and changes."""
    start, lines = history[0].at, [f"{len(breaches)} in all"]
    for breach in breaches[:SHOWN_BREACHES]:
        before = [entry for entry in history if entry.at <= breach.at]
        own = [entry for entry in before if entry.fact.account == breach.account]
        shared = [entry for entry in before if breach.account and isinstance(entry.fact, Fault | Plan | Pool)]
        shown = sorted(own[-SHOWN_OF_ACCOUNT:] + shared[-SHOWN_OF_CLUSTER:], key=lambda entry: entry.at)
        lines += ["", f"At {breach.at - start:.1f} s, {breach.account or 'the cluster'}: {breach.message}"]
        lines += [line(entry, start)[:240] for entry in shown]
    return "\n".join(lines)
