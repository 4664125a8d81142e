"""Room that a workload's pods have just given back, which nobody else is woken into for a few seconds.

A Recreate update, a StatefulSet and an eviction all end a pod before they start the next.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from berth.model.base import Key
from berth.model.charged import Charged
from berth.model.quantity import Amounts, excess, total

KEPT_SECONDS = 5.0


@dataclass
class FreedRoom:
    """Of one account. A workload is keyed by its namespace and KIND/NAME."""

    _rooms: dict[Key, tuple[Amounts, float]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self._rooms)

    def note(self, namespace: str, old: Charged | None, new: Charged | None, now: float) -> None:
        """Takes in a change of one pod. A workload's new pod takes up the room that its old ones left."""
        if old and old.workload and old.amounts and not (new and new.amounts and new.uid == old.uid):
            amounts, _ = self._rooms.get(key := Key(namespace, old.workload), ({}, 0))
            self._rooms[key] = total([amounts, old.amounts]), now + KEPT_SECONDS
        if new and not (old and old.uid == new.uid) and (key := Key(namespace, new.workload)) in self._rooms:
            amounts, until = self._rooms[key]
            self._rooms[key] = excess(amounts, new.amounts), until

    def lapse(self, is_stopping: Callable[[Key], bool], now: float) -> None:
        """Forgets the room whose time is over, unless its workload is still stopping other pods."""
        self._rooms = {key: room for key, room in self._rooms.items() if now < room[1] or is_stopping(key)}

    def kept_from(self, workload: Key) -> Amounts:
        return total(amounts for key, (amounts, _) in self._rooms.items() if key != workload)
