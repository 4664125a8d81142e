"""No account grows past its plan and surge, and no unit is granted twice.

A suspended account gets nothing new and keeps no pod, and one that was trimmed fits its plan.
"""

import math
from collections import defaultdict

from tests.soak.observer.history import Account, Claim, Pod, Pool, Quiet, Reply, for_resource, replay, total
from tests.soak.promises.breach import Breach
from tests.soak.promises.ceilings import SEEN_WITHIN, Ceilings, in_force


def check(history):
    return [
        *_past_the_plan(history),
        *_granted_twice(history),
        *_despite_suspension(history),
        *_untrimmed(history),
    ]


def left_running(state, at):
    for account in state.all(Account):
        for pod in state.all(Pod, account.name) if account.is_suspended else ():
            if pod.is_live:
                yield Breach(at, account.name, f"{pod.name} still runs, though its account is suspended")


def _despite_suspension(history):
    changes = defaultdict(list)
    for entry in history:
        if isinstance(entry.fact, Account):
            changes[entry.fact.name].append((entry.at, entry.fact.is_suspended))
    for entry, previous, state in replay(history):
        fact = entry.fact
        if isinstance(fact, Quiet):
            yield from left_running(state, entry.at)
        elif isinstance(fact, Pod | Claim) and not entry.is_gone:
            had = previous.charge if previous else {}
            grows = any(amount > had.get(name, 0) for name, amount in fact.charge.items())
            if grows and set(in_force(changes[fact.account], entry.at)) == {True}:
                yield Breach(entry.at, fact.account, f"{fact.name} came or grew in a suspended account")


def _fits(state, account, terms):
    """Whether the account's live pods fit, without those that may be about to be replaced."""
    pods = state.all(Pod, account)
    used = total(pod.charge for pod in pods if pod.is_live and not _may_be_replaced(pod, pods))
    return all(amount <= for_resource(terms.total, name, math.inf) for name, amount in used.items())


def _untrimmed(history):
    """A trim that succeeded must be seen to have done so, though the observer may be a little late."""
    unseen = {}
    for entry, _, state in replay(history):
        fact = entry.fact
        if isinstance(fact, Reply) and fact.name.startswith("berth account trim ") and fact.code == 200:
            account = fact.name.split()[-1]
            unseen[account] = entry.at, state.terms(account)
        for account, (at, terms) in list(unseen.items()):
            if entry.at > at + SEEN_WITHIN:
                yield Breach(at, account, "it was trimmed, and is still over its plan")
            if entry.at > at + SEEN_WITHIN or _fits(state, account, terms):
                del unseen[account]


def _may_be_replaced(pod, pods):
    """A pod that has no owner gets no replacement."""
    has_successor = any(other.workload == pod.workload and other.revision != pod.revision for other in pods)
    return pod.owner and (pod.is_terminating or has_successor)


def _past_the_plan(history):
    ceilings = Ceilings(history)
    for entry, previous, state in replay(history):
        holder, account = entry.fact, entry.fact.account
        if not (isinstance(holder, Pod | Claim) and account):
            continue
        used = state.used(account, entry.at)
        ceiling = ceilings.update(account, entry.at, used)
        if entry.is_gone:
            continue
        pods = [pod for pod in state.all(Pod, account) if pod.counts_at(entry.at)]
        surge_pods = ceilings.surge(account, entry.at, "pods") if isinstance(holder, Pod) else 0
        for name, amount in holder.charge.items():
            if amount <= (previous.charge.get(name, 0) if previous else 0) or name not in used:
                continue
            replaced = [pod.charge.get(name, 0) for pod in pods if _may_be_replaced(pod, pods)]
            surge = sum(sorted(replaced, reverse=True)[:surge_pods])
            if used[name] - surge > ceiling[name]:
                message = (
                    f"{holder.name} took {name} to {used[name]}, past {ceiling[name]} and {surge} of surge"
                )
                yield Breach(entry.at, account, message)


def _granted_twice(history):
    published = defaultdict(list)
    for entry in history:
        if isinstance(entry.fact, Pool):
            published[entry.fact.name].append((entry.at, entry.fact.units))
    for entry, previous, state in replay(history):
        pod = entry.fact
        if (
            not isinstance(pod, Pod)
            or entry.is_gone
            or not pod.held_units
            or (previous and previous.held_units)
        ):
            continue
        for name in pod.held_units:
            pool = next((pool for pool in state.all(Pool) if name in pool.units and pool.serves(pod)), None)
            if pool is None:
                yield Breach(entry.at, pod.account, f"{pod.name} got {name}, which is not published there")
                continue
            held = total(holder.held_units for holder in state.all(Pod) if pool.serves(holder))[name]
            most = max(units.get(name, 0) for units in in_force(published[pool.name], entry.at))
            if held > most:
                yield Breach(entry.at, pod.account, f"with {pod.name}, pods hold {held} of {most} {name}")
