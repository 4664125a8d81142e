"""A broken promise, and how to tell a person of it."""

from dataclasses import dataclass

SHOWN_BREACHES = 3
SHOWN_ENTRIES = 12


@dataclass(frozen=True)
class Breach:
    at: float
    account: str
    """Empty if it concerns no one account."""
    message: str


def line(entry, start):
    text = repr(entry.fact).replace("Decimal", "")
    return f"{entry.at - start:8.1f} s  {'gone' if entry.is_gone else '    '} {text[:400]}"


def report(breaches, history):
    """The first few breaches, each after the entries of its account and of the cluster that led to it."""
    start, lines = history[0].at, [f"{len(breaches)} in all"]
    for breach in breaches[:SHOWN_BREACHES]:
        related = [
            entry for entry in history if entry.at <= breach.at and entry.fact.account == breach.account
        ]
        shared = [entry for entry in history if entry.at <= breach.at and not entry.fact.account]
        shown = related[-SHOWN_ENTRIES:] + (shared[-SHOWN_ENTRIES // 3 :] if breach.account else [])
        lines += ["", f"At {breach.at - start:.1f} s, {breach.account or 'the cluster'}: {breach.message}"]
        lines += [line(entry, start) for entry in sorted(shown, key=lambda entry: entry.at)]
    return "\n".join(lines)
