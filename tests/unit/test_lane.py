"""When a lane holds its next write back."""

from types import SimpleNamespace

import pytest

from webhook.cluster import lane as lanes

ROUND = 0.02


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(lanes, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def after_a_round(clock, answered, *, lost_ago=None, took=ROUND):
    lane = lanes.Lane("acme")
    if lost_ago is not None:
        lane.lost()
        clock.now += lost_ago
    lane.won(answered, clock.now - took)
    return lane


def holds_back(lane, waiting):
    lane.fresh = [object()] * waiting
    return lane.is_gathering


@pytest.mark.parametrize("lost_ago", [None, 0.1])
def test_requests_that_come_one_at_a_time_never_wait(clock, lost_ago):
    assert not holds_back(after_a_round(clock, 1, lost_ago=lost_ago), 1)


@pytest.mark.parametrize("lost_ago", [None, 10])
def test_a_write_waits_for_most_of_the_last_crowd(clock, lost_ago):
    lane = after_a_round(clock, 30, lost_ago=lost_ago)

    assert [holds_back(lane, each) for each in (0, 1, 23, 24)] == [False, True, True, False]


@pytest.mark.parametrize(("took", "longest"), [(ROUND, 0.1), (5, 0.2)])
def test_a_crowd_that_does_not_return_delays_nobody_for_long(clock, took, longest):
    lane = after_a_round(clock, 400, took=took)

    clock.now += longest - 0.001
    assert holds_back(lane, 1)
    clock.now += 0.002
    assert not holds_back(lane, 1)


def test_competing_replicas_wait_their_turn_and_a_loser_goes_first(clock):
    lane = after_a_round(clock, 10, lost_ago=0.1)
    assert holds_back(lane, 100)

    lane.lost()
    assert not holds_back(lane, 1)
