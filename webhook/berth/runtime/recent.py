"""A set whose items expire."""

import time
from collections import OrderedDict
from collections.abc import Hashable

MAX_ITEMS = 50_000


class Recent:
    """A set of the items that were added within the last `seconds`, up to MAX_ITEMS of them."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._until: OrderedDict[Hashable, float] = OrderedDict()

    def add(self, item: Hashable) -> None:
        now = time.monotonic()
        self._until[item] = now + self._seconds
        self._until.move_to_end(item)
        while next(iter(self._until.values())) < now or len(self._until) > MAX_ITEMS:
            self._until.popitem(last=False)

    def __contains__(self, item: object) -> bool:
        return item in self._until and self._until[item] >= time.monotonic()
