"""Timelines: sorted lists of (time, value), in which each value holds until the next entry's time."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from operator import itemgetter
from typing import TypeAlias, TypeVar

T = TypeVar("T")

Timeline: TypeAlias = list[tuple[int, T]]

_TIME = itemgetter(0)


def put(timeline: Timeline[T], time: int, value: T) -> None:
    """Sets the timeline to `value` from `time` on, replacing any entries at or after `time`.

    So each second has at most one entry, however often the value changes.
    """
    del timeline[bisect_left(timeline, time, key=_TIME) :]
    if not timeline or timeline[-1][1] != value:
        timeline.append((time, value))


def value_at(timeline: Timeline[T], time: int, default: T) -> T:
    index = bisect_right(timeline, time, key=_TIME)
    return timeline[index - 1][1] if index else default


def next_change(timeline: Timeline[T], time: int) -> Iterator[int]:
    """Yields the instant of the first change at or after `time`, if there is one."""
    index = bisect_left(timeline, time, key=_TIME)
    return map(_TIME, timeline[index : index + 1])


def periods(timeline: Timeline[T], start: int, end: int) -> Iterator[tuple[int, int, T]]:
    """Yields (start, end, value) for each value that holds at some time from `start` to `end`."""
    entries = timeline[max(0, bisect_right(timeline, start, key=_TIME) - 1) :]
    for (time, value), following in zip(entries, [*map(_TIME, entries[1:]), end], strict=False):
        if max(time, start) < min(following, end):
            yield max(time, start), min(following, end), value


def forget_before(timeline: Timeline[T], time: int) -> None:
    """Removes from the timeline the entries that a later entry had replaced before `time`."""
    del timeline[: max(0, bisect_left(timeline, time, key=_TIME) - 1)]


def spliced(earlier: Timeline[T], time: int, later: Timeline[T], default: T) -> Timeline[T]:
    """Returns a timeline that follows `earlier` before `time`, and `later` from then on."""
    joined = list(earlier)
    if (value := value_at(later, time, default)) != default or joined:
        put(joined, time, value)
    for entry in later[bisect_right(later, time, key=_TIME) :]:
        put(joined, *entry)
    return joined
