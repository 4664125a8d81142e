"""A workload whose pod fits gets it, once things are quiet."""

import math
from decimal import Decimal

from tests.soak.observer.history import (
    Account,
    Node,
    Owner,
    Pod,
    Pool,
    Quiet,
    Reply,
    RuntimeClass,
    for_resource,
    replay,
    total,
    units_in,
)
from tests.soak.promises.breach import Breach

# For a limit that a template leaves out. No default and no ResourceLimit of this cluster is larger.
LARGEST_UNSTATED = {"cpu": Decimal("0.5"), "memory": 512 * 2**20, "disk": 5 * 2**30}


def check(history):
    breaches = []
    for entry, _, state in replay(history):
        fact = entry.fact
        if isinstance(fact, Quiet):
            breaches += left_waiting(state, entry.at)
        elif isinstance(fact, Reply) and fact.is_sure_to_fit and fact.code in (403, 429):
            breaches.append(
                Breach(entry.at, fact.account, f"a pod that fits got {fact.code}: {fact.message}")
            )
    return breaches


def left_waiting(state, at):
    return [*_without_a_pod(state, at), *_without_units(state, at)]


def _surely_fits(owner, state, at):
    if (account := state.get(Account, owner.account)) and account.is_suspended:
        return False
    terms, used = state.terms(owner.account), state.used(owner.account, at)
    runtime = state.get(RuntimeClass, owner.runtime_class)
    charge = total([LARGEST_UNSTATED | owner.limits, runtime.overhead if runtime else {}])
    return terms and all(
        used[name] + amount <= for_resource(terms.total, name, math.inf)
        and amount <= terms.per_container.get(name, math.inf)
        for name, amount in charge.items()
    )


def _without_a_pod(state, at):
    for owner in state.all(Owner):
        pods = sum(pod.owner == owner.name and pod.is_live for pod in state.all(Pod, owner.account))
        if pods < owner.wanted and _surely_fits(owner, state, at):
            yield Breach(
                at, owner.account, f"{owner.name} has {pods} of {owner.wanted} pods, and one more fits"
            )


def _without_units(state, at):
    """Whatever the queue's order, nobody should wait if there is enough for all who do."""
    waiters = [pod for pod in state.all(Pod) if pod.is_waiting and units_in(pod.charge)]
    asked = total(units_in(pod.charge) for pod in waiters if not pod.is_granted)
    open_nodes = {node.name for node in state.all(Node) if node.is_open}
    free = [state.free_units(pool) for pool in state.all(Pool) if not pool.is_host or pool.name in open_nodes]
    ample = {name for units in free for name, count in units.items() if count >= asked[name]}
    for pod in waiters:
        if not pod.is_choosy and units_in(pod.charge).keys() <= ample:
            yield Breach(at, pod.account, f"{pod.name} waits, though there are units for every waiter")
