"""Builders for the queue's inputs, in whole units."""

import math
from collections import Counter

from berth.model.base import Key
from berth.policy.queue.contenders import Holder, Holders, QueueInputs, Standing, Waiter
from berth.policy.queue.fit import Pool, Snapshot
from berth.policy.queue.preemption import searches

NOW = 1000.0


def waiter(
    name,
    account="a",
    priority=0,
    created=0,
    nodes=None,
    standing=Standing.IN_LINE,
    may_preempt=True,
    **demand,
):
    nodes = None if nodes is None else frozenset(nodes)
    return Waiter(Key("ns", name), account, priority, created, demand, nodes, standing, may_preempt)


def holder(name, account="a", priority=0, created=0, node="n1", deadline=math.inf, budgets=(), **demand):
    return Holder(Key("ns", name), account, priority, created, demand, node, deadline, tuple(budgets))


def contest(capacities, waiters=(), holders=(), preemption="Never", stale=(), **more):
    """`capacities` has a number for a floating resource, and numbers by host for a host resource."""
    held = Counter()
    for each in holders:
        for resource, amount in each.demand.items():
            held[resource, each.node if isinstance(capacities.get(resource), dict) else "set"] += amount

    def pool(resource, owner, capacity):
        policy = preemption if isinstance(preemption, str) else preemption.get(resource, "Never")
        fresh_until = 0 if resource in stale or owner in stale else math.inf
        return Pool(capacity, capacity - held[resource, owner], fresh_until, preemption=policy)

    hosts, floating = {}, {}
    for resource, given in capacities.items():
        if isinstance(given, dict):
            hosts[resource] = {host: pool(resource, host, count) for host, count in given.items()}
        else:
            floating[resource] = {"set": pool(resource, "set", given)}
    return QueueInputs(Snapshot(1, hosts, floating), list(waiters), Holders(holders), NOW, **more)


def next_preemption(queue):
    return next(filter(None, searches(queue)), None)
