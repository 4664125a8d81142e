"""Waiting on conditions."""

import time


def eventually(check, seconds=30, pause=0.05):
    """Return the first true result of `check`. A failed assertion counts as not yet."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            result = check()
            assert result, f"still {result!r} after {seconds} s"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(pause)


def becomes(read, expected, seconds=30):
    def check():
        assert read() == expected
        return True

    eventually(check, seconds)


def stays(read, expected, seconds=1.0):
    """For showing that something does not happen, which no condition can signal."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert read() == expected
        time.sleep(0.05)
    assert read() == expected


def quiet(read, seconds):
    """Wait until `read` has not changed for `seconds`."""
    eventually(lambda: stays(read, read(), seconds) or True)
