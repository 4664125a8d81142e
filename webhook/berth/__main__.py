"""The entry point of `berth` and `python -m berth`."""

import os
import signal


def main(name: str | None = None) -> None:
    # In a container this is PID 1, for which the kernel drops a signal that has no handler. So one is set
    # before the slow imports. A command that has anything to finish replaces it.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))

    from berth.cli.main import app

    app(prog_name=name)


if __name__ == "__main__":
    main("berth")
