"""Running sums of amounts."""

from berth.model.quantity import Amounts


class Totals:
    """By group. A group whose sum is nothing takes no memory."""

    def __init__(self) -> None:
        self._sums: dict[str, dict[str, int]] = {}

    def add(self, group: str, amounts: Amounts, sign: int = 1) -> None:
        sums = dict(self[group])  # Callers keep what they were given.
        for name, value in amounts.items():
            sums[name] = sums.get(name, 0) + sign * value
            if not sums[name]:
                del sums[name]
        if sums:
            self._sums[group] = sums
        else:
            self._sums.pop(group, None)

    def __getitem__(self, group: str) -> Amounts:
        return self._sums.get(group, {})
