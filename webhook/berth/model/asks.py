"""The annotation in which a pod that waits behind the scheduling gate asks for floating resources."""

import re
from functools import lru_cache

from berth.model.labels import is_label_name
from berth.model.names import ASKS_ANNOTATION, RESOURCE_PREFIX
from berth.model.quantity import UNIT, Amounts

# Within what the servers' caches keep of an annotation.
MAX_ASKS_LENGTH = 300
_COUNT = re.compile("[1-9][0-9]{0,18}")


def format_asks(amounts: Amounts) -> str:
    return ",".join(
        f"{name.removeprefix(RESOURCE_PREFIX)}={amounts[name] // UNIT}" for name in sorted(amounts)
    )


def parse_asks(text: str) -> Amounts:
    """Parses text such as `license_x=1,token=20`. Raises ValueError with a message for the pod's author."""
    if len(text) > MAX_ASKS_LENGTH:
        raise ValueError(f"The annotation {ASKS_ANNOTATION} has over {MAX_ASKS_LENGTH} characters")
    return _parse(text) if text else {}


@lru_cache(maxsize=1024)
def _parse(text: str) -> Amounts:
    amounts = {}
    for pair in text.split(","):
        name, _, count = (part.strip() for part in pair.partition("="))
        if not (is_label_name(name) and _COUNT.fullmatch(count)) or RESOURCE_PREFIX + name in amounts:
            raise ValueError(
                f"The annotation {ASKS_ANNOTATION} has {pair.strip()!r}; write NAME=COUNT, with a whole "
                "count above 0, each name once, and commas between them"
            )
        amounts[RESOURCE_PREFIX + name] = int(count) * UNIT
    return amounts
