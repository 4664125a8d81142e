"""One run, from an empty sandbox to its recorded history."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from random import Random

from tests.soak.observer.history import SERVERS
from tests.soak.observer.recorder import Recorder
from tests.soak.traffic import audit, bystanders, faults, operators, scenes, tenants, tricks, world

# Each thread plays a part of the tenants, so that one request that hangs does not stop the traffic.
TENANT_THREADS = 3
# The mean pause, in seconds, between two things that one thread does.
TENANT_PAUSE = 1.5
OPERATOR_PAUSE = 5
FAULT_PAUSE = 4


def recorder_for(sandbox):
    return Recorder(sandbox.cluster, lambda: {name: pid for name in SERVERS if (pid := sandbox.pid(name))})


def _side_by_side(jobs, stop=lambda: None):
    """Run the jobs in threads. If one fails, `stop` tells the others to end."""
    with ThreadPoolExecutor(len(jobs)) as pool:
        try:
            for job in as_completed([pool.submit(job) for job in jobs]):
                job.result()
        finally:
            stop()


def _tenant_steps(group, random):
    """The first tenant of the group also plays tricks."""
    while True:
        tenant = random.choice(group)
        weights = tenants.ACTIONS | (tricks.TRICKS if tenant is group[0] else {})
        [action] = random.choices(list(weights), list(weights.values()))
        yield partial(action, tenant, random)


def _shuffled_steps(actions, random, *arguments):
    """Every action once, in a random order, and so on, so that a run of some length misses none."""
    while True:
        for action in random.sample(actions, len(actions)):
            yield partial(action, *arguments, random)


def _traffic_and_faults(stage, everyone, seeded, minutes):
    stopped, deadline = threading.Event(), time.monotonic() + minutes * 60

    def play(steps, pause):
        pauses = seeded(f"pauses of {pause}")
        while not stopped.wait(pauses.uniform(0, 2 * pause)) and time.monotonic() < deadline:
            next(steps)()

    groups = [everyone[number::TENANT_THREADS] for number in range(TENANT_THREADS)]
    players = [
        *(
            partial(play, _tenant_steps(group, seeded(f"tenants {number}")), TENANT_PAUSE)
            for number, group in enumerate(groups)
        ),
        partial(
            play, _shuffled_steps(operators.ACTIONS, seeded("operators"), stage, everyone), OPERATOR_PAUSE
        ),
        partial(play, _shuffled_steps(faults.FAULTS, seeded("faults"), stage), FAULT_PAUSE),
        # In every run, and only now, since the scenes could not bear the delay that it may cause.
        partial(tricks.send_empty_terms, everyone[0], None),
    ]
    _side_by_side(players, stopped.set)


def play(stage, seed, minutes):
    """The seed decides what each actor does, in order. The machine decides how their steps interleave."""

    def seeded(purpose):
        return Random(f"{seed} {purpose}")

    world.set_up(stage.admin)
    everyone = [tenants.sign_up(stage, number) for number in range(tenants.ACCOUNTS)]
    bystanders.play(stage, everyone)
    filling = partial(tenants.fill, everyone, seeded("first servers"))
    _side_by_side([filling, *(partial(scene, stage) for scene in scenes.SCENES)])
    _traffic_and_faults(stage, everyone, seeded, minutes)
    audit.until_quiet(stage)
    audit.try_predictions(stage, everyone, seeded("predictions"))
    audit.read_bills(stage)
    stage.recorder.sample_memory()
