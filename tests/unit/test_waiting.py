"""The harness's own waiting, on which every cluster test depends."""

import pytest

from tests.harness.waiting import ServerError, eventually, note_server_error, patience


def failing_once():
    attempts = []

    def check():
        attempts.append(None)
        if len(attempts) == 1:
            note_server_error("failed calling webhook")
        return len(attempts) > 1

    return check


def test_a_500_ends_a_wait_and_every_wait_around_it():
    check = failing_once()

    with pytest.raises(ServerError, match="failed calling webhook"):
        eventually(lambda: eventually(check))


def test_a_wait_outlasts_an_outage_that_it_expects():
    assert eventually(failing_once(), outage=True)


@pytest.mark.parametrize(("tasks_a_core", "expected"), [(1, [30, 90, 20]), (9, [90, 270, 20])])
def test_an_overloaded_machine_stretches_every_wait_but_a_short_one(monkeypatch, tasks_a_core, expected):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    monkeypatch.setattr("os.getloadavg", lambda: (2 * tasks_a_core, 0, 0))

    assert [patience(), patience(90), patience(20)] == expected
