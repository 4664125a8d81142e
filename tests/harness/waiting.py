"""Waiting on conditions."""

import os
import time
from contextvars import ContextVar

_server_errors = ContextVar("server_errors", default=None)


class ServerError(Exception):
    """Not an AssertionError, so that no wait around it takes it for "not yet"."""


def note_server_error(message):
    if (errors := _server_errors.get()) is not None:
        errors.append(message)


def patience(seconds=None):
    """How long a wait lasts: the `seconds` that it names, or 30, and longer on an overloaded machine.

    A wait of under 30 s is itself what its test checks, and so is never stretched.
    """
    if seconds is not None and seconds < 30:
        return seconds
    return (seconds or 30) * max(1, os.getloadavg()[0] / os.cpu_count() / 3)


def eventually(check, seconds=None, pause=None, outage=False):
    """Return the first true result of `check`. A failed assertion counts as not yet.

    An attempt that fails after a 500 from the API server ends the wait, unless an `outage` is expected.
    Without a `pause`, a long wait asks less often: twenty requests a second would take a fifth of a core.
    """
    began = time.monotonic()
    while True:
        errors = []
        token = _server_errors.set(errors)
        try:
            result = check()
            assert result, f"still {result!r} after {time.monotonic() - began:.0f} s"
            return result
        except AssertionError as failure:
            if errors and not outage:
                raise ServerError(errors[0]) from failure
            if time.monotonic() > began + patience(seconds):
                raise
        finally:
            _server_errors.reset(token)
        time.sleep(pause or min(0.05 + (time.monotonic() - began) / 8, 0.5))


def becomes(read, expected, seconds=None, outage=False):
    def check():
        assert read() == expected
        return True

    eventually(check, seconds, outage=outage)


def stays(read, expected, seconds=1.0):
    """For showing that something does not happen, which no condition can signal."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert read() == expected
        time.sleep(0.1)
    assert read() == expected


def quiet(read, seconds):
    """Wait until `read` has not changed for `seconds`."""
    eventually(lambda: stays(read, read(), seconds) or True)
