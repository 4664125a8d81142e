"""No node is given more than it has, and no units stay idle past their time."""

from collections import Counter, defaultdict

from tests.soak.observer.history import (
    API_SERVER,
    EXTENDER,
    RESERVE_SECONDS,
    Node,
    Pod,
    Pool,
    outages,
    replay,
    seconds_outside,
    spans,
    total,
    units_in,
)
from tests.soak.promises.breach import Breach

# How long the units of a bind stay taken when the extender dies in the middle of it.
RECOVERY_SECONDS = 45
# For a turn to be taken, and for the observer to see it.
SLACK_SECONDS = 25


def check(history):
    return [*_overfilled(history), *_idle(history)]


def _overfilled(history):
    for entry, previous, state in replay(history):
        pod = entry.fact
        if not isinstance(pod, Pod) or entry.is_gone or (previous and previous.node):
            continue
        if node := state.get(Node, pod.node):
            given = total(
                other.requests for other in state.all(Pod) if other.node == pod.node and not other.is_finished
            )
            for name, has in node.allocatable.items():
                if name in pod.requests and given[name] > has:
                    message = f"with {pod.name}, {node.name} was given {given[name]} {name} of {has}"
                    yield Breach(entry.at, pod.account, message)


def _could_start(pod, state):
    """Whether the units that no pod on a node holds are enough for it."""
    open_nodes = {node.name for node in state.all(Node) if node.is_open}
    pools = [pool for pool in state.all(Pool) if not pool.is_host or pool.name in open_nodes]
    placed = [other for other in state.all(Pod) if other.node and other.held_units]
    return not pod.is_choosy and all(
        any(
            pool.units.get(name, 0) - sum(other.charge.get(name, 0) for other in placed if pool.serves(other))
            >= count
            for pool in pools
        )
        for name, count in units_in(pod.charge).items()
    )


def _idle(history):
    """Each other account that waits may hold a pod up for `reserveSeconds`, and its own for any time."""
    disturbed = outages(history, lambda servers: servers & {API_SERVER, EXTENDER}, RECOVERY_SECONDS)
    idle, rivals, breaches = Counter(), defaultdict(set), {}
    for start, end, state in spans(history):
        waiters = [pod for pod in state.all(Pod) if pod.is_waiting and units_in(pod.charge)]
        accounts = Counter(pod.account for pod in waiters)
        for pod in waiters:
            if accounts[pod.account] > 1 or not _could_start(pod, state):
                continue
            idle[pod.name] += seconds_outside(disturbed, start, end)
            rivals[pod.name] |= accounts.keys() - {pod.account}
            if idle[pod.name] > RESERVE_SECONDS * len(rivals[pod.name]) + SLACK_SECONDS:
                message = f"{pod.name} has waited {idle[pod.name]:.0f} s beside idle units"
                breaches.setdefault(pod.name, Breach(end, pod.account, message))
    return breaches.values()
