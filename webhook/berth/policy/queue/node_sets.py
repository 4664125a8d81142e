"""Sets of node names at a byte for each node, since thousands of waiters may each have one of thousands."""

from collections.abc import Collection, Iterator
from itertools import compress

# Nodes come and go. Once this many names are known, the numbering starts anew.
MAX_NAMES = 20_000


class NodeSet(Collection[str]):
    __slots__ = ("_count", "_members", "_numbers")

    def __init__(self, numbers: dict[str, int], members: bytes) -> None:
        self._numbers = numbers
        self._members = members
        self._count = members.count(1)

    def __contains__(self, name: object) -> bool:
        number: int = self._numbers.get(name, len(self._members))  # type: ignore[call-overload]
        return number < len(self._members) and self._members[number] == 1

    def __iter__(self) -> Iterator[str]:
        return compress(self._numbers, self._members)

    def __len__(self) -> int:
        return self._count

    def __hash__(self) -> int:
        return hash(self._members)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, NodeSet) and self._numbers is other._numbers and self._members == other._members
        )


class NodeSets:
    """Makes NodeSets. A run of equal ones, as for the pods of one Job, is one object."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._last: tuple[set[str], NodeSet] = (set(), NodeSet(self._numbers, b""))

    def of(self, names: Collection[str]) -> NodeSet:
        if len(names) == len(self._last[0]) and self._last[0].issuperset(names):
            return self._last[1]
        given = set(names)
        if len(self._numbers) > MAX_NAMES:
            self._numbers = {}
        for name in given.difference(self._numbers):
            self._numbers[name] = len(self._numbers)
        members = bytes(map(given.__contains__, self._numbers)).rstrip(b"\0")
        self._last = (given, NodeSet(self._numbers, members))
        return self._last[1]
