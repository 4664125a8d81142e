"""What happens to the servers. A fault takes the stage and a source of randomness, and mends itself."""

import os
import signal
import time
from contextlib import contextmanager
from functools import partial

from tests.harness.sandbox import is_ready
from tests.harness.waiting import eventually
from tests.soak.observer.history import ADMISSION, API_SERVER, CONTROLLERS, EXTENDER
from tests.soak.traffic.stage import PATIENCE


def _until_ready(stage, servers):
    def answers(name):
        if name == API_SERVER:
            return stage.admin.call("GET", "/readyz").ok
        return is_ready(stage.sandbox.health[name])

    eventually(lambda: all(map(answers, servers)), PATIENCE, pause=0.3, outage=True)


@contextmanager
def down(stage, servers, by):
    """End the servers by a signal, and keep the sandbox from starting them until the block is over."""
    sandbox = stage.sandbox
    with stage.recorder.fault(by.name, *servers):
        for name in servers:
            (sandbox.folder / f"{name}.hold").touch()
            os.kill(sandbox.pid(name), by)
        eventually(lambda: not any(map(sandbox.pid, servers)), PATIENCE)
        yield
        for name in servers:
            (sandbox.folder / f"{name}.hold").unlink()
        _until_ready(stage, servers)


def end(stage, servers, by):
    with down(stage, servers, by):
        pass


def _one_or_all(replicas, random):
    return random.choices([[random.choice(replicas)], replicas], [3, 1])[0]


def kill(replicas, stage, random):
    end(stage, _one_or_all(replicas, random), signal.SIGKILL)


def stop(replicas, stage, random):
    end(stage, _one_or_all(replicas, random), signal.SIGTERM)


def roll(replicas, stage, _):
    for name in replicas:
        end(stage, [name], signal.SIGTERM)


def freeze(replicas, stage, random):
    """The longer time outlasts a webhook's timeout and the controller's Lease."""
    servers, seconds = _one_or_all(replicas, random), random.choice([3, 15])
    with stage.recorder.fault("SIGSTOP", *servers):
        with stage.sandbox.frozen(*servers):
            time.sleep(seconds)
        _until_ready(stage, servers)


def restart_api_server(stage, _):
    end(stage, [API_SERVER], signal.SIGKILL)


FAULTS = (
    restart_api_server,
    *(
        partial(fault, replicas)
        for fault in (kill, stop, roll, freeze)
        for replicas in (ADMISSION, CONTROLLERS, (EXTENDER,))
    ),
)
