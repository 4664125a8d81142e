"""Suggesting the name that a misspelt one was meant to be."""

import difflib
from collections.abc import Iterable


def did_you_mean(given: str, known: Iterable[str], *, likeness: float = 0.6) -> str | None:
    """The question to put after an error, if one of `known` is that alike, from 0 to 1. Case is ignored."""
    by_lower = {name.lower(): name for name in known if name != given}
    nearest = difflib.get_close_matches(given[:100].lower(), by_lower, n=1, cutoff=likeness)
    return f"did you mean {by_lower[nearest[0]]}?" if nearest else None
