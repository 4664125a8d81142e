"""Turning the resource queue's order into the nodes that the extender's filter passes for one pod."""

from collections.abc import Collection, Iterable, Iterator
from itertools import compress

from berth.policy.queue.contenders import Waiter
from berth.policy.queue.fit import Index, Snapshot, shortage
from berth.policy.queue.queue import Entry, Queue, Why

# Nodes come and go. Once this many names are known, the numbering starts anew.
MAX_NAMES = 20_000


class NodeSet(Collection[str]):
    """A hashable set of node names, stored as one byte per node because every waiting pod keeps one."""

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
    """A factory of NodeSet objects, which gives each node name the same position in all of them.

    Consecutive calls with the same names, as for a Job's pods, return the same object.
    """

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


def less_starting(snapshot: Snapshot, starting: Collection[Waiter]) -> Snapshot:
    """Returns `snapshot` less the units of the `starting` pods, which the scheduler is about to bind.

    A pod's node is not known yet, so its host resources are subtracted on every node that it may go to.
    """

    def less(index: Index, is_floating: bool) -> Index:
        result = dict(index)
        for waiter in starting:
            for resource in waiter.demand.keys() & index.keys():
                pools, need = result[resource], waiter.demand[resource]
                owners = pools.keys() if is_floating else pools.keys() & (waiter.nodes or ())
                taken = {owner: pools[owner].less(need) for owner in owners}
                result[resource] = {**pools, **taken}
        return result

    return Snapshot(snapshot.version, less(snapshot.hosts, False), less(snapshot.floating, True))


def has_turn_on(queue: Queue, entry: Entry, nodes: Collection[str]) -> bool:
    """Whether all units that the pod in `entry` needs are set aside, with any host units on `nodes`."""
    hosts = queue.inputs.snapshot.hosts
    return entry.why is Why.TURN and all(
        portion.owner in nodes for portion in entry.set_aside if portion.resource in hosts
    )


def kept_for_others(queue: Queue, entry: Entry, nodes: Iterable[str]) -> dict[str, str]:
    """Returns the `nodes` denied to the pod in `entry` because other pods are ahead, each with a message.

    The message is the same as for a full pool. A different one would cost a write of the pod whenever a unit
    came free.
    """
    waiter, hosts = entry.waiter, queue.inputs.snapshot.hosts
    if entry.why is Why.TURN:
        closed = queue.hosts_closed_to(waiter.key)
        return {node: shortage(closed[node]) for node in closed.keys() & nodes} if closed else {}
    resource = min(waiter.demand, key=lambda name: (name not in queue.awaited, name in hosts, name))
    own = waiter.nodes if entry.why is Why.VOLUME else None
    return dict.fromkeys([node for node in nodes if node not in (own or ())], shortage(resource))
