"""A cache of objects that tenants write, in which each namespace may fill only so much memory."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import TypeVar

from berth.cluster.cache import Cache, NamespaceIndex
from berth.cluster.client import Client
from berth.cluster.kinds import Kind
from berth.model.base import Key, Model, Object
from berth.model.wire import estimated_cost

T = TypeVar("T", bound=Object)
V = TypeVar("V", bound=Model)

# Room for about fifty usual objects.
TENANT_BYTES = 192 << 10
# The least that an object counts for, since its key and its place in each index take memory too.
MIN_BYTES = 3 << 10


def _weight(value: Model | None) -> int:
    if value is None:
        return 0
    return max(MIN_BYTES, estimated_cost(value.model_dump_json(exclude_defaults=True).encode()))


class _Spending:
    def __init__(self, budget: Callable[[str], int]) -> None:
        self.incomplete: set[str] = set()
        self._budget = budget
        self._spent: Counter[str] = Counter()

    def replace(self, namespace: str, old: Model | None, new: Model | None) -> bool:
        """Count `new` in place of `old` against the namespace's memory budget, and return whether `new` fits.

        If it does not fit, neither is counted, and the namespace is marked as incomplete.
        """
        others, weight = self._spent[namespace] - _weight(old), _weight(new)
        has_room = others + weight <= self._budget(namespace)
        self._spent[namespace] = others + weight if has_room else others
        if not has_room:
            self.incomplete.add(namespace)
        if not self._spent[namespace]:
            del self._spent[namespace]
        return has_room


class BudgetedCache(Cache[T, V]):
    def __init__(
        self,
        client: Client,
        kind: Kind[T],
        keep: Callable[[T], V | None],
        budget: Callable[[str], int] = lambda _: TENANT_BYTES,
        **options: str,
    ) -> None:
        super().__init__(client, kind, keep, **options)
        self._budget = budget
        self._spending = self._listing = _Spending(budget)
        self._overflow_listeners: list[Callable[[Key, V], None]] = []
        self._index = NamespaceIndex(self)

    def in_namespace(self, namespace: str) -> Mapping[str, V]:
        return {key.name: self.items[key] for key in self._index.keys_of(namespace)}

    def is_complete(self, namespace: str) -> bool:
        """Whether the cache has all of the namespace's objects, with none left out to save memory."""
        return namespace not in self._spending.incomplete

    def listen_to_overflow(self, listener: Callable[[Key, V], None]) -> None:
        """Have `listener` called with each object that is left out because its namespace's memory is full."""
        self._overflow_listeners.append(listener)

    def _within(self, spending: _Spending, key: Key, old: V | None, new: V | None) -> V | None:
        if spending.replace(key.namespace, old, new) or new is None:
            return new
        for listener in self._overflow_listeners:
            listener(key, new)
        return None

    def begin_list(self) -> dict[Key, V]:
        self._listing = _Spending(self._budget)
        return {}

    def add_listed(self, listed: dict[Key, V], key: Key, item: T) -> None:
        super().add_listed(listed, key, item)
        if self._within(self._listing, key, None, listed.get(key)) is None:
            listed.pop(key, None)

    def end_list(self, listed: dict[Key, V]) -> None:
        self._spending = self._listing
        super().end_list(listed)

    def on_event(self, key: Key, item: T | None) -> None:
        new = None if item is None else self._keep(item)
        self.put(key, self._within(self._spending, key, self.items.get(key), new))
